/* The sender's side of the eager, rendezvous and cancellation protocols. */
#include "core/cvar.h"
#include "pt2pt/gpu/gpu_protocol.h"
#include "transport/dynamic/dynamic_peer.h"

void pt2pt_request_unlink(struct request *request)
{
    if (request->stage == RECEIVE_POSTED)
        posted_queue_remove(&request->vci->posted, &request->entry);
    else if (request->stage >= SEND_QUEUED)
        list_remove(&request->entry.node);
    if (request->stage == RECEIVE_WAIT_DATA)
        vci_add_pending_work(request->vci, -1);
    if (unlikely(request->pipeline))
        pt2pt_gpu_close_pipeline(request);
    request->stage = STAGE_NONE;
}

void pt2pt_request_cancel_locally(struct request *request)
{
    pt2pt_request_unlink(request);
    request->is_cancelled = true;
    request_complete(request, MPI_SUCCESS);
}

/* Completes `send` once its transport has completed all the packets now queued. */
static void complete_after_flush(struct request *send)
{
    struct endpoint *endpoint = send->endpoint;
    if (likely(!endpoint_needs_flush(endpoint))) {
        request_complete(send, send->error);
        return;
    }
    send->stage = SEND_FLUSHING;
    send->flush_position = endpoint->transport->get_queued_position(endpoint->handle);
    list_append(&endpoint->flushing_sends, &send->entry.node);
    endpoint_set_backlogged(endpoint, true);
}

static bool complete_flushed_sends(struct endpoint *endpoint)
{
    bool made_progress = false;
    while (!list_is_empty(&endpoint->flushing_sends)) {
        struct request *send = pt2pt_request_from_node(endpoint->flushing_sends.next);
        if (send->flush_position > endpoint->transport->get_completed_position(endpoint->handle))
            break;
        pt2pt_request_unlink(send);
        send->stage = send->is_cancelling ? STAGE_NONE : SEND_DELIVERED;
        request_complete(send, send->error);
        made_progress = true;
    }
    return made_progress;
}

static void finish_send(struct request *send, bool is_cancelled)
{
    bool has_started = !is_cancelled || send->stage != SEND_QUEUED;
    pt2pt_request_unlink(send);
    send->is_cancelled = is_cancelled && !send->error;
    /* A receiver whose CMA read sees the application's next stores to the buffer must also find all
     * our DATA packets in its ring. Pairs with shm_reader_is_drained(). */
    atomic_thread_fence(memory_order_release);
    if (has_started)
        complete_after_flush(send);
    else
        request_complete(send, send->error);
}

/* Smaller fragments let the receiver start sooner; larger ones have less overhead per byte. */
static int64_t get_fragment_size(const struct request *send, int64_t end)
{
    const struct transport_limits *limits = &send->endpoint->limits;
    int64_t max_bytes = limits->min_fragment_bytes;
    if (!buffer_is_host_contiguous(&send->buffer))
        max_bytes = limits->packed_fragment_bytes;
    else if (send->sent_bytes >= max_bytes)
        max_bytes = min64(round_up(send->size / 8, max_bytes), limits->max_fragment_bytes);
    return min64(end - send->sent_bytes, max_bytes);
}

static bool send_data(struct request *send, int64_t end)
{
    struct packet header = {.kind = PACKET_DATA,
                            .length = get_fragment_size(send, end),
                            .send_handle = send->object.handle,
                            .receive_handle = send->remote_handle};
    if (!endpoint_send(send->endpoint, &header, &send->buffer,
                       send->stream_offset + send->sent_bytes))
        return false;
    send->sent_bytes += header.length;
    return true;
}

static bool send_rts(struct request *send)
{
    const struct transport_limits *limits = &send->endpoint->limits;
    struct packet header = {
        .kind = PACKET_EAGER_SYNC,
        .length = get_fragment_size(send, min64(send->size, limits->rts_payload_bytes)),
        .send_handle = send->object.handle,
        .envelope = send->entry.envelope};
    if (send->size > PACKET_INLINE_BYTES) {
        header.kind = PACKET_RTS;
        header.rts.size = send->size;
        if (buffer_is_host_contiguous(&send->buffer) && send->endpoint->transport->get)
            header.rts.address = (uintptr_t)(send->buffer.base + send->stream_offset);
        if (endpoint_is_congested(send->endpoint))
            header.length = 0;
    }
    if (!endpoint_send(send->endpoint, &header, &send->buffer, send->stream_offset))
        return false;
    /* Send data speculatively after the RTS to hide the CTS round trip. If no receive is posted,
     * the receiver drops it and its CTS requests offset 0. */
    int64_t speculative_bytes =
        min64(send->size, send->endpoint->was_receive_preposted ? limits->max_speculative_bytes
                                                                : limits->min_speculative_bytes);
    if (send->endpoint->is_backlogged || !header.length)
        speculative_bytes = 0;
    send->sent_bytes = header.length;
    while (send->sent_bytes < speculative_bytes && send_data(send, speculative_bytes)) {
    }
    return true;
}

