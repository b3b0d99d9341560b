/* Decides the consequences for a job when a rank exits, aborts, or is blocked on an exited rank. */
#include "os/process/subprocess.h"
#include "programs/mpiexec/controller/controller.h"

#include <stdio.h>

/* Returns "rank 3", or "rank 3 on h2" if the host is not obvious. Valid until the next call. */
static const char *format_rank_name(const struct job_state *job, int rank)
{
    static char name[MAX_HOST_NAME_LENGTH + 32];
    const struct host_table *hosts = &options.hosts;
    const struct host_entry *host = &hosts->entries[job->spec.rank_hosts[rank]];
    bool omit_host = job->spec.has_simulated_hosts || (!job->spans_hosts && host->is_local);
    snprintf(name, sizeof name, "rank %d%s%s", rank, omit_host ? "" : " on ",
             omit_host ? "" : host->name);
    return name;
}

static bool has_awaited_rank_exited(const struct job_state *job)
{
    const struct exited_rank_wait *blocked_wait = &job->blocked_wait;
    return !job->spans_hosts || job->ranks[blocked_wait->awaited_rank].exited_generation_count >
                                    blocked_wait->waiter.generation;
}

static void report_awaited_rank(struct timer *timer)
{
    static const char *const exit_descriptions[] = {
        [RANK_UNSTARTED] = "exited without calling MPI_Init",
        [RANK_RUNNING] = "exited without calling MPI_Finalize",
        [RANK_FINALIZED] = "exited after MPI_Finalize"};
    timer_stop(timer);
    struct job_state *job = CONTAINER_OF(timer, struct job_state, blocked_wait.timer);
    const struct exited_rank_wait *blocked_wait = &job->blocked_wait;
    enum rank_phase phase = job->ranks[blocked_wait->awaited_rank].last_phase;
    controller_fail(
        job, controller.status ? controller.status : 1, &blocked_wait->waiter,
        "%s: %s, but rank %d waits for it", format_rank_name(job, blocked_wait->awaited_rank),
        has_awaited_rank_exited(job) ? exit_descriptions[phase] : "has closed its connection",
        blocked_wait->waiter.rank);
}

static void handle_blocked_rank(struct job_state *job, struct control_header waiter, int rank)
{
    struct exited_rank_wait *blocked_wait = &job->blocked_wait;
    job->ranks[waiter.rank].is_blocked_on_exited_rank = true;
    if (blocked_wait->is_active)
        return;
    *blocked_wait =
        (struct exited_rank_wait){{.on_expire = report_awaited_rank}, true, waiter, rank};
    if (has_awaited_rank_exited(job))
        report_awaited_rank(&blocked_wait->timer);
    else
        timer_start(&blocked_wait->timer, FAILURE_GRACE_NS);
}

static void record_rank_exit(struct job_state *job, int rank, int exited_generation_count)
{
    modex_record_rank_exit(job, rank, exited_generation_count);
    if (job->blocked_wait.timer.deadline_ns && has_awaited_rank_exited(job))
        report_awaited_rank(&job->blocked_wait.timer);
}

void rank_exit_mark_exited(struct job_state *job, int rank)
{
    if (job->ranks[rank].has_exited)
        return;
    job->ranks[rank].has_exited = true;
    record_rank_exit(job, rank, ALL_GENERATIONS);
    options.hosts.entries[job->spec.rank_hosts[rank]].running_count--;
    job->running_count--;
    if (!--controller.running_count && !controller.is_terminating)
        controller_terminate_all(0, FAILURE_GRACE_NS, NULL);
}

void rank_exit_handle_exited(struct job_state *job, struct control_frame *frame)
{
    int rank = frame->header.rank, status = control_get_int(frame, INT_MIN, INT_MAX);
    int signal = control_get_int(frame, INT_MIN, INT_MAX);
    struct rank_status *rank_status = &job->ranks[rank];
    rank_status->last_phase = control_get_int(frame, RANK_UNSTARTED, RANK_FINALIZED);
    const char *last_calls = control_get_string(frame);
    output_close_source(&rank_status->sources[0]);
    output_close_source(&rank_status->sources[1]);
    if (rank_status->is_blocked_on_exited_rank)
        status = 0; /* caused by another rank's exit */
    if (signal)
        controller_fail(job, signal_get_exit_status(signal), NULL, "%s: killed by %s%s%s",
                        format_rank_name(job, rank), signal_describe(signal),
                        *last_calls ? "; its last MPI call was " : "", last_calls);
    else if (job->handshake || (status && rank_status->last_phase != RANK_FINALIZED))
        controller_fail(job, status, NULL, "%s: exited with status %d%s",
                        format_rank_name(job, rank), status,
                        rank_status->last_phase == RANK_RUNNING ? " before MPI_Finalize"
                        : job->handshake                        ? " without calling MPI_Init"
                                                                : "");
    else if (!controller.status && !controller.has_failed && job->health == JOB_HEALTHY)
        controller.status = status;
    rank_exit_mark_exited(job, rank);
}

void rank_exit_handle_left_generation(struct job_state *job, struct control_frame *frame)
{
    job->ranks[frame->header.rank].last_phase =
        control_get_int(frame, RANK_UNSTARTED, RANK_FINALIZED);
    record_rank_exit(job, frame->header.rank, frame->header.generation + 1);
}

void rank_exit_handle_abort(struct job_state *job, struct control_frame *frame)
{
    int status = control_get_int(frame, INT_MIN, INT_MAX);
    int awaited_rank = control_get_int(frame, NO_RANK, job->spec.size - 1);
    if (awaited_rank != NO_RANK)
        handle_blocked_rank(job, frame->header, awaited_rank);
    else
        controller_fail(job, status, &frame->header, "%s: %s",
                        format_rank_name(job, frame->header.rank), control_get_string(frame));
}
