/* Active-target synchronization: fence and post-start-complete-wait (PSCW). */
#include "coll/coll.h"
#include "rma/am/am.h"
#include "rma/api.h"

/* The low bit of a barrier arrival: the sender, or a rank that has signaled it, is in
 * MPI_Win_fence. */
enum { ARRIVAL_HAS_FENCE = 1, ARRIVAL_INCREMENT = 2 };

/* Waits until `counter`, which `peer` writes, differs from `old_value`. */
struct counter_wait {
    struct wait_condition wait;
    _Atomic uint8_t *counter;
    uint8_t old_value;
    int peer;
    uint8_t flag_mask; /* bits that are not part of the count */
};

static bool counter_has_changed(struct wait_condition *wait)
{
    struct counter_wait *waiter = (struct counter_wait *)wait;
    uint8_t value = atomic_load_explicit(waiter->counter, memory_order_acquire);
    return (value & ~waiter->flag_mask) != waiter->old_value;
}

static int get_counter_writer(struct wait_condition *wait)
{
    return ((struct counter_wait *)wait)->peer;
}

static struct counter_wait make_counter_wait(struct win *win, _Atomic uint8_t *counter,
                                             uint8_t old_value, int rank)
{
    struct wait_condition wait = {counter_has_changed, .get_awaited_peer = get_counter_writer};
    return (struct counter_wait){wait, counter, old_value, win_get_peer(win, rank), 0};
}

static struct counter_wait make_signal_wait(struct win *win, int rank, enum pscw_signal signal)
{
    return make_counter_wait(win, &win->self->control->signals[rank][signal],
                             win->targets[rank].signals_consumed[signal], rank);
}

/* A dissemination barrier. A rank can be one barrier ahead of another, but no more. */
static void run_shm_barrier(struct win *win, bool *has_fence)
{
    uint8_t old_value = win->barrier_count;
    win->barrier_count += ARRIVAL_INCREMENT;
    int rank = win->comm->rank;
    for (int round = 0, distance = 1; distance < win->size; round++, distance *= 2) {
        int next = rank + distance - (rank + distance < win->size ? 0 : win->size);
        int previous = rank - distance + (rank < distance ? win->size : 0);
        atomic_store_explicit(&win->targets[next].control->barrier_counters[round],
                              win->barrier_count | (*has_fence ? ARRIVAL_HAS_FENCE : 0),
                              memory_order_release);
        doorbell_ring(win->targets[next].rank_state);
        struct counter_wait waiter = make_counter_wait(
            win, &win->self->control->barrier_counters[round], old_value, previous);
        waiter.flag_mask = ARRIVAL_HAS_FENCE;
        wait_until(win->vci, &waiter.wait);
        /* A sender that is already in the next barrier also implies a fence in this one. */
        *has_fence = *has_fence || load_relaxed(waiter.counter) != win->barrier_count;
    }
}

int win_barrier(struct win *win, bool *has_fence)
{
    if (win->am) {
        int error = win_complete_operations(win, NULL, true);
        int fence_flag = *has_fence;
        *has_fence = false;
        TRY(coll_allreduce_values(win->comm, &fence_flag, 1, MPI_INT, MPI_MAX));
        *has_fence = fence_flag;
        return error;
    }
    poll_budget_charge(win->vci, POLL_COST_MIN, false);
    run_shm_barrier(win, has_fence);
    if (!win->op_queue)
        return MPI_SUCCESS;
    op_queue_drain();
    return win_complete_operations(win, NULL, false);
}

int win_fence(struct win *win, int assertions)
{
    TRY(win_check_assertions(assertions, MPI_MODE_NOSTORE | MPI_MODE_NOPUT | MPI_MODE_NOPRECEDE |
                                             MPI_MODE_NOSUCCEED));
    TRY(win_check_no_exposure_epoch(win));
    TRY(win_check_no_access_epoch(win));
    int error = win_barrier(win, &(bool){true});
    store_relaxed(&win->has_unfenced_operations, false);
    store_relaxed(&win->epoch, assertions & MPI_MODE_NOSUCCEED ? EPOCH_NONE : EPOCH_FENCE);
    return error;
}

static int open_pscw_group(struct win *win, struct pscw_group *pscw_group, struct group *group)
{
    ARRAY_RESERVE(pscw_group->ranks, pscw_group->capacity, group->size);
    for (int i = 0; i < group->size; i++) {
        pscw_group->ranks[i] = group_get_rank(win->comm->local_group, group_get_peer(group, i));
        if (pscw_group->ranks[i] == MPI_UNDEFINED)
            return error_new(MPI_ERR_GROUP, "rank %d of group is not in the window's group", i);
    }
    pscw_group->count = group->size;
    pscw_group->completed_count = 0;
    pscw_group->is_open = true;
    return MPI_SUCCESS;
}

