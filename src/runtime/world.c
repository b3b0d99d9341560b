#include "coll/coll.h"
#include "comm/comm.h"
#include "core/errhandler.h"
#include "diagnostics/call_tracking.h"
#include "dpm/spawn.h"
#include "io/api.h"
#include "os/process/self.h"
#include "os/thread/lock_guard.h"
#include "runtime/api.h"

#include <stdio.h>

enum world_state {
    WORLD_UNINITIALIZED,
    WORLD_INITIALIZED,
    WORLD_DELETING_ATTRIBUTES, /* in the last MPI_Finalize; MPI is still usable */
    WORLD_FINALIZING,
    WORLD_FINALIZED
};

/* Updates require the lock, which is never held while waiting or running user callbacks. */
static struct lock lock;
static _Atomic enum world_state state;
static atomic_int thread_level;
static int init_count;           /* MPI_Init calls not yet finalized */
static bool was_finalize_called; /* if so, exit finalizes even with `init_count` > 0 */
static struct session *session;
static _Thread_local bool is_main_thread;

int world_is_initialized(int *flag)
{
    *flag = state != WORLD_UNINITIALIZED;
    return MPI_SUCCESS;
}

int world_is_finalized(int *flag)
{
    *flag = state == WORLD_FINALIZED;
    return MPI_SUCCESS;
}

static int acquire_world(int required, bool *is_first)
{
    LOCK_GUARD(&lock);
    if (state >= WORLD_FINALIZING)
        return error_new(MPI_ERR_OTHER, "MPI_Finalize has been called; use MPI_Session_init");
    *is_first = state == WORLD_UNINITIALIZED;
    if (*is_first) {
        TRY(runtime_open_session(NULL, NULL, &session));
        comm_init_predefined(session, errhandler_get_initial());
    }
    /* The library is always thread-safe, so the level is only recorded. */
    thread_level = (int)max64(thread_level, required);
    if (required == MPI_THREAD_MULTIPLE)
        store_relaxed(&wait_has_thread_multiple, true);
    if (*is_first)
        state = WORLD_INITIALIZED;
    init_count++;
    is_main_thread = true;
    return MPI_SUCCESS;
}

int world_init(int required, int *provided)
{
    if (!thread_level_get_name(required))
        return error_new(MPI_ERR_ARG, "required is %d, expected an MPI_THREAD_ level", required);
    TRY(runtime_check_not_forked());
    bool is_first = false;
    TRY(acquire_world(required, &is_first));
    if (is_first)
        TRY(spawn_connect_to_parent());
    if (provided)
        *provided = thread_level;
    return MPI_SUCCESS;
}

static int make_not_initialized_error(void)
{
    return error_new(MPI_ERR_OTHER, state == WORLD_UNINITIALIZED
                                        ? "MPI_Init has not been called"
                                        : "MPI_Finalize has already been called");
}

/* Requires the lock, and releases it during the callbacks. */
static int run_delete_callbacks(void)
{
    state = WORLD_DELETING_ATTRIBUTES;
    lock_release(&lock);
    uint64_t call = call_record_save();
    int error = comm_delete_predefined_attributes();
    call_record_restore(call);
    lock_acquire(&lock);
    state = WORLD_INITIALIZED;
    return error;
}

/* Requires the lock, and releases it temporarily. Finalizes the world model even on error. */
static int finalize_world(void)
{
    state = WORLD_FINALIZING;
    lock_release(&lock);
    int error = file_close_session_files(session);
    pt2pt_drain_world(session);
    bsend_buffer_drop(&process_bsend_buffer);
    spawn_free_parent_comm();
    runtime_close_session(session, "MPI_Finalize");
    object_release(session);
    error = error ? error : coll_get_finalize_error();
    lock_acquire(&lock);
    state = WORLD_FINALIZED;
    return error;
}

int world_finalize(void)
{
    /* A forked child runs the exit handlers that it inherited. */
    if (runtime_is_forked_child()) {
        state = WORLD_FINALIZED;
        return MPI_SUCCESS;
    }
    LOCK_GUARD(&lock);
    if (init_count == 0 || (init_count == 1 && state == WORLD_DELETING_ATTRIBUTES))
        return make_not_initialized_error();
    was_finalize_called = true;
    if (init_count == 1)
        TRY(run_delete_callbacks());
    if (init_count > 1)
        self_enable_exit_status();
    /* Another library may have called MPI_Init during the callbacks. */
    return --init_count == 0 ? finalize_world() : MPI_SUCCESS;
}

/* A process that fails must not wait for its peers, which may be waiting for it. */
static void handle_process_exit(int status)
{
    if (status != 0 || runtime_is_forked_child())
        return;
    lock_acquire(&lock);
    if (state == WORLD_INITIALIZED && was_finalize_called) {
        run_delete_callbacks();
        init_count = 0;
        int error = finalize_world();
        if (error)
            error_raise(NULL, error, "MPI_Finalize");
    }
    lock_release(&lock);
    runtime_unload();
}

__attribute__((constructor)) static void register_exit_handler(void)
{
    self_set_final_exit_handler(handle_process_exit);
}

int world_query_thread(int *provided)
{
    *provided = thread_level;
    return state == WORLD_UNINITIALIZED ? make_not_initialized_error() : MPI_SUCCESS;
}

int world_is_thread_main(int *flag)
{
    *flag = is_main_thread;
    return state == WORLD_UNINITIALIZED ? make_not_initialized_error() : MPI_SUCCESS;
}

int world_abort(int status)
{
    char cause[64];
    snprintf(cause, sizeof cause, "called MPI_Abort with code %d", status);
    bootstrap_abort(status, cause);
}
