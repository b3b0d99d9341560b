/* Process introspection for deadlock detection, `tutti status` and profiling. Queries about an
 * unknown process return zeros instead of an error. */
#pragma once

#include "util/compiler.h"

struct process_info {
    int thread_count; /* 0 if the process is not known */
    bool is_stopped, is_traced;
};

struct process_info process_get_info(int pid);

/* Returns the CPU time of all threads of `pid`; 0 if the process is not known. */
int64_t process_get_cpu_time_ns(int pid);

/* Finds this thread's MPI call site in the application: the path of the executable or library, and
 * the address relative to its debug information. `module` is empty if unknown. */
void process_locate_mpi_caller(char *module, size_t capacity, uint64_t *address);

/* Calls `visit` for each process that may be listening on a socket named `prefix` plus its pid. */
void process_for_each_listener(const char *prefix, void (*visit)(int pid));

/* Reads the CPU's timestamp counter: cheaper than clock_now_ns(), but of unknown rate. */
ALWAYS_INLINE int64_t clock_read_ticks(void)
{
#if defined(__x86_64__)
    return (int64_t)__builtin_ia32_rdtsc();
#else
    int64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

/* Thread-local storage that costs one load, even in a shared library. */
#define FAST_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local

/* Returns the `*size` bytes of an ELF section of the executable and a NUL, for free(); or NULL. */
char *executable_read_section(const char *name, size_t *size);
