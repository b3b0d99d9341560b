#include "control/node_state.h"

#include "os/memory/shm_segment.h"
#include "os/thread/thread.h"
#include "os/thread/wakeup_socket.h"

#include <errno.h>

void *shm_segment_create_mapped(int *fd, int64_t size)
{
    if ((*fd = shm_segment_create()) < 0)
        return NULL;
    void *mapping = shm_segment_grow(*fd, size) ? shm_segment_map(*fd, 0, size) : NULL;
    if (!mapping) {
        int saved_errno = errno;
        shm_segment_close(*fd);
        *fd = -1;
        errno = saved_errno;
    }
    return mapping;
}

void doorbell_wake(struct rank_state *rank)
{
    /* The CAS releases the caller's earlier stores to the waiter that sees the doorbell change. */
    int observed = load_relaxed(&rank->doorbell);
    while (observed & DOORBELL_FLAGS) {
        int next = (int)((unsigned)(observed | DOORBELL_FLAGS) + 1);
        if (atomic_compare_exchange_weak(&rank->doorbell, &observed, next)) {
            if (observed & DOORBELL_ASLEEP)
                futex_wake(&rank->doorbell, INT_MAX);
            if (observed & DOORBELL_POLLING)
                wakeup_socket_signal(load_relaxed(&rank->wakeup_socket_id));
            return;
        }
    }
}

void node_state_ring_doorbells(struct node_state *node_state, int local_size)
{
    for (int i = 0; i < local_size; i++)
        doorbell_ring(&node_state->ranks[i]);
}
