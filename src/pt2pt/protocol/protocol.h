/* The point-to-point protocol, internal to this layer. Every function requires the VCI lock unless
 * its comment says otherwise.
 *
 * A standard send within the transport's eager limit is one EAGER packet, which the receiver
 * buffers if it is unexpected. Other sends use rendezvous: the RTS speculatively carries the first
 * bytes, the matching receive replies with a CTS, and the rest follows in DATA packets.
 *
 * Flow control: a congested receiver is sent an RTS without payload instead of EAGER. A short
 * blocking send must complete as soon as the congestion ends, so it is sent whole, as
 * EAGER_THROTTLED, and waits for the receiver's CTS. That costs one message per blocked thread. */
#pragma once

#include "progress/endpoint.h"
#include "progress/trace.h"
#include "pt2pt/message.h"
#include "pt2pt/protocol/revoke.h"
#include "pt2pt/protocol/unexpected.h"

/* From SEND_QUEUED on, the request is linked in a list. */
enum protocol_stage {
    STAGE_NONE,
    SEND_DISCARDED,   /* complete; the receiver had freed the communicator */
    SEND_DELIVERED,   /* complete, but MPI_Cancel may still ask the receiver to drop it */
    SEND_WAIT_CANCEL, /* CANCEL was sent; waiting for ACK or NACK */
    SEND_WAIT_CTS,
    SEND_QUEUED,
    SEND_STREAMING,
    SEND_FLUSHING, /* until the transport has completed `flush_position` */
    RECEIVE_POSTED,
    RECEIVE_WAIT_DATA
};

extern const struct request_ops send_request_ops, receive_request_ops;

ALWAYS_INLINE struct request *pt2pt_request_new(struct comm *comm, const struct request_ops *ops,
                                                const struct buffer *buffer,
                                                struct envelope envelope)
{
    struct request *request = request_new(comm, ops);
    envelope_copy(&request->entry.envelope, &envelope);
    request->buffer.base = buffer->base;
    request->buffer.bytes = buffer->bytes;
    request->buffer.layout = buffer->layout;
    request->stream_offset = 0;
    request->size = buffer->bytes;
    request->is_simple = !buffer->layout;
    if (unlikely(buffer->layout)) {
        request->buffer.gpu = buffer->gpu;
        object_retain(buffer->layout);
    }
    return request;
}

ALWAYS_INLINE struct endpoint *comm_get_endpoint(struct comm *comm, int rank)
{
    return endpoint_get(comm->vci, group_get_peer(comm->remote_group, rank));
}

/* Both return a request that has not been started. */
ALWAYS_INLINE struct request *send_request_new(struct comm *comm, uint64_t context,
                                               const struct buffer *buffer, int destination,
                                               int tag, enum send_mode mode)
{
    struct envelope envelope = {context, comm->rank, tag};
    struct request *send = pt2pt_request_new(comm, &send_request_ops, buffer, envelope);
    send->endpoint =
        likely(destination != MPI_PROC_NULL) ? comm_get_endpoint(comm, destination) : NULL;
    send->mode = mode;
    send->is_simple &= mode != SEND_BUFFERED;
    return send;
}

ALWAYS_INLINE struct request *receive_request_new(struct comm *comm, uint64_t context,
                                                  const struct buffer *buffer, int source, int tag)
{
    return pt2pt_request_new(comm, &receive_request_ops, buffer,
                             (struct envelope){context, source, tag});
}

/* Removes a send or receive from its current list, and resets its stage. */
void pt2pt_request_unlink(struct request *request);

/* Unlinks `request` and completes it as cancelled, without notifying its peer. */
void pt2pt_request_cancel_locally(struct request *request);

static inline struct request *pt2pt_request_from_node(struct list *node)
{
    return CONTAINER_OF(node, struct request, entry.node);
}

/* The fast-path test: if it returns true, send_inline() can be used and cannot fail. */
ALWAYS_INLINE bool endpoint_can_send_inline(const struct endpoint *endpoint,
                                            const struct buffer *buffer, int64_t size)
{
    return likely(
        endpoint->is_direct && size <= PACKET_INLINE_BYTES && buffer_is_host_contiguous(buffer) &&
        shm_writer_has_free_cell(&endpoint->writer) && !shm_writer_is_congested(&endpoint->writer));
}

COLD void trace_inline_send(struct endpoint *endpoint, int tag, int64_t size);

ALWAYS_INLINE void send_inline(struct endpoint *endpoint, const struct envelope *envelope,
                               uint32_t send_handle, const char *data, int64_t size)
{
    struct packet *cell = shm_writer_get_next_cell(&endpoint->writer);
    copy_small(cell->bytes, data, size);
    cell->kind = PACKET_EAGER;
    cell->length = size;
    cell->send_handle = send_handle;
    envelope_copy(&cell->envelope, envelope);
    shm_writer_publish_cell(&endpoint->writer, cell);
    endpoint->vci->reply_cell = shm_writer_get_next_cell(&endpoint->writer);
    if (trace_is_enabled())
        trace_inline_send(endpoint, envelope->tag, size);
}

