/* The controller: the mpiexec process that the user started, which makes all decisions about the
 * job. It reaches the agents only through control frames on the launch tree. It is single-threaded
 * and driven by the event loop. main() calls only controller_run(). */
#pragma once

#include "programs/mpiexec/controller/output.h"
#include "programs/mpiexec/options/options.h"
#include "programs/mpiexec/tree/tree.h"
#include "util/memory.h"

/* Runs the job to completion, and returns the exit status. */
int controller_run(void);

/* The rest is internal to the controller and its diagnostics. */

extern struct controller {
    int running_count; /* ranks */
    int status;
    int signal; /* terminated the job; re-raised on exit */
    char message[4 * KiB];
    bool is_terminating, has_failed;
    bool has_output_deadline; /* do not wait for a blocked output reader */
    bool is_output_discarded; /* the deadline expired; drop unread output */
} controller;

/* Sends `signal`, unless 0, to all ranks except `excluded_rank`, which may be NULL, and kills all
 * ranks after `grace_ns`. */
void controller_terminate_all(int signal, int64_t grace_ns,
                              const struct control_header *excluded_rank);

void controller_handle_frame(struct control_frame *frame);

struct job_state;
/* Terminates `job`, or all jobs if it is NULL. Only the first failure is reported, since
 * later ones follow from it. `failed_rank`, which may be NULL, is given time to flush its files. */
PRINTF_LIKE(4)
void controller_fail(struct job_state *job, int status, const struct control_header *failed_rank,
                     const char *format, ...);

struct rank_status {
    struct output_source sources[2];
    bool has_exited;
    int exited_generation_count;    /* as in the rank map */
    bool is_exit_unreported;        /* not yet broadcast to the hosts */
    bool is_blocked_on_exited_rank; /* and has therefore aborted */
    enum rank_phase last_phase;     /* when it last left a generation */
};

/* The controller's state for one job. */
struct job_state {
    struct list node;
    struct job_spec spec;
    struct rank_status *ranks;
    bool spans_hosts;
    struct list modexes;
    struct timer exit_batch_timer;
    int running_count;               /* ranks */
    struct rank_snapshot *snapshots; /* latest per rank; NULL before the first */

    /* A remote rank can see a connection break before the controller learns why its peer exited. */
    struct exited_rank_wait {
        struct timer timer;
        bool is_active;
        struct control_header waiter;
        int awaited_rank;
    } blocked_wait;

    /* The remaining fields are used only after a spawn. */
    uint64_t job_id;
    struct spawn_handshake *handshake; /* until the spawn completes */
    struct job_connection { /* another job to which `rank_count` of its ranks are connected */
        uint64_t job_id;
        int rank_count;
    } * connections;
    int connection_count, connection_capacity;
    enum { JOB_HEALTHY, JOB_FAILED, JOB_TERMINATING } health;
    struct byte_buffer failure_message; /* until printed */
};

#define for_each_job(job) list_for_each_entry (struct job_state, job, &job_states)
#define INITIAL_JOB CONTAINER_OF(job_states.next, struct job_state, node)
#define JOB_ADDRESS(job) \
    ((struct control_header){.host = ALL_HOSTS, .job_index = (job)->spec.index})

/* Time for processes to exit on their own after a failure or the last rank's exit. */
#define FAILURE_GRACE_NS THRESHOLD_NS(kill_grace_ms)

/* job_state.c. The initial job, followed by the spawned jobs that have not finished. */
extern struct list job_states;

/* job_state_new() takes ownership of `spec` and registers the job; job_state_launch() starts it. */
struct job_state *job_state_new(const struct job_spec *spec);
void job_state_launch(struct job_state *job);

/* Returns NULL unless `header` names a valid rank of a known job. */
struct job_state *job_state_find(const struct control_header *header);
void job_state_free_finished(void);

/* termination.c: termination by a signal. Each rank then runs until it exits, even if others fail.
 * termination_force() kills them after `timeout_ns`. Once termination_has_timed_out(), the
 * controller does not wait for the remaining agents. */
void termination_handle_signal(int signal, bool is_from_terminal);
void termination_handle_forwarded_signal(struct control_frame *frame);
void termination_force(int64_t timeout_ns);
bool termination_is_forced(void);
bool termination_has_timed_out(void);

/* rank_exit.c. rank_exit_mark_exited() also covers exits that no agent will report. */
void rank_exit_handle_exited(struct job_state *job, struct control_frame *frame);
void rank_exit_handle_left_generation(struct job_state *job, struct control_frame *frame);
void rank_exit_handle_abort(struct job_state *job, struct control_frame *frame);
void rank_exit_mark_exited(struct job_state *job, int rank);

/* spawn_handshake.c: a spawn, until the parents and the children are connected. */
bool spawn_has_occurred(void);
void spawn_handle_request(struct job_state *job, struct control_frame *frame);
void spawn_handle_exchange(struct job_state *job, struct control_frame *frame);
int spawn_get_parent_job_index(const struct spawn_handshake *handshake);
void spawn_fail_parents(const struct spawn_handshake *handshake, const char *reason);
void spawn_free_handshake(struct job_state *children);

/* singleton_client.c: see CLIENT_FLAG. */
void singleton_client_init(void);
static inline bool is_singleton_client(int job_index)
{
    return job_index == 0 && options.client_pid;
}
void singleton_client_send(struct byte_buffer out);
void singleton_client_terminate(void);

/* failure_propagation.c: propagation of failures between connected jobs. */
void failure_handle_job_connection(struct job_state *job, struct control_frame *frame);

/* Terminates a job and the jobs connected to it. Returns true if this is a new failure to report to
 * the user; a failed spawn is reported to the parents instead. */
bool failure_propagate(struct job_state *job, const char *message);

/* Fails the spawns that need the unreachable `host`. Returns false, doing nothing, if `host` is
 * invalid or used by the initial job. */
bool failure_handle_unreachable_host(int host, const char *message);

/* modex.c: fences, addresses and rank exits of multi-host jobs. */
void modex_record_rank_exit(struct job_state *job, int rank, int exited_generation_count);
void modex_handle_fence(struct job_state *job, struct control_frame *frame);
void modex_handle_put(struct job_state *job, struct control_frame *frame);
void modex_handle_get(struct job_state *job, struct control_frame *frame);

/* stdin_forward.c: forwards stdin to a rank on another host. */
void stdin_forward_init(int host);
void stdin_forward_handle_ack(struct control_frame *frame);
