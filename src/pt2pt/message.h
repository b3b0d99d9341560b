/* Internal sends and receives for collectives, RMA and I/O. They require the communicator's VCI
 * lock and never block. Ranks refer to `comm->remote_group`, and a request retains its buffer's
 * datatype. A request may be complete on return, so test it before setting `on_complete`. */
#pragma once

#include "progress/request.h"

/* SEND_BLOCKING is a standard send that its caller waits for, so flow control need not hold back
 * its payload. SEND_COALESCED is a standard send that, within a burst to another host, may be held
 * until the next wait or test. */
enum send_mode { SEND_STANDARD, SEND_BLOCKING, SEND_COALESCED, SEND_SYNCHRONOUS, SEND_BUFFERED };

struct request *message_send(struct comm *comm, enum context_offset context_offset,
                             const struct buffer *buffer, int destination, int tag,
                             enum send_mode mode);

/* Sends a short message without a request. Returns false if it cannot be sent immediately. */
bool message_try_send(struct comm *comm, enum context_offset context_offset,
                      const struct buffer *buffer, int destination, int tag);

/* Tags are non-negative; MPI_ANY_SOURCE and MPI_ANY_TAG work with every context offset. */
struct request *message_receive(struct comm *comm, enum context_offset context_offset,
                                const struct buffer *buffer, int source, int tag);

/* Completes a receive as cancelled if nothing has matched it yet. */
void message_cancel_receive(struct request *request);

/* The remaining functions are for the `comm` and `runtime` layers. They may block, and no VCI may
 * be locked. */

/* Detaches an MPI_Bsend buffer at finalization or in MPI_Comm_free, after waiting until it is
 * empty. */
void bsend_buffer_drop(struct bsend_buffer **slot);

/* The buffer of MPI_Buffer_attach. */
extern struct bsend_buffer *process_bsend_buffer;

/* Initialize and finalize the transports and VCIs, while the bootstrap layer is initialized.
 * Unexpected messages for a later session are kept for the next pt2pt_init(), until
 * pt2pt_unload(). */
int pt2pt_init(void);
void pt2pt_finalize(void);
void pt2pt_unload(void);

/* Waits until the sends of `session` have left this process and the receives that the application
 * freed are complete, except those that can no longer match. */
void pt2pt_drain_session(struct session *session);

/* The same for one communicator. pt2pt_flush_comm() then waits for transfers matched since. */
void pt2pt_drain_comm(struct comm *comm);
void pt2pt_flush_comm(struct comm *comm);

/* The same for the world model; collective over all ranks of the job. */
void pt2pt_drain_world(struct session *session);

/* Frees the requests and matched messages that the application left in `session`. */
void pt2pt_reclaim_session(struct session *session);
