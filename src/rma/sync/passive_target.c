/* Passive-target synchronization: locks and flushes. */
#include "core/cvar.h"
#include "rma/am/am.h"
#include "rma/api.h"

int win_complete_operations(struct win *win, struct rma_target *target, bool is_remote)
{
    void (*flush_queue)(struct op_queue_origin *) =
        is_remote ? op_queue_flush : op_queue_flush_local;
    if (target && target->path == PATH_OP_QUEUE)
        flush_queue(&target->queue_origin);
    for (int i = 0; !target && win->op_queue && i < win->local_count; i++)
        flush_queue(&win->targets[win->local_ranks[i]].queue_origin);
    if (!win->am)
        return MPI_SUCCESS;
    vci_lock(win->vci);
    int error = !target || target->am_peer
                    ? am_flush(win->am, target ? target->am_peer : NULL, is_remote)
                    : MPI_SUCCESS;
    vci_unlock(win->vci);
    return error;
}

static int flush_targets(struct win *win, struct rma_target *target, bool is_remote)
{
    if (win->has_queues)
        TRY(win_complete_operations(win, target, is_remote));
    if (is_remote)
        fence_stores(UNFENCED_PUT);
    return win_progress_periodically(win);
}

static COLD int make_not_locked_error(int rank)
{
    return error_new(MPI_ERR_RMA_SYNC, "target rank %d is not locked by this process", rank);
}

int win_flush_slow_path(struct win *win, int rank, bool is_remote)
{
    if (unlikely(rank == MPI_PROC_NULL))
        return win_progress_periodically(win);
    TRY(win_check_rank(win, rank));
    if (unlikely(load_relaxed(&win->targets[rank].access) != ACCESS_LOCKED))
        return make_not_locked_error(rank);
    return flush_targets(win, &win->targets[rank], is_remote);
}

int win_flush_all(struct win *win, bool is_remote)
{
    if (load_relaxed(&win->epoch) < EPOCH_LOCK)
        return error_new(MPI_ERR_RMA_SYNC, "no passive-target epoch is open on win");
    return flush_targets(win, NULL, is_remote);
}

/* The static lock functions below need the VCI lock held. */

ALWAYS_INLINE void request_lock(struct win *win, struct rma_target *target, bool is_exclusive,
                                int64_t timeout_ns)
{
    if (target->control) {
        shm_rwlock_request(&target->control->lock, &target->lock_request, is_exclusive, timeout_ns);
    } else {
        target->lock_request.state = LOCK_REQUEST_WAITING;
        am_send_control(win->am, win_get_target_rank(win, target),
                        is_exclusive ? AM_LOCK_EXCLUSIVE : AM_LOCK_SHARED, timeout_ns);
    }
}

/* For a target on this host, the operations must already be complete. */
ALWAYS_INLINE void release_lock(struct win *win, struct rma_target *target)
{
    if (target->lock_request.state != LOCK_REQUEST_HELD)
        return;
    if (!target->control) {
        target->lock_request.state = LOCK_REQUEST_NONE;
        am_send_control(win->am, win_get_target_rank(win, target), AM_UNLOCK, 0);
    } else if (shm_rwlock_release(&target->control->lock, &target->lock_request)) {
        win_wake_local_ranks(win);
    }
}

/* Returns whether the lock request of `target` is no longer waiting. */
static bool poll_lock_request(struct win *win, struct rma_target *target)
{
    if (target->control && target->lock_request.state == LOCK_REQUEST_WAITING &&
        shm_rwlock_poll(&target->control->lock, &target->lock_request))
        win_wake_local_ranks(win);
    return target->lock_request.state != LOCK_REQUEST_WAITING;
}

bool win_poll_exclusive_lock(struct win *win, struct rma_target *target)
{
    if (target->lock_request.state == LOCK_REQUEST_NONE)
        request_lock(win, target, true, 0);
    return poll_lock_request(win, target);
}

void win_release_lock(struct win *win, struct rma_target *target) { release_lock(win, target); }

/* Waits until no lock request of the targets in [`first`, `end`) is waiting. */
struct lock_wait {
    struct wait_condition wait;
    struct win *win;
    struct rma_target *first, *end;
};

static bool lock_requests_are_resolved(struct wait_condition *wait)
{
    struct lock_wait *waiter = (struct lock_wait *)wait;
    while (waiter->first < waiter->end && poll_lock_request(waiter->win, waiter->first))
        waiter->first++;
    return waiter->first == waiter->end;
}

static int get_lock_target_peer(struct wait_condition *wait)
{
    struct lock_wait *waiter = (struct lock_wait *)wait;
    return waiter->first->control
               ? NO_PEER
               : win_get_peer(waiter->win, win_get_target_rank(waiter->win, waiter->first));
}

/* Shared requests have timeouts, so their wait needs timed wakeups. */
static void wait_for_lock_requests(struct win *win, struct rma_target *first,
                                   struct rma_target *end, bool is_exclusive)
{
    struct wait_condition wait = {.is_complete = lock_requests_are_resolved,
                                  .get_awaited_peer = get_lock_target_peer,
                                  .needs_timed_wakeup = !is_exclusive};
    wait_until(win->vci, &(struct lock_wait){wait, win, first, end}.wait);
}

ALWAYS_INLINE void acquire_lock(struct win *win, struct rma_target *target, bool is_exclusive)
{
    request_lock(win, target, is_exclusive, 0);
    if (unlikely(target->lock_request.state == LOCK_REQUEST_WAITING))
        wait_for_lock_requests(win, target, target + 1, is_exclusive);
}

