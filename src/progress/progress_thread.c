/* The thread sleeps on a timer, not on the doorbell, which is unmapped when the runtime is
 * finalized. */
#include "progress/progress_thread.h"

#include "core/cvar.h"
#include "core/error.h"
#include "os/thread/lock_guard.h"
#include "os/thread/thread.h"
#include "progress/wait.h"

enum { MIN_SLEEP_NS = 20 * MICROSECOND };

static struct lock lock;      /* held during each poll */
static atomic_int generation; /* odd while running; a thread exits when it changes */

static void *run_progress_thread(void *argument)
{
    int thread_generation = (int)(intptr_t)argument;
    int64_t max_sleep_ns = CVAR_VALUE(progress_thread_sleep_us) * (int64_t)MICROSECOND;
    for (int64_t sleep_ns = 0;; sleep_ns = min64(sleep_ns + sleep_ns / 8, max_sleep_ns)) {
        if (sleep_ns)
            futex_wait(&generation, thread_generation, sleep_ns);
        LOCK_GUARD(&lock);
        if (load_relaxed(&generation) != thread_generation)
            return NULL;
        sleep_ns = progress_poll_all() ? 0 : max64(sleep_ns, MIN_SLEEP_NS);
    }
}

void progress_thread_start(void)
{
    int stopped_generation = generation & ~1;
    if (!cvars.progress_thread ||
        !atomic_compare_exchange_strong(&generation, &stopped_generation, stopped_generation + 1))
        return;
    if (stopped_generation == 0)
        thread_register_exit_handler(progress_thread_stop);
    if (!thread_start_detached(run_progress_thread, (void *)(intptr_t)(stopped_generation + 1)))
        error_fatal("TUTTI_PROGRESS_THREAD is set, but thread creation failed");
}

bool progress_thread_is_running(void) { return generation % 2 != 0; }

void progress_thread_stop(void)
{
    if (!progress_thread_is_running())
        return;
    generation++;
    futex_wake(&generation, 1);
    lock_acquire(&lock); /* waits for a poll in progress */
    lock_release(&lock);
}
