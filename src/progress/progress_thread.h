/* The asynchronous progress thread, enabled by TUTTI_PROGRESS_THREAD. It polls all VCIs, and sleeps
 * with exponential backoff while nothing progresses. */
#pragma once

#include <stdbool.h>

/* Call it once peers depend on this process's progress. Starts the thread if it is enabled and
 * not running. Never blocks. */
void progress_thread_start(void);

bool progress_thread_is_running(void);

/* On return the thread no longer accesses the runtime. It exits on its own and is not joined.
 * Waits for a user callback that the thread is running, so the caller must hold no lock. */
void progress_thread_stop(void);
