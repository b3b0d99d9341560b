/* Every kind of MPI call gives the same result on GPU memory as on host memory. Each trial runs
 * twice from the same bytes, and the buffers must end up equal, gaps and all.
 * test: ranks=3 linux
 * test: ranks=2 env=TUTTI_GPU=direct env=TUTTI_GPU_IPC_CACHE_COUNT=1 linux
 * test: ranks=2 env=TUTTI_KERNEL_COPY=0 arg=32 linux
 * test: ranks=3 env=TUTTI_PRETEND_HOSTS=2 linux
 * test: ranks=2 env=TUTTI_GPU=direct linux */
#include "harness.h"

#include <unistd.h>

#define WORLD MPI_COMM_WORLD

/* Each buffer holds a block of `count` elements for every rank. The types consist of ints.
 */
struct trial {
    char *in, *out, *spare;
    MPI_Datatype type;
    int count, ints, variant, root;
    MPI_Aint block, room;
};

static int left, right;
static char path[64];

/* An irregular one costs a copy for each segment. */
static MPI_Datatype random_type(uint64_t *random, int depth, bool is_regular)
{
    if (depth == 0)
        return MPI_INT;
    MPI_Datatype inner = random_type(random, depth - 1, is_regular), type;
    int count = 1 + random_below(random, 12), lengths[12], places[12];
    for (int i = 0, place = 0; i < count; place += lengths[i++] + random_below(random, 3))
        lengths[i] = 1 + random_below(random, 3), places[i] = place;
    int choice = is_regular ? 2 + random_below(random, 2) : random_below(random, 4);
    if (choice == 0) {
        MPI_Type_indexed(count, lengths, places, inner, &type);
    } else if (choice == 1) {
        for (int i = 0; i < count; i++)
            places[i] = 2 * (count - 1 - i);
        MPI_Type_create_indexed_block(count, 1, places, inner, &type);
    } else {
        MPI_Type_vector(count, lengths[0], lengths[0] + choice - 1, inner, &type);
    }
    if (inner != MPI_INT)
        MPI_Type_free(&inner);
    MPI_Type_commit(&type);
    return type;
}

