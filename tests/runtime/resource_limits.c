/* A job runs under a limit on file size or address space, and a call that would exceed it fails
 * with an error instead of a signal. The arguments are the resource and its limit in MiB.
 * test: ranks=2,16 arg=file-size arg=64 linux env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=8 arg=file-size arg=8 arg=no-windows linux env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=2 arg=file-size arg=8 linux env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=32 arg=address-space arg=512 linux unsanitized env=TUTTI_PRETEND_HOSTS=0 */
#include "check.h"

#include <stdbool.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MEBIBYTE = 1 << 20 };

static int rank, size;

/* Enough traffic to wrap each ring several times, and to be assigned a fastbox. */
static void check_messages(void)
{
    enum { MAX_COUNT = 100000 };
    static int sent[MAX_COUNT], received[MAX_COUNT];
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int count = 1; count < MAX_COUNT; count += count / 3 + 1) {
        for (int i = 0; i < count; i++)
            sent[i] = rank + count + i;
        MPI_Sendrecv(sent, count, MPI_INT, next, 0, received, count, MPI_INT, previous, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < count; i++)
            CHECK_EQUAL(received[i], previous + count + i);
    }
    for (int shift = 1; shift < size; shift++) /* maps every receive segment */
        MPI_Sendrecv(sent, 1, MPI_INT, (rank + shift) % size, 0, received, 1, MPI_INT,
                     (rank + size - shift) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The communicators stay alive, so their shared memory competes with that of the windows. */
static void check_collectives(void)
{
    for (int index = 0; index < 4; index++) {
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, 0, (rank + index) % size, &comm);
        for (int call = 0, sum; call < 70; call++) {
            MPI_Allreduce(&call, &sum, 1, MPI_INT, MPI_SUM, comm);
            CHECK_EQUAL(sum, call * size);
        }
    }
}

static void check_window(bool is_allocated)
{
    int exposed = 0, *base = &exposed;
    MPI_Win window;
    if (is_allocated)
        CHECK_SUCCESS(MPI_Win_allocate(100000, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window));
    else
        CHECK_SUCCESS(
            MPI_Win_create(base, sizeof *base, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window));
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK_EQUAL(*base, (rank + size - 1) % size);
    MPI_Win_free(&window);
}

static void check_file_limit(MPI_Offset limit_bytes)
{
    char path[] = "/tmp/tutti-limit-XXXXXX";
    MPI_File file;
    CHECK(close(mkstemp(path)) == 0);
    CHECK_SUCCESS(MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    unlink(path);
    CHECK_SUCCESS(MPI_File_write_at(file, limit_bytes - 1, "a", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK(MPI_File_write_at(file, limit_bytes - 1, "ab", 2, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK(MPI_File_set_size(file, limit_bytes + 1));
    CHECK(MPI_File_preallocate(file, limit_bytes + 1));
    MPI_File_close(&file);
}

int main(int argc, char **argv)
{
    CHECK(argc >= 3);
    bool limits_files = strcmp(argv[1], "file-size") == 0;
    MPI_Aint limit_bytes = strtol(argv[2], NULL, 10) * MEBIBYTE;
    struct rlimit limit = {limit_bytes, limit_bytes};
    CHECK(setrlimit(limits_files ? RLIMIT_FSIZE : RLIMIT_AS, &limit) == 0);
    if (!limits_files && (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur != (rlim_t)limit_bytes))
        return 77; /* emulators ignore this limit */
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    check_messages();
    check_collectives();
    if (argc > 3) /* 1 MiB per rank is too little for MPI_Win_create */
        return MPI_Finalize();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    void *base;
    MPI_Win window;
    CHECK_ERROR(MPI_Win_allocate(limit_bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window),
                MPI_ERR_NO_MEM);
    check_window(true);
    check_window(false);
    if (limits_files && rank == 0)
        check_file_limit(limit_bytes);
    return MPI_Finalize();
}
