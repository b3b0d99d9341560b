/* mixed SECONDS THREADS: every thread of every rank repeats workload.h, with files in the current
 * directory. Fails if data are wrong, or if a rank's resource usage grows after a warm-up of a
 * third of SECONDS. With 0 seconds it runs one small round.
 * test: ranks=3 arg=1 arg=2 linux
 * test: ranks=3 arg=0 arg=2 linux env=TUTTI_UNEXPECTED_LIMIT_BYTES=64K
 * test: ranks=4 arg=0 arg=3 threaded linux */
#include "workload.h"

#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

enum {
    MAX_THREADS = 8,
    MAX_LOG2_CAPACITY = 20,
    INTERVAL_COUNT = 12,
    WARM_UP_INTERVALS = INTERVAL_COUNT / 3
};
enum { HEAP, PRIVATE, SHARED, MAPPINGS, DESCRIPTORS, METRIC_COUNT };

/* Pages of rings and heaps become resident only as traffic reaches them, so those metrics are
 * checked only after a warm-up of enough rounds. */
static const struct {
    const char *name;
    long tolerance, rounds;
} metrics[METRIC_COUNT] = {{"heap KiB", 2048, 0},
                           {"private KiB", 8192, 200},
                           {"shared KiB", 4096, 200},
                           {"mappings", 16, 200},
                           {"descriptors", 0, 0}};

static long count_entries(const char *path)
{
    DIR *directory = opendir(path);
    CHECK(directory);
    long count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count - 2;
}

/* The number after `key` in a file; or without a key, how many lines it has. */
static long read_metric(const char *path, const char *key)
{
    FILE *file = fopen(path, "r");
    CHECK(file);
    long result = 0;
    for (char line[4096]; fgets(line, sizeof line, file);)
        if (!key)
            result++;
        else if (strncmp(line, key, strlen(key)) == 0)
            result = strtol(line + strlen(key), NULL, 10);
    fclose(file);
    return result;
}

static void sample_metrics(long values[METRIC_COUNT])
{
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    values[HEAP] = (long)((heap.uordblks + heap.hblkhd) / 1024);
    values[PRIVATE] = read_metric("/proc/self/status", "RssAnon:");
    values[SHARED] = read_metric("/proc/self/status", "RssShmem:");
    values[MAPPINGS] = read_metric("/proc/self/maps", NULL);
    values[DESCRIPTORS] = count_entries("/proc/self/fd");
}

static void *run_worker(void *worker)
{
    run_workload(worker);
    return NULL;
}

/* New threads and communicators each time, so that locks and VCIs keep changing owners. */
static void run_round(struct worker *workers, int count)
{
    pthread_t threads[MAX_THREADS];
    for (int i = 0; i < count; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].comm);
    for (int i = 1; i < count; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, run_worker, &workers[i]), 0);
    run_workload(&workers[0]);
    for (int i = 1; i < count; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < count; i++)
        MPI_Comm_free(&workers[i].comm);
}

static void run_for_duration(double seconds, struct worker *workers, int count)
{
    long baseline[METRIC_COUNT] = {0}, current[METRIC_COUNT], maximum[METRIC_COUNT], rounds = 0,
         warm_rounds = 0;
    double start = MPI_Wtime();
    for (int interval = 1; interval <= INTERVAL_COUNT; interval++) {
        for (int should_continue = 1; should_continue; rounds++) {
            run_round(workers, count);
            should_continue = MPI_Wtime() - start < seconds * interval / INTERVAL_COUNT;
            MPI_Bcast(&should_continue, 1, MPI_INT, 0, MPI_COMM_WORLD);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        sample_metrics(current);
        MPI_Allreduce(current, maximum, METRIC_COUNT, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
        if (workers->rank == 0) {
            printf("%6.0f s, %ld rounds", MPI_Wtime() - start, rounds);
            for (int i = 0; i < METRIC_COUNT; i++)
                printf(", %ld %s", maximum[i], metrics[i].name);
            printf("\n");
            fflush(stdout);
        }
        if (interval <= WARM_UP_INTERVALS)
            warm_rounds = rounds;
        for (int i = 0; i < METRIC_COUNT; i++)
            if (interval <= WARM_UP_INTERVALS)
                baseline[i] = maximum[i] > baseline[i] ? maximum[i] : baseline[i];
            else if (warm_rounds >= metrics[i].rounds &&
                     current[i] > baseline[i] + metrics[i].tolerance)
                FAIL("%s grew from %ld to %ld", metrics[i].name, baseline[i], current[i]);
    }
}

int main(int argc, char **argv)
{
    CHECK_EQUAL(argc, 3);
    double seconds = strtod(argv[1], NULL);
    int count = (int)strtol(argv[2], NULL, 10), provided;
    CHECK(count >= 1 && count <= MAX_THREADS);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    int job = getpid(), log2_capacity = seconds > 0 ? MAX_LOG2_CAPACITY : 17;
    MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD);

    static struct worker workers[MAX_THREADS];
    static int buffers[MAX_THREADS][2 << MAX_LOG2_CAPACITY];
    static char tags[MAX_THREADS][64];
    for (int i = 0; i < count; i++) {
        int *memory = buffers[i];
        snprintf(tags[i], sizeof tags[i], "mixed-%d-%d", job, i);
        workers[i] = make_worker(&(struct worker){.random = test_seed() * MAX_THREADS + i,
                                                  .log2_capacity = log2_capacity,
                                                  .send_buffer = memory,
                                                  .receive_buffer = memory + (1 << log2_capacity),
                                                  .tag = tags[i]},
                                 MPI_COMM_WORLD);
        if (seconds > 0)
            fill_values(memory, 2 << log2_capacity, 0, 0); /* Resident from the start. */
    }
    CHECK(workers->size >= 2 && workers->size <= MAX_RANKS);
    if (seconds > 0)
        run_for_duration(seconds, workers, count);
    else
        run_round(workers, count);
    printf("rank %d is done\n", workers->rank);
    MPI_Finalize();
}
