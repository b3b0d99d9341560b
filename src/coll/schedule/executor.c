#include "coll/schedule/step.h"
#include "pt2pt/protocol/revoke.h"

enum { MAX_RETAINED_SCRATCH_BYTES = 4 * KiB, NOTIFICATION_DELAY_POLLS = 256 };

void executor_abort(struct executor *executor, int error)
{
    executor_record_error(executor, error);
    executor->is_aborted = true;
    mismatch_suppress_finalize_error();
    for (int i = 0; executor->in_flight_count && i < executor->call->schedule->step_count; i++) {
        struct request *request = executor->messages[i].request;
        if (request && !request_is_complete(request))
            request->ops->cancel(request);
    }
    executor->step = executor->end;
    executor->remaining_iterations = 1;
}

static void record_failed_poll(struct executor *executor)
{
    if (unlikely(executor->failed_poll_count >= NOTIFICATION_DELAY_POLLS))
        mismatch_poll_notification(executor);
    else /* An oversubscribed rank yields at each poll, so it polls few times before it sleeps. */
        executor->failed_poll_count += job.is_oversubscribed ? NOTIFICATION_DELAY_POLLS / 8 : 1;
}

static void replace_scratch(struct executor *executor, int64_t bytes)
{
    scratch_free(executor->scratch);
    executor->scratch = bytes ? executor_allocate(executor, bytes) : NULL;
    executor->scratch_capacity = executor->scratch ? bytes : 0;
}

ALWAYS_INLINE void begin_iteration(struct executor *executor)
{
    executor->step = executor->prepost_end = executor->call->schedule->steps;
    executor->oldest_message = 0;
}

void executor_start(struct executor *executor, const struct coll_call *call)
{
    const struct schedule *schedule = call->schedule;
    executor->call = call;
    executor->end = schedule->steps + schedule->step_count;
    executor->segment_offset = 0;
    executor->remaining_iterations = schedule->iteration_count;
    executor->error = call->error;
    executor->failed_poll_count = 0;
    begin_iteration(executor);
    if (unlikely(executor->is_aborted)) {
        executor_record_error(executor,
                              error_new(MPI_ERR_NOT_SAME,
                                        "collective mismatch in an earlier call: this "
                                        "communicator's collectives are no longer usable"));
        mismatch_notify_all(executor);
        executor->remaining_iterations = 0;
    } else if (unlikely(schedule->scratch_bytes > executor->scratch_capacity)) {
        replace_scratch(executor, schedule->scratch_bytes);
    }
    call->buffers[BUFFER_SCRATCH] =
        buffer_from_bytes(executor->scratch, executor->scratch_capacity);
}

ALWAYS_INLINE bool execute_steps(struct executor *executor)
{
    for (const struct step *step = executor->step; step < executor->end; executor->step = ++step) {
        int64_t bytes = step_get_bytes(executor, step);
        if (!step_is_skipped(step, bytes) &&
            !step_execute(executor, executor->call, step, bytes, executor->spin_count, false))
            return false;
        executor->made_progress = true;
    }
    if (unlikely(executor->in_flight_count))
        executor_reap_messages(executor);
    return !executor->in_flight_count;
}

bool executor_progress(struct executor *executor)
{
    if (comm_check_revoked(executor->comm)) {
        executor->error = MPIX_ERR_REVOKED; /* overrides an earlier error */
        executor_abort(executor, executor->error);
    }
    const struct schedule *schedule = executor->call->schedule;
    while (executor->remaining_iterations > 0) {
        if (!execute_steps(executor)) {
            record_failed_poll(executor);
            return false;
        }
        if (executor->shm)
            coll_shm_end_iteration(executor->shm, schedule->is_synchronizing);
        executor->remaining_iterations--;
        executor->segment_offset += schedule->segment_bytes;
        begin_iteration(executor);
    }
    if (unlikely(executor->mismatch_receives[0]))
        mismatch_cancel_receives(executor);
    if (unlikely(executor->scratch_capacity > MAX_RETAINED_SCRATCH_BYTES))
        replace_scratch(executor, 0);
    return true;
}

int executor_get_awaited_peer(const struct executor *executor)
{
    const struct step *step = executor->step;
    if (step == executor->end && !executor->in_flight_count)
        return NO_PEER;
    if (step == executor->end)
        step = executor->call->schedule->steps + executor->oldest_message;
    else if (step->kind == STEP_SEND && executor->shm)
        return executor->shm->ranks[executor->shm->slowest_index].peer;
    return step_get_peer(executor, step);
}

void executor_destroy(struct executor *executor)
{
    executor_destroy_messages(executor);
    mismatch_cancel_receives(executor);
    if (executor->shm)
        coll_shm_detach(executor->shm);
    scratch_free(executor->scratch);
    *executor = (struct executor){.comm = executor->comm, .is_aborted = true};
}
