/* The control protocol between ranks and the processes of mpiexec.
 *
 * The controller is the process that the user started, and makes all decisions. Each host has an
 * agent, which is the parent of its ranks. A job index identifies a set of processes launched
 * together. Each process may run several MPI programs in sequence, as a wrapper script does; the
 * nth programs form generation n, which has its own MPI_COMM_WORLD.
 *
 * An agent sets the origin in a rank's frames and forwards them to the controller; it delivers
 * frames addressed to a rank and rings its doorbell. A new request from ranks to the controller
 * therefore needs only a type here and a handler at each end. */
#pragma once

#include "control/app_context.h"
#include "control/node_state.h"

/* Increment when any frame format changes. */
enum { CONTROL_VERSION = 5 };

/* To spawn, a process not started by mpiexec runs mpiexec with this flag and its own pid. It
 * becomes the controller's singleton client: job index 0, with no agent, connected through
 * mpiexec's stdin. */
#define CLIENT_FLAG "--client"

/* Each comment lists the payload fields. */
enum control_type {
    /* From a rank to its agent, and the reply. */
    CONTROL_HELLO,       /* version, enum hello_purpose, launch token key */
    CONTROL_HELLO_REPLY, /* enum hello_status, encode_job(); passes the shm fds */

    /* From a rank to the controller. */
    CONTROL_ABORT,          /* status, the exited rank that it is blocked on or -1, message */
    CONTROL_FENCE,          /* nothing */
    CONTROL_MODEX_PUT,      /* address */
    CONTROL_MODEX_GET,      /* rank, stale version */
    CONTROL_SPAWN,          /* request id, job id, environment, app contexts */
    CONTROL_SPAWN_EXCHANGE, /* request id, is_last, payload for the other side */
    CONTROL_JOB_CONNECTION, /* job id, other job id, 1 (connect) or -1 */
    CONTROL_PROFILE,        /* see profile_format.h */
    CONTROL_TRACE,          /* see profile_format.h */

    /* From the controller to a rank. */
    CONTROL_MODEX_REPLY, /* rank, version, address */
    CONTROL_SPAWN_REPLY, /* request id, has_failed, error message or payload */

    /* From an agent to the controller. */
    CONTROL_OUTPUT,          /* standard fd, bytes */
    CONTROL_OUTPUT_POLLED,   /* standard fd, whether it had output, which precedes this frame */
    CONTROL_EXITED,          /* status, signal, enum rank_phase, last MPI calls */
    CONTROL_LEFT_GENERATION, /* enum rank_phase */
    CONTROL_FAILED,          /* status, message */
    CONTROL_SIGNAL_RECEIVED, /* a terminating signal that an agent or a relay has received */
    CONTROL_WARNING,         /* message */
    CONTROL_INPUT_ACK,       /* byte count */
    CONTROL_NODE_IDLE_FLAGS, /* NODE_* flags */
    CONTROL_RANK_SNAPSHOT,   /* struct rank_snapshot */

    /* From the controller to agents. */
    CONTROL_SNAPSHOT_REQUEST, /* query id */
    CONTROL_LAUNCH,           /* see job_spec_encode() */
    CONTROL_INPUT,            /* bytes; empty means EOF */
    CONTROL_SIGNAL,           /* signal, whether the process group received it */
    CONTROL_PAUSE_OUTPUT,     /* is_paused */
    CONTROL_POLL_OUTPUT,      /* standard fd of the header's rank; reads it once, even if paused */
    CONTROL_RANKS_EXITED,     /* each: first rank, count, generation limit, has_finalized */
    CONTROL_FENCE_COMPLETE,   /* nothing */
    CONTROL_KILL_JOB,         /* grace period in ns; kills the header's job */
    CONTROL_TERMINATE,        /* signal or 0, grace in ns; skips the header's rank */

    /* Between parent and child in the launch tree. */
    CONTROL_CONFIG,    /* see config_encode(); the first frame to an agent or a relay */
    CONTROL_SUBTREE,   /* index and name of each host; the first is the receiver */
    CONTROL_HEARTBEAT, /* nothing */
    CONTROL_SHUTDOWN,  /* nothing; the sender's subtree has exited */
    CONTROL_TYPE_COUNT
};

enum { NO_KILL_TIMEOUT = -1, ALL_GENERATIONS = INT_MAX };

enum hello_purpose { HELLO_JOIN, HELLO_REJOIN, HELLO_ABORT };
enum hello_status { HELLO_ACCEPTED, HELLO_NOT_THE_RANK, HELLO_WRONG_VERSION };

/* The launch token, "SOCKET:KEY:AGENT_PID:JOB_INDEX:RANK:APP_SIZE". The first two fields have
 * LAUNCH_TOKEN_FIELD_LENGTH characters each. */
#define LAUNCH_TOKEN_VARIABLE "TUTTI_TICKET"
enum { LAUNCH_TOKEN_FIELD_LENGTH = 32 };

/* An agent listens on this prefix plus its pid, for descendants that have lost the launch token. It
 * sends each one frame with its rank's TUTTI_ variables, or no frame if the rank is unknown. */
#define ENVIRONMENT_SOCKET "tutti-environment-"

/* The location of a rank. A multi-host job has an array of these, shared by the ranks of a node. */
struct rank_map_entry {
    int host, local_rank;
    atomic_int exited_generation_count; /* the rank has left all lower generations */
    atomic_bool has_finalized;          /* before exiting; kept for remote ranks */
};

static inline int64_t rank_map_get_size(int rank_count)
{
    return rank_count * (int64_t)sizeof(struct rank_map_entry);
}

/* Idle flags that an agent sends for its host when they change. They only trigger a snapshot. */
enum {
    NODE_ALL_BLOCKED = 1, /* every thread of every rank is blocked */
    NODE_IDLE = 2,        /* no rank has been active for a second */
    NODE_HAS_WAITER = 4,  /* and one of them is waiting in MPI */
    NODE_IDLE_FLAGS_MASK = 7
};

enum { LAST_CALLS_SIZE = 160 };

/* One rank's entry in a snapshot. `report` is zeroed unless `has_replied`. */
struct rank_snapshot {
    uint32_t query_id;
    int32_t pid, phase, thread_count;
    uint8_t has_replied, is_stopped, is_traced, has_dynamic_peers;
    uint8_t is_blocked; /* only another rank could unblock it */
    int64_t age_ns;     /* of the wait, or of the last call */
    char last_calls[LAST_CALLS_SIZE];
    struct wait_report report;
};

/* mpiexec serves `tutti status` on the local socket named by this prefix plus its pid. */
#define STATUS_SOCKET_PREFIX "tutti-status-"
