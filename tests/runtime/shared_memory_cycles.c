/* Repeated sessions and spawns reuse shared memory: neither the pages nor the length of the job's
 * shared file grow. In each session the ranks finalize one after another, so that blocks are still
 * in use when their owner stops.
 * test: ranks=3 arg=free linux env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=3 arg=leave-communicators linux env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=3 arg=leave-windows linux env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=2 arg=spawn linux env=TUTTI_PRETEND_HOSTS=0 */
#include "check.h"
#include "session.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    WARMUP_CYCLES = 4,
    MEASURED_CYCLES = 16,
    CALL_COUNT = 80,
    ELEMENT_COUNT = 8192,
    WINDOW_BYTES = 1 << 20,
    MAX_GROWTH_BYTES = 512 << 10,
    MAX_DESCRIPTOR = 64
};

struct usage {
    int64_t allocated_bytes, file_length;
};

static int find_shared_file(void)
{
    for (int descriptor = 0; descriptor < MAX_DESCRIPTOR; descriptor++) {
        char path[64], target[256] = {0};
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:tutti"))
            return descriptor;
    }
    FAIL("the job's shared file is not open");
}

/* The message rings have a fixed size, but are touched gradually, so their pages are not counted.
 * They are all that the file holds at the first call. */
static struct usage read_usage(void)
{
    static off_t rings_end;
    int file = find_shared_file();
    struct stat status;
    CHECK(fstat(file, &status) == 0);
    rings_end = rings_end ? rings_end : status.st_size;
    struct usage usage = {status.st_blocks * 512, status.st_size};
    for (off_t start, end = 0; (start = lseek(file, end, SEEK_DATA)) >= 0 && start < rings_end;) {
        end = lseek(file, start, SEEK_HOLE);
        usage.allocated_bytes -= (end < rings_end ? end : rings_end) - start;
    }
    return usage;
}

static void run_collectives(MPI_Comm comm)
{
    static double input[ELEMENT_COUNT], output[ELEMENT_COUNT];
    int size;
    MPI_Comm_size(comm, &size);
    for (int call = 0; call < CALL_COUNT; call++)
        MPI_Barrier(comm);
    for (int call = 0; call < 16; call++) {
        input[ELEMENT_COUNT - 1] = call;
        MPI_Allreduce(input, output, ELEMENT_COUNT, MPI_DOUBLE, MPI_SUM, comm);
        CHECK_EQUAL(output[ELEMENT_COUNT - 1], call * size);
    }
}

static void create_windows(MPI_Comm comm, bool should_free)
{
    static char exposed[64];
    char *base;
    MPI_Win windows[3];
    MPI_Win_allocate_shared(WINDOW_BYTES, 1, MPI_INFO_NULL, comm, &base, &windows[0]);
    CHECK_EQUAL(base[WINDOW_BYTES - 1], 0);
    memset(base, 1, WINDOW_BYTES);
    MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, comm, &windows[1]);
    MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &windows[2]);
    MPI_Win_attach(windows[2], exposed, sizeof exposed);
    for (int i = 0; i < 3 && should_free; i++)
        MPI_Win_free(&windows[i]);
}

