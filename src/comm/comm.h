/* Creation and destruction of communicators, for the runtime, windows, files and dynamic processes.
 * No function here needs a VCI lock held. */
#pragma once

#include "progress/communicator.h"
#include "util/byte_buffer.h"

extern struct object_pool comm_pool;

/* Creates MPI_COMM_WORLD and MPI_COMM_SELF in the world model's `session`. Both retain
 * `errhandler`. */
void comm_init_predefined(struct session *session, struct errhandler *errhandler);

/* Runs the delete callbacks of MPI_COMM_SELF, newest first, and then those of MPI_COMM_WORLD. MPI
 * must still be usable. Returns the first error. */
int comm_delete_predefined_attributes(void);

/* Drains and detaches the MPI_Bsend buffers of the communicators of `session`. */
void comm_detach_session_send_buffers(struct session *session);

/* Frees the communicators and groups remaining in `session`, including the predefined ones, without
 * running callbacks. Reclaim its windows, files and requests first. */
void comm_reclaim_session(struct session *session);

/* Frees process-wide state when the runtime is finalized. */
void comm_finalize(void);

/* Returns a duplicate without attributes, hints or topology, for a window or file; release it with
 * comm_release(). All ranks of `comm` must call it in the same order, but it sends no message. */
struct comm *comm_dup_private(struct comm *comm);

/* An out-of-band channel between the leaders of two groups that have no common communicator. */
struct leader_channel {
    /* Sends `out` to the other leader and receives its message into `in`, which must be empty.
     * `is_last` marks the final exchange of a successful handshake. */
    int (*exchange)(struct leader_channel *channel, const struct byte_buffer *out,
                    struct byte_buffer *in, bool is_last);
};

/* Collective over two disjoint intracommunicators of any jobs. Only the leaders need a `channel`; a
 * leader that passes an `error` instead propagates it to its group. */
int intercomm_connect(int error, struct comm *local, int leader, struct leader_channel *channel,
                      struct comm **new_comm);

/* A hash of the ordered members that is equal in all processes. */
uint64_t group_compute_hash(const struct group *group);

/* MPI_Comm_free and MPI_Comm_disconnect. */
int comm_free(struct comm *comm);
int comm_disconnect(struct comm *comm);
