/* Propagates a job's failure to the jobs that are connected to it or being spawned by it. */
#include "programs/format.h"
#include "programs/mpiexec/controller/controller.h"

static void terminate_connected_jobs(struct timer *timer);

static struct {
    uint64_t *failed_jobs; /* including those failed by propagation */
    int failed_job_count, capacity;
    struct timer timer; /* a peer of a job that fails may still be completing a disconnect */
} propagation = {.timer.on_expire = terminate_connected_jobs};

static bool has_job_failed(uint64_t other_job_id)
{
    for (int i = 0; i < propagation.failed_job_count; i++)
        if (propagation.failed_jobs[i] == other_job_id)
            return true;
    return false;
}

static bool is_connected_to_failed_job(const struct job_state *job)
{
    for (int i = 0; i < job->connection_count; i++)
        if (has_job_failed(job->connections[i].job_id))
            return true;
    return false;
}

static void terminate_job(struct job_state *job)
{
    job->health = JOB_TERMINATING;
    spawn_free_handshake(job);
    if (is_singleton_client(job->spec.index))
        singleton_client_terminate();
    tree_send(CONTROL_FRAME(CONTROL_KILL_JOB, JOB_ADDRESS(job), FAILURE_GRACE_NS));
}

static void mark_job_failed(struct job_state *job)
{
    job->health = JOB_FAILED;
    ARRAY_RESERVE(propagation.failed_jobs, propagation.capacity, propagation.failed_job_count + 1);
    propagation.failed_jobs[propagation.failed_job_count++] = job->job_id;
    for_each_job (child)
        if (child->handshake && spawn_get_parent_job_index(child->handshake) == job->spec.index)
            terminate_job(child);
}

static void terminate_connected_jobs(struct timer *timer)
{
    (void)timer;
    for (int previous_count = 0; previous_count < propagation.failed_job_count;) {
        previous_count = propagation.failed_job_count;
        for_each_job (job)
            if (job->health == JOB_HEALTHY && is_connected_to_failed_job(job))
                mark_job_failed(job);
    }
    for_each_job (job) {
        output_print_message(byte_buffer_front(&job->failure_message));
        byte_buffer_free(&job->failure_message);
    }
    for_each_job (job)
        if (job->health == JOB_FAILED)
            terminate_job(job);
}

bool failure_propagate(struct job_state *job, const char *message)
{
    if (job->health != JOB_HEALTHY)
        return false;
    if (job->handshake) {
        spawn_fail_parents(job->handshake, message);
        terminate_job(job);
        return false;
    }
    bool is_root_cause = !is_connected_to_failed_job(job);
    if (is_root_cause && *message) {
        if (job->spec.index)
            format_append(&job->failure_message, "spawned job %d: ", job->spec.index);
        format_append(&job->failure_message, "%s", message);
    }
    mark_job_failed(job);
    timer_start(&propagation.timer, THRESHOLD_NS(failure_propagation_ms));
    return is_root_cause;
}

void failure_handle_job_connection(struct job_state *job, struct control_frame *frame)
{
    job->job_id = (uint64_t)control_get_int64(frame, INT64_MIN, INT64_MAX);
    uint64_t other_job_id = (uint64_t)control_get_int64(frame, INT64_MIN, INT64_MAX);
    int index = 0;
    while (index < job->connection_count && job->connections[index].job_id != other_job_id)
        index++;
    ARRAY_RESERVE(job->connections, job->connection_capacity, index + 1);
    struct job_connection *connection = &job->connections[index];
    if (index == job->connection_count)
        job->connections[job->connection_count++] = (struct job_connection){other_job_id, 0};
    if ((connection->rank_count += control_get_int(frame, -1, 1)) <= 0) {
        *connection = job->connections[--job->connection_count];
    } else if (has_job_failed(other_job_id)) {
        timer_start(&propagation.timer, THRESHOLD_NS(failure_propagation_ms));
    }
}

static bool has_rank_on_host(const struct job_state *job, int host)
{
    for (int rank = 0; rank < job->spec.size; rank++)
        if (job->spec.rank_hosts[rank] == host)
            return true;
    return false;
}

bool failure_handle_unreachable_host(int host, const char *message)
{
    if (host < 0 || host >= options.hosts.count || has_rank_on_host(INITIAL_JOB, host))
        return false;
    options.hosts.entries[host].has_agent = false;
    for_each_job (job) {
        if (has_rank_on_host(job, host))
            failure_propagate(job, message);
        for (int rank = 0; rank < job->spec.size; rank++)
            if (job->spec.rank_hosts[rank] == host)
                rank_exit_mark_exited(job, rank);
    }
    return true;
}
