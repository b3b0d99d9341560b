/* Window lifetime, and the errors that this layer shares. */
#include "comm/comm.h"
#include "core/attribute.h"
#include "core/errhandler.h"
#include "core/info.h"
#include "rma/am/am.h"
#include "rma/api.h"

#include <stdlib.h>

static void destroy_window(struct object *object)
{
    struct win *win = (struct win *)object;
    if (win->am)
        am_context_destroy(win->am);
    for (int i = 0; win->op_queue && i < win->local_count; i++)
        op_queue_discard_results(&win->targets[win->local_ranks[i]].queue_origin);
    if (win->is_abandoned)
        win_abandon_shared_memory(win);
    if (win->op_queue)
        op_queue_release();
    attributes_free(&win->attributes);
    object_release(win->hints);
    free(win->name);
    free(win->access_group.ranks);
    free(win->exposure_group.ranks);
    free(win->targets);
    comm_release(win->comm);
    errhandler_owner_destroy(&win->errhandler_owner);
}

struct object_pool win_pool = {
    .kind = OBJECT_WIN, .object_size = sizeof(struct win), .destroy = destroy_window};

/* Call it only when no other rank will access the memory again. */
static void free_shared_memory(struct win *win)
{
    struct win_control *control = win->self->control;
    if (!control)
        return;
    if (control->memory.offset)
        shm_heap_free(control->memory.offset, control->memory.bytes);
    region_tree_free(&control->regions);
    shm_heap_free(win->control_offset, win_get_control_bytes(win->size));
}

void win_invalidate_peer_memory(struct win *win)
{
    for (int i = 0; win_is_allocated(win) && i < win->local_count; i++) {
        const struct rma_target *target = &win->targets[win->local_ranks[i]];
        struct shm_heap_block memory = target->control->memory;
        if (target != win->self && memory.offset)
            shm_heap_invalidate(win_get_peer(win, win->local_ranks[i]), memory.offset,
                                memory.bytes);
    }
}

void win_init_targets(struct win *win, struct comm *comm, int flavor)
{
    win->comm = comm;
    win->vci = comm->vci;
    win->flavor = flavor;
    win->size = comm->size;
    win->targets = allocate(win->size, sizeof *win->targets + sizeof *win->local_ranks);
    win->self = &win->targets[comm->rank];
    win->local_ranks = (int *)(win->targets + win->size);
    for (int rank = 0; rank < win->size; rank++) {
        struct rank_state *rank_state = peer_get_rank_state(win_get_peer(win, rank));
        if (rank_state) {
            win->targets[rank].rank_state = rank_state;
            win->local_ranks[win->local_count++] = rank;
        }
    }
}

int win_create(int flavor, void *base, int64_t size, int64_t displacement_unit, struct info *info,
               struct comm *comm, struct win **new_win)
{
    if (comm_is_inter(comm))
        return error_new(MPI_ERR_COMM,
                         "comm is an intercommunicator, expected an intracommunicator");
    struct win *win = object_new(&win_pool);
    errhandler_owner_init(&win->errhandler_owner, comm->errhandler_owner.session,
                          &errors_are_fatal);
    win_init_targets(win, comm_dup_private(comm), flavor);
    win->hints = info ? info_copy(info) : NULL;
    int error = win_set_up(win, base, size, displacement_unit, comm);
    if (error) {
        free_shared_memory(win);
        object_release(win);
        return error;
    }
    if (win_is_allocated(win))
        *(void **)base = win->self->base;
    win->has_queues = win->op_queue || win->am;
    win->poll_cost = win->am                                  ? POLL_COST_MAX
                     : job.is_oversubscribed || win->op_queue ? POLL_COST_HIGH
                                                              : POLL_COST_MIN;
    *new_win = win;
    return MPI_SUCCESS;
}

/* A rank whose MPI_Win_free failed completes its operations with a fence. The ranks that are
 * already in MPI_Win_free take part in that fence, and keep their memory until all ranks are
 * freeing. */
static int wait_for_all_to_free(struct win *win)
{
    int first_error = MPI_SUCCESS;
    bool has_fence;
    do {
        has_fence = false;
        int error = win_barrier(win, &has_fence);
        first_error = first_error ? first_error : error;
    } while (has_fence);
    return first_error;
}

int win_free(struct win *win)
{
    TRY(win_check_no_exposure_epoch(win));
    TRY(win_check_no_access_epoch(win));
    if (load_relaxed(&win->has_unfenced_operations))
        return error_new(MPI_ERR_RMA_SYNC, "RMA operations issued since the last MPI_Win_fence are "
                                           "incomplete: call MPI_Win_fence before MPI_Win_free");
    TRY(attributes_delete(&win->attributes, win));
    /* The targets' queues may be freed after the barrier. */
    for (int i = 0; win->op_queue && i < win->local_count; i++)
        op_queue_flush_local(&win->targets[win->local_ranks[i]].queue_origin);
    win_invalidate_peer_memory(win);
    int error = wait_for_all_to_free(win);
    if (error)
        error_redirect(&win->errhandler_owner);
    if (win->am)
        am_context_drain(win->am);
    free_shared_memory(win);
    object_free_handle(win);
    return error;
}

static void reclaim_window(struct object *object, void *session)
{
    struct win *win = (struct win *)object;
    if (win->errhandler_owner.session != session || load_relaxed(&object->user_handle_count) == 0)
        return;
    if (win->local_count == 1)
        free_shared_memory(win);
    else
        win->is_abandoned = true;
    object_free_all_handles(win);
}

void win_reclaim_session(struct session *session)
{
    pool_for_each(&win_pool, reclaim_window, session);
}

void rma_finalize(void)
{
    op_queue_finalize();
    pool_trim(&win_pool);
}

void win_wake_local_ranks(const struct win *win)
{
    for (int i = 0; i < win->local_count; i++)
        doorbell_ring(win->targets[win->local_ranks[i]].rank_state);
}

int win_make_rank_error(const struct win *win, int rank)
{
    return error_new(MPI_ERR_RANK, "rank is %d, expected 0 to %d", rank, win->size - 1);
}

int win_make_assertion_error(int bits)
{
    return error_new(MPI_ERR_ASSERT, "assert has the bits %#x, invalid for this call", bits);
}

int win_make_open_epoch_error(const struct win *win)
{
    enum rma_epoch epoch = load_relaxed(&win->epoch);
    return error_new(MPI_ERR_RMA_SYNC, "the access epoch of MPI_Win_%s is still open",
                     epoch == EPOCH_PSCW   ? "start"
                     : epoch == EPOCH_LOCK ? "lock"
                                           : "lock_all");
}

int win_check_no_exposure_epoch(const struct win *win)
{
    if (win->exposure_group.is_open)
        return error_new(MPI_ERR_RMA_SYNC, "the exposure epoch of MPI_Win_post is still open");
    return MPI_SUCCESS;
}
