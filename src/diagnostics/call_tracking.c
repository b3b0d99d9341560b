#include "diagnostics/call_tracking.h"

#include "diagnostics/blocked_wait.h"
#include "tools/profile/profiler.h"

FAST_THREAD_LOCAL struct last_call_record *current_call_record;

static FAST_THREAD_LOCAL struct last_call_record *assigned_record;
static FAST_THREAD_LOCAL int thread_index, outermost_call;
static atomic_bool is_initialized;
static struct last_call_record pre_init_record;

static void assign_call_record(void)
{
    static atomic_int thread_count;
    thread_index = thread_count++;
    assigned_record = &local_debug_state->last_calls[thread_index % LAST_CALL_RECORD_COUNT];
}

void call_tracking_enter(int call)
{
    outermost_call = call;
    if (unlikely(!assigned_record) && is_initialized)
        assign_call_record();
    current_call_record = assigned_record ? assigned_record : &pre_init_record;
    if (profile_is_enabled())
        profile_enter();
}

int call_tracking_leave(int error)
{
    if (profile_is_enabled())
        profile_leave(outermost_call, thread_index);
    if (profile_is_enabled() || !assigned_record)
        current_call_record = NULL;
    return error;
}

void call_tracking_init(void)
{
    blocked_wait_init();
    if (current_call_record == &pre_init_record) {
        assign_call_record();
        store_relaxed(&assigned_record->call, (uint64_t)outermost_call);
        current_call_record = assigned_record;
    }
    profile_init();
    is_initialized = true;
}

void call_tracking_finalize(void)
{
    blocked_wait_finalize();
    if (!profile_is_enabled())
        return;
    profile_leave(outermost_call, thread_index);
    profile_send();
}
