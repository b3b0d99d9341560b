/* The processor time and memory that an item costs among n of them and among 10 n. Equal figures
 * mean that nothing is quadratic. It is run without a launcher, and starts a job for each figure:
 *
 *     mpicc -O2 scale.c -o scale && ./scale [ROW]
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { MAX_ITEMS = 200000 };
static int rank, rank_count, numbers[MAX_ITEMS];
static MPI_Request requests[MAX_ITEMS];
static MPI_Comm comms[MAX_ITEMS];
static double peak_bytes, uncounted_seconds;

static double get_cpu_seconds(int who)
{
    struct rusage used;
    getrusage(who, &used);
    return (double)(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
           1e-6 * (double)(used.ru_utime.tv_usec + used.ru_stime.tv_usec);
}

/* Private memory, and this process's part of what is shared. */
static double get_resident_bytes(void)
{
    double bytes = 0, start = get_cpu_seconds(RUSAGE_SELF);
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    for (char line[256]; fgets(line, sizeof line, file);)
        if (strncmp(line, "Pss_Anon:", 9) == 0 || strncmp(line, "Pss_Shmem:", 10) == 0)
            bytes += 1024 * strtod(strchr(line, ':') + 1, NULL);
    fclose(file);
    uncounted_seconds += get_cpu_seconds(RUSAGE_SELF) - start;
    return bytes;
}

/* Called when all the items exist. */
static void record_peak_memory(void)
{
    MPI_Barrier(WORLD);
    peak_bytes = get_resident_bytes();
    MPI_Barrier(WORLD);
}

/* An order that is neither FIFO nor LIFO. */
static int permute_index(int i, int n) { return (int)((long long)i * 7919 % n); }

static void all_ranks(int n)
{
    MPI_Comm half;
    MPI_Win win;
    int *base, sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Sendrecv_replace(&sum, 1, MPI_INT, (rank + 1) % n, 0, MPI_ANY_SOURCE, 0, WORLD, IGNORE);
    MPI_Comm_split(WORLD, rank % 2, -rank, &half);
    MPI_Bcast(numbers, 1024, MPI_INT, 0, half);
    MPI_Win_allocate(sizeof sum, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_fence(0, win);
    MPI_Put(&sum, 1, MPI_INT, (rank + 1) % n, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    record_peak_memory();
    MPI_Win_free(&win);
    MPI_Comm_free(&half);
}

static void posted_receives(int n)
{
    for (int i = 0; i < n; i++)
        MPI_Irecv(NULL, 0, MPI_INT, i % 2 ? MPI_ANY_SOURCE : 1 - rank, i, WORLD, &requests[i]);
    record_peak_memory();
    for (int i = 0; i < n; i++)
        MPI_Send(NULL, 0, MPI_INT, 1 - rank, permute_index(i, n), WORLD);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
}

static void queued_messages(int n)
{
    for (int i = 0; i < n; i++)
        MPI_Issend(&rank, 1, MPI_INT, 1 - rank, i, WORLD, &requests[i]);
    MPI_Probe(1 - rank, n - 1, WORLD, IGNORE);
    record_peak_memory();
    for (int i = 0; i < n; i++)
        MPI_Recv(numbers, 1, MPI_INT, i % 2 ? MPI_ANY_SOURCE : 1 - rank, permute_index(i, n), WORLD,
                 IGNORE);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
}

static void cancelled_sends(int n)
{
    for (int i = 0; i < n; i++)
        MPI_Issend(NULL, 0, MPI_INT, 1 - rank, 0, WORLD, &requests[i]);
    record_peak_memory();
    for (int i = 0; i < n; i++)
        MPI_Cancel(&requests[permute_index(i, n)]);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
}

static void partitioned_requests(int n)
{
    for (int i = 0; i < n; i++)
        if (rank == 0)
            MPI_Psend_init(&numbers[i], 1, 1, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &requests[i]);
        else
            MPI_Precv_init(&numbers[i], 1, 1, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &requests[i]);
    MPI_Startall(n, requests);
    record_peak_memory();
    for (int i = 0; rank == 0 && i < n; i++)
        MPI_Pready(0, requests[permute_index(i, n)]);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < n; i++)
        MPI_Request_free(&requests[i]);
}

/* Rank 1 begins its own only once all of rank 0's are pending. */
static void pending_collectives(int n)
{
    if (rank == 1)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, IGNORE);
    for (int i = 0; i < n; i++)
        MPI_Iallreduce(MPI_IN_PLACE, &numbers[i], 1, MPI_INT, MPI_SUM, WORLD, &requests[i]);
    peak_bytes = get_resident_bytes();
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
}