/* PSCW_COMPLETE uses the same path as the operations, so that it is ordered after them. */
static void send_signal(struct win *win, int rank, enum pscw_signal signal)
{
    struct rma_target *target = &win->targets[rank];
    if (!target->control || (signal == PSCW_COMPLETE && target->path == PATH_AM)) {
        vci_lock(win->vci);
        am_send_control(win->am, rank, signal == PSCW_POST ? AM_POST : AM_COMPLETE, 0);
        vci_unlock(win->vci);
    } else {
        win_control_store_signal(target->control, win->comm->rank, signal,
                                 ++target->signals_sent[signal]);
        doorbell_ring(target->rank_state);
    }
}

int win_post(struct win *win, struct group *group, int assertions)
{
    TRY(win_check_assertions(assertions, MPI_MODE_NOCHECK | MPI_MODE_NOSTORE | MPI_MODE_NOPUT));
    TRY(win_check_no_exposure_epoch(win));
    TRY(open_pscw_group(win, &win->exposure_group, group));
    for (int i = 0; i < group->size && !(assertions & MPI_MODE_NOCHECK); i++)
        send_signal(win, win->exposure_group.ranks[i], PSCW_POST);
    return MPI_SUCCESS;
}

/* Each target's post is awaited only when it is first needed. */
int win_start(struct win *win, struct group *group, int assertions)
{
    TRY(win_check_assertions(assertions, MPI_MODE_NOCHECK));
    TRY(win_check_no_access_epoch(win));
    TRY(open_pscw_group(win, &win->access_group, group));
    for (int i = 0; i < group->size; i++)
        store_relaxed(&win->targets[win->access_group.ranks[i]].access,
                      assertions & MPI_MODE_NOCHECK ? ACCESS_STARTED : ACCESS_AWAITING_POST);
    store_relaxed(&win->epoch, EPOCH_PSCW);
    return MPI_SUCCESS;
}

static void wait_for_post(struct win *win, struct rma_target *target)
{
    vci_lock(win->vci);
    if (load_relaxed(&target->access) == ACCESS_AWAITING_POST) {
        struct counter_wait waiter =
            make_signal_wait(win, win_get_target_rank(win, target), PSCW_POST);
        wait_until(win->vci, &waiter.wait);
        /* Another thread may have stored the same values meanwhile. Readers need no lock: the
         * release pairs with the acquire in win_access_is_open(). */
        target->signals_consumed[PSCW_POST] = waiter.old_value + 1;
        atomic_store_explicit(&target->access, ACCESS_STARTED, memory_order_release);
    }
    vci_unlock(win->vci);
}

int win_wait_for_access(struct win *win, struct rma_target *target)
{
    wait_for_post(win, target);
    if (load_relaxed(&target->access) >= ACCESS_STARTED)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_RMA_SYNC,
                     "no access epoch is open to rank %d: call MPI_Win_fence, MPI_Win_start or "
                     "MPI_Win_lock first",
                     win_get_target_rank(win, target));
}

/* Targets apply the operations in MPI_Win_wait, so only a dynamic window needs a remote flush, to
 * report range errors. */
int win_complete(struct win *win)
{
    if (load_relaxed(&win->epoch) != EPOCH_PSCW)
        return error_new(MPI_ERR_RMA_SYNC, "no MPI_Win_start epoch is open");
    for (int i = 0; i < win->access_group.count; i++) {
        struct rma_target *target = &win->targets[win->access_group.ranks[i]];
        wait_for_post(win, target);
        send_signal(win, win->access_group.ranks[i], PSCW_COMPLETE);
        store_relaxed(&target->access, ACCESS_CLOSED);
    }
    for (int i = 0; i < win->access_group.count; i++)
        op_queue_flush_local(&win->targets[win->access_group.ranks[i]].queue_origin);
    store_relaxed(&win->epoch, EPOCH_NONE);
    poll_budget_charge(win->vci, POLL_COST_MIN, false);
    return win->am ? win_complete_operations(win, NULL, win->flavor == MPI_WIN_FLAVOR_DYNAMIC)
                   : MPI_SUCCESS;
}

int win_wait(struct win *win, int *flag)
{
    struct pscw_group *pscw_group = &win->exposure_group;
    if (!pscw_group->is_open)
        return error_new(MPI_ERR_RMA_SYNC, "no MPI_Win_post epoch is open");
    poll_budget_charge(win->vci, POLL_COST_MIN, false);
    for (; pscw_group->completed_count < pscw_group->count; pscw_group->completed_count++) {
        int rank = pscw_group->ranks[pscw_group->completed_count];
        struct counter_wait waiter = make_signal_wait(win, rank, PSCW_COMPLETE);
        if (!flag)
            wait_until(win->vci, &waiter.wait);
        else if (!(*flag = wait_test(win->vci, &waiter.wait)))
            return MPI_SUCCESS;
        win->targets[rank].signals_consumed[PSCW_COMPLETE]++;
    }
    if (win->op_queue)
        op_queue_drain();
    pscw_group->is_open = false;
    if (flag)
        *flag = true;
    return MPI_SUCCESS;
}
