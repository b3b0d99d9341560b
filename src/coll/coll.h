/* Collectives for the library's internal use, and the lifetime of a communicator's collective
 * state. They work on intracommunicators, with or without the VCI lock held, and are ordered with
 * the communicator's other collective calls. */
#pragma once

#include "progress/request.h"

int coll_barrier(struct comm *comm);
int coll_broadcast_bytes(struct comm *comm, void *data, int64_t bytes, int root);

/* `receive_buffer` gets `bytes` from each rank. `send_buffer` may be MPI_IN_PLACE. */
int coll_allgather_bytes(struct comm *comm, const void *send_buffer, int64_t bytes,
                         void *receive_buffer);

/* Each rank sends `bytes` to each rank; in the v form, the sizes and offsets are in bytes, per
 * rank. */
int coll_alltoall_bytes(struct comm *comm, const void *send_buffer, int64_t bytes,
                        void *receive_buffer);
int coll_alltoallv_bytes(struct comm *comm, const void *send_buffer, const int64_t *send_sizes,
                         const int64_t *send_offsets, void *receive_buffer,
                         const int64_t *receive_sizes, const int64_t *receive_offsets);

/* In place, with a predefined type and operation. */
int coll_allreduce_values(struct comm *comm, void *values, int64_t count, MPI_Datatype type,
                          MPI_Op op);

/* Nonblocking forms, callable from a progress hook. `*request` may be complete on return. With a
 * NULL `request` they block. */
int coll_start_barrier(struct comm *comm, struct request **request);
int coll_start_broadcast_bytes(struct comm *comm, void *data, int64_t bytes, int root,
                               struct request **request);
int coll_start_allgather_bytes(struct comm *comm, const void *send_buffer, int64_t bytes,
                               void *receive_buffer, struct request **request);
int coll_start_alltoall_bytes(struct comm *comm, const void *send_buffer, int64_t bytes,
                              void *receive_buffer, struct request **request);
int coll_start_allreduce_values(struct comm *comm, void *values, int64_t count, MPI_Datatype type,
                                MPI_Op op, struct request **request);

/* The number of hosts that the local group spans. Local; takes the VCI lock. */
int coll_get_host_count(struct comm *comm);

/* The ranks of the neighborhood collectives, in the order of the buffers' blocks. A rank may be
 * MPI_PROC_NULL or repeated: the nth block sent to a rank is the nth that it receives from the
 * sender. A Cartesian topology lists the lower and then the upper neighbor of each dimension in
 * both arrays, and block i arrives as block i ^ 1 even if both neighbors are the same rank. */
struct neighbors {
    int source_count, destination_count;
    const int *sources, *destinations;
    bool is_cartesian;
};

/* Sets the topology of a new communicator. `*neighbors` is copied; its arrays must stay valid until
 * coll_state_destroy(). */
void coll_set_neighbors(struct comm *comm, const struct neighbors *neighbors);

/* Frees the collective state of a communicator that is being destroyed. Waits for no other rank. */
void coll_state_destroy(struct comm *comm);

/* Returns the error for collective data that no call received, or MPI_SUCCESS. Call it after the
 * communicators are destroyed and all messages have arrived. */
int coll_get_finalize_error(void);

/* Frees process-wide state when the runtime is finalized. */
void coll_finalize(void);

/* For diagnostics: the blocking collective in progress on a communicator. Calls with the same
 * nonzero `call_id` must have the same `signature` on all ranks. */
struct coll_call_info {
    uint64_t call_id;
    uint32_t signature;
    const char *operation; /* or NULL */
    int64_t bytes;
};

bool coll_get_blocked_call(struct comm *comm, struct coll_call_info *call_info);
