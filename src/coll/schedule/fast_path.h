/* Small-message fast path, for schedules of one iteration whose data is all inline in shared-memory
 * flags. Starting the executor would cost more than the call's cache misses, so it takes over only
 * at a step that must wait or finds an unexpected flag. Needs the VCI lock held. */
#pragma once

#include "coll/schedule/step.h"

/* `executor` must be idle. */
ALWAYS_INLINE bool fast_path_is_usable(const struct executor *executor,
                                       const struct coll_call *call)
{
    return call->schedule->allows_fast_path && executor->shm &&
           coll_shm_has_free_flags(executor->shm) &&
           call->schedule->scratch_bytes <= executor->scratch_capacity && !executor->is_aborted &&
           !call->error && (call->reduction.kernel || !call->reduction.op) &&
           buffer_is_host_contiguous(&call->buffers[BUFFER_SEND]) &&
           buffer_is_host_contiguous(&call->buffers[BUFFER_RECEIVE]) &&
           !load_relaxed(&executor->comm->is_revoked);
}

/* Executes the first steps of `call` and returns their count. If that is all of them, it also ends
 * the iteration. A barrier's empty steps get their own instance of step_execute(). */
ALWAYS_INLINE int fast_path_execute(struct executor *executor, const struct coll_call *call,
                                    int spin_count)
{
    const struct schedule *schedule = call->schedule;
    call->buffers[BUFFER_SCRATCH].base = executor->scratch;
    for (const struct step *step = schedule->steps, *end = step + schedule->step_count; step < end;
         step++)
        if (!(step->bytes ? step_execute(executor, call, step, step->bytes, spin_count, true)
                          : step_execute(executor, call, step, 0, spin_count, true)))
            return (int)(step - schedule->steps);
    coll_shm_end_iteration(executor->shm, schedule->is_synchronizing);
    return schedule->step_count;
}