static void communicators(int n)
{
    for (int i = 0; i < n; i++) {
        if (i % 2)
            MPI_Comm_dup(WORLD, &comms[i]);
        else
            MPI_Comm_split(WORLD, 0, -rank, &comms[i]);
        MPI_Ibarrier(comms[i], &requests[i]);
    }
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
    record_peak_memory();
    for (int i = 0; i < n; i++)
        MPI_Comm_free(&comms[permute_index(i, n)]);
}

static void windows(int n)
{
    static MPI_Win wins[MAX_ITEMS];
    for (int i = 0, *base; i < n; i++) {
        if (i % 2)
            MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, WORLD, &base, &wins[i]);
        else
            MPI_Win_create(&numbers[i], sizeof(int), 1, MPI_INFO_NULL, WORLD, &wins[i]);
        MPI_Win_lock_all(0, wins[i]);
        MPI_Accumulate(&rank, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, MPI_SUM, wins[i]);
        MPI_Win_unlock_all(wins[i]);
    }
    record_peak_memory();
    for (int i = 0; i < n; i++)
        MPI_Win_free(&wins[permute_index(i, n)]);
}

static void attached_regions(int n)
{
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    for (int i = 0; i < n; i++)
        MPI_Win_attach(win, &numbers[permute_index(i, n)], 1);
    record_peak_memory();
    for (int i = 0; i < n; i++)
        MPI_Win_detach(win, &numbers[i]);
    MPI_Win_free(&win);
}

enum file_request_kind { FILE_ATOMIC, FILE_SHARED, FILE_COLLECTIVE };