static struct usage run_session(const char *mode)
{
    MPI_Session session;
    MPI_Comm comm = open_session(&session, MPI_ERRORS_ARE_FATAL);
    read_usage();
    run_collectives(comm);
    bool leaves_windows = strcmp(mode, "leave-windows") == 0;
    create_windows(comm, !leaves_windows);
    MPI_File file;
    MPI_File_open(comm, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    MPI_Barrier(comm);
    struct usage usage = read_usage();
    MPI_Barrier(comm);
    int rank;
    MPI_Comm_rank(comm, &rank);
    if (strcmp(mode, "free") == 0)
        MPI_File_close(&file);
    usleep(2000 * rank);
    if (strcmp(mode, "free") == 0)
        MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
    return usage;
}

/* Rank 0 finalizes and allocates again while rank 1 still reads its part of an unfreed window. */
static void check_abandoned_window_stays_valid(void)
{
    MPI_Session session;
    MPI_Win window, own_window;
    MPI_Comm comm = open_session(&session, MPI_ERRORS_ARE_FATAL), self;
    int rank, unit;
    MPI_Aint size;
    char *base, *own_base;
    MPI_Comm_rank(comm, &rank);
    MPI_Win_allocate_shared(WINDOW_BYTES, 1, MPI_INFO_NULL, comm, &base, &window);
    memset(base, 1, WINDOW_BYTES);
    MPI_Win_shared_query(window, 0, &size, &unit, &base);
    MPI_Barrier(comm);
    if (rank == 0) {
        MPI_Group group;
        MPI_Session_finalize(&session);
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://SELF", &group);
        MPI_Comm_create_from_group(group, "self", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &self);
        MPI_Win_allocate(3 * WINDOW_BYTES, 1, MPI_INFO_NULL, self, &own_base, &own_window);
        memset(own_base, 2, 3 * WINDOW_BYTES);
    }
    MPI_Session second_session;
    MPI_Barrier(open_session(&second_session, MPI_ERRORS_ARE_FATAL));
    CHECK(rank == 0 || (base[0] == 1 && base[WINDOW_BYTES - 1] == 1));
    MPI_Session_finalize(&second_session);
    MPI_Session_finalize(&session);
}

/* Measures while `merged` exists: its owner frees a collective segment only at its next use of one,
 * if another rank detached later. */
static struct usage use_and_disconnect(MPI_Comm intercomm, bool is_child)
{
    MPI_Comm merged;
    MPI_Intercomm_merge(intercomm, is_child, &merged);
    run_collectives(merged);
    MPI_Barrier(merged);
    struct usage usage = read_usage();
    MPI_Barrier(merged);
    create_windows(merged, true);
    MPI_Comm_disconnect(&merged);
    MPI_Comm_disconnect(&intercomm);
    return usage;
}

static struct usage run_spawn(char *program)
{
    MPI_Comm intercomm;
    MPI_Barrier(MPI_COMM_WORLD);
    read_usage();
    MPI_Comm_spawn(program, (char *[]){"child", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                   &intercomm, MPI_ERRCODES_IGNORE);
    return use_and_disconnect(intercomm, false);
}

int main(int argc, char **argv)
{
    CHECK_EQUAL(argc, 2);
    bool is_spawning = strcmp(argv[1], "spawn") == 0, is_child = strcmp(argv[1], "child") == 0;
    if (is_spawning || is_child)
        MPI_Init(NULL, NULL);
    if (is_child) {
        MPI_Comm parent;
        MPI_Comm_get_parent(&parent);
        use_and_disconnect(parent, true);
        return MPI_Finalize();
    }
    /* Minima over the first and the last cycles, which ignore blocks that are about to be freed. */
    struct usage first = {INT64_MAX, INT64_MAX}, last = first;
    for (int cycle = 0; cycle < WARMUP_CYCLES + MEASURED_CYCLES; cycle++) {
        struct usage usage = is_spawning ? run_spawn(argv[0]) : run_session(argv[1]);
        struct usage *minimum = cycle < WARMUP_CYCLES + MEASURED_CYCLES / 2 ? &first : &last;
        if (cycle >= WARMUP_CYCLES && usage.allocated_bytes < minimum->allocated_bytes)
            *minimum = usage;
    }
    if (last.allocated_bytes - first.allocated_bytes > MAX_GROWTH_BYTES)
        FAIL("allocated bytes grew from %" PRId64 " to %" PRId64, first.allocated_bytes,
             last.allocated_bytes);
    CHECK(last.file_length - first.file_length <= 64 << 20); /* one more region, at most */
    if (strcmp(argv[1], "leave-windows") == 0)
        check_abandoned_window_stays_valid();
    return is_spawning ? MPI_Finalize() : 0;
}
