/* Implementations of the MPI_Win_ calls for creation, queries and synchronization, and this layer's
 * finalization hooks for the runtime. The caller holds no VCI lock. */
#pragma once

#include "progress/poll_budget.h"
#include "rma/shm/direct.h"
#include "rma/window.h"

/* `base` is the user's memory or, if the flavor allocates, the address of the user's pointer. */
int win_create(int flavor, void *base, int64_t size, int64_t displacement_unit, struct info *info,
               struct comm *comm, struct win **new_win);
int win_free(struct win *win);

/* For MPI_Session_finalize: keeps progressing the unfreed windows of `session` until their other
 * ranks also finalize. MPI_Finalize synchronizes the ranks anyway. */
int win_wait_for_session_origins(struct session *session);

/* Frees the windows remaining in `session`, after its requests, without waiting for other ranks.
 * Their shared memory stays allocated until all of their ranks on the host have done so. */
void win_reclaim_session(struct session *session);
void rma_finalize(void);

int win_shared_query(struct win *win, int rank, MPI_Aint *size, int64_t *displacement_unit,
                     void *base);
int win_attach(struct win *win, void *base, int64_t size);
int win_detach(struct win *win, const void *base);
int win_set_info(struct win *win, struct info *info);
int win_get_info(struct win *win, struct info **info_used);

/* The window's attributes, the predefined ones among them. */
struct attributes **win_get_attributes(struct win *win);

int win_fence(struct win *win, int assertions);
int win_post(struct win *win, struct group *group, int assertions);
int win_start(struct win *win, struct group *group, int assertions);
int win_complete(struct win *win);

/* MPI_Win_test, or MPI_Win_wait if `flag` is NULL. */
int win_wait(struct win *win, int *flag);

int win_lock(struct win *win, int type, int rank, int assertions);
int win_unlock(struct win *win, int rank);
int win_lock_all(struct win *win, int assertions);
int win_unlock_all(struct win *win);
int win_flush_all(struct win *win, bool is_remote);

/* Applications poll windows with calls that never block. Such calls periodically drive progress for
 * other origins, and may yield the core. */
ALWAYS_INLINE int win_progress_periodically(struct win *win)
{
    poll_budget_charge(win->vci, win->poll_cost, true);
    return MPI_SUCCESS;
}

ALWAYS_INLINE int win_sync(struct win *win)
{
    fence_all_stores();
    return win_progress_periodically(win);
}

int win_flush_slow_path(struct win *win, int rank, bool is_remote);

ALWAYS_INLINE int win_flush(struct win *win, int rank, bool is_remote)
{
    if (unlikely((unsigned)rank >= (unsigned)win->size || win->has_queues ||
                 load_relaxed(&win->targets[rank].access) != ACCESS_LOCKED))
        return win_flush_slow_path(win, rank, is_remote);
    if (is_remote)
        fence_stores(UNFENCED_PUT);
    return win_progress_periodically(win);
}

COLD int win_make_assertion_error(int bits);
COLD int win_make_open_epoch_error(const struct win *win);

static inline int win_check_assertions(int assertions, int allowed)
{
    return assertions & ~allowed ? win_make_assertion_error(assertions & ~allowed) : MPI_SUCCESS;
}

/* Allows a fence epoch. */
static inline int win_check_no_access_epoch(const struct win *win)
{
    return load_relaxed(&win->epoch) > EPOCH_FENCE ? win_make_open_epoch_error(win) : MPI_SUCCESS;
}

int win_check_no_exposure_epoch(const struct win *win);
