/* The operations that bootstrap.c needs from a launcher (mpiexec, PMI or PMIx), and the state
 * shared with their implementations. Internal to the bootstrap layer. */
#pragma once

#include "bootstrap/bootstrap.h"
#include "control/protocol.h"
#include "os/thread/lock.h"

struct bootstrap_ops {
    /* An environment variable that this launcher sets; see process_get_ancestry(). */
    const char *variable;

    /* Fills in `bootstrap_state` and `job`, except job.node_state. If another process already holds
     * this rank, succeeds and leaves job.size 0. */
    int (*join)(void);

    /* Closes what `join` opened. `is_world_finalized` is true after MPI_Finalize. */
    void (*leave)(bool is_world_finalized);

    /* Used only in multi-host jobs; called with bootstrap_lock held. */
    void (*fence_begin)(void);
    bool (*fence_is_complete)(int fence);
    int (*modex_put)(const void *bytes, size_t size);
    bool (*modex_get)(int rank, int stale_version, struct modex_address *address);

    /* Reports `message` and asks the launcher to abort the job; callable at any time.
     * `awaited_rank` is the exited rank that caused the abort, or -1. */
    void (*abort)(int status, const char *message, int awaited_rank);
};

extern const struct bootstrap_ops mpiexec_bootstrap_ops, pmi_bootstrap_ops, pmix_bootstrap_ops;

/* Guards the bootstrap_ops calls and the connection to the controller. */
extern struct lock bootstrap_lock;

void bootstrap_print_error(const char *message);

extern struct bootstrap_state {
    bool is_reinit;                        /* this process has joined already; set before `join` */
    const struct rank_map_entry *rank_map; /* NULL on one host */
    int generation;
    int ancestor_pid;               /* common ancestor of the local ranks, or 0 */
    bool has_private_pid_namespace; /* peers see this process under another pid */
    bool needs_liveness_polling;    /* no agent records rank exits */
} bootstrap_state;

/* Takes ownership of the fds of the job's segment and of the rank map, which may be NO_FD. */
int bootstrap_adopt_segments(const int fds[2]);

/* launcher_environment.c. Restores the launcher's variables if the application has removed them
 * since the library was loaded, and returns true if it had. */
bool launcher_environment_restore(void);

/* For a process with no usable launcher variable: fails if it may be one of several ranks. */
int launcher_environment_check_singleton(void);

/* Returns the number of ranks in this process's application context, or 0 without mpiexec. */
int mpiexec_get_app_size(void);

/* The connection to the controller: through this rank's agent, direct for a singleton client, or
 * NO_FD. controller_poll() handles the frames received so far, and returns false if the connection
 * is lost. */
#define CONNECTION_LOST_MESSAGE "the connection to mpiexec is lost"
extern int controller_fd;
bool controller_send_locked(struct byte_buffer out);
bool controller_poll(void);

void spawn_request_handle_reply(struct control_frame *frame);
void spawn_requests_finalize(void);
