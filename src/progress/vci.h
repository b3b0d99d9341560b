/* Virtual communication interfaces (VCIs) let threads communicate concurrently. Each communicator
 * belongs to one VCI, the same on every rank. A VCI has its own lock, match queues, requests and
 * endpoints; the lock also protects the mutable state of its communicators and of objects built on
 * them.
 *
 * The lock is recursive. Never take one VCI's lock while holding another's, and never hold one
 * across a user callback. */
#pragma once

#include "os/thread/lock.h"
#include "progress/match_queue.h"
#include "transport/shm/receive_segment.h"
#include "transport/transport.h"

/* Work that every wait and test polls until it is removed, such as a running collective. */
struct progress_hook {
    struct list node;
    /* Runs with the VCI locked, never blocks, and returns true if it made progress. It may remove
     * and free any hook, and may suspend the lock: no other thread enters this hook meanwhile. */
    bool (*poll)(struct progress_hook *hook);
    bool is_running;
};

struct vci {
    alignas(CACHE_LINE_PAIR) struct lock lock;
    struct request *free_requests;
    struct request *all_requests;    /* free or in use, linked by `next_in_vci` */
    _Atomic uint64_t progress_count; /* see vci_count_progress */
    struct endpoint **endpoints;     /* by peer id, created on first use */
    int endpoint_capacity;
    const struct packet *reply_cell; /* the cell after the last packet sent, if inline */
    struct posted_queue posted;
    struct unexpected_queue unexpected;
    struct unexpected_message *free_unexpected;
    int free_unexpected_count;
    int64_t unexpected_bytes;          /* memory of the unexpected messages */
    int64_t reported_unexpected_bytes; /* this VCI's share of the process total */
    uint64_t last_open_context;        /* the last context found to accept unexpected messages */
    struct list hooks, hook_iterators, backlogged_endpoints;
    struct list active_receives; /* receives in RECEIVE_WAIT_DATA */
    int64_t data_idle_since_ns;  /* since when they have received no data, or 0 */
    unsigned empty_poll_count;
    int64_t last_empty_poll_ns;
    unsigned network_poll_count;
    int network_skip_count;   /* iterations until the next network poll */
    bool has_local_traffic;   /* since the last network poll */
    bool has_coalesced_sends; /* network sends held until the next wait or test */

    /* Other threads read these without the lock to decide whether to poll this VCI. */
    atomic_int pending_work_count; /* hooks, backlogged endpoints and active receives */
    atomic_int backlogged_count;   /* backlogged endpoints only */
    atomic_uint poll_iteration;    /* advanced by the waits on this VCI */
    atomic_uint observed_iteration;
    _Atomic int64_t observed_at_ns;
    struct shm_reader reader;
};

extern struct vci vcis[VCI_COUNT];

ALWAYS_INLINE void vci_lock(struct vci *vci) { lock_acquire(&vci->lock); }
ALWAYS_INLINE void vci_unlock(struct vci *vci) { lock_release(&vci->lock); }

static inline void vci_add_pending_work(struct vci *vci, int delta)
{
    store_relaxed(&vci->pending_work_count, load_relaxed(&vci->pending_work_count) + delta);
}

/* Records that data has arrived or an operation has completed. Requires the VCI lock. */
ALWAYS_INLINE void vci_count_progress(struct vci *vci)
{
    store_relaxed(&vci->progress_count, load_relaxed(&vci->progress_count) + 1);
}

/* These require the VCI lock. A hook that waits on shared memory relies on the writer ringing this
 * rank's doorbell. */
void progress_hook_add(struct vci *vci, struct progress_hook *hook);
void progress_hook_remove(struct vci *vci, struct progress_hook *hook);

bool progress_hooks_poll(struct vci *vci);

/* Whether `peer` has exited and all its packets for `vci` are dispatched. Requires the VCI lock. */
static inline bool vci_is_peer_exited_and_drained(struct vci *vci, int peer)
{
    return peer_is_exited_and_drained(peer) && shm_reader_is_drained(&vci->reader);
}
