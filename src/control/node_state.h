/* The header of a job's shared-memory segment on one node: rank phases, doorbells and counters that
 * the ranks and their agent exchange without system calls. All zeros is a valid initial state. */
#pragma once

#include "control/rank_debug_state.h"
#include "os/thread/clock.h"

#include <limits.h>

enum { SECRET_SIZE = 32, MAX_JOB_SIZE = 1 << 22 };

enum rank_phase {
    RANK_UNSTARTED,
    RANK_RUNNING,
    RANK_FINALIZED, /* the process may initialize MPI again */
    RANK_EXITED     /* set by the agent, or by a peer's liveness check */
};

/* A doorbell's low bits say how its rank sleeps: on the futex or in poll(). The upper bits count
 * wakeups, so a thread about to sleep detects a wakeup even if another thread has gone back to
 * sleep since. */
enum { DOORBELL_ASLEEP = 1, DOORBELL_POLLING = 2, DOORBELL_FLAGS = 3 };

struct rank_state {
    alignas(CACHE_LINE_PAIR) atomic_int doorbell; /* read after every send, so rarely written */
    atomic_int wakeup_socket_id;                  /* signaled while DOORBELL_POLLING is set */
    atomic_int phase;
    atomic_bool has_finalized;              /* since its last init; kept after exit */
    atomic_int fence_count;                 /* fences it has entered */
    int pid;                                /* 0 if its PID namespace differs from its peers' */
    _Atomic int64_t next_liveness_check_ns; /* used only without mpiexec */
    int rank;                               /* in the job; set only if the job has several hosts */
    bool has_shm_heap; /* the regions that this rank's shm heap lists are in this file */
};

struct node_state {
    atomic_int exit_count;            /* incremented when a rank on any host exits */
    atomic_int completed_fence_count; /* set by the agent in multi-host jobs */
    _Atomic int64_t shm_heap_end;     /* segment bytes taken by the shm heaps */
    _Atomic int64_t size_limit;       /* shm_segment_get_size_limit() of the first rank to start */
    _Atomic int64_t
        optional_bytes; /* of the shm heap regions that were added for optional blocks */
    _Atomic int64_t commit_started_bytes, commit_finished_bytes; /* totals; see shm_heap.c */
    struct rank_state ranks[]; /* by local rank; rank_debug_states follow */
};

static inline int64_t node_state_get_size(int local_size)
{
    return (int64_t)(sizeof(struct node_state) +
                     (size_t)local_size *
                         (sizeof(struct rank_state) + sizeof(struct rank_debug_state)));
}

static inline struct rank_debug_state *node_state_get_debug_state(struct node_state *node_state,
                                                                  int local_size, int index)
{
    return (struct rank_debug_state *)&node_state->ranks[local_size] + index;
}

/* Creates and maps a segment of `size` bytes. On failure returns NULL, sets `*fd` to -1, and sets
 * errno. */
void *shm_segment_create_mapped(int *fd, int64_t size);

COLD void doorbell_wake(struct rank_state *rank);
void node_state_ring_doorbells(struct node_state *node_state, int local_size);

/* Call after a store that `rank` may be waiting for. No memory fence separates the two: a waiter's
 * first sleep is short, and it polls again before a longer one. */
static inline void doorbell_ring(struct rank_state *rank)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(load_relaxed(&rank->doorbell) & DOORBELL_FLAGS))
        doorbell_wake(rank);
}