void trace_inline_send(struct endpoint *endpoint, int tag, int64_t size)
{
    emit_trace_event(TRACE_SHM_BYTES, endpoint->vci, 0, 0, size);
    emit_trace_event(TRACE_SEND_EAGER, endpoint->vci, endpoint->peer, tag, size);
}

bool send_eager_packet(struct endpoint *endpoint, enum packet_kind kind,
                       const struct envelope *envelope, uint32_t send_handle,
                       const struct buffer *buffer, int64_t stream_offset, int64_t size)
{
    struct packet header = {.kind = kind, .length = size, .send_handle = send_handle};
    envelope_copy(&header.envelope, envelope);
    if (!endpoint_send(endpoint, &header, buffer, stream_offset))
        return false;
    emit_trace_event(TRACE_SEND_EAGER, endpoint->vci, endpoint->peer, envelope->tag, size);
    return true;
}

static enum packet_kind select_envelope_kind(const struct request *send)
{
    if (send->mode > SEND_COALESCED || send->size > send->endpoint->limits.eager_bytes)
        return PACKET_RTS;
    if (likely(!endpoint_is_congested(send->endpoint)))
        return PACKET_EAGER;
    bool is_short = send->size <= CVAR_VALUE(eager_limit_bytes);
    return send->mode == SEND_BLOCKING && is_short ? PACKET_EAGER_THROTTLED : PACKET_RTS;
}

/* Sends the first packet of a message. Returns false if there is no space. */
static bool send_envelope(struct request *send)
{
    enum packet_kind kind = select_envelope_kind(send);
    send->sent_bytes = send->remote_handle = 0;
    if (unlikely(send->buffer.gpu) ? !pt2pt_gpu_send_envelope(send, kind)
        : kind == PACKET_RTS
            ? !send_rts(send)
            : !send_eager_packet(send->endpoint, kind, &send->entry.envelope, send->object.handle,
                                 &send->buffer, send->stream_offset, send->size))
        return false;
    pt2pt_request_unlink(send);
    send->stage = SEND_WAIT_CTS;
    send->is_discarded = false;
    if (kind == PACKET_RTS) {
        emit_trace_event(TRACE_SEND_RENDEZVOUS, send->vci, send->endpoint->peer,
                         send->entry.envelope.tag, send->size);
    } else if (kind == PACKET_EAGER || send->error) { /* a failed GPU read gets no CTS */
        send->stage = SEND_DELIVERED;
        complete_after_flush(send);
    } else {
        send->sent_bytes = send->size;
    }
    return true;
}

static bool send_next_fragment(struct request *send)
{
    if (unlikely(send->buffer.gpu)
            ? !pt2pt_gpu_send_data(send, get_fragment_size(send, send->accepted_bytes))
            : !send_data(send, send->accepted_bytes))
        return false;
    if (send->sent_bytes == send->accepted_bytes)
        finish_send(send, false);
    return true;
}

/* Sends replies first, so that bulk data never delays them. Sends only a few DATA packets per call,
 * so that two ranks sending to each other keep draining each other's rings. */
static bool send_backlog(struct endpoint *endpoint)
{
    bool made_progress = false;
    if (!endpoint_flush_replies(endpoint, &made_progress))
        return made_progress;
    while (!list_is_empty(&endpoint->queued_sends) &&
           send_envelope(pt2pt_request_from_node(endpoint->queued_sends.next)))
        made_progress = true;
    for (int packet_count = 0;
         !list_is_empty(&endpoint->streaming_sends) &&
         packet_count < CVAR_VALUE(fragments_per_poll_count) &&
         send_next_fragment(pt2pt_request_from_node(endpoint->streaming_sends.next));
         packet_count++)
        made_progress = true;
    return made_progress;
}

static bool progress_endpoint(struct endpoint *endpoint)
{
    bool made_progress = send_backlog(endpoint);
    if (endpoint_needs_flush(endpoint)) {
        if (made_progress)
            endpoint->transport->flush(endpoint->handle);
        made_progress |= complete_flushed_sends(endpoint);
    }
    endpoint_set_backlogged(endpoint, endpoint_count_replies(endpoint) ||
                                          !list_is_empty(&endpoint->queued_sends) ||
                                          !list_is_empty(&endpoint->streaming_sends) ||
                                          !list_is_empty(&endpoint->flushing_sends));
    return made_progress;
}

bool send_progress_backlog(struct vci *vci)
{
    bool made_progress = false;
    vci->has_coalesced_sends = false;
    list_for_each (node, &vci->backlogged_endpoints)
        made_progress |= progress_endpoint(CONTAINER_OF(node, struct endpoint, node));
    return made_progress;
}

