#include "programs/mpiexec/controller/controller.h"

#include "os/io/ipc_stream.h"
#include "os/process/subprocess.h"
#include "programs/mpiexec/controller/diagnostics/diagnostics.h"
#include "util/fatal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { STATUS_TIMED_OUT = 124 };

struct controller controller;

void controller_terminate_all(int signal, int64_t grace_ns,
                              const struct control_header *excluded_rank)
{
    controller.is_terminating = true;
    if (grace_ns == NO_KILL_TIMEOUT) /* a deadlock or --timeout must still end the job */
        snapshot_resume();
    else
        snapshot_finalize();
    bool has_unstarted_ranks = tree_close_connections(true);
    struct control_header address =
        excluded_rank ? *excluded_rank : (struct control_header){.rank = NO_RANK};
    address.host = ALL_HOSTS;
    tree_send(CONTROL_FRAME(CONTROL_TERMINATE, address, signal, grace_ns));
    if (has_unstarted_ranks && grace_ns == NO_KILL_TIMEOUT) /* MPI_Init would wait for them */
        termination_force(FAILURE_GRACE_NS);
}

void controller_fail(struct job_state *job, int status, const struct control_header *failed_rank,
                     const char *format, ...)
{
    if (controller.signal && job && job->handshake)
        failure_propagate(job, "the job is terminating");
    if (controller.has_failed)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(controller.message, sizeof controller.message, format, arguments);
    va_end(arguments);
    if (job && spawn_has_occurred()) {
        if (failure_propagate(job, controller.message) && !controller.status)
            controller.status = status;
        *controller.message = '\0';
        return;
    }
    controller.has_failed = true;
    controller.status = status;
    controller_terminate_all(signal_terminate, FAILURE_GRACE_NS, failed_rank);
}

/* A rank's descendants may still write output after its job_state is freed. */
static void on_output(struct control_frame *frame)
{
    struct job_state *job = job_state_find(&frame->header);
    static struct output_source untracked_sources[] = {{.fd = STANDARD_OUTPUT, .is_closed = true},
                                                       {.fd = STANDARD_ERROR, .is_closed = true}};
    struct output_source *sources =
        job ? job->ranks[frame->header.rank].sources : untracked_sources;
    int fd = control_get_int(frame, STANDARD_OUTPUT, STANDARD_ERROR);
    size_t size;
    const char *data = control_get_blob(frame, &size);
    output_append(&sources[fd - STANDARD_OUTPUT], data, size);
}

static void on_failed(struct control_frame *frame)
{
    struct job_state *job = job_state_find(&frame->header);
    int status = control_get_int(frame, 1, UINT8_MAX);
    const char *message = control_get_string(frame);
    if (controller.signal && !job) { /* no agent reports the exits of a lost host's ranks */
        output_print_message(message);
        termination_force(FAILURE_GRACE_NS);
    } else if (job || !failure_handle_unreachable_host(frame->header.host, message)) {
        controller_fail(job, status, NULL, "%s", message);
    }
}

static void on_warning(struct control_frame *frame)
{
    output_print_message(control_get_string(frame));
}

void controller_handle_frame(struct control_frame *frame)
{
    static const struct {
        void (*handle_rank)(struct job_state *job,
                            struct control_frame *frame); /* of a known job */
        void (*handle)(struct control_frame *frame);
    } handlers[CONTROL_TYPE_COUNT] = {
        [CONTROL_ABORT].handle_rank = rank_exit_handle_abort,
        [CONTROL_FENCE].handle_rank = modex_handle_fence,
        [CONTROL_MODEX_PUT].handle_rank = modex_handle_put,
        [CONTROL_MODEX_GET].handle_rank = modex_handle_get,
        [CONTROL_SPAWN].handle_rank = spawn_handle_request,
        [CONTROL_SPAWN_EXCHANGE].handle_rank = spawn_handle_exchange,
        [CONTROL_JOB_CONNECTION].handle_rank = failure_handle_job_connection,
        [CONTROL_PROFILE].handle_rank = profile_writer_handle_profile,
        [CONTROL_TRACE].handle_rank = profile_writer_handle_trace,
        [CONTROL_RANK_SNAPSHOT].handle_rank = snapshot_handle_rank_snapshot,
        [CONTROL_EXITED].handle_rank = rank_exit_handle_exited,
        [CONTROL_LEFT_GENERATION].handle_rank = rank_exit_handle_left_generation,
        [CONTROL_FAILED].handle = on_failed,
        [CONTROL_OUTPUT].handle = on_output,
        [CONTROL_OUTPUT_POLLED].handle = output_handle_poll_reply,
        [CONTROL_SIGNAL_RECEIVED].handle = termination_handle_forwarded_signal,
        [CONTROL_WARNING].handle = on_warning,
        [CONTROL_NODE_IDLE_FLAGS].handle = snapshot_handle_idle_flags,
        [CONTROL_INPUT_ACK].handle = stdin_forward_handle_ack};
    uint32_t type = frame->header.type;
    struct job_state *job = job_state_find(&frame->header);
    if (type >= CONTROL_TYPE_COUNT || (!handlers[type].handle && !handlers[type].handle_rank))
        frame->is_malformed = true;
    else if (handlers[type].handle)
        handlers[type].handle(frame);
    else if (job)
        handlers[type].handle_rank(job, frame);
}

