/* The executor runs one schedule at a time. It needs the VCI lock held and never blocks.
 *
 * A step uses shared memory if the executor has a segment and the step has a slot, and otherwise a
 * message. After an error the call runs to its end with empty payloads, so that peers fail instead
 * of hanging and the next call finds all ranks at the same iteration. Only if the ranks' schedules
 * are incompatible is the call aborted; it and every later call then send a mismatch
 * notification. */
#pragma once

#include "coll/shm/coll_shm.h"

/* A schedule with its arguments. */
struct coll_call {
    struct schedule *schedule;
    struct buffer *buffers; /* the executor sets BUFFER_SCRATCH */
    int buffer_count;
    struct reduction reduction;
    uint32_t sequence_number; /* within its queue */
    uint32_t signature;
    int error; /* detected before execution */
};

/* A step's message in flight. */
struct step_message {
    struct request *request;
    char *staging_buffer; /* if the data cannot be used in place */
};

struct executor {
    struct comm *comm;
    struct coll_shm *shm;
    int persistent_tag;  /* of the persistent call that owns the executor, or 0 */
    bool is_nonblocking; /* runs an intracommunicator's nonblocking calls */
    bool is_aborted;     /* permanent, after a mismatch or revocation */

    const struct coll_call *call;
    const struct step *step, *end;
    int64_t segment_offset, remaining_iterations;
    int error;
    bool made_progress; /* cleared by the caller */
    int failed_poll_count;
    int spin_count; /* extra polls of a flag; set by the caller */

    struct step_message *messages; /* by step */
    int message_capacity, in_flight_count;
    int oldest_message;
    const struct step *prepost_end;       /* receives before this step have been preposted */
    struct request *mismatch_receives[2]; /* from the remote and the local group */
    char *scratch;
    int64_t scratch_capacity;
};

void executor_start(struct executor *executor, const struct coll_call *call);

/* Executes steps until one would block. Returns true if the call is complete; `executor->error` is
 * then its result. May suspend the VCI lock to call a user-defined operation. */
bool executor_progress(struct executor *executor);

/* Skips the remaining steps and cancels their messages. The call completes once those messages have
 * released their buffers. */
COLD void executor_abort(struct executor *executor, int error);

/* The peer that the call waits for, or NO_PEER. */
int executor_get_awaited_peer(const struct executor *executor);

/* Discards the current call, if any, and frees the executor's resources. */
void executor_destroy(struct executor *executor);
