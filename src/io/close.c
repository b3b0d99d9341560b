/* Closing is driven by a progress hook, so that finalization can close files in any order relative
 * to the other ranks. */
#include "io/file.h"

#include "core/errhandler.h"

#include <errno.h>

struct file_close_state {
    struct progress_hook progress_hook;
    struct wait_condition wait;
    struct file *file;
    enum { CLOSE_DRAINING, CLOSE_REDUCING_ERROR, CLOSE_DELETING, CLOSE_DONE } stage;
    struct error_allreduce error_allreduce;
};

static int close_locally(struct file *file)
{
    struct lock *lock = &file->comm->vci->lock;
    int error = MPI_SUCCESS;
    io_try_reap_request(&file->split_request, &error);
    int depth = lock_suspend(lock);
    int system_error = disk_close(&file->disk);
    lock_resume(lock, depth);
    if (file->write_error)
        return error_new(file->write_error->class, "an earlier write failed: %s",
                         file->write_error->message);
    return error ? error : file_make_error("sync", file->name, system_error);
}

static bool poll_close(struct progress_hook *hook)
{
    struct file_close_state *state = CONTAINER_OF(hook, struct file_close_state, progress_hook);
    struct file *file = state->file;
    if (state->stage == CLOSE_DRAINING ? file->active_access_count > 0
                                       : !error_allreduce_poll(&state->error_allreduce))
        return false;
    struct error_allreduce_args args = {.error = state->error_allreduce.args.error};
    if (state->stage == CLOSE_DRAINING) {
        args.error = close_locally(file);
        state->stage = CLOSE_REDUCING_ERROR;
    } else if (state->stage == CLOSE_REDUCING_ERROR && file->amode & MPI_MODE_DELETE_ON_CLOSE) {
        int system_error = file->delete_on_close_path ? disk_delete(file->delete_on_close_path) : 0;
        if (!args.error && system_error != ENOENT)
            args.error = file_make_error("delete", file->name, system_error);
        state->stage = CLOSE_DELETING;
    } else {
        progress_hook_remove(file->comm->vci, hook);
        state->stage = CLOSE_DONE;
        wake_waiters();
        return true;
    }
    error_allreduce_start(&state->error_allreduce, file->comm, args);
    return true;
}

static bool is_closed(struct wait_condition *wait)
{
    return CONTAINER_OF(wait, struct file_close_state, wait)->stage == CLOSE_DONE;
}

static int get_close_awaited_peer(struct wait_condition *wait)
{
    return io_get_awaited_peer(
        CONTAINER_OF(wait, struct file_close_state, wait)->error_allreduce.pending);
}

static void start_close(struct file *file)
{
    struct file_close_state *state = file->close_state = allocate(1, sizeof *state);
    state->progress_hook.poll = poll_close;
    state->wait = (struct wait_condition){.is_complete = is_closed,
                                          .get_awaited_peer = get_close_awaited_peer};
    state->file = file;
    vci_lock(file->comm->vci);
    progress_hook_add(file->comm->vci, &state->progress_hook);
    vci_unlock(file->comm->vci);
}

static int wait_for_close(struct file *file)
{
    wait_until(file->comm->vci, &file->close_state->wait);
    root_window_close(file->root_window);
    return file->close_state->error_allreduce.args.error;
}

int file_close(MPI_File *handle, const char *call)
{
    struct file *file = handle ? object_find(&file_pool, *handle) : NULL;
    if (!file) {
        int error = handle ? error_new(MPI_ERR_FILE, "fh is not an open file")
                           : error_new(MPI_ERR_ARG, "fh is a null pointer");
        return error_raise(file_get_errhandler_owner(NULL), error, call);
    }
    start_close(file);
    int error = wait_for_close(file);
    /* Invalidate the handle first, so that an error handler cannot use the closed file. */
    object_free_handle(object_retain(file));
    if (error)
        error = error_raise(&file->errhandler_owner, error, call);
    object_release(file);
    *handle = MPI_FILE_NULL;
    return error;
}

struct session_close_state {
    struct session *session;
    int error;
};

static bool is_open_in_session(struct object *object, const struct session *session)
{
    /* The acquire pairs with the release in object_publish. */
    return atomic_load_explicit(&object->user_handle_count, memory_order_acquire) > 0 &&
           ((struct file *)object)->errhandler_owner.session == session;
}

static void start_close_if_open(struct object *object, void *session)
{
    if (is_open_in_session(object, session))
        start_close((struct file *)object);
}

static void wait_for_close_if_open(struct object *object, void *argument)
{
    struct session_close_state *state = argument;
    int error = is_open_in_session(object, state->session) ? wait_for_close((struct file *)object)
                                                           : MPI_SUCCESS;
    state->error = state->error ? state->error : error;
}

int file_close_session_files(struct session *session)
{
    struct session_close_state state = {session, MPI_SUCCESS};
    pool_for_each(&file_pool, start_close_if_open, session);
    pool_for_each(&file_pool, wait_for_close_if_open, &state);
    return state.error;
}

static void reclaim_if_open(struct object *object, void *session)
{
    if (is_open_in_session(object, session))
        object_free_all_handles(object);
}

void file_reclaim_session(struct session *session)
{
    pool_for_each(&file_pool, reclaim_if_open, session);
}
