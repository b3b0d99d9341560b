/* Threads, futexes, memory barriers, and threads killed at process exit. Thread-safe. */
#pragma once

#include "util/compiler.h"

/* Starts a detached thread with all signals blocked. */
bool thread_start_detached(void *(*run)(void *argument), void *argument);

/* Unique among running threads. */
static inline void *thread_get_id(void)
{
#if defined(_WIN32)
    void *environment_block;
    __asm__("movq %%gs:0x30, %0" : "=r"(environment_block));
    return environment_block;
#else
    return __builtin_thread_pointer();
#endif
}

void thread_yield(void);

/* Blocks while `*word` equals `expected`, for at most `timeout_ns`; may return spuriously. `word`
 * may be in shared memory if all its waiters are in one process. */
void futex_wait(atomic_int *word, int expected, int64_t timeout_ns);
void futex_wake(atomic_int *word, int thread_count);

/* The CPU hint for the body of a spin loop. */
static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

/* thread_membarrier() makes every thread execute a full fence. It requires that
 * thread_init_membarrier() returned true. */
bool thread_init_membarrier(void);
void thread_membarrier(void);

/* Returns true if the process is exiting and the system has killed all other threads, possibly
 * while they held locks. Windows does that before it runs DLL destructors. */
bool threads_were_killed(void);

/* On such platforms, makes exit() call `function`, possibly twice, before it kills threads. */
void thread_register_exit_handler(void (*function)(void));