static void discard_output(struct timer *timer)
{
    (void)timer;
    controller.is_output_discarded = true;
}

static void on_signal(int signal, bool is_from_terminal)
{
    enum signal_class signal_class = signal_classify(signal);
    if (signal_class == SIGNAL_TERMINATES) {
        termination_handle_signal(signal, is_from_terminal);
        return;
    }
    tree_send(CONTROL_FRAME(CONTROL_SIGNAL, ALL_AGENTS, signal, is_from_terminal));
    if (signal_class == SIGNAL_SUSPENDS)
        signal_raise_default(signal);
}

static void on_timeout(struct timer *timer)
{
    (void)timer;
    controller.has_output_deadline = true;
    snapshot_request_for_timeout();
}

static void on_report_printed(bool is_deadlock)
{
    if (controller.signal)
        termination_force(FAILURE_GRACE_NS);
    else if (is_deadlock)
        controller_fail(NULL, 1, NULL, "%s", "");
    else
        controller_fail(NULL, STATUS_TIMED_OUT, NULL, "the job reached its time limit of %d s",
                        OPTION_VALUE(TIMEOUT));
}

static void on_output_error(int error_number)
{
    if (error_number == EPIPE) /* as in `mpiexec ... | head`; print no message */
        controller_fail(NULL, signal_get_exit_status(signal_broken_pipe), NULL, "%s", "");
    else
        controller_fail(NULL, 1, NULL, "cannot write the job's output: %s", strerror(error_number));
}

int controller_run(void)
{
    static struct timer job_timer = {.on_expire = on_timeout},
                        output_timer = {.on_expire = discard_output};
    if (!event_loop_init(tree_reap_children, on_signal))
        error_fatal("cannot create the event loop: %s", strerror(errno));
    tree_init(controller_handle_frame);
    output_init(on_output_error);
    profile_writer_init();
    snapshot_init(on_report_printed);
    if (OPTION_VALUE(TIMEOUT))
        timer_start(&job_timer, (int64_t)OPTION_VALUE(TIMEOUT) * SECOND);
    struct job_state *initial_job = job_state_new(&options.spec);
    if (options.client_pid)
        singleton_client_init();
    else
        job_state_launch(initial_job);
    while ((!tree_is_finished() || (options.client_pid && !controller.is_terminating)) &&
           !termination_has_timed_out()) {
        event_loop_run_once();
        job_state_free_finished();
    }
    snapshot_finalize();
    for_each_job (job)
        output_print_message(byte_buffer_front(&job->failure_message));
    tree_finalize();

    output_flush_all("");
    if (!profile_writer_finalize() && !controller.status)
        controller.status = 1;
    output_flush_all(controller.message); /* may report a failure of the last write */
    for (size_t backlog_size;
         (backlog_size = output_get_backlog_size()) && !controller.is_output_discarded;) {
        bool is_graceful = controller.signal && !termination_is_forced();
        if (controller.has_output_deadline)
            timer_start(&output_timer,
                        is_graceful ? THRESHOLD_NS(shutdown_timeout_ms) : FAILURE_GRACE_NS);
        event_loop_run_once();
        if (is_graceful && (output_get_backlog_size() < backlog_size || termination_is_forced()))
            timer_stop(&output_timer);
    }
    if (controller.signal)
        signal_raise_default(controller.signal);
    return controller.status;
}
