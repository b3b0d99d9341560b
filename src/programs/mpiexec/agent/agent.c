#include "programs/mpiexec/agent/agent.h"

#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "os/process/subprocess.h"
#include "programs/mpiexec/agent/agent_internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct agent agent;

static bool is_terminating, is_grace_expired;

struct local_job *agent_find_job(int job_index)
{
    for_each_local_job (job)
        if (job->spec.index == job_index)
            return job;
    return NULL;
}

struct local_rank *agent_find_rank(int job_index, int world_rank)
{
    struct local_job *job = agent_find_job(job_index);
    if (!job || world_rank < 0 || world_rank >= job->spec.size ||
        job->spec.rank_hosts[world_rank] != agent.host)
        return NULL;
    return &job->ranks[job->rank_map[world_rank].local_rank];
}

struct control_header rank_get_address(const struct local_rank *rank)
{
    return (struct control_header){.host = agent.host,
                                   .job_index = rank->job->spec.index,
                                   .generation = rank->generation,
                                   .rank = rank->world_rank};
}

void agent_handle_rank_exit(struct local_rank *rank, int status, int signal)
{
    rank->job->running_count -= rank->pid != 0;
    rank->pid = 0;
    rank_server_detach_rank(rank);
    rank_stdio_drain(rank);
    char last_calls[LAST_CALLS_SIZE];
    rank_monitor_format_last_calls(rank, last_calls);
    generation_mark_rank_exited(rank, ALL_GENERATIONS);
    struct byte_buffer out =
        CONTROL_FRAME(CONTROL_EXITED, rank_get_address(rank), status, signal, rank->last_phase);
    control_put_string(&out, last_calls);
    agent_send(out);
}

int agent_find_child(int pid)
{
    for (int parent; pid > 0; pid = parent)
        if ((parent = process_get_parent(pid)) == process_get_pid())
            return pid;
    return 0;
}

static void report_unreapable(int pid)
{
    char host[HOST_NAME_SIZE], message[HOST_NAME_SIZE + 192];
    host_get_name(host);
    snprintf(message, sizeof message,
             "process %d on %s has exited or was killed, but cannot be reaped: it is in "
             "uninterruptible sleep, frozen, or held by a tracer",
             pid, host);
    struct byte_buffer out = CONTROL_FRAME(CONTROL_WARNING, NO_ADDRESS);
    control_put_string(&out, message);
    agent_send(out);
}

void rank_check_unreapable(struct local_rank *rank, int pid)
{
    struct subprocess_exit exit_info;
    bool has_exited = (pid == rank->pid || rank->client) && subprocess_poll_exit(pid, &exit_info);
    bool is_confirmed = has_exited && rank->unreapable_pid == pid;
    rank->unreapable_pid = has_exited ? pid : 0;
    if (is_confirmed)
        agent_handle_rank_exit(rank, exit_info.status, exit_info.signal);
}

/* A wrapper can die of a signal that its MPI program handles. That program then becomes the rank's
 * process, so that its peers can still communicate with it. Returns whether it did. */
static bool adopt_wrapped_program(struct local_rank *rank, const struct subprocess_exit *exit_info)
{
    bool has_program = (exit_info->signal || is_terminating) && rank->mpi_pid &&
                       rank->mpi_pid != exit_info->pid && process_is_alive(rank->mpi_pid);
    int child = has_program ? agent_find_child(rank->mpi_pid) : 0;
    if (!child)
        return false;
    rank->pid = child;
    if (!is_terminating)
        agent_send(make_failure_frame(
            rank_get_address(rank), signal_get_exit_status(exit_info->signal),
            "rank %d: killed by %s", rank->world_rank, signal_describe(exit_info->signal)));
    return true;
}

static void reap_ranks(void)
{
    for (struct subprocess_exit exit_info; subprocess_reap(&exit_info);)
        for_each_local_rank (rank)
            if (rank->pid == exit_info.pid && !adopt_wrapped_program(rank, &exit_info))
                agent_handle_rank_exit(rank, exit_info.status, exit_info.signal);
}

static void send_signal_and_resume(int pid, int signal)
{
    signal_send(pid, signal);
    if (signal_classify(signal) == SIGNAL_TERMINATES) /* a stopped process leaves it pending */
        subprocess_resume(pid);
}

static void signal_rank(const struct local_rank *rank, int signal)
{
    /* A program that has finalized has no connection, but is still a descendant. */
    bool is_wrapped = rank->pid && rank->mpi_pid != rank->pid &&
                      (rank->client || agent_find_child(rank->mpi_pid) == rank->pid);
    if (is_wrapped)
        send_signal_and_resume(rank->mpi_pid, signal);
    /* A wrapper script would be killed by a signal that the application is meant to catch. */
    if (!is_wrapped || signal_classify(signal) != SIGNAL_NOTIFIES)
        send_signal_and_resume(rank->pid, signal);
}

static void signal_ranks(int signal, const struct local_rank *excluded_rank)
{
    for_each_local_rank (rank)
        if (rank != excluded_rank)
            signal_rank(rank, signal);
}

