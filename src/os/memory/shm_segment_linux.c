#include "os/memory/shm_segment.h"

#include "os/io/descriptor_posix.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

int shm_segment_create(void)
{
    return descriptor_avoid_standard(memfd_create("tutti", MFD_CLOEXEC));
}

void shm_segment_close(int fd) { close(fd); }

uint64_t shm_segment_get_id(int fd)
{
    struct stat status;
    return fstat(fd, &status) ? 0 : status.st_ino;
}

int shm_segment_open(int pid, int fd, uint64_t segment_id)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", pid, fd);
    int new_fd = descriptor_avoid_standard(open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (new_fd < 0 || shm_segment_get_id(new_fd) == segment_id)
        return new_fd;
    close(new_fd);
    errno = ESRCH;
    return -1;
}

static bool allocate_pages(int fd, int64_t offset, int64_t size)
{
    return TEMP_FAILURE_RETRY(fallocate(fd, 0, offset, size)) == 0;
}

int64_t shm_segment_get_size_limit(void)
{
    return min64(get_resource_limit(RLIMIT_FSIZE), get_resource_limit(RLIMIT_AS));
}

bool shm_segment_grow(int fd, int64_t size)
{
    if (size > get_resource_limit(RLIMIT_FSIZE)) { /* the kernel would send SIGXFSZ */
        errno = EFBIG;
        return false;
    }
    /* Unlike ftruncate(), this cannot undo a larger extension by another process. */
    return allocate_pages(fd, size - 1, 1);
}

/* A memfd has no size limit: overcommitting it invokes the OOM killer instead of failing. */
static bool has_enough_memory(int64_t size)
{
    struct sysinfo memory;
    sysinfo(&memory);
    uint64_t units = memory.totalram - memory.totalram / 16 + memory.freeswap;
    return (uint64_t)size / memory.mem_unit + memory.sharedram < units;
}

bool shm_segment_commit(int fd, int64_t offset, int64_t size)
{
    /* Recheck free memory per chunk, because other ranks usually commit at the same time. */
    enum { CHUNK_BYTES = 16 * MiB };
    for (int64_t done = 0; done < size; done += CHUNK_BYTES) {
        errno = ENOMEM;
        if (!has_enough_memory(size - done) ||
            !allocate_pages(fd, offset + done, min64(CHUNK_BYTES, size - done)))
            return false;
    }
    return true;
}

void shm_segment_zero_range(int fd, int64_t offset, int64_t size)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

/* UCX and libfabric intercept madvise, or see it through userfaultfd. */
void shm_segment_invalidate(void *address, int64_t size)
{
    enum { ADVICE_DONTNEED_LOCKED = 24 }; /* for ranges under mlock, since Linux 5.18 */
    if (madvise(address, size, MADV_DONTNEED) != 0)
        madvise(address, size, ADVICE_DONTNEED_LOCKED);
}

void *shm_segment_map(int fd, int64_t offset, int64_t size)
{
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);
    if (address == MAP_FAILED)
        return NULL;
    madvise(address, size, MADV_DONTDUMP); /* a core dump would allocate every sparse page */
    return address;
}

/* The kernel replaces a mapping atomically. Uses the raw system call because ThreadSanitizer treats
 * libc's mmap() as a write. */
static void *map_fixed(void *address, int64_t size, int flags, int fd)
{
    long mapped =
        syscall(SYS_mmap, address, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, fd, 0L);
    return mapped == -1 ? NULL : address;
}

void *shm_segment_remap(void *address, int fd, int64_t size)
{
    return address ? map_fixed(address, size, MAP_SHARED, fd) : shm_segment_map(fd, 0, size);
}

void shm_segment_replace_with_zeros(void *address, int64_t size)
{
    map_fixed(address, size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

void shm_segment_unmap(void *address, int64_t size) { munmap(address, size); }
