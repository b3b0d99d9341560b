/* The per-host agent: starts the host's ranks, forwards their output and control frames, and
 * ensures that none of their descendants outlives the job. It receives the configuration and the
 * job specs as control frames, and uses nothing of the controller or the tree. */
#pragma once

#include <stdbool.h>

/* Followed by the `fd` and `host` arguments of agent_run(), on platforms without fork(). */
#define AGENT_FLAG "--agent"

/* Runs in a daemon process until the job ends or `fd` closes. If `is_controller_host`, the agent
 * shares the controller's stdin, and its ranks join the controller's process group. */
_Noreturn void agent_run(int fd, int host, bool is_controller_host);
