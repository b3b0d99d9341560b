/* Window errors and queries, unusual sizes, dynamic memory, and windows left at finalize.
 * test: ranks=1,2,3
 * test: ranks=2 env=TUTTI_KERNEL_COPY=0
 * test: ranks=3 env=TUTTI_PRETEND_HOSTS=2
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=0 arg=100000 unsanitized */
#include "rma/fixture.h"

static int rank, size, next_rank;

static void test_invalid_accesses_write_nothing(int flavor)
{
    enum { WORD_COUNT = 3000 };
    static int64_t ones[WORD_COUNT + 1];
    for (int i = 0; i <= WORD_COUNT; i++)
        ones[i] = 1;
    struct window window = window_open(flavor, WORD_COUNT);
    MPI_Win win = window.win;
    int target = (window.rank + 1) % window.size;
    MPI_Aint start = get_word_displacement(&window, target, 0);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Put(ones, 1, MPI_INT64_T, target, start, 1, MPI_INT64_T, win),
                MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_flush(target, win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_unlock(target, win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_wait(win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Win_lock(0, target, 0, win), MPI_ERR_LOCKTYPE);
    CHECK_ERROR(MPI_Win_fence(MPI_MODE_NOCHECK, win), MPI_ERR_ASSERT);
    MPI_Win_lock_all(0, win);
    CHECK_ERROR(MPI_Win_free(&win), MPI_ERR_RMA_SYNC);
    CHECK_ERROR(MPI_Put(ones, 1, MPI_INT64_T, window.size, 0, 1, MPI_INT64_T, win), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Put(ones, 2, MPI_INT64_T, target, start, 1, MPI_INT64_T, win),
                MPI_ERR_TRUNCATE);
    CHECK_ERROR(MPI_Accumulate(ones, 1, MPI_DOUBLE, target, start, 1, MPI_INT64_T, MPI_SUM, win),
                MPI_ERR_TYPE);
    const struct {
        MPI_Aint offset;
        int count;
    } outside[] = {{-8, 2}, {8 * WORD_COUNT - 7, 1}, {0, WORD_COUNT + 1}, {INT64_MAX / 2, 1}};
    for (int i = 0; i < 3 * 4; i++) {
        int count = outside[i / 3].count;
        MPI_Aint displacement = start + outside[i / 3].offset;
        int error =
            i % 3 == 0
                ? MPI_Put(ones, count, MPI_INT64_T, target, displacement, count, MPI_INT64_T, win)
            : i % 3 == 1
                ? MPI_Get(ones, count, MPI_INT64_T, target, displacement, count, MPI_INT64_T, win)
                : MPI_Accumulate(ones, count, MPI_INT64_T, target, displacement, count, MPI_INT64_T,
                                 MPI_SUM, win);
        if (!error && flavor == MPI_WIN_FLAVOR_DYNAMIC)
            error = MPI_Win_flush(target, win);
        CHECK_ERROR(error, MPI_ERR_RMA_RANGE);
    }
    CHECK_SUCCESS(MPI_Win_unlock_all(win));
    MPI_Barrier(window.comm);
    for (int i = 0; i < WORD_COUNT; i++)
        CHECK(window.words[i] == 0 && ones[i] == 1);
    window_close(&window);
}

static void test_creation_fails_on_all_ranks(void)
{
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Aint size_bytes = rank == size - 1 ? (MPI_Aint)1 << 45 : 8;
    CHECK_ERROR(MPI_Win_allocate(size_bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win),
                MPI_ERR_NO_MEM);
    CHECK_ERROR(MPI_Win_allocate_shared(INT64_MAX, 1, MPI_INFO_NULL, MPI_COMM_SELF, &base, &win),
                MPI_ERR_NO_MEM);
    CHECK_ERROR(MPI_Win_create(&base, rank ? 8 : -1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win),
                MPI_ERR_SIZE);
    CHECK_ERROR(MPI_Win_create(&base, 8, rank, MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_ERR_DISP);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Returns this rank's view of a shared window that is never freed. */
static char *test_shared_window_is_contiguous(void)
{
    MPI_Comm host_comm;
    MPI_Info info;
    MPI_Win win;
    int host_rank, count, unit, flag;
    char *local_base, *first, *part;
    MPI_Aint bytes, *reported;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host_comm);
    MPI_Comm_rank(host_comm, &host_rank);
    MPI_Comm_size(host_comm, &count);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "1048576");
    MPI_Win_allocate_shared(3 * (MPI_Aint)host_rank, 3, info, host_comm, &local_base, &win);
    MPI_Info_free(&info);
    MPI_Win_get_attr(win, MPI_WIN_SIZE, &reported, &flag);
    CHECK(flag && *reported == 3 * (MPI_Aint)host_rank);
    CHECK(host_rank != 1 || (uintptr_t)local_base % 1048576 == 0);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK_EQUAL(bytes, count > 1 ? 3 : 0);
    for (int i = 1; i < count; i++) {
        MPI_Win_shared_query(win, i, &bytes, &unit, &part);
        CHECK(part - first == 3 * i * (i - 1) / 2 && bytes == 3 * (MPI_Aint)i && unit == 3);
    }
    if (host_rank == 1)
        *local_base = 'x';
    MPI_Win_fence(0, win);
    return first;
}

/* Pairs with gaps, and pairs with no name, on every path. */
static void test_maxloc_accumulate(void)
{
    struct pair {
        int16_t value;
        int index;
    };
    enum { PAIR_COUNT = 1500 };
    static struct pair exposed[PAIR_COUNT], operands[PAIR_COUNT];
    MPI_Datatype type;
    MPI_Win win;
    MPI_Type_get_value_index(MPI_SHORT, MPI_INT, &type);
    for (int i = 0; i < PAIR_COUNT; i++)
        operands[i] = (struct pair){(int16_t)(1 + (i % size == rank)), rank};
    MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(operands, PAIR_COUNT, type, 0, 0, PAIR_COUNT, type, MPI_MAXLOC, win);
    CHECK_SUCCESS(MPI_Accumulate(operands, 0, type, 0, 0, 0, type, MPI_SUM, win));
    MPI_Aint bytes;
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &(int){0}, &(void *){NULL});
    CHECK(bytes == 0 || rank == 0 || getenv("TUTTI_PRETEND_HOSTS"));
    MPI_Win_fence(0, win);
    for (int i = 0; i < PAIR_COUNT && rank == 0; i++)
        CHECK(exposed[i].value == 2 && exposed[i].index == i % size);
    MPI_Win_free(&win);
}

/* Large enough to be fragmented, and for a polling target to apply the fragments. */
static void test_large_transfers(int flavor)
{
    enum { WORD_COUNT = 300001 };
    static int64_t operands[WORD_COUNT], results[WORD_COUNT];
    struct window window = window_open(flavor, WORD_COUNT);
    int last = window.size - 1;
    for (int i = 0; i < WORD_COUNT; i++)
        operands[i] = (int64_t)i * flavor;
    if (window.rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, last, 0, window.win);
        MPI_Put(operands, WORD_COUNT, MPI_INT64_T, last, get_word_displacement(&window, last, 0),
                WORD_COUNT, MPI_INT64_T, window.win);
        MPI_Win_flush(last, window.win);
        MPI_Get(results, WORD_COUNT, MPI_INT64_T, last, get_word_displacement(&window, last, 0),
                WORD_COUNT, MPI_INT64_T, window.win);
        MPI_Win_unlock(last, window.win);
        CHECK(memcmp(results, operands, sizeof operands) == 0);
    }
    MPI_Barrier(window.comm);
    CHECK(window.rank != last || memcmp(window.words, operands, sizeof operands) == 0);
    window_close(&window);
}

