#include "os/thread/thread.h"

#include "os/thread/clock.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

bool thread_start_detached(void *(*run)(void *argument), void *argument)
{
    sigset_t all_signals, saved_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &saved_mask);
    pthread_t thread;
    bool is_started = pthread_create(&thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
    if (is_started)
        pthread_detach(thread);
    return is_started;
}

bool thread_init_membarrier(void)
{
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void thread_membarrier(void)
{
    /* Retry on ENOMEM: the mutual exclusion of biased locks depends on this barrier. */
    while (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) && errno == ENOMEM)
        sched_yield();
}

bool threads_were_killed(void) { return false; }
void thread_register_exit_handler(void (*function)(void)) { (void)function; }

void thread_yield(void) { sched_yield(); }

void futex_wait(atomic_int *word, int expected, int64_t timeout_ns)
{
    int saved_errno = errno;
    struct timespec timeout = {timeout_ns / SECOND, timeout_ns % SECOND};
    syscall(SYS_futex, word, FUTEX_WAIT, expected, &timeout, NULL, 0);
    errno = saved_errno;
}

void futex_wake(atomic_int *word, int thread_count)
{
    syscall(SYS_futex, word, FUTEX_WAKE, thread_count, NULL, NULL, 0);
}
