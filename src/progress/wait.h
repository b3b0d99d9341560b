/* The progress loop behind blocking calls. A wait polls its own VCI and any unpolled ones; when
 * idle it spins, then yields, then sleeps on the rank's doorbell. It also detects that an awaited
 * peer has exited. */
#pragma once

#include "progress/vci.h"

struct comm;

/* Embed this as the first member of a structure that holds the callbacks' state. */
struct wait_condition {
    /* Runs with the VCI locked. It may do work but must not block, and may be called again after it
     * has returned true. */
    bool (*is_complete)(struct wait_condition *wait);
    /* Returns a peer without which the wait cannot complete, or NO_PEER. May be NULL. */
    int (*get_awaited_peer)(struct wait_condition *wait);
    /* Whether MPI_Cancel from another thread could end the wait. May be NULL. */
    bool (*is_cancellable)(struct wait_condition *wait);
    /* For wait_test: the communicator that is polled. May be NULL. */
    const struct comm *comm;
    /* `is_complete` sets this when it makes progress, which resets the backoff. */
    bool made_progress;
    /* The condition may become true without a doorbell, so sleeps must be short. */
    bool needs_timed_wakeup;
    /* Set by wait_test(): the application may stop polling, or may be polling other conditions
     * too. */
    bool is_polled;
};

/* Returns once `wait->is_complete` returns true. The VCI lock is optional, and is released while
 * idle. A process that completes the wait through shared memory must ring this rank's doorbell;
 * another thread of this process calls wake_waiters(). */
void wait_until(struct vci *vci, struct wait_condition *wait);

/* One iteration of the same loop, for calls such as MPI_Test. Returns true if the wait is complete.
 * A thread that polls repeatedly without progress yields its core. */
bool wait_test(struct vci *vci, struct wait_condition *wait);

/* Returns the peer without which `wait` cannot complete, or NO_PEER. The VCI lock is optional. */
int wait_get_awaited_peer(struct vci *vci, struct wait_condition *wait);

/* Set by the `runtime` layer once it has granted MPI_THREAD_MULTIPLE. */
extern atomic_bool wait_has_thread_multiple;

/* Polls every VCI once, even those that other threads are polling, and returns true on progress. No
 * VCI may be locked. */
bool progress_poll_all(void);

/* Wakes the threads of this process that sleep in wait_until(). request_complete() calls it. */
extern struct rank_state *local_rank_state;
static inline void wake_waiters(void) { doorbell_ring(local_rank_state); }
