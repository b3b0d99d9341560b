/* System calls for the audit library, which has no libc. On failure they return -errno. */
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>

static inline long raw_syscall(long number, long first, long second, long third, long fourth)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first, x1 __asm__("x1") = second,
                     x2 __asm__("x2") = third, x3 __asm__("x3") = fourth;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#else
#error "raw_syscall() is not implemented for this architecture"
#endif
}

static inline long raw_open(const char *path)
{
    return raw_syscall(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC, 0);
}

static inline long raw_pread(long fd, void *destination, unsigned long size, unsigned long offset)
{
    return raw_syscall(SYS_pread64, fd, (long)destination, (long)size, (long)offset);
}

static inline void raw_close(long fd) { raw_syscall(SYS_close, fd, 0, 0, 0); }
