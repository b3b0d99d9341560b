/* Memory above a cgroup's limit is MPI_ERR_NO_MEM on every rank. The cgroup files are mocks, served
 * by this program's open(); the limit is on the parent group, and the usage includes the shared
 * file.
 * test: ranks=3 arg=v2 linux unsanitized env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=3 arg=v1 linux unsanitized env=TUTTI_PRETEND_HOSTS=0 */
#include "check.h"

#include <errno.h>
#include <linux/fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MEBIBYTE = 1 << 20, LIMIT_BYTES = 64 * MEBIBYTE, MAX_DESCRIPTOR = 64 };

static bool is_v1;
static int64_t cache_bytes, anonymous_bytes;
static int check_count;

static int64_t read_shared_bytes(void)
{
    for (int descriptor = 0; descriptor < MAX_DESCRIPTOR; descriptor++) {
        char path[64], target[256] = {0};
        struct stat status;
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:tutti") &&
            fstat(descriptor, &status) == 0)
            return status.st_blocks * 512;
    }
    FAIL("the job's shared file is not open");
}

/* Returns false if the mock hierarchy has no such file. */
static bool write_mock_file(const char *path, int file)
{
    const char *parent = is_v1 ? "/sys/fs/cgroup/memory/job/" : "/sys/fs/cgroup/job/";
    const char *name = strncmp(path, parent, strlen(parent)) == 0 ? path + strlen(parent) : "";
    const char *prefix = is_v1 ? "total_" : "";
    if (strcmp(path, "/proc/self/cgroup") == 0) {
        check_count++;
        dprintf(file, is_v1 ? "4:memory:/job/step\n0::/\n" : "0::/job/step\n");
    } else if (strcmp(name, is_v1 ? "step/memory.limit_in_bytes" : "step/memory.max") == 0) {
        dprintf(file, is_v1 ? "9223372036854771712\n" : "max\n");
    } else if (strcmp(name, is_v1 ? "memory.limit_in_bytes" : "memory.max") == 0) {
        dprintf(file, "%d\n", LIMIT_BYTES);
    } else if (strcmp(name, is_v1 ? "memory.usage_in_bytes" : "memory.current") == 0) {
        dprintf(file, "%" PRId64 "\n", read_shared_bytes() + cache_bytes + anonymous_bytes);
    } else if (strcmp(name, "memory.stat") == 0) {
        dprintf(file, "anon 0\n%sinactive_file %" PRId64 "\n%sactive_file %" PRId64 "\n", prefix,
                cache_bytes / 2, prefix, cache_bytes / 2);
    } else {
        return false;
    }
    return true;
}

__attribute__((visibility("default"))) int open(const char *path, int flags, ...);
int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    if (!strstr(path, "/cgroup"))
        return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    int file = memfd_create("mock", MFD_CLOEXEC);
    if (write_mock_file(path, file) && lseek(file, 0, SEEK_SET) == 0)
        return file;
    close(file);
    errno = ENOENT;
    return -1;
}

/* Mocks the call in which the kernel would kill a process that exceeds the limit. */
__attribute__((visibility("default"))) int fallocate(int file, int mode, off_t offset, off_t size);
int fallocate(int file, int mode, off_t offset, off_t size)
{
    int result = (int)syscall(SYS_fallocate, file, mode, offset, size);
    CHECK(mode != 0 || read_shared_bytes() + anonymous_bytes <= LIMIT_BYTES);
    return result;
}

static int allocate_and_free(MPI_Aint bytes)
{
    void *base;
    MPI_Win window;
    int error = MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    if (!error)
        MPI_Win_free(&window);
    MPI_Barrier(MPI_COMM_WORLD);
    return error;
}

int main(int argc, char **argv)
{
    is_v1 = argc > 1 && strcmp(argv[1], "v1") == 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_ERROR(allocate_and_free(LIMIT_BYTES), MPI_ERR_NO_MEM);
    for (int repetition = 0; repetition < 5; repetition++) /* each part fits, but not their sum */
        CHECK_ERROR(allocate_and_free(LIMIT_BYTES / 2 - 4 * MEBIBYTE), MPI_ERR_NO_MEM);
    void *block;
    CHECK_ERROR(MPI_Alloc_mem(LIMIT_BYTES, MPI_INFO_NULL, &block), MPI_ERR_NO_MEM);

    cache_bytes = LIMIT_BYTES - 8 * MEBIBYTE;
    CHECK_SUCCESS(allocate_and_free(LIMIT_BYTES / 4));
    check_count = 0;
    for (int repetition = 0; repetition < 20; repetition++)
        CHECK_SUCCESS(allocate_and_free(1000));
    CHECK_EQUAL(check_count, 0);

    cache_bytes = 0;
    anonymous_bytes = LIMIT_BYTES / 2;
    CHECK_ERROR(allocate_and_free(LIMIT_BYTES / 4), MPI_ERR_NO_MEM);
    return MPI_Finalize();
}
