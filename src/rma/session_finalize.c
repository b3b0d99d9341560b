/* Finalization of a session with unfreed windows. */
#include "coll/coll.h"
#include "comm/comm.h"
#include "rma/api.h"

#include <stdlib.h>

struct window_barrier {
    uint64_t group_hash;
    struct comm *comm;
    struct request *request;
};

struct window_barrier_list {
    struct session *session;
    struct window_barrier *barriers;
    int count, capacity;
};

static void collect_window(struct object *object, void *argument)
{
    struct window_barrier_list *list = argument;
    struct win *win = (struct win *)object;
    if (win->errhandler_owner.session != list->session || !win->has_queues)
        return;
    ARRAY_RESERVE(list->barriers, list->capacity, list->count + 1);
    list->barriers[list->count++] =
        (struct window_barrier){group_compute_hash(win->comm->local_group), win->comm, NULL};
}

static int compare_uint64(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static int compare_barriers(const void *left_entry, const void *right_entry)
{
    const struct window_barrier *a = left_entry, *b = right_entry;
    return a->group_hash != b->group_hash ? compare_uint64(a->group_hash, b->group_hash)
                                          : compare_uint64(a->comm->context, b->comm->context);
}

/* All ranks of a group have the same unfreed windows, so they select the same one per group. The
 * barriers of all groups run concurrently. */
int win_wait_for_session_origins(struct session *session)
{
    struct window_barrier_list list = {.session = session};
    pool_for_each(&win_pool, collect_window, &list);
    if (list.count == 0)
        return MPI_SUCCESS;
    struct window_barrier *first = list.barriers, *end = first + list.count;
    qsort(first, (size_t)list.count, sizeof *first, compare_barriers);
    int error = MPI_SUCCESS;
    for (struct window_barrier *barrier = first; barrier < end && !error; barrier++)
        if (barrier == first || barrier->group_hash != barrier[-1].group_hash)
            error = coll_start_barrier(barrier->comm, &barrier->request);
    for (struct window_barrier *barrier = first; barrier < end; barrier++) {
        int wait_error = barrier->request
                             ? request_wait_and_free(barrier->request, MPI_STATUS_IGNORE)
                             : MPI_SUCCESS;
        error = error ? error : wait_error;
    }
    free(first);
    return error;
}

/* Each rank of the host adds 1 to each `abandon_count`. The last returns the memory's pages, since
 * the owner may have finalized, and adds 1 more, which lets the owner reuse the blocks. */
void win_abandon_shared_memory(struct win *win)
{
    struct win_control *local_control = win->self->control;
    shm_heap_defer_free(&(struct shm_heap_deferred_free){
        .counter = win->control_offset + offsetof(struct win_control, abandon_count),
        .final_count = win->local_count + 1,
        .blocks = {local_control->memory,
                   region_tree_get_block(&local_control->regions),
                   {win->control_offset, win_get_control_bytes(win->size)}}});
    win_invalidate_peer_memory(win);
    for (int i = 0; i < win->local_count; i++) {
        struct rma_target *target = &win->targets[win->local_ranks[i]];
        if (win->op_queue && target == win->self)
            atomic_fetch_add(&win->op_queue->remaining_origins, win->local_count - 1);
        else if (win->op_queue)
            atomic_fetch_sub(&target->queue_origin.queue->remaining_origins, 1);
        struct win_control *control = target->control;
        if (atomic_fetch_add(&control->abandon_count, 1) + 1 < win->local_count)
            continue;
        if (control->memory.offset)
            shm_heap_discard(win_get_peer(win, win->local_ranks[i]), control->memory.offset,
                             control->memory.bytes);
        atomic_fetch_add(&control->abandon_count, 1);
    }
}