static void test_sendrecv(const struct trial *t)
{
    MPI_Request requests[2];
    MPI_Irecv(t->out, t->count, t->type, left, 0, WORLD, requests);
    if (t->variant % 3 == 0)
        MPI_Send(t->in, t->count, t->type, right, 0, WORLD);
    else if (t->variant % 3 == 1)
        MPI_Ssend(t->in, t->ints, MPI_INT, right, 0, WORLD);
    else
        MPI_Bsend(t->in, t->count, t->type, right, 0, WORLD);
    MPI_Wait(requests, MPI_STATUS_IGNORE);

    MPI_Message message;
    MPI_Isend(t->out, t->count, t->type, left, 1, WORLD, requests);
    MPI_Mprobe(right, 1, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Imrecv(t->spare, t->ints, MPI_INT, &message, requests + 1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void test_sendrecv_replace(const struct trial *t)
{
    MPI_Request request;
    MPI_Sendrecv_replace(t->out, t->count, t->type, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Isendrecv(t->out, t->ints, MPI_INT, right, 0, t->spare, t->count, t->type, left, 0, WORLD,
                  &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The second round must see what the first has changed. */
static void test_persistent(const struct trial *t)
{
    MPI_Request requests[2];
    if (t->variant % 2) {
        MPI_Psend_init(t->in, size, t->count, t->type, right, 0, WORLD, MPI_INFO_NULL, requests);
        MPI_Precv_init(t->out, 1, (MPI_Count)size * t->ints, MPI_INT, left, 0, WORLD, MPI_INFO_NULL,
                       requests + 1);
    } else {
        MPI_Send_init(t->in, t->count, t->type, right, 0, WORLD, requests);
        MPI_Recv_init(t->out, t->count, t->type, left, 0, WORLD, requests + 1);
    }
    for (int round = 0; round < 2; round++) {
        MPI_Startall(2, requests);
        for (int partition = size - 1; t->variant % 2 && partition >= 0; partition--)
            MPI_Pready(partition, requests[0]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Reduce_local(t->out, t->in, t->count, t->type, MPI_SUM);
    }
    MPI_Request_free(requests);
    MPI_Request_free(requests + 1);
}

static void test_data_movement(const struct trial *t)
{
    int counts[8], places[8];
    for (int i = 0; i < size; i++)
        counts[i] = t->count, places[i] = (size - 1 - i) * t->count;
    MPI_Request request;
    if (t->variant % 3 == 0) {
        MPI_Bcast(t->in, t->count, t->type, t->root, WORLD);
        MPI_Alltoall(t->in, t->ints, MPI_INT, t->out, t->count, t->type, WORLD);
    } else if (t->variant % 3 == 1) {
        MPI_Gatherv(t->in, t->ints, MPI_INT, t->out, counts, places, t->type, t->root, WORLD);
        MPI_Scatter(t->out, t->count, t->type, t->spare, t->count, t->type, t->root, WORLD);
    } else {
        MPI_Iallgather(t->in, t->count, t->type, t->out, t->count, t->type, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, t->type, t->out, counts, places, t->type, WORLD);
    }
}

/* It reads its operands directly, as programs' functions do. */
static void keep_lowest_rank(void *in, void *inout, int *count, MPI_Datatype *type)
{
    CHECK(*type == MPI_INT);
    memcpy(inout, in, *count * sizeof(int));
}

static void test_reductions(const struct trial *t)
{
    MPI_Op op = MPI_SUM;
    MPI_Datatype type = t->type;
    int count = t->count;
    if (t->variant >= 45) {
        MPI_Op_create(keep_lowest_rank, false, &op);
        type = MPI_INT, count = t->ints;
    }
    MPI_Request request;
    if (t->variant % 3 == 0) {
        MPI_Allreduce(t->in, t->out, count, type, op, WORLD);
        MPI_Scan(MPI_IN_PLACE, t->spare, count, type, op, WORLD);
    } else if (t->variant % 3 == 1) {
        MPI_Reduce(t->in, t->out, count, type, op, t->root, WORLD);
        MPI_Reduce_scatter_block(t->in, t->spare, count, type, op, WORLD);
    } else {
        MPI_Allreduce_init(MPI_IN_PLACE, t->out, count, type, op, WORLD, MPI_INFO_NULL, &request);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Request_free(&request);
        MPI_Reduce_local(t->in, t->spare, count, type, op);
    }
    if (op != MPI_SUM)
        MPI_Op_free(&op);
}

static void test_pack(const struct trial *t)
{
    int written = 4, read = 4;
    MPI_Aint converted = 1, restored = 1;
    if (t->variant % 2) {
        MPI_Pack(t->in, t->count, t->type, t->spare, (int)t->room, &written, WORLD);
        MPI_Unpack(t->spare, written, &read, t->out, t->count, t->type, WORLD);
    } else {
        MPI_Pack_external("external32", t->in, t->count, t->type, t->spare, t->room, &converted);
        MPI_Unpack_external("external32", t->spare, converted, &restored, t->out, t->count,
                            t->type);
    }
}

static void test_window(const struct trial *t)
{
    MPI_Win win;
    MPI_Aint base = 0, bases[8];
    char *allocated = NULL;
    if (t->variant % 3 == 0) {
        MPI_Win_create(t->spare, t->room, 1, MPI_INFO_NULL, WORLD, &win);
    } else if (t->variant % 3 == 1) {
        MPI_Win_allocate(t->room, 1, MPI_INFO_NULL, WORLD, &allocated, &win);
        memset(allocated, rank, t->room);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, t->spare, t->room);
        MPI_Get_address(t->spare, &base);
    }
    MPI_Allgather(&base, 1, MPI_AINT, bases, 1, MPI_AINT, WORLD);
    MPI_Win_fence(0, win);
    MPI_Put(t->in, t->count, t->type, right, bases[right], t->ints, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Accumulate(t->in, t->count, t->type, t->root, bases[t->root], t->count, t->type, MPI_SUM,
                   win);
    MPI_Win_fence(0, win);
    MPI_Get(t->out, t->ints, MPI_INT, left, bases[left], t->count, t->type, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);

    MPI_Request request;
    int target = t->variant % 2 ? right : rank;
    MPI_Aint there = bases[target];
    char *last = t->out + t->room - 16;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    MPI_Rget_accumulate(t->out, t->ints / 2, MPI_INT, t->in, t->count, t->type, target, there,
                        t->count, t->type, MPI_BXOR, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Fetch_and_op(t->in, last, MPI_INT, target, there, MPI_SUM, win);
    MPI_Fetch_and_op(NULL, last + 4, MPI_INT, target, there, MPI_NO_OP, win);
    MPI_Win_flush(target, win);
    MPI_Compare_and_swap(t->in, last + 4, last + 8, MPI_INT, target, there, win);
    MPI_Win_flush(target, win);
    MPI_Put(t->out, t->count, t->type, target, there + 4, t->count, t->type, win);
    MPI_Win_flush(target, win);
    MPI_Get(t->in, t->ints, MPI_INT, target, there, t->ints, MPI_INT, win);
    MPI_Win_unlock(target, win);
    MPI_Win_free(&win);
}

static void test_file(const struct trial *t)
{
    MPI_File file;
    MPI_Request request;
    CHECK_SUCCESS(MPI_File_open(WORLD, path,
                                MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                                MPI_INFO_NULL, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_Datatype comb;
    MPI_Type_create_resized(MPI_INT, 0, t->ints < 5000 ? 4 * size : 4, &comb);
    MPI_Type_commit(&comb);
    MPI_File_set_view(file, (MPI_Offset)4 * rank * (t->ints < 5000 ? 1 : t->ints), MPI_INT, comb,
                      t->variant % 3 ? "native" : "external32", MPI_INFO_NULL);
    MPI_Type_free(&comb);
    if (t->variant % 2)
        MPI_File_write_at_all(file, 0, t->in, t->count, t->type, MPI_STATUS_IGNORE);
    else
        MPI_File_write_at(file, 0, t->in, t->count, t->type, MPI_STATUS_IGNORE);
    MPI_File_read_at_all(file, 0, t->out, t->ints, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_iread_at(file, 0, t->spare, t->count, t->type, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

static void (*const test_cases[])(const struct trial *) = {
    test_sendrecv, test_sendrecv_replace, test_persistent, test_data_movement, test_reductions,
    test_pack,     test_window,           test_file};
enum { CASE_COUNT = ARRAY_LENGTH(test_cases), BUFFERS = 3 };

static void run_trial(int number)
{
    static const int spans[] = {64, 2 * KiB, 24 * KiB, 100 * KiB, 250 * KiB, 1200 * KiB};
    uint64_t random = test_seed() * 1000003 + number, own = random_next(&random) + rank;
    int span = spans[number / CASE_COUNT % ARRAY_LENGTH(spans)];
    struct trial trial = {
        .type = random_type(&random, random_below(&random, span > MiB ? 2 : 3), span > 100 * KiB),
        .variant = random_below(&random, 60),
        .root = random_below(&random, size)};
    MPI_Aint lower, extent;
    int bytes;
    MPI_Type_get_extent(trial.type, &lower, &extent);
    MPI_Type_size(trial.type, &bytes);
    trial.count = 1 + (span / 2 + random_below(&random, span / 2)) / (int)extent;
    trial.ints = trial.count * (bytes / 4);
    trial.block = trial.count * extent;
    trial.room = size * trial.block + 32;

    bool is_mixed = random_below(&random, 2);
    struct memory memories[2][BUFFERS];
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        struct memory *memory = memories[on_gpu];
        for (int i = 0; i < BUFFERS; i++) {
            memory[i] = cuda->allocate(!on_gpu    ? HOST
                                       : is_mixed ? random_below(&own, KIND_COUNT)
                                                  : DEVICE,
                                       trial.room);
            fill_randomly(memory[i].view, trial.room, random + (uint64_t)BUFFERS * rank + i);
        }
        trial.in = memory[0].address, trial.out = memory[1].address,
        trial.spare = memory[2].address;
        test_cases[number % CASE_COUNT](&trial);
    }
    for (int i = 0; i < BUFFERS; i++) {
        if (memcmp(memories[0][i].view, memories[1][i].view, trial.room) != 0)
            FAIL("trial %d, of area %d, leaves buffer %d of rank %d different", number,
                 number % CASE_COUNT, i, rank);
        cuda->release(memories[0][i]);
        cuda->release(memories[1][i]);
    }
    if (trial.type != MPI_INT)
        MPI_Type_free(&trial.type);
}

/* An argument gives the number of trials. */
int main(int argc, char **argv)
{
    start_mpi();
    load_driver();
    cuda->initialize();
    void *context = cuda->current(rank % 2);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    snprintf(path, sizeof path, "/tmp/tutti-gpu-%d", (int)getpid());
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, WORLD);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int number = 0, trials = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 6 * CASE_COUNT;
         number < trials; number++)
        run_trial(number);
    CHECK(cuda->current(false) == context);
    CHECK(is_direct() ||
          !(cuda->count_calls("cuModuleLoadData") + cuda->count_calls("cuIpcGetMemHandle")));
    MPI_Finalize();
    CHECK_EQUAL(cuda->count_resources(), 0);
}