/* Returns the first target whose lock was not granted within `timeout_ns`, or NULL. */
static struct rma_target *try_all_locks(struct win *win, int64_t timeout_ns)
{
    struct rma_target *end = win->targets + win->size;
    for (struct rma_target *target = win->targets; target < end; target++)
        if (target->lock_request.state == LOCK_REQUEST_NONE)
            request_lock(win, target, false, timeout_ns);
    wait_for_lock_requests(win, win->targets, end, false);
    for (struct rma_target *target = win->targets; target < end; target++)
        if (target->lock_request.state == LOCK_REQUEST_NONE)
            return target;
    return NULL;
}

static void release_all_locks(struct win *win)
{
    for (int rank = 0; rank < win->size; rank++)
        release_lock(win, &win->targets[rank]);
}

/* The holder of a lock that was not granted may be waiting for one that this rank holds, so acquire
 * all or none. The timeout grows until it exceeds the other holders' hold time. */
static void acquire_all_locks(struct win *win)
{
    struct rma_target *missing;
    for (int64_t timeout_ns = CVAR_VALUE(rma_lock_all_ns);
         (missing = try_all_locks(win, timeout_ns)); timeout_ns += timeout_ns / 2) {
        release_all_locks(win);
        acquire_lock(win, missing, false);
    }
}

static int begin_lock_epoch(struct win *win, struct rma_target *target)
{
    if (load_relaxed(&win->epoch) != EPOCH_LOCK)
        TRY(win_check_no_access_epoch(win));
    if (load_relaxed(&target->access) != ACCESS_CLOSED)
        return error_new(MPI_ERR_RMA_SYNC, "target rank %d is already locked by this process",
                         win_get_target_rank(win, target));
    store_relaxed(&target->access, ACCESS_LOCKING);
    store_relaxed(&win->epoch, EPOCH_LOCK);
    win->lock_count++;
    return MPI_SUCCESS;
}

int win_lock(struct win *win, int type, int rank, int assertions)
{
    if (type != MPI_LOCK_EXCLUSIVE && type != MPI_LOCK_SHARED)
        return error_new(MPI_ERR_LOCKTYPE,
                         "lock_type is %d, expected MPI_LOCK_EXCLUSIVE or MPI_LOCK_SHARED", type);
    TRY(win_check_assertions(assertions, MPI_MODE_NOCHECK));
    if (rank == MPI_PROC_NULL)
        return MPI_SUCCESS;
    TRY(win_check_rank(win, rank));
    struct rma_target *target = &win->targets[rank];
    vci_lock(win->vci);
    int error = begin_lock_epoch(win, target);
    if (!error) {
        if (!assertions)
            acquire_lock(win, target, type == MPI_LOCK_EXCLUSIVE);
        store_relaxed(&target->access, ACCESS_LOCKED);
    }
    vci_unlock(win->vci);
    return error;
}

/* A target on another host applies the operations and releases the lock in one round trip. */
static int unlock_target(struct win *win, struct rma_target *target)
{
    if (!target->control)
        release_lock(win, target);
    int error = win->has_queues ? win_complete_operations(win, target, true) : MPI_SUCCESS;
    if (target->lock_request.state == LOCK_REQUEST_NONE)
        fence_stores(UNFENCED_PUT); /* no lock release follows whose spinlock would fence */
    release_lock(win, target);
    store_relaxed(&target->access, ACCESS_CLOSED);
    if (--win->lock_count == 0)
        store_relaxed(&win->epoch, EPOCH_NONE);
    return error;
}

int win_unlock(struct win *win, int rank)
{
    if (rank == MPI_PROC_NULL)
        return win_progress_periodically(win);
    TRY(win_check_rank(win, rank));
    struct rma_target *target = &win->targets[rank];
    vci_lock(win->vci);
    bool is_locked =
        load_relaxed(&win->epoch) == EPOCH_LOCK && load_relaxed(&target->access) == ACCESS_LOCKED;
    int error = is_locked ? unlock_target(win, target) : make_not_locked_error(rank);
    vci_unlock(win->vci);
    return error ? error : win_progress_periodically(win);
}

static void set_all_access_states(struct win *win, enum rma_access_state access)
{
    for (int rank = 0; rank < win->size; rank++)
        store_relaxed(&win->targets[rank].access, access);
}

int win_lock_all(struct win *win, int assertions)
{
    TRY(win_check_assertions(assertions, MPI_MODE_NOCHECK));
    vci_lock(win->vci);
    int error = win_check_no_access_epoch(win);
    if (!error) {
        store_relaxed(&win->epoch, EPOCH_LOCK_ALL);
        if (!assertions)
            acquire_all_locks(win);
        set_all_access_states(win, ACCESS_LOCKED);
    }
    vci_unlock(win->vci);
    return error;
}

int win_unlock_all(struct win *win)
{
    if (load_relaxed(&win->epoch) != EPOCH_LOCK_ALL)
        return error_new(MPI_ERR_RMA_SYNC, "no MPI_Win_lock_all epoch is open");
    vci_lock(win->vci);
    for (int rank = 0; rank < win->size; rank++)
        if (!win->targets[rank].control)
            release_lock(win, &win->targets[rank]);
    int error = win_complete_operations(win, NULL, true);
    release_all_locks(win);
    set_all_access_states(win, ACCESS_CLOSED);
    store_relaxed(&win->epoch, EPOCH_NONE);
    vci_unlock(win->vci);
    return error ? error : win_sync(win);
}