static void kill_local_job(struct timer *timer)
{
    for_each_rank_of (rank, CONTAINER_OF(timer, struct local_job, kill_timer))
        signal_rank(rank, signal_kill);
}

static void handle_kill_job(struct control_frame *frame)
{
    struct local_job *job = agent_find_job(frame->header.job_index);
    int64_t grace_ns = control_get_int64(frame, 0, INT64_MAX / 2);
    if (!job)
        return;
    for_each_rank_of (rank, job)
        signal_rank(rank, signal_terminate);
    job->kill_timer.on_expire = kill_local_job;
    timer_start(&job->kill_timer, grace_ns);
}

static void handle_signal_frame(struct control_frame *frame)
{
    int signal = control_get_int(frame, 1, INT8_MAX);
    bool is_group_signaled = control_get_int(frame, 0, 1);
    if (!frame->is_malformed && !(is_group_signaled && agent.is_controller_host))
        signal_ranks(signal, NULL);
}

static void on_grace_expired(struct timer *timer)
{
    (void)timer;
    is_grace_expired = true;
}

static struct timer kill_timer = {.on_expire = on_grace_expired};

static void handle_terminate(struct control_frame *frame)
{
    int signal = control_get_int(frame, 0, INT8_MAX);
    int64_t grace_ns = control_get_int64(frame, NO_KILL_TIMEOUT, INT64_MAX / 2);
    if (signal)
        signal_ranks(signal, agent_find_rank(frame->header.job_index, frame->header.rank));
    is_terminating = true;
    timer_stop(&kill_timer);
    if (grace_ns != NO_KILL_TIMEOUT)
        timer_start(&kill_timer, grace_ns);
}

static void handle_launch(struct control_frame *frame)
{
    struct job_spec spec;
    job_spec_decode(frame, &spec);
    if (frame->is_malformed || is_terminating)
        job_spec_free(&spec);
    else
        local_job_start(&spec);
}

static void dispatch_frame(struct control_connection *connection, struct control_frame *frame)
{
    (void)connection;
    static void (*const handlers[CONTROL_TYPE_COUNT])(struct control_frame *) = {
        [CONTROL_CONFIG] = config_decode,
        [CONTROL_LAUNCH] = handle_launch,
        [CONTROL_INPUT] = rank_stdio_handle_input,
        [CONTROL_SIGNAL] = handle_signal_frame,
        [CONTROL_PAUSE_OUTPUT] = rank_stdio_handle_pause,
        [CONTROL_POLL_OUTPUT] = rank_stdio_handle_poll,
        [CONTROL_RANKS_EXITED] = generation_handle_ranks_exited,
        [CONTROL_FENCE_COMPLETE] = generation_handle_fence_complete,
        [CONTROL_KILL_JOB] = handle_kill_job,
        [CONTROL_SNAPSHOT_REQUEST] = rank_monitor_handle_snapshot_request,
        [CONTROL_TERMINATE] = handle_terminate};
    if (frame->header.type < CONTROL_TYPE_COUNT && handlers[frame->header.type])
        handlers[frame->header.type](frame);
    else
        rank_server_deliver(frame);
}

static void on_upstream_closed(struct control_connection *connection)
{
    (void)connection;
    is_terminating = is_grace_expired = true;
}

static void on_signal(int signal, bool is_from_terminal)
{
    /* The controller receives the terminal's signals itself. */
    if (signal_classify(signal) == SIGNAL_TERMINATES && !is_from_terminal)
        agent_send(CONTROL_FRAME(CONTROL_SIGNAL_RECEIVED, NO_ADDRESS, signal));
}

void agent_run(int fd, int host, bool is_controller_host)
{
    agent = (struct agent){.upstream = {.on_frame = dispatch_frame,
                                        .on_close = on_upstream_closed,
                                        .on_uncongested = rank_stdio_resume},
                           .host = host,
                           .simulated_host_id = -1,
                           .is_controller_host = is_controller_host};
    list_init(&agent.jobs);
    if (!event_loop_init(reap_ranks, on_signal))
        _Exit(EXIT_FAILURE);
    connection_open(&agent.upstream, fd, fd);
    if (!rank_server_open()) {
        agent_fail("cannot create a local socket: %s", strerror(errno));
        is_terminating = true;
    }
    environment_server_start();
    rank_monitor_init();
    while (!is_terminating ||
           (!is_grace_expired && (subprocess_has_children() || rank_server_has_clients()))) {
        event_loop_run_once();
        int running_count = 0;
        for_each_local_job (job) {
            running_count += job->running_count;
            local_job_free_if_done(job);
        }
        if (is_terminating && !running_count)
            timer_start(&kill_timer, THRESHOLD_NS(shutdown_timeout_ms));
    }
    subprocess_kill_all(report_unreapable);
    for_each_local_rank (rank)
        rank_stdio_drain(rank);
    connection_shutdown(&agent.upstream);
    _Exit(EXIT_SUCCESS);
}
