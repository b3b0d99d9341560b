/* The launch tree, which routes control frames between the controller and the agents. The
 * controller and each relay manage their children: agents on their machine, and relays on other
 * hosts. A relay is another mpiexec, started by ssh or srun and connected through its stdin and
 * stdout, so mpiexec opens no network socket. It makes no decisions about the job. */
#pragma once

#include "programs/mpiexec/connection.h"
#include "programs/mpiexec/job_spec.h"

#define RELAY_FLAG "--relay"

/* A relay's first output. Anything before it comes from the user's shell startup files. */
#define RELAY_BANNER "\nTutti " TUTTI_VERSION " relay\n"

struct remote_host {
    int index;
    const char *name;
};

/* `on_frame` receives all upstream frames, including failures of the tree itself. */
void tree_init(void (*on_frame)(struct control_frame *frame));
void tree_add_agent(int host, bool is_controller_host);
void tree_add_remote(const struct remote_host *hosts, int count);

#define ALL_AGENTS HOST_ADDRESS(ALL_HOSTS)

/* Send a frame to the host in its header, or to ALL_HOSTS. */
void tree_forward(const struct control_frame *frame);
void tree_send(struct byte_buffer out);

void tree_set_paused(bool is_paused);
void tree_reap_children(void);

/* Closes connections, which makes their subtrees kill the job immediately. If `only_connecting`,
 * closes only those to hosts that have not responded yet. Returns true if it closed any. */
bool tree_close_connections(bool only_connecting);

bool tree_is_finished(void);

/* Kills the processes orphaned by an agent that died. */
void tree_finalize(void);

/* Runs this process as a relay, and returns its exit status. */
int relay_run(void);
