/* Unexpected messages: those that arrived before a matching receive was posted. They are stored in
 * the VCI's unexpected queue, and flow control starts when they take TUTTI_UNEXPECTED_LIMIT_BYTES.
 * Every function requires the VCI lock. */
#pragma once

#include "progress/request.h"
#include "progress/trace.h"
#include "pt2pt/protocol/revoke.h"

static inline void unexpected_message_init(struct unexpected_message *unexpected,
                                           const struct packet *packet)
{
    unexpected->envelope = packet->envelope;
    unexpected->peer = packet->sender;
    unexpected->kind = packet->kind;
    unexpected->send_handle = packet->send_handle;
    unexpected->size = packet->kind == PACKET_RTS ? packet->rts.size : packet->length;
    unexpected->address = packet->kind == PACKET_RTS ? packet->rts.address : 0;
}

/* Adds a message to the unexpected queue. An RTS's payload is dropped; the CTS requests it
 * again. */
void unexpected_message_store(struct vci *vci, const struct packet *packet, const char *payload);

/* Removes and returns the oldest message that a receive with these arguments matches. Returns NULL
 * if there is none or `comm` is revoked. */
ALWAYS_INLINE struct unexpected_message *
unexpected_message_take(struct comm *comm, uint64_t context, int source, int tag)
{
    struct unexpected_queue *queue = &comm->vci->unexpected;
    if (likely(list_is_empty(&queue->entries)) || comm_check_revoked(comm))
        return NULL;
    struct unexpected_message *unexpected =
        unexpected_queue_search(queue, &(struct envelope){context, source, tag});
    if (unexpected)
        unexpected_queue_remove(queue, unexpected);
    return unexpected;
}

/* Discards the stored messages of `context`, which has offset 0, that can no longer be received.
 * Call it when the communicator is freed, revoked or destroyed, or loses a persistent receive. */
void unexpected_discard_unreceivable(struct vci *vci, uint64_t context);

/* Handles PACKET_CANCEL. */
COLD void unexpected_handle_cancel(struct vci *vci, const struct packet *packet);

/* Frees a message that has been removed from the queue. */
void unexpected_message_free(struct vci *vci, struct unexpected_message *unexpected);

/* At finalization. Stored messages are kept for a later session. */
void unexpected_finalize(struct vci *vci);

/* Returns true if receiving the message needs no request: it is a copy that cannot fail. */
ALWAYS_INLINE bool unexpected_message_can_copy_directly(const struct unexpected_message *unexpected,
                                                        const struct buffer *buffer)
{
    return unexpected->kind == PACKET_EAGER && unexpected->size <= buffer->bytes &&
           buffer_is_host_contiguous(buffer);
}

/* Copies such a message, already removed from the queue, into `buffer`, fills `status`, and frees
 * the message. */
ALWAYS_INLINE void unexpected_message_copy_out(struct vci *vci,
                                               struct unexpected_message *unexpected,
                                               const struct buffer *buffer, MPI_Status *status)
{
    copy_bytes(buffer->base, unexpected->payload, unexpected->size);
    status_fill(status, unexpected->envelope.source, unexpected->envelope.tag, unexpected->size);
    emit_trace_event(TRACE_MATCH, vci, unexpected->envelope.source, unexpected->envelope.tag,
                     unexpected->size);
    unexpected_message_free(vci, unexpected);
}