/* Sends a whole message as one packet. Returns false if there is no space. */
bool send_eager_packet(struct endpoint *endpoint, enum packet_kind kind,
                       const struct envelope *envelope, uint32_t send_handle,
                       const struct buffer *buffer, int64_t stream_offset, int64_t size);

/* Sends a whole message through shared memory. Returns false if it cannot be sent immediately. */
ALWAYS_INLINE bool send_try_eager(struct endpoint *endpoint, const struct envelope *envelope,
                                  uint32_t send_handle, const struct buffer *buffer,
                                  int64_t stream_offset, int64_t size)
{
    if (endpoint_can_send_inline(endpoint, buffer, size)) {
        send_inline(endpoint, envelope, send_handle, buffer->base + stream_offset, size);
        return true;
    }
    return endpoint->is_direct && size <= endpoint->limits.eager_bytes && !buffer->gpu &&
           !endpoint_is_congested(endpoint) &&
           send_eager_packet(endpoint, PACKET_EAGER, envelope, send_handle, buffer, stream_offset,
                             size);
}

void send_start_slow_path(struct request *send);

ALWAYS_INLINE void send_start(struct request *send)
{
    struct endpoint *endpoint = send->endpoint;
    if (likely(endpoint && send->mode <= SEND_COALESCED && !comm_check_revoked(send->comm) &&
               send_try_eager(endpoint, &send->entry.envelope, send->object.handle, &send->buffer,
                              send->stream_offset, send->size))) {
        send->stage = SEND_DELIVERED;
        request_complete(send, MPI_SUCCESS);
    } else {
        send_start_slow_path(send);
    }
}

/* Receives and frees a message that has been removed from the unexpected queue. */
void receive_unexpected_message(struct request *receive, struct unexpected_message *unexpected);

/* Completes a receive from MPI_PROC_NULL or on a revoked communicator. */
void receive_complete_unmatched(struct request *receive);

/* `unexpected` is the result of unexpected_message_take() for `receive`. */
ALWAYS_INLINE void receive_start_with_match(struct request *receive,
                                            struct unexpected_message *unexpected)
{
    if (unexpected) {
        receive_unexpected_message(receive, unexpected);
    } else if (unlikely(receive->entry.envelope.source == MPI_PROC_NULL ||
                        comm_check_revoked(receive->comm))) {
        receive_complete_unmatched(receive);
    } else {
        receive->stage = RECEIVE_POSTED;
        posted_queue_add(&receive->vci->posted, &receive->entry);
    }
}

ALWAYS_INLINE void receive_start(struct request *receive)
{
    const struct envelope *pattern = &receive->entry.envelope;
    receive_start_with_match(receive, unexpected_message_take(receive->comm, pattern->context,
                                                              pattern->source, pattern->tag));
}

/* Requests cancellation. `send` completes, cancelled or not, once the receiver replies. */
void send_cancel(struct request *send);

/* Completes the cancellations that an exited `peer` never answered, and returns true if there were
 * any. No VCI may be locked. */
bool send_resolve_cancels_for_exited(int peer);

/* Completes the sends that wait for a CTS from a dynamic peer which has detached. Runs at most
 * every 100 ms. No VCI may be locked. */
void send_discard_unanswerable(void);

/* Handles CTS, FIN, CANCEL_ACK and CANCEL_NACK. */
void send_handle_reply(struct endpoint *endpoint, const struct packet *packet);

/* Sends packets from backlogged endpoints. Returns true if it made progress. */
bool send_progress_backlog(struct vci *vci);

/* For a wait that never polled because its requests were already complete. */
ALWAYS_INLINE void send_flush_coalesced(struct vci *vci)
{
    if (unlikely(vci->has_coalesced_sends))
        send_progress_backlog(vci);
}

/* Dispatch shared-memory packets. receive_poll_shm() returns true if there were any. */
bool receive_consume_ring(struct shm_reader *reader, struct shm_ring *ring);
ALWAYS_INLINE bool receive_poll_shm(struct vci *vci)
{
    return shm_reader_poll(&vci->reader, receive_consume_ring);
}

/* Polls the network, but less often while only shared memory has traffic. Returns true if it made
 * progress. */
bool vci_poll_network(struct vci *vci, bool had_shm_packets);

/* Fetches by CMA the data of a receive whose sender has been idle for `timeout_ns`, probably
 * because it is computing outside MPI. Returns true if it did. */
bool receive_try_cma_get(struct vci *vci, int64_t timeout_ns);

/* Sets MPI_ERR_TRUNCATE on `receive`, whose source and tag are set, for a message of `size`
 * bytes. */
COLD void receive_set_truncation_error(struct request *receive, int64_t size);

/* Returns a peer without which a receive from `source` cannot complete, or NO_PEER. */
int receive_get_awaited_peer(const struct comm *comm, int source);

/* For SEND_BUFFERED requests: start the send, cancel it, and detach the request from its copy. */
int bsend_start(struct request *send);
void bsend_cancel(struct request *send);
void bsend_detach_message(struct request *send);