static bool has_peer_detached(const struct endpoint *endpoint)
{
    return unlikely(peer_is_dynamic(endpoint->peer)) && endpoint->transport->has_detached &&
           endpoint->transport->has_detached(endpoint->handle, endpoint->peer);
}

/* A flush costs microseconds, so a burst of sends shares a few. A send can be held only if its
 * caller must later wait on a request. */
static bool should_flush(struct request *send)
{
    struct send_burst *burst = &send->endpoint->burst;
    if (burst->poll_count != send->vci->network_poll_count)
        *burst = (struct send_burst){.poll_count = send->vci->network_poll_count};
    burst->bytes += (int64_t)sizeof(struct packet) + send->size;
    bool can_hold = send->mode == SEND_COALESCED ||
                    (send->entry.envelope.context % CONTEXT_OFFSET_COUNT == CONTEXT_PT2PT &&
                     !send->on_complete);
    if (++burst->send_count > CVAR_VALUE(coalesce_after_count) && can_hold &&
        burst->bytes < CVAR_VALUE(coalesce_limit_bytes)) {
        send->vci->has_coalesced_sends = true;
        return false;
    }
    burst->bytes = 0;
    send->vci->network_skip_count = 0;
    return true;
}

static void complete_discarded(struct request *send)
{
    pt2pt_request_unlink(send);
    send->stage = SEND_DISCARDED;
    if (!request_is_complete(send))
        request_complete(send, send->error);
}

void send_start_slow_path(struct request *send)
{
    struct endpoint *endpoint = send->endpoint;
    send->stage = STAGE_NONE;
    if (comm_check_revoked(send->comm)) {
        request_complete(send, MPIX_ERR_REVOKED);
    } else if (!endpoint) {
        send->source = MPI_PROC_NULL;
        request_complete(send, MPI_SUCCESS);
    } else if (send->mode != SEND_SYNCHRONOUS && has_peer_detached(endpoint)) {
        complete_discarded(send);
    } else if (endpoint_needs_flush(endpoint) || endpoint_count_replies(endpoint) ||
               !list_is_empty(&endpoint->queued_sends) || !send_envelope(send)) {
        send->stage = SEND_QUEUED;
        list_append(&endpoint->queued_sends, &send->entry.node);
        endpoint_set_backlogged(endpoint, true);
        if (endpoint_needs_flush(endpoint) && should_flush(send))
            progress_endpoint(endpoint);
    }
}

static void handle_cts(struct request *send, const struct packet *packet)
{
    send->remote_handle = packet->receive_handle;
    send->accepted_bytes = min64(packet->cts.end, send->size);
    if (send->size > send->endpoint->limits.eager_bytes)
        send->endpoint->was_receive_preposted = packet->cts.start > 0;
    if (packet->cts.start == 0)
        send->sent_bytes = 0;
    if (send->sent_bytes >= send->accepted_bytes) {
        finish_send(send, false);
        return;
    }
    send->stage = SEND_STREAMING;
    list_append(&send->endpoint->streaming_sends, &send->entry.node);
    endpoint_set_backlogged(send->endpoint, true);
}

/* Handles a CANCEL_ACK that was not requested: the receiver has freed the communicator. The handle
 * of a complete send may have been reused, so the envelope must match too. */
static void handle_discard(struct request *send, const struct packet *packet)
{
    bool is_sent = send->stage == SEND_WAIT_CTS || send->stage == SEND_FLUSHING ||
                   send->stage == SEND_DELIVERED;
    if (!is_sent || !envelope_matches(&send->entry.envelope, &packet->envelope))
        return;
    if (send->mode == SEND_SYNCHRONOUS) /* its completion would imply a matching receive */
        send->is_discarded = true;
    else
        complete_discarded(send);
}

/* A packet that matches no send is dropped: a FIN can cross the last DATA packet. */
void send_handle_reply(struct endpoint *endpoint, const struct packet *packet)
{
    struct request *send = request_find_by_handle(packet->send_handle);
    if (!send || send->ops != &send_request_ops || send->endpoint != endpoint)
        return;
    bool is_waiting_for_cts = send->stage == SEND_WAIT_CTS,
         is_waiting_for_cancel = send->stage == SEND_WAIT_CANCEL;
    if (packet->kind == PACKET_CTS && is_waiting_for_cts)
        handle_cts(send, packet);
    else if (packet->kind == PACKET_CANCEL_ACK && !send->is_cancelling)
        handle_discard(send, packet);
    else if (packet->kind == PACKET_CANCEL_ACK && (is_waiting_for_cts || is_waiting_for_cancel))
        finish_send(send, true);
    else if (packet->kind == PACKET_CANCEL_NACK
                 ? is_waiting_for_cancel
                 : (is_waiting_for_cts || send->stage == SEND_STREAMING) &&
                       send->remote_handle == packet->receive_handle)
        finish_send(send, false);
}