/* As with a receive, the destination may be larger than the data. */
static void test_oversized_destinations(int flavor, int count)
{
    struct window window = window_open(flavor, count + 1);
    int target = (window.rank + 1) % window.size;
    MPI_Aint start = get_word_displacement(&window, target, 0);
    int64_t *words = malloc(3 * (count + 1) * sizeof *words);
    int64_t *get_results = words + count + 1, *fetch_results = get_results + count + 1;
    for (int i = 0; i < 3 * (count + 1); i++)
        words[i] = i + 1;
    MPI_Win_fence(0, window.win);
    MPI_Put(words, count, MPI_INT64_T, target, start, count + 1, MPI_INT64_T, window.win);
    MPI_Win_fence(0, window.win);
    MPI_Get(get_results, count + 1, MPI_INT64_T, target, start, count, MPI_INT64_T, window.win);
    MPI_Get_accumulate(NULL, 0, MPI_INT64_T, fetch_results, count + 1, MPI_INT64_T, target, start,
                       count, MPI_INT64_T, MPI_NO_OP, window.win);
    MPI_Win_fence(0, window.win);
    CHECK(!memcmp(get_results, words, count * sizeof *words) &&
          !memcmp(fetch_results, words, count * sizeof *words));
    CHECK_EQUAL(window.words[count], 0);
    CHECK_EQUAL(get_results[count], 2 * (count + 1));
    CHECK_EQUAL(fetch_results[count], 3 * (count + 1));
    free(words);
    window_close(&window);
}

