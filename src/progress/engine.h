/* The interface between the progress engine and the layers above it. The engine polls the
 * transports and knows no protocol: the point-to-point layer registers the handlers of packets, and
 * other layers register process-wide hooks. Work for one VCI is a `struct progress_hook`. */
#pragma once

#include "progress/vci.h"

struct wait_condition;

/* Each member returns true if it made progress. Those with a `vci` or `reader` run with its lock
 * held, the others with no VCI locked. An empty poll of shared memory calls none of them. */
struct protocol_ops {
    /* Dispatches the packets of a nonempty `ring`. Returns false to end this poll. */
    bool (*consume_ring)(struct shm_reader *reader, struct shm_ring *ring);
    bool (*poll_network)(struct vci *vci, bool had_shm_packets);
    bool (*progress_backlog)(struct vci *vci);
    /* Fetches the data of a receive whose sender has been idle for `timeout_ns`. */
    bool (*try_cma_get)(struct vci *vci, int64_t timeout_ns);
    /* These complete the sends that wait for a reply which can no longer arrive. */
    bool (*resolve_cancels_for_exited)(int peer);
    void (*discard_unanswerable_sends)(void);
};

/* Copies `ops` and initializes the network. Call it once the receive segments exist. */
int progress_init(const struct protocol_ops *ops);
const struct protocol_ops *progress_get_protocol(void);

/* Any member may be NULL. All but `poll` run with no VCI locked. */
struct engine_hook {
    /* Runs in every iteration of every wait, on any VCI. It takes no VCI lock, never blocks, and
     * returns true if it made progress. */
    bool (*poll)(void);
    /* An idle thread that is not blocked is about to yield its core. */
    void (*on_yield)(struct vci *vci, struct wait_condition *wait);
    /* From on_block to on_unblock the thread only sleeps and polls all VCIs; it unblocks after the
     * first poll that makes progress. A user callback that waits inside a poll nests these calls.
     */
    void (*on_block)(int64_t idle_since_ns);
    void (*on_unblock)(void);
    /* A blocked thread has armed the doorbell and then polled without progress. Returns true to
     * request another poll instead of the sleep. */
    bool (*on_sleep)(struct vci *vci, struct wait_condition *wait);
};

/* Thread-safe and idempotent. `hook` must have static storage, and a concurrent poll may still call
 * it after it has been disabled. */
void engine_hook_set_enabled(const struct engine_hook *hook, bool is_enabled);

/* Call it when polling a condition that time alone can change. The next sleep is then short, and
 * the wait does not count as deadlocked. */
extern atomic_uint progress_timer_count;
static inline void progress_record_timer(void) { atomic_fetch_add(&progress_timer_count, 1); }

/* From now on a process outside this job may complete a wait. */
extern atomic_bool progress_has_external_peers;
static inline void progress_mark_external_peers(void) { progress_has_external_peers = true; }