void send_cancel(struct request *send)
{
    if (send->stage == SEND_QUEUED || (send->stage == SEND_WAIT_CTS && send->is_discarded)) {
        finish_send(send, true);
    } else if (send->stage == SEND_DISCARDED) {
        send->stage = STAGE_NONE;
        send->is_cancelled = !send->error;
        request_complete(send, send->error);
    } else if (!send->is_cancelling &&
               (send->stage == SEND_DELIVERED || send->stage == SEND_FLUSHING ||
                send->stage == SEND_WAIT_CTS)) {
        /* An RTS that is already matched gets its CTS, and needs no CANCEL_NACK. */
        bool needs_reply = send->stage != SEND_WAIT_CTS;
        send->is_cancelling = true;
        if (needs_reply) {
            pt2pt_request_unlink(send);
            send->stage = SEND_WAIT_CANCEL;
            store_relaxed(&send->state, REQUEST_ACTIVE);
        }
        endpoint_send_control(send->endpoint, &(struct packet){.kind = PACKET_CANCEL,
                                                               .send_handle = send->object.handle,
                                                               .envelope = send->entry.envelope,
                                                               .needs_reply = needs_reply});
    }
}

bool send_resolve_cancels_for_exited(int peer)
{
    bool has_cancels = false;
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        for (struct request *send = vci->all_requests; send; send = send->next_in_vci) {
            bool is_unanswered = send->stage == SEND_WAIT_CTS || send->stage == SEND_WAIT_CANCEL;
            if (is_unanswered && send->is_cancelling && send->endpoint->peer == peer) {
                finish_send(send, send->stage == SEND_WAIT_CTS);
                has_cancels = true;
            }
        }
        vci_unlock(vci);
    }
    return has_cancels;
}

/* The detach is seen before the VCI is found drained, so an earlier CTS has been handled. */
void send_discard_unanswerable(void)
{
    enum { CHECK_INTERVAL_NS = 100 * MILLISECOND };
    static _Atomic int64_t next_check_ns;
    if (!load_relaxed(&connected_dynamic_peer_count) ||
        clock_now_ns() < load_relaxed(&next_check_ns))
        return;
    store_relaxed(&next_check_ns, clock_now_ns() + CHECK_INTERVAL_NS);
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        for (struct request *send = vci->all_requests; send; send = send->next_in_vci) {
            if (send->stage != SEND_WAIT_CTS || !has_peer_detached(send->endpoint) ||
                !shm_reader_is_drained(&vci->reader))
                continue;
            if (send->is_cancelling)
                finish_send(send, true);
            else if (send->mode != SEND_SYNCHRONOUS)
                complete_discarded(send);
        }
        vci_unlock(vci);
    }
}

static int start_send(struct request *send)
{
    if (unlikely(send->mode == SEND_BUFFERED))
        return bsend_start(send);
    send_start(send);
    return MPI_SUCCESS;
}

static int cancel_send(struct request *send)
{
    send->mode == SEND_BUFFERED ? bsend_cancel(send) : send_cancel(send);
    /* Applications expect the cancellation of a send to self to resolve immediately. */
    if (send->is_cancelling && send->endpoint->peer == peer_self())
        while (!request_is_complete(send) && receive_poll_shm(send->vci)) {
        }
    return MPI_SUCCESS;
}

static void destroy_send(struct request *send)
{
    if (unlikely(send->mode == SEND_BUFFERED))
        bsend_detach_message(send);
    if (unlikely(send->stage >= SEND_QUEUED))
        pt2pt_request_unlink(send);
}

static int get_awaited_peer(const struct request *send)
{
    return send->endpoint ? send->endpoint->peer : NO_PEER;
}

const struct request_ops send_request_ops = {.start = start_send,
                                             .cancel = cancel_send,
                                             .destroy = destroy_send,
                                             .get_awaited_peer = get_awaited_peer,
                                             .is_cancellable = true};

struct request *message_send(struct comm *comm, enum context_offset context_offset,
                             const struct buffer *buffer, int destination, int tag,
                             enum send_mode mode)
{
    struct request *send =
        send_request_new(comm, comm->context + context_offset, buffer, destination, tag, mode);
    send_start(send);
    return send;
}

bool message_try_send(struct comm *comm, enum context_offset context_offset,
                      const struct buffer *buffer, int destination, int tag)
{
    if (comm_check_revoked(comm))
        return false;
    if (unlikely(destination == MPI_PROC_NULL))
        return true;
    struct endpoint *endpoint = comm_get_endpoint(comm, destination);
    struct envelope envelope = {comm->context + context_offset, comm->rank, tag};
    return send_try_eager(endpoint, &envelope, 0, buffer, 0, buffer->bytes);
}
