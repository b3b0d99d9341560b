/* One program per group:  mpicc -DGROUP=p2p harness.c p2p.c && mpiexec -n 2 ./a.out [SEED] */
#include "harness.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int rank, rank_count;
static unsigned seed;

enum { BATCHES = 5 };
static const double batch_seconds = 0.008, row_seconds = 0.5;

static double get_seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static double time_batch(long steps, void (*step)(void))
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = get_seconds();
    for (long i = 0; i < steps; i++)
        step();
    double elapsed = get_seconds() - start, max_elapsed;
    MPI_Allreduce(&elapsed, &max_elapsed, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return max_elapsed;
}

/* A hypervisor moves virtual cores between cache domains, which changes every figure up to
 * fourfold. Ranks 0 and 1 time a cache line around each batch, outside MPI, so that only batches
 * with equal placement are compared. */
static atomic_long *probe_line;

static void map_probe_line(void)
{
    int fd = open("bench.line", O_RDWR | O_CREAT, 0600);
    check_result(fd >= 0 && ftruncate(fd, 4 * KiB) == 0, "bench.line");
    probe_line = mmap(NULL, 4 * KiB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    check_result(probe_line != MAP_FAILED, "mmap");
    close(fd);
    atomic_store(probe_line, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    unlink("bench.line");
}

static int cores_are_far_apart(void)
{
    enum { WARM_UP = 20, ROUND_TRIPS = 100, FAR_NS = 140 };
    static long sequence;
    double start = 0;
    for (int i = -WARM_UP; probe_line && rank < 2 && i < ROUND_TRIPS; i++, sequence += 2) {
        start = i == 0 ? get_seconds() : start;
        for (int spins = 0, found; atomic_load(probe_line) != sequence + rank; spins++) {
            if (spins < 20000)
                continue;
            /* The other rank may need this core, or MPI progress here to complete its last call. */
            MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
            sched_yield();
        }
        atomic_store_explicit(probe_line, sequence + rank + 1, memory_order_release);
    }
    return probe_line && (get_seconds() - start) * 1e9 / (2 * ROUND_TRIPS) > FAR_NS;
}

void measure_step(const char *name, int operations, void (*step)(void))
{
    long steps = 1;
    time_batch(steps, step);
    while (time_batch(steps, step) < batch_seconds)
        steps *= 2;

    double total_seconds = 0;
    for (int batch = 0; batch < BATCHES && total_seconds < row_seconds; batch++) {
        int before = cores_are_far_apart();
        double seconds = time_batch(steps, step);
        int after = cores_are_far_apart();
        total_seconds += seconds;
        if (rank == 0)
            printf("%s %.1f %s\n", name, 1e9 * seconds / steps / operations,
                   before != after ? "moving"
                   : after         ? "far"
                                   : "near");
    }
    fflush(stdout);
}

void check_result(int condition, const char *description)
{
    if (condition)
        return;
    fprintf(stderr, "bench: rank %d: wrong result in %s\n", rank, description);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int randomize_size(int size)
{
    if (seed == 0)
        return size;
    unsigned hash = (seed * 2654435761u + (unsigned)size * 40503u) >> 8;
    return size + (int)((long)size * (hash % 1000) / 1000);
}

void *allocate_buffer(size_t bytes)
{
    volatile char *memory = calloc(bytes, 1);
    check_result(memory != NULL, "calloc");
    for (size_t i = 0; i < bytes; i += 4 * KiB)
        memory[i] = 0;
    return (void *)memory;
}

const char *format_row_name(const char *prefix, int bytes)
{
    static char name[64];
    if (bytes >= MiB)
        snprintf(name, sizeof name, "%s-%dMiB", prefix, bytes / MiB);
    else if (bytes >= KiB)
        snprintf(name, sizeof name, "%s-%dKiB", prefix, bytes / KiB);
    else
        snprintf(name, sizeof name, "%s-%dB", prefix, bytes);
    return name;
}

void run_group_launch(void) {}

#ifndef GROUP
#define GROUP launch
#endif

#define STRINGIFY(name) #name
#define GROUP_FUNCTION(name) run_group_##name
#define IS_GROUP(group, name) (strcmp(STRINGIFY(group), name) == 0)
#define RUN(group) GROUP_FUNCTION(group)()

int main(int argc, char **argv)
{
    seed = argc > 1 ? (unsigned)atoi(argv[1]) : 0;
    int required = IS_GROUP(GROUP, "thread") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(&argc, &argv, required, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    check_result(provided >= required, "thread level");
    int one = 1, sum;
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    check_result(sum == rank_count, "first allreduce");
    if (!IS_GROUP(GROUP, "launch") && !IS_GROUP(GROUP, "oversubscribed"))
        map_probe_line();
    RUN(GROUP);
    return MPI_Finalize();
}
