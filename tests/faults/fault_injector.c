/* A preloaded library that counts a job's allocations and system calls, and fails selected ones.
 *
 * FAULT_INJECTOR_TABLE names a file with a `struct entry` for each process and call. The launcher's
 * processes share the first row, and the ranks follow. Calls that cannot fail with valid arguments,
 * such as clock_gettime, kill, munmap and waitpid, are omitted.
 * helper: library plain linux */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// clang-format off
#define CALLS(X) \
    X(malloc, 0) X(calloc, 0) X(realloc, 0) X(aligned_alloc, 0) X(mmap, -1) X(madvise, -1) \
    X(memfd_create, -1) X(process_vm_readv, -1) X(process_vm_writev, -1) X(getentropy, -1) \
    X(open, -1) X(fopen, 0) X(opendir, 0) X(realpath, 0) X(getcwd, 0) X(chdir, -1) X(unlink, -1) \
    X(stat, -1) X(lstat, -1) X(fstat, -1) X(statx, -1) X(fstatfs, -1) X(fcntl, -1) X(ioctl, -1) \
    X(read, -1) X(write, -1) X(pread, -1) X(pwrite, -1) X(preadv, -1) X(pwritev, -1) \
    X(fallocate, -1) X(ftruncate, -1) X(fdatasync, -1) X(pipe2, -1) X(dup2, -1) X(signalfd, -1) \
    X(socket, -1) X(socketpair, -1) X(bind, -1) X(listen, -1) X(connect, -1) X(accept4, -1) \
    X(getsockname, -1) X(getsockopt, -1) X(setsockopt, -1) X(getifaddrs, -1) \
    X(send, -1) X(sendto, -1) X(sendmsg, -1) X(recv, -1) X(recvmsg, -1) X(poll, -1) X(ppoll, -1) \
    X(epoll_create1, -1) X(epoll_ctl, -1) X(epoll_wait, -1) X(sched_getaffinity, -1) \
    X(sched_setaffinity, -1) X(setrlimit, -1) X(pthread_create, EAGAIN) X(posix_spawn, EAGAIN) \
    X(fork, -1) X(execvp, -1)
// clang-format on

#define CALL_INDEX(name, failure) CALL_##name,
enum { CALLS(CALL_INDEX) CALL_vfork, MAX_CALLS = 128, MAX_PROCESSES = 8 };

/* The calls numbered from `first` to `last` fail with `error_number`. */
struct entry {
    char name[32];
    atomic_int count;
    int first, last, error_number;
};

static struct entry *entries;

__attribute__((constructor)) static void map_call_table(void)
{
    const char *rank = getenv("TUTTI_RANK");
    int file = open(getenv("FAULT_INJECTOR_TABLE"), O_RDWR | O_CLOEXEC);
    struct entry *table = mmap(NULL, sizeof *table * MAX_PROCESSES * MAX_CALLS,
                               PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (table == MAP_FAILED)
        abort();
    close(file);
    entries = table + (rank ? 1 + strtol(rank, NULL, 10) : 0) * MAX_CALLS;
}

static bool should_fail(int call, const char *name)
{
    if (!entries)
        return false;
    struct entry *entry = &entries[call];
    int number = ++entry->count;
    if (number == 1)
        memcpy(entry->name, name, strlen(name));
    if (number < entry->first || number > entry->last)
        return false;
    errno = entry->error_number;
    return true;
}

/* All of these take at most six integers or pointers, which are passed in registers. A call in tail
 * position leaves no frame here, which vfork needs. */
typedef intptr_t word;
#ifdef __clang__
#define TAIL_CALL __attribute__((musttail))
#else
#define TAIL_CALL
#pragma GCC optimize("optimize-sibling-calls")
#endif

#define WRAPPER(name, failure)                                           \
    word wrap_##name(word, word, word, word, word, word) __asm__(#name); \
    word wrap_##name(word a, word b, word c, word d, word e, word f)     \
    {                                                                    \
        static word (*real)(word, word, word, word, word, word);         \
        if (!real)                                                       \
            real = dlsym(RTLD_NEXT, #name);                              \
        if (should_fail(CALL_##name, #name))                             \
            return failure;                                              \
        TAIL_CALL return real(a, b, c, d, e, f);                         \
    }

CALLS(WRAPPER)
WRAPPER(vfork, -1)