static void test_attach_and_detach(void)
{
    enum { WORD_COUNT = 50000 };
    static int words[WORD_COUNT];
    MPI_Win win;
    MPI_Aint start, remote_address;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = WORD_COUNT - 1; i >= 0; i--)
        CHECK_SUCCESS(MPI_Win_attach(win, &words[i], sizeof *words));
    CHECK_ERROR(MPI_Win_attach(win, (char *)words + 1, 1), MPI_ERR_RMA_ATTACH);
    for (int i = 3; i < WORD_COUNT; i += 2)
        CHECK_SUCCESS(MPI_Win_detach(win, &words[i]));
    CHECK_ERROR(MPI_Win_detach(win, &words[3]), MPI_ERR_BASE);
    MPI_Get_address(words, &start);
    MPI_Sendrecv(&start, 1, MPI_AINT, (rank + size - 1) % size, 0, &remote_address, 1, MPI_AINT,
                 next_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Datatype even_type;
    MPI_Type_vector(3, 1, 2, MPI_INT, &even_type);
    MPI_Type_commit(&even_type);
    const int values[] = {1, 2, 3};
    MPI_Win_fence(0, win);
    CHECK_SUCCESS(MPI_Put(values, 3, MPI_INT, next_rank, remote_address, 3, MPI_INT, win));
    CHECK_SUCCESS(MPI_Put(values, 3, MPI_INT, next_rank, remote_address + 4 * (MPI_Aint)sizeof(int),
                          1, even_type, win));
    CHECK_SUCCESS(MPI_Win_fence(0, win));
    CHECK(memcmp(words, (int[]){1, 2, 3, 0, 1, 0, 2, 0, 3}, 9 * sizeof(int)) == 0);
    MPI_Type_free(&even_type);
    MPI_Win_free(&win);
}

static void test_unfreed_windows(int count)
{
    static int word;
    MPI_Win win = MPI_WIN_NULL;
    int *base = NULL;
    for (int i = 0; i < count; i++) {
        MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        if (++i < count)
            MPI_Win_allocate(sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    }
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank, 0, win);
    MPI_Put(&rank, 1, MPI_INT, next_rank, 0, 1, MPI_INT, win);
    MPI_Win_flush(next_rank, win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(base && *base == (rank + size - 1) % size);
}

/* The target is already finalizing its session when the origin accesses it. */
static void test_session_finalize_serves_origins(void)
{
    static int word;
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Win win;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "left", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    for (int i = 0; i < 3; i++)
        MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, comm, &win);
    for (int iteration = 0; iteration < 50 && rank == size - 1; iteration++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Accumulate(&size, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_unlock(0, win);
    }
    MPI_Session_finalize(&session);
    CHECK_EQUAL(word, rank == 0 ? 50 * size : 0);
}

int main(int argc, char **argv)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    next_rank = (rank + 1) % size;
    for (int i = 0; i < FLAVOR_COUNT; i++) {
        test_invalid_accesses_write_nothing(flavors[i]);
        test_large_transfers(flavors[i]);
        test_oversized_destinations(flavors[i], 2);
        test_oversized_destinations(flavors[i], 5000);
    }
    test_creation_fails_on_all_ranks();
    test_maxloc_accumulate();
    test_attach_and_detach();
    test_session_finalize_serves_origins();
    char *shared = test_shared_window_is_contiguous();
    test_unfreed_windows(argc > 1 ? (int)strtol(argv[1], NULL, 10) : 200);
    CHECK(!shared || *shared == 'x');
    MPI_Finalize();
    return 0;
}
