/* The bodies of the MPI point-to-point calls, which the API table binds. The bindings have
 * validated the arguments. Each function locks the VCI itself and returns an MPI error code. */
#pragma once

#include "core/callback.h"
#include "core/session.h"
#include "pt2pt/message.h"

/* Passes the buffer by pointer, since copying a structure that was just built is slow. */
#define MAKE_BUFFER_POINTER(base, count, type) ((struct buffer[]){buffer_make(base, count, type)})

int pt2pt_send(struct comm *comm, const struct buffer *buffer, int destination, int tag,
               enum send_mode mode);
int pt2pt_isend(struct comm *comm, const struct buffer *buffer, int destination, int tag,
                enum send_mode mode, struct request **request);
int pt2pt_send_init(struct comm *comm, const struct buffer *buffer, int destination, int tag,
                    enum send_mode mode, struct request **request);
int pt2pt_receive(struct comm *comm, const struct buffer *buffer, int source, int tag,
                  MPI_Status *status);
int pt2pt_ireceive(struct comm *comm, const struct buffer *buffer, int source, int tag,
                   struct request **request);
int pt2pt_receive_init(struct comm *comm, const struct buffer *buffer, int source, int tag,
                       struct request **request);

/* The send or the receive arguments of MPI_Sendrecv. */
struct sendrecv_args {
    struct buffer buffer;
    int rank, tag;
};

/* With `is_replace`, `send_args` and `receive_args` have the same buffer. */
int pt2pt_sendrecv(struct comm *comm, struct sendrecv_args *send_args,
                   const struct sendrecv_args *receive_args, bool is_replace, MPI_Status *status);
int pt2pt_isendrecv(struct comm *comm, struct sendrecv_args *send_args,
                    const struct sendrecv_args *receive_args, bool is_replace,
                    struct request **request);

/* A message that a matched probe has removed from the unexpected queue. */
struct message {
    struct object object;
    struct comm *comm;
    struct unexpected_message *unexpected;
};

extern struct object_pool message_pool;

void probe_init(void);
void probe_reclaim_messages(struct session *session);

/* Sends an empty CTS for each message that `session` has matched and will never receive, so that
 * its sender completes. */
void probe_release_senders(struct session *session);

/* Blocks if `flag` is NULL. Performs a matched probe if `message` is not NULL. */
int pt2pt_probe(struct comm *comm, int source, int tag, int *flag, struct message **message,
                MPI_Status *status);
int pt2pt_matched_receive(struct message *message, struct buffer buffer, MPI_Status *status);
int pt2pt_matched_ireceive(struct message *message, struct buffer buffer, struct request **request);

/* `slot` is the buffer pointer of the process, a communicator or a session. */
int bsend_buffer_attach(struct bsend_buffer **slot, void *address, int64_t size);
int bsend_buffer_detach(struct bsend_buffer **slot, void *address, int64_t *size);

/* Blocks if `request` is NULL. */
int bsend_buffer_flush(struct bsend_buffer **slot, struct request **request);

int partitioned_init(struct comm *comm, bool is_send, const void *base, int partition_count,
                     int64_t count, struct datatype *type, int rank, int tag,
                     struct request **request);

/* Marks `partitions[low..high]` ready or, if `partitions` is NULL, partitions `low` to `high`. */
int partitioned_mark_ready(struct request *request, int low, int high, const int *partitions);
int partitioned_test_arrived(struct request *request, int partition, int *flag);

int generalized_request_start(struct callback query, struct callback release,
                              struct callback cancel, void *state, struct request **request);
int generalized_request_complete(MPI_Request handle);
