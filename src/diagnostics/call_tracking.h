/* Call tracking. Every binding stores its current call in a per-thread record in shared memory,
 * where mpiexec reads it for deadlock reports. The profiler uses the same hook. */
#pragma once

#include "control/rank_debug_state.h"
#include "os/process/process_info.h"

/* NULL diverts this thread's calls to the slow path: before it has a record, and always while
 * profiling. One test thus covers both cases. */
extern FAST_THREAD_LOCAL struct last_call_record *current_call_record;

/* A binding's slow path calls the binding again between these two. `call` is its index in
 * `mpi_function_table`. call_tracking_leave() returns `error`. */
void call_tracking_enter(int call);
int call_tracking_leave(int error);

ALWAYS_INLINE uint64_t call_record_pack(uint32_t low, uint32_t high)
{
    return low | (uint64_t)high << 32;
}

/* Save and restore the current call around a user callback, which may make other MPI calls. */
static inline uint64_t call_record_save(void)
{
    return current_call_record ? load_relaxed(&current_call_record->call) : 0;
}
static inline void call_record_restore(uint64_t saved)
{
    if (current_call_record)
        store_relaxed(&current_call_record->call, saved);
}

/* Called at each runtime initialization and finalization, while the bootstrap is active. */
void call_tracking_init(void);
void call_tracking_finalize(void);
