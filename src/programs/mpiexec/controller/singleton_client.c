/* The connection to a process that started this mpiexec in order to spawn. It is treated as the
 * only rank of job 0. */
#include "os/io/ipc_stream.h"
#include "os/process/subprocess.h"
#include "programs/mpiexec/controller/controller.h"

static struct {
    struct control_connection connection;
    struct timer kill_timer;
} client;

static void handle_client_frame(struct control_connection *connection, struct control_frame *frame)
{
    struct job_state *job = INITIAL_JOB;
    frame->header.host = job->spec.rank_hosts[0];
    if (frame->header.type == CONTROL_SHUTDOWN)
        job->ranks->last_phase = RANK_FINALIZED;
    else
        controller_handle_frame(frame);
    connection->should_close = job->ranks->last_phase == RANK_FINALIZED;
}

/* Prints no message: the client's own parent reports its exit status. */
static void on_client_closed(struct control_connection *connection)
{
    (void)connection;
    struct job_state *job = INITIAL_JOB;
    timer_stop(&client.kill_timer);
    if (job->ranks->last_phase != RANK_FINALIZED)
        failure_propagate(job, "");
    rank_exit_mark_exited(job, 0);
}

static void kill_client(struct timer *timer)
{
    (void)timer;
    signal_send(options.client_pid, signal_kill);
}

void singleton_client_init(void)
{
    client.kill_timer.on_expire = kill_client;
    client.connection =
        (struct control_connection){.on_frame = handle_client_frame, .on_close = on_client_closed};
    connection_open(&client.connection, STANDARD_INPUT, STANDARD_INPUT);
}

void singleton_client_send(struct byte_buffer out) { connection_send(&client.connection, out); }

void singleton_client_terminate(void)
{
    if (!client.connection.is_open)
        return;
    signal_send(options.client_pid, signal_terminate);
    timer_start(&client.kill_timer, FAILURE_GRACE_NS);
}
