/* mpiexec on a remote host: forwards frames between its parent and its subtree. */
#include "os/io/ipc_stream.h"
#include "os/process/subprocess.h"
#include "programs/mpiexec/tree/tree.h"
#include "util/memory.h"

#include <stdlib.h>
#include <string.h>

static struct control_connection parent;
static bool is_started;

static void forward_upstream(struct control_frame *frame)
{
    connection_forward(&parent, frame);
    if (connection_is_congested(&parent))
        tree_set_paused(true);
}

static void resume_subtrees(struct control_connection *connection)
{
    (void)connection;
    tree_set_paused(false);
}

static void start_subtree(struct control_frame *frame)
{
    struct remote_host *hosts = NULL;
    int count = 0, capacity = 0;
    do {
        ARRAY_RESERVE(hosts, capacity, count + 1);
        hosts[count].index = control_get_int(frame, 0, MAX_HOSTS - 1);
        hosts[count++].name = control_get_string(frame);
    } while (frame->offset < frame->header.size && !frame->is_malformed);
    frame->is_malformed |= is_started || !config.mpiexec_path;
    if (!frame->is_malformed) {
        is_started = true;
        connection_start_heartbeat(&parent);
        tree_add_agent(hosts->index, false);
        tree_add_remote(hosts + 1, count - 1);
    }
    free(hosts);
}

static void forward_downstream(struct control_connection *connection, struct control_frame *frame)
{
    (void)connection;
    uint32_t type = frame->header.type;
    if (type == CONTROL_CONFIG)
        config_decode(frame);
    else if (type == CONTROL_SUBTREE)
        start_subtree(frame);
    else if (type != CONTROL_HEARTBEAT)
        tree_forward(frame);
    if (type == CONTROL_TERMINATE && tree_close_connections(true))
        connection_send(&parent, make_failure_frame(HOST_FAILURE(ALL_HOSTS), 1,
                                                    "the job ended before all hosts had started"));
    /* A suspended controller sends no heartbeats. */
    parent.is_peer_suspended =
        type == CONTROL_SIGNAL &&
        signal_classify(control_get_int(frame, 1, INT8_MAX)) == SIGNAL_SUSPENDS;
}

static void on_parent_closed(struct control_connection *connection)
{
    (void)connection;
    tree_close_connections(false);
}

static void on_signal(int signal, bool is_from_terminal)
{
    (void)is_from_terminal;
    if (signal_classify(signal) == SIGNAL_TERMINATES)
        connection_send(&parent, CONTROL_FRAME(CONTROL_SIGNAL_RECEIVED, NO_ADDRESS, signal));
}

int relay_run(void)
{
    if (!event_loop_init(tree_reap_children, on_signal))
        return EXIT_FAILURE;
    ipc_stream_write(STANDARD_OUTPUT, RELAY_BANNER, strlen(RELAY_BANNER));
    tree_init(forward_upstream);
    parent = (struct control_connection){.on_frame = forward_downstream,
                                         .on_close = on_parent_closed,
                                         .on_uncongested = resume_subtrees};
    connection_open(&parent, STANDARD_INPUT, STANDARD_OUTPUT);
    while ((parent.is_open && !is_started) || !tree_is_finished())
        event_loop_run_once();
    tree_finalize();
    connection_shutdown(&parent);
    return EXIT_SUCCESS;
}
