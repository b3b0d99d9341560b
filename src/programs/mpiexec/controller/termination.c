/* Termination by SIGTERM, SIGINT, SIGHUP or SIGQUIT, which ranks may handle to checkpoint. */
#include "os/process/subprocess.h"
#include "programs/mpiexec/controller/controller.h"

#include <stdio.h>

static struct {
    int64_t first_signal_ns; /* when this process was first signaled; or 0 */
    bool is_forced, has_timed_out;
    struct timer notice_timer, kill_timer, agent_timer;
} termination;

bool termination_is_forced(void) { return termination.is_forced; }
bool termination_has_timed_out(void) { return termination.has_timed_out; }

static void stop_waiting_for_agents(struct timer *timer)
{
    (void)timer;
    if (tree_is_finished())
        return;
    output_print_message(
        "an agent has not confirmed that its ranks were killed; it kills them when it runs");
    tree_close_connections(false);
    termination.has_timed_out = true;
}

void termination_force(int64_t timeout_ns)
{
    if (termination.is_forced && timeout_ns)
        return;
    termination.is_forced = true;
    timer_stop(&termination.notice_timer);
    controller_terminate_all(0, timeout_ns, NULL);
    termination.agent_timer.on_expire = stop_waiting_for_agents;
    timer_start(&termination.agent_timer, timeout_ns + THRESHOLD_NS(shutdown_timeout_ms));
}

static void handle_kill_timeout(struct timer *timer)
{
    (void)timer;
    if (controller.running_count)
        output_print_message("killing the ranks that still run at the termination timeout");
    termination_force(0);
}

static void print_notice(struct timer *timer)
{
    (void)timer;
    char message[128];
    snprintf(message, sizeof message, "waiting for %d rank%s to exit; a second signal kills %s",
             controller.running_count, controller.running_count == 1 ? "" : "s",
             controller.running_count == 1 ? "it" : "them");
    if (controller.running_count && !options.client_pid)
        output_print_message(message);
}

static void begin_termination(int signal, bool is_from_terminal, const char *receiver)
{
    /* A scheduler signals each process, so a rank may already have died of this signal. */
    if (controller.has_failed && controller.status != signal_get_exit_status(signal)) {
        termination_force(FAILURE_GRACE_NS);
        return;
    }
    if (!controller.has_failed)
        tree_send(CONTROL_FRAME(CONTROL_SIGNAL, ALL_AGENTS, signal, is_from_terminal));
    controller.has_failed = true;
    controller.signal = signal;
    controller.status = signal_get_exit_status(signal);
    snprintf(controller.message, sizeof controller.message, "%s got %s", receiver,
             signal_describe(signal));
    termination.notice_timer.on_expire = print_notice;
    termination.kill_timer.on_expire = handle_kill_timeout;
    if (CVAR_VALUE(termination_timeout))
        timer_start(&termination.kill_timer, (int64_t)CVAR_VALUE(termination_timeout) * SECOND);
    else
        timer_start(&termination.notice_timer, THRESHOLD_NS(shutdown_timeout_ms));
    controller_terminate_all(0, NO_KILL_TIMEOUT, NULL);
}

/* One request can arrive as several signals: timeout(1) signals its child and then its process
 * group, and systemd follows SIGTERM with SIGHUP. */
void termination_handle_signal(int signal, bool is_from_terminal)
{
    int64_t now_ns = clock_now_ns();
    controller.has_output_deadline = true;
    if (!termination.first_signal_ns) {
        termination.first_signal_ns = now_ns;
        if (!controller.signal)
            begin_termination(signal, is_from_terminal, "mpiexec");
    } else if (now_ns - termination.first_signal_ns > THRESHOLD_NS(duplicate_signal_ms)) {
        termination_force(0);
    }
}

void termination_handle_forwarded_signal(struct control_frame *frame)
{
    int signal = control_get_int(frame, 1, INT8_MAX);
    if (!frame->is_malformed && !controller.signal && !termination.is_forced)
        begin_termination(signal, false, "the ranks' parent process");
}
