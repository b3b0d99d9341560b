/* The window object and its per-target state, shared by the files of this layer. The VCI lock of
 * the window's communicator protects the mutable fields, except the atomics, which operations read
 * without it. */
#pragma once

#include "progress/request.h"
#include "rma/region_tree.h"
#include "rma/shm/op_queue_origin.h"
#include "rma/sync/shm_rwlock.h"

enum pscw_signal { PSCW_POST, PSCW_COMPLETE, PSCW_SIGNAL_COUNT };

/* The shared-memory control block of one rank's window. Each counter has one writer, whose release
 * store pairs with the owner's acquire load. */
struct win_control {
    alignas(CACHE_LINE_PAIR) struct shm_rwlock lock;
    alignas(CACHE_LINE_PAIR) struct shm_spinlock atomic_lock; /* unused if there is an op queue */
    struct region_tree regions;
    struct shm_heap_block memory; /* the window's memory that the owner allocated, if any */
    atomic_int abandon_count;     /* see win_abandon_shared_memory */
    alignas(CACHE_LINE_PAIR) _Atomic uint8_t barrier_counters[31]; /* one per round */
    _Atomic uint8_t signals[][PSCW_SIGNAL_COUNT];                  /* counts, by sending rank */
};

/* How operations reach a target's memory. */
enum rma_path { PATH_DIRECT, PATH_OP_QUEUE, PATH_AM };

/* Operations are allowed from ACCESS_STARTED on. */
enum rma_access_state {
    ACCESS_CLOSED,
    ACCESS_LOCKING,
    ACCESS_AWAITING_POST,
    ACCESS_STARTED,
    ACCESS_LOCKED
};

struct rma_target {
    char *base; /* a local address if mapped, otherwise the target's */
    int64_t size, displacement_unit;
    uint8_t path;
    _Atomic uint8_t access;
    uint8_t signals_sent[PSCW_SIGNAL_COUNT], signals_consumed[PSCW_SIGNAL_COUNT];
    struct win_control *control; /* NULL on another host, as is `rank_state` */
    struct rank_state *rank_state;
    struct shm_spinlock *atomic_lock; /* for mapped memory */
    struct op_queue_origin queue_origin;
    struct lock_request lock_request; /* this rank's, on the target's lock */
    struct am_peer *am_peer;          /* created by the first message to or from it */
};

enum rma_epoch { EPOCH_NONE, EPOCH_FENCE, EPOCH_PSCW, EPOCH_LOCK, EPOCH_LOCK_ALL };

/* The group of MPI_Win_start or MPI_Win_post, as window ranks. */
struct pscw_group {
    bool is_open;
    int count, capacity, *ranks;
    int completed_count; /* PSCW_COMPLETE signals consumed */
};

struct win {
    struct errhandler_owner errhandler_owner;
    struct comm *comm;
    struct vci *vci;
    int flavor, size;
    struct rma_target *targets, *self;
    _Atomic uint8_t epoch;               /* the access epoch */
    atomic_bool has_unfenced_operations; /* issued in a fence epoch since the last fence */
    uint8_t barrier_count;               /* ARRIVAL_INCREMENT per shared-memory barrier */
    uint16_t poll_cost;                  /* of a flush, unlock or sync; see poll_budget.h */
    bool has_queues;                     /* an op queue or AM: operations may complete later */
    int lock_count;                      /* held or requested with MPI_Win_lock */
    struct pscw_group access_group, exposure_group;

    int local_count, *local_ranks; /* the ranks on this host */
    struct op_queue *op_queue;
    struct am_context *am;       /* NULL unless some path is PATH_AM */
    shm_offset_t control_offset; /* of this rank's control block, or 0 */
    bool is_abandoned;           /* its session ended without MPI_Win_free */
    bool is_noncontiguous;       /* of a shared window */
    _Atomic int64_t empty_attachment_count;

    char *name;
    struct info *hints;
    struct attributes *attributes;
    bool has_predefined_attributes;
};

extern struct object_pool win_pool;

static inline int win_get_target_rank(const struct win *win, const struct rma_target *target)
{
    return (int)(target - win->targets);
}

static inline int win_get_peer(const struct win *win, int rank)
{
    return group_get_peer(win->comm->local_group, rank);
}

static inline bool win_is_allocated(const struct win *win)
{
    return win->flavor == MPI_WIN_FLAVOR_ALLOCATE || win->flavor == MPI_WIN_FLAVOR_SHARED;
}

static inline int64_t win_get_control_bytes(int64_t rank_count)
{
    return (int64_t)offsetof(struct win_control, signals) + rank_count * PSCW_SIGNAL_COUNT;
}

/* Allocates the targets of a zeroed `win` over `comm`, and finds those on this host. */
void win_init_targets(struct win *win, struct comm *comm, int flavor);

/* Collective over `parent`: allocates or registers this rank's memory, and selects the paths. */
int win_set_up(struct win *win, void *base, int64_t size, int64_t displacement_unit,
               struct comm *parent);

/* Drops network registrations of the other ranks' memory, while their control blocks exist. */
void win_invalidate_peer_memory(struct win *win);

/* Detaches this rank from the shared memory of a window that was not freed. Never blocks. */
void win_abandon_shared_memory(struct win *win);

COLD int win_make_rank_error(const struct win *win, int rank);

static inline int win_check_rank(const struct win *win, int rank)
{
    bool is_valid = (unsigned)rank < (unsigned)win->size;
    return likely(is_valid) ? MPI_SUCCESS : win_make_rank_error(win, rank);
}

/* Wakes every rank on this host, after a change to a lock that some of them wait for. */
void win_wake_local_ranks(const struct win *win);

static inline void win_control_store_signal(struct win_control *control, int sender,
                                            enum pscw_signal signal, uint8_t count)
{
    atomic_store_explicit(&control->signals[sender][signal], count, memory_order_release);
}

/* Returns an error if `size` is negative, or if `needs_base` and a nonempty `base` is NULL. */
int win_check_memory(const void *base, int64_t size, bool needs_base);

/* Waits for the target's pending MPI_Win_post. Returns an error if no access epoch is open. */
int win_wait_for_access(struct win *win, struct rma_target *target);

/* Issues a validated operation on host memory. A non-NULL `request` completes with it. */
void win_issue_on_path(struct win *win, struct rma_target *target,
                       const struct rma_operation *operation, struct request *request);

/* Completes this rank's operations on `target`, or on all if it is NULL: at the target if
 * `is_remote`, otherwise locally. */
int win_complete_operations(struct win *win, struct rma_target *target, bool is_remote);

/* Both need the VCI lock held, never block and open no epoch. win_poll_exclusive_lock() requests
 * the exclusive lock of `target` if necessary, and returns whether it is held. */
bool win_poll_exclusive_lock(struct win *win, struct rma_target *target);
void win_release_lock(struct win *win, struct rma_target *target);

/* Returns when every rank has arrived and all of their operations on this rank are complete.
 * `*has_fence` is whether this rank is in MPI_Win_fence, and on return whether any rank is. */
int win_barrier(struct win *win, bool *has_fence);
