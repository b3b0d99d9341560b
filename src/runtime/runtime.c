#include "runtime/runtime.h"

#include "comm/comm.h"
#include "core/attribute.h"
#include "core/cvar.h"
#include "core/errhandler.h"
#include "core/error_codes.h"
#include "core/memory_kinds.h"
#include "cpu/copy.h"
#include "diagnostics/call_tracking.h"
#include "dpm/name_service.h"
#include "dpm/port.h"
#include "io/api.h"
#include "op/op.h"
#include "os/process/process.h"
#include "progress/progress_thread.h"
#include "rma/api.h"
#include "runtime/api.h"
#include "tools/mpit/mpit.h"
#include "transport/shm/shm_heap.h"

#include <stdlib.h>

static bool is_process_initialized;
static atomic_int owner_pid; /* 0 while the runtime is not initialized */

static void destroy_session(struct object *object)
{
    struct session *session = (struct session *)object;
    errhandler_owner_destroy(&session->errhandler_owner);
    free(session->memory_kinds);
}

struct object_pool session_pool = {
    .kind = OBJECT_SESSION, .object_size = sizeof(struct session), .destroy = destroy_session};

__attribute__((constructor)) static void init_library(void)
{
    error_set_abort_handler(bootstrap_abort);
    attribute_predefine(MPI_LASTUSEDCODE, MPI_ERR_LASTCODE);
}

/* Runs once, since the application may keep datatypes and operations across reinitialization. */
static void init_process_state(void)
{
    datatypes_init();
    ops_init();
    groups_init();
    environment_init();
    is_process_initialized = true;
}

static int init_runtime(void)
{
    TRY(cvars_load());
    lock_enable_biasing();
    simd_select_level((enum simd_level)cvars.simd_level);
    TRY(bootstrap_init());
    if (!is_process_initialized)
        init_process_state();
    int error = pt2pt_init();
    if (error) {
        bootstrap_finalize();
        return error;
    }
    call_tracking_init();
    owner_pid = process_get_pid();
    return MPI_SUCCESS;
}

static void finalize_runtime(void)
{
    rma_finalize();
    bsend_buffer_drop(&process_bsend_buffer);
    name_service_finalize();
    port_finalize();
    event_remove_progress_hooks();
    comm_finalize();
    pt2pt_finalize();
    gpu_finalize();
    call_tracking_finalize();
    bootstrap_finalize();
    owner_pid = 0;
}

bool runtime_is_forked_child(void)
{
    int pid = owner_pid;
    return pid && pid != process_get_pid();
}

int runtime_check_not_forked(void)
{
    if (!runtime_is_forked_child())
        return MPI_SUCCESS;
    return error_new(
        MPI_ERR_OTHER,
        "this process was forked after MPI initialization; call exec before using MPI");
}

int runtime_check_running(void)
{
    return owner_pid ? runtime_check_not_forked()
                     : error_new(MPI_ERR_OTHER,
                                 "MPI is not initialized; call MPI_Init or MPI_Session_init first");
}

int runtime_open_session(struct info *hints, struct errhandler *handler, struct session **session)
{
    TRY(runtime_check_not_forked());
    int error = sessions_lock() ? MPI_SUCCESS : init_runtime();
    sessions_add_open(!error);
    sessions_unlock();
    TRY(error);
    *session = object_new(&session_pool);
    errhandler_owner_init(&(*session)->errhandler_owner, *session, handler);
    bool has_requested_kinds =
        info_lookup(hints, "mpi_memory_alloc_kinds", (char[MPI_MAX_INFO_VAL + 1]){0});
    (*session)->memory_kinds = memory_kinds_negotiate(has_requested_kinds ? hints : info_get_env());
    return MPI_SUCCESS;
}

/* The progress thread is stopped without the sessions lock, which an MPI_T callback on that thread
 * may need. Another session may open meanwhile, and then needs the thread again. */
static void release_runtime(void)
{
    bool was_thread_stopped = false;
    while (sessions_lock() == 1 && progress_thread_is_running()) {
        sessions_unlock();
        progress_thread_stop();
        was_thread_stopped = true;
    }
    if (sessions_add_open(-1) == 0)
        finalize_runtime();
    else if (was_thread_stopped)
        progress_thread_start();
    sessions_unlock();
}

void runtime_close_session(struct session *session, const char *call)
{
    comm_detach_session_send_buffers(session);
    bsend_buffer_drop(&session->bsend_buffer);
    event_deliver_pending();
    leak_report_print(session, call);
    pt2pt_reclaim_session(session);
    file_reclaim_session(session);
    win_reclaim_session(session);
    comm_reclaim_session(session);
    release_runtime();
}

static void reclaim_process(void)
{
    mpit_reclaim();
    io_unload();
    abi_unload();
    if (is_process_initialized) {
        pt2pt_unload();
        shm_heap_unload();
        ops_finalize();
        datatypes_finalize();
        is_process_initialized = false;
    }
    keyvals_reclaim();
    pool_trim(&session_pool);
    pool_reclaim(&errhandler_pool);
    infos_reclaim();
    error_codes_reclaim();
    alloc_mem_reclaim();
}

void runtime_unload(void)
{
    bool is_running = sessions_lock();
    leak_report_print(NULL, "at exit");
    if (!is_running)
        reclaim_process();
    sessions_unlock();
}
