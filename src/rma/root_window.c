#include "rma/root_window.h"

#include "rma/am/am.h"
#include "rma/communication.h"

#include <stdlib.h>

_Static_assert((int)AM_TAG_COUNT <= (int)ROOT_WINDOW_TAG_COUNT, "too few tags are reserved");

struct root_window {
    struct win win;         /* not in `win_pool`; only target 0 has memory and a control block */
    const void *lock_owner; /* holds or requests the lock in this process */
    int64_t block_bytes;    /* the control block and then the counter */
};

int root_window_open(struct comm *comm, struct root_window_key *key, struct root_window **window)
{
    int root_peer = group_get_peer(comm->local_group, 0);
    int64_t counter_offset = round_up(win_get_control_bytes(comm->size), CACHE_LINE_PAIR),
            bytes = counter_offset + (int64_t)sizeof(uint64_t);
    shm_offset_t shm_offset = (shm_offset_t)key->shm_offset;
    char *block = NULL;
    if (peer_get_rank_state(root_peer)) {
        block = comm->rank == 0 ? shm_heap_allocate(bytes, true, &shm_offset)
                                : shm_heap_map(root_peer, shm_offset);
        if (!block)
            return error_no_memory(bytes, "a shared counter and lock");
        *key = (struct root_window_key){(int64_t)shm_offset, (intptr_t)(block + counter_offset)};
    }
    *window = allocate(1, sizeof **window);
    struct win *win = &(*window)->win;
    win_init_targets(win, comm, MPI_WIN_FLAVOR_ALLOCATE);
    win->control_offset = shm_offset;
    (*window)->block_bytes = bytes;
    struct rma_target *root = win->targets;
    root->base = (char *)(intptr_t)key->address;
    root->size = root->displacement_unit = sizeof(uint64_t);
    root->path = block ? PATH_DIRECT : PATH_AM;
    root->control = (struct win_control *)block;
    root->atomic_lock = block ? &root->control->atomic_lock : NULL;
    store_relaxed(&root->access, ACCESS_STARTED);
    if (comm->rank == 0 ? win->local_count < win->size : !block)
        am_context_create(win);
    return MPI_SUCCESS;
}

void root_window_close(struct root_window *window)
{
    if (!window)
        return;
    struct win *win = &window->win;
    if (win->am) {
        am_context_drain(win->am);
        am_context_destroy(win->am);
    }
    if (win->comm->rank == 0)
        shm_heap_free(win->control_offset, window->block_bytes);
    free(win->targets);
    free(window);
}

bool root_window_is_serving(const struct root_window *window)
{
    return window->win.am && window->win.comm->rank == 0;
}

int root_window_fetch_add(struct root_window *window, uint64_t amount, uint64_t *old_value)
{
    struct rma_target *root = window->win.targets;
    if (root->path == PATH_DIRECT) { /* bypasses tracing, which counts the application's RMA */
        direct_fetch_and_add(root->atomic_lock, root->base, &amount, old_value, sizeof amount);
        return MPI_SUCCESS;
    }
    TRY(win_fetch_and_op(&window->win, &amount, old_value, datatype_get_predefined(MPI_UINT64_T), 0,
                         0, object_find(&op_pool, MPI_SUM)));
    return win_complete_operations(&window->win, root, false);
}

bool root_window_try_lock(struct root_window *window, const void *owner, int *error)
{
    struct win *win = &window->win;
    if (window->lock_owner && window->lock_owner != owner)
        return false;
    window->lock_owner = owner;
    if (win->targets->path == PATH_DIRECT || !win->am->error)
        return win_poll_exclusive_lock(win, win->targets);
    *error = win->am->error;
    return true;
}

/* Waits for the acknowledgment, so that the release is not left in this process's send queue. */
bool root_window_try_unlock(struct root_window *window)
{
    win_release_lock(&window->win, window->win.targets);
    if (root_window_get_awaited_peer(window) != NO_PEER)
        return false;
    window->lock_owner = NULL;
    wake_waiters();
    return true;
}

int root_window_get_awaited_peer(const struct root_window *window)
{
    const struct win *win = &window->win;
    bool is_pending = win->targets->path == PATH_AM && win->am->active_request_count > 0;
    return is_pending ? win_get_peer(win, 0) : NO_PEER;
}
