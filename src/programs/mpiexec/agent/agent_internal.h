/* The state that the agent's files share. The agent is single-threaded and driven by the event
 * loop. */
#pragma once

#include "programs/mpiexec/connection.h"
#include "programs/mpiexec/job_spec.h"
#include "util/memory.h"

struct rank_output_stream {
    struct fd_watcher watcher; /* its fd is NO_FD after EOF */
    struct local_rank *rank;
    int64_t unthrottled_bytes; /* that may still be read while output is paused */
};

struct local_rank {
    struct local_job *job;
    int world_rank, local_rank;
    int pid;            /* the agent's child; 0 after it exits */
    int unreapable_pid; /* as of the last rank_check_unreapable; or 0 */
    struct rank_output_stream streams[2];

    /* The MPI process that currently holds this rank: `pid` or one of its descendants. */
    int mpi_pid, generation;
    struct rank_client *client;  /* while MPI is initialized */
    struct timer liveness_timer; /* detects its exit while its wrapper runs */
    int exited_generation_count; /* as in the rank map */
    enum rank_phase last_phase;  /* when it last left a generation */

    struct { /* from the rank monitor */
        uint64_t hash;
        int64_t changed_at_ns, cpu_time_ns;
    } last_sample;
};

/* The part of a job that runs on this host. */
struct local_job {
    struct list node;
    struct job_spec spec;
    struct local_rank *ranks;
    int size, running_count;
    int host_count;
    bool is_oversubscribed, is_cpu_quota_limited;
    struct rank_map_entry *rank_map; /* in shared memory only for multi-host jobs */
    int rank_map_fd;
    struct list generations;
    struct timer kill_timer; /* from SIGTERM to SIGKILL */
};

extern struct agent {
    struct control_connection upstream;
    int host;
    int simulated_host_id; /* as in `struct job`; -1 before the first job */
    bool is_controller_host;
    struct list jobs;
    char socket_name[LAUNCH_TOKEN_FIELD_LENGTH + 1], key[LAUNCH_TOKEN_FIELD_LENGTH + 1];
} agent;

#define for_each_local_job(job) list_for_each_entry (struct local_job, job, &agent.jobs)
#define for_each_rank_of(rank, job) \
    for (struct local_rank *rank = (job)->ranks; rank < (job)->ranks + (job)->size; rank++)
#define for_each_local_rank(rank)   \
    for_each_local_job (rank##_job) \
        for_each_rank_of (rank, rank##_job)

/* Both return NULL if the job or rank is not on this host. */
struct local_job *agent_find_job(int job_index);
struct local_rank *agent_find_rank(int job_index, int world_rank);

struct control_header rank_get_address(const struct local_rank *rank);

/* Send a frame, or a failure of all jobs, to the controller. */
#define agent_send(out) connection_send(&agent.upstream, out)
#define agent_fail(...) agent_send(make_failure_frame(HOST_FAILURE(ALL_HOSTS), 1, __VA_ARGS__))

/* Notifies the other ranks and the controller that `rank` has exited or will never start. */
void agent_handle_rank_exit(struct local_rank *rank, int status, int signal);

/* Counts `rank` as exited if process `pid` has exited or been killed but cannot be reaped, at this
 * call and at the previous one. */
void rank_check_unreapable(struct local_rank *rank, int pid);

/* Returns the agent's child that is `pid` or one of its ancestors; or 0. */
int agent_find_child(int pid);

/* local_job.c. Takes ownership of `spec`, and reports any failure to the controller. */
void local_job_start(struct job_spec *spec);

/* Returns the environment with which `rank` was started. The caller frees it. */
struct string_list rank_make_environment(const struct local_rank *rank);

/* Frees `job` if all its ranks have exited and their output streams are closed. */
void local_job_free_if_done(struct local_job *job);

/* rank_stdio.c. Creates a rank's standard streams; close the child's `fds` after starting it. */
bool rank_stdio_open(struct local_rank *rank, int fds[3]);
void rank_stdio_close_child_fds(const int fds[3]);
void rank_stdio_handle_pause(struct control_frame *frame);
void rank_stdio_handle_poll(struct control_frame *frame);
void rank_stdio_resume(struct control_connection *upstream);
void rank_stdio_drain(struct local_rank *rank);
void rank_stdio_handle_input(struct control_frame *frame);

/* environment_server.c: see ENVIRONMENT_SOCKET. */
void environment_server_start(void);

/* rank_monitor.c. The last calls are such as "MPI_Send", one for each thread; or empty. */
void rank_monitor_init(void);
void rank_monitor_handle_snapshot_request(struct control_frame *frame);
void rank_monitor_format_last_calls(struct local_rank *rank, char string[LAST_CALLS_SIZE]);

/* rank_server.c: the ranks' connections. */
bool rank_server_open(void);
void rank_server_deliver(struct control_frame *frame);
void rank_server_detach_rank(struct local_rank *rank);
bool rank_server_has_clients(void); /* an exited rank's frames may be unread */
bool rank_server_has_unread(const struct local_rank *rank);

/* generation.c: one shared segment per generation. generation_find() returns NULL if there is none,
 * unless `should_create`. */
struct job_generation {
    struct list node;
    int number, shm_fd;
    int live_rank_count; /* local ranks that have not left it */
    struct node_state *node_state;
};

struct job_generation *generation_find(struct local_job *job, int number, bool should_create);

/* Marks `rank` as exited in all generations below `generation_limit`. */
void generation_mark_rank_exited(struct local_rank *rank, int generation_limit);
void generation_handle_ranks_exited(struct control_frame *frame);
void generation_handle_fence_complete(struct control_frame *frame);