/* Starts n writes and completes them, and then does the same with n reads. */
static void run_file_requests(int n, enum file_request_kind kind)
{
    MPI_File file;
    MPI_File_open(WORLD, "scale.data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_atomicity(file, kind == FILE_ATOMIC);
    for (int is_read = 0; is_read < 2; is_read++) {
        MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
        for (int i = 0; i < n; i++) {
            MPI_Offset offset = (2 * (MPI_Offset)i + rank) * (MPI_Offset)sizeof(int);
            if (kind == FILE_SHARED && is_read)
                MPI_File_iread_shared(file, &numbers[i], 1, MPI_INT, &requests[i]);
            else if (kind == FILE_SHARED)
                MPI_File_iwrite_shared(file, &numbers[i], 1, MPI_INT, &requests[i]);
            else if (is_read)
                (kind == FILE_ATOMIC ? MPI_File_iread_at : MPI_File_iread_at_all)(
                    file, offset, &numbers[i], 1, MPI_INT, &requests[i]);
            else
                (kind == FILE_ATOMIC ? MPI_File_iwrite_at : MPI_File_iwrite_at_all)(
                    file, offset, &numbers[i], 1, MPI_INT, &requests[i]);
        }
        peak_bytes = get_resident_bytes();
        MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
    }
    MPI_File_close(&file);
}

static void atomic_file_io(int n) { run_file_requests(n, FILE_ATOMIC); }
static void shared_file_io(int n) { run_file_requests(n, FILE_SHARED); }
static void collective_file_io(int n) { run_file_requests(n, FILE_COLLECTIVE); }

static void type_segments(int n)
{
    static MPI_Aint places[MAX_ITEMS];
    static MPI_Datatype types[MAX_ITEMS];
    static double out[2 * MAX_ITEMS], in[2 * MAX_ITEMS];
    MPI_Datatype type;
    for (int i = 0; i < n; i++) {
        places[i] = 16 * (MPI_Aint)permute_index(i, n);
        numbers[i] = 1;
        MPI_Type_vector(2, 1, 2 + i % 5, i % 3 ? MPI_SHORT : MPI_CHAR, &types[i]);
    }
    MPI_Type_create_struct(n, numbers, places, types, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv(out, 1, type, 1 - rank, 0, in, 1, type, 1 - rank, 0, WORLD, IGNORE);
    record_peak_memory();
    for (int i = 0; i < n; i++)
        MPI_Type_free(&types[i]);
    MPI_Type_free(&type);
}

static void attributes(int n)
{
    for (int i = 0; i < n; i++) {
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &numbers[i], NULL);
        MPI_Comm_set_attr(WORLD, numbers[i], &numbers[i]);
    }
    MPI_Comm_dup(WORLD, comms);
    record_peak_memory();
    for (int i = 0; i < n; i++) {
        MPI_Comm_delete_attr(WORLD, numbers[permute_index(i, n)]);
        MPI_Comm_free_keyval(&numbers[permute_index(i, n)]);
    }
    MPI_Comm_free(comms);
}

static void info_keys(int n)
{
    char key[MPI_MAX_INFO_KEY + 1];
    MPI_Info info, copy;
    MPI_Info_create(&info);
    for (int i = 0; i < n; i++) {
        snprintf(key, sizeof key, "key%d", i);
        MPI_Info_set(info, key, "value");
    }
    MPI_Info_dup(info, &copy);
    record_peak_memory();
    for (int i = 0; i < n; i++) {
        MPI_Info_get_nthkey(copy, permute_index(i, n), key);
        MPI_Info_delete(info, key);
    }
    MPI_Info_free(&info);
    MPI_Info_free(&copy);
}

// clang-format off
#define ROW(name, n) {#name, name, n}
// clang-format on
static const struct row {
    const char *name;
    void (*run)(int n);
    int n;
} rows[] = {ROW(all_ranks, 64),
            ROW(posted_receives, 20000),
            ROW(queued_messages, 20000),
            ROW(cancelled_sends, 20000),
            ROW(partitioned_requests, 5000),
            ROW(pending_collectives, 5000),
            ROW(communicators, 5000),
            ROW(windows, 1000),
            ROW(attached_regions, 10000),
            ROW(atomic_file_io, 2000),
            ROW(shared_file_io, 2000),
            ROW(collective_file_io, 2000),
            ROW(type_segments, 20000),
            ROW(attributes, 10000),
            ROW(info_keys, 10000)};

/* Prints the seconds and bytes of all the ranks together. */
static void run_in_job(const struct row *row, int n)
{
    double before = get_resident_bytes();
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &rank_count);
    MPI_Barrier(WORLD);
    if (row->run != all_ranks)
        before = get_resident_bytes();
    uncounted_seconds = get_cpu_seconds(RUSAGE_SELF);
    row->run(n);
    double own[] = {get_cpu_seconds(RUSAGE_SELF) - uncounted_seconds, peak_bytes - before}, sums[2];
    MPI_Reduce(own, sums, 2, MPI_DOUBLE, MPI_SUM, 0, WORLD);
    if (rank == 0)
        printf("%f %f\n", sums[0], sums[1]);
    MPI_Finalize();
}

/* A rank's time includes its start, its end, and its part of the launcher's. */
static void print_cost(const char *program, const struct row *row, int n)
{
    char text[4096], *rest;
    int size = row->run == all_ranks ? n : 2, items = row->run == all_ranks ? n : 2 * n;
    snprintf(text, sizeof text, "mpiexec -n %d '%s' %d %d", size, program, (int)(row - rows), n);
    double start = get_cpu_seconds(RUSAGE_CHILDREN);
    FILE *job = popen(text, "r"); // NOLINT(cert-env33-c)
    if (!job || !fgets(text, sizeof text, job) || pclose(job))
        exit(EXIT_FAILURE);
    double seconds = strtod(text, &rest), bytes = strtod(rest, NULL);
    if (row->run == all_ranks)
        seconds = get_cpu_seconds(RUSAGE_CHILDREN) - start;
    printf(" %7d %9.2f %9.0f", n, 1e6 * seconds / items, bytes / items);
}

int main(int argc, char **argv)
{
    if (argc == 3) {
        run_in_job(&rows[strtol(argv[1], NULL, 10)], (int)strtol(argv[2], NULL, 10));
        return 0;
    }
    printf("%-21s %7s %9s %9s %7s %9s %9s\n", "", "n", "us each", "bytes", "10 n", "us each",
           "bytes");
    for (const struct row *row = rows; row < rows + sizeof rows / sizeof *rows; row++) {
        if (argc == 2 && strcmp(argv[1], row->name) != 0)
            continue;
        printf("%-21s", row->name);
        print_cost(argv[0], row, row->n);
        print_cost(argv[0], row, 10 * row->n);
        printf("\n");
        fflush(stdout);
    }
}
