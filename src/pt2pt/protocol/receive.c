/* The receiver's side of the eager and rendezvous protocols, and the dispatch of incoming
 * packets. */
#include "os/process/self.h"
#include "progress/exit_monitor.h"
#include "pt2pt/gpu/gpu_protocol.h"
#include "pt2pt/protocol/context_close.h"

#include <inttypes.h>

void receive_set_truncation_error(struct request *receive, int64_t size)
{
    receive->error = error_new(MPI_ERR_TRUNCATE,
                               "message truncated: rank %d sent %" PRId64
                               " bytes with tag %d, the buffer holds %" PRId64,
                               receive->source, size, receive->tag, receive->size);
}

/* Records the match in the status of `receive`. Returns how many of the `size` bytes it accepts. */
ALWAYS_INLINE int64_t record_match(struct request *receive, const struct envelope *envelope,
                                   int64_t size)
{
    receive->stage = STAGE_NONE;
    receive->source = envelope->source;
    receive->tag = envelope->tag;
    emit_trace_event(TRACE_MATCH, receive->vci, envelope->source, envelope->tag, size);
    if (likely(size <= receive->size))
        return size;
    receive_set_truncation_error(receive, size);
    return receive->size;
}

ALWAYS_INLINE void receive_eager(struct request *receive, const struct envelope *envelope,
                                 const char *payload, int64_t size)
{
    receive->transferred_bytes = record_match(receive, envelope, size);
    int error = buffer_unpack(&receive->buffer, receive->stream_offset, receive->transferred_bytes,
                              payload);
    request_complete(receive, unlikely(error) ? error : receive->error);
}

/* Returns where a transport can write the next bytes of `receive` directly, or NULL. */
static char *get_next_data_address(const struct request *receive)
{
    const struct buffer *buffer = &receive->buffer;
    return buffer_is_host_contiguous(buffer) && buffer->base
               ? buffer->base + receive->stream_offset + receive->transferred_bytes
               : NULL;
}

static void receive_data(struct request *receive, const char *payload, int64_t length)
{
    length = min64(length, receive->accepted_bytes - receive->transferred_bytes);
    if (unlikely(receive->buffer.gpu))
        pt2pt_gpu_receive_data(receive, payload, length);
    else if (payload != get_next_data_address(receive))
        buffer_unpack(&receive->buffer, receive->stream_offset + receive->transferred_bytes, length,
                      payload);
    receive->transferred_bytes += length;
    receive->vci->data_idle_since_ns = 0;
    if (receive->transferred_bytes == receive->accepted_bytes) {
        pt2pt_request_unlink(receive);
        request_complete(receive, receive->error);
    }
}

/* Puts `receive` in RECEIVE_WAIT_DATA, and sends the CTS unless the message is eager. `length`
 * bytes arrive with the envelope. */
static void start_rendezvous(struct request *receive, const struct unexpected_message *rts,
                             int64_t length)
{
    receive->accepted_bytes = record_match(receive, &rts->envelope, rts->size);
    receive->endpoint = endpoint_get(receive->vci, rts->peer);
    receive->remote_handle = rts->send_handle;
    receive->remote_address = rts->kind == PACKET_RTS ? rts->address : 0;
    if (rts->kind != PACKET_EAGER)
        endpoint_send_control(receive->endpoint,
                              &(struct packet){.kind = PACKET_CTS,
                                               .send_handle = rts->send_handle,
                                               .receive_handle = receive->object.handle,
                                               .cts = {length, receive->accepted_bytes}});
    receive->stage = RECEIVE_WAIT_DATA;
    list_append(&receive->vci->active_receives, &receive->entry.node);
    vci_add_pending_work(receive->vci, 1);
}

/* Sends the CTS before copying the first `length` bytes, so that the sender continues meanwhile. */
static void accept_rts(struct request *receive, const struct unexpected_message *rts,
                       const char *payload, int64_t length)
{
    start_rendezvous(receive, rts, length);
    if (unlikely(unexpected_message_is_failed_send(rts)))
        pt2pt_gpu_record_failed_send(receive);
    receive_data(receive, payload, length);
}

void receive_unexpected_message(struct request *receive, struct unexpected_message *unexpected)
{
    struct vci *vci = receive->vci;
    if (unexpected->kind == PACKET_EAGER)
        receive_eager(receive, &unexpected->envelope, unexpected->payload, unexpected->size);
    else
        accept_rts(receive, unexpected, unexpected->payload,
                   unexpected->kind == PACKET_RTS ? 0 : unexpected->size);
    unexpected_message_free(vci, unexpected);
}

void receive_complete_unmatched(struct request *receive)
{
    int error = comm_check_revoked(receive->comm);
    if (!error)
        receive->source = MPI_PROC_NULL;
    request_complete(receive, error);
}

/* Speculative data has no receive handle. It belongs to the receive that accepted the RTS's
 * payload, if any. */
static struct request *find_data_receive(struct vci *vci, const struct packet *packet)
{
    bool is_requested = packet->receive_handle != 0;
    struct request *receive = request_find_by_handle(
        is_requested ? packet->receive_handle
                     : endpoint_get(vci, packet->sender)->last_matched_receive);
    bool is_valid = receive && receive->vci == vci && receive->stage == RECEIVE_WAIT_DATA &&
                    receive->remote_handle == packet->send_handle &&
                    receive->endpoint->peer == packet->sender;
    return is_valid && (is_requested || receive->transferred_bytes > 0) ? receive : NULL;
}

/* Data without a receive is dropped: a CTS will request it again, or CMA has fetched it. */
static void handle_data(struct vci *vci, const struct packet *packet, const char *payload)
{
    struct request *receive = find_data_receive(vci, packet);
    if (receive && likely(packet->kind == PACKET_DATA))
        receive_data(receive, payload, packet->length);
    else if (receive)
        pt2pt_gpu_handle_packet(receive, packet, payload);
}

static NOINLINE void handle_rts(struct request *receive, const struct packet *packet,
                                const char *payload)
{
    struct unexpected_message rts;
    unexpected_message_init(&rts, packet);
    endpoint_get(receive->vci, packet->sender)->last_matched_receive = receive->object.handle;
    accept_rts(receive, &rts, payload, packet->length);
}

static NOINLINE void handle_non_envelope_packet(struct vci *vci, const struct packet *packet,
                                                const char *payload)
{
    vci_count_progress(vci);
    if (packet->kind == PACKET_DATA || packet->kind == PACKET_GPU_IPC_HANDLE ||
        packet->kind == PACKET_GPU_ERROR)
        handle_data(vci, packet, payload);
    else if (packet->kind == PACKET_CANCEL)
        unexpected_handle_cancel(vci, packet);
    else if (packet->kind == PACKET_REVOKE)
        revoke_handle_packet(vci, packet);
    else if (packet->kind == PACKET_CLOSE_QUERY || packet->kind == PACKET_CLOSE_REPLY)
        context_close_handle_packet(vci, packet);
    else
        send_handle_reply(endpoint_get(vci, packet->sender), packet);
}

/* Returns false to stop polling. Polling stops after the last posted receive, so that later
 * messages stay in the ring and need only one copy. It also stops at a sole unexpected message,
 * which a probe may be waiting for. */
ALWAYS_INLINE bool dispatch_packet(struct shm_reader *reader, const struct packet *packet,
                                   const char *payload)
{
    struct vci *vci = CONTAINER_OF(reader, struct vci, reader);
    if (unlikely(packet->kind > PACKET_RTS)) {
        if (is_activity_packet(packet)) {
            exit_monitor_handle_packet(vci, packet);
            return true;
        }
        handle_non_envelope_packet(vci, packet, payload);
        return !posted_queue_is_empty(&vci->posted) || !list_is_empty(&vci->active_receives);
    }
    vci_count_progress(vci);
    struct posted_entry *entry = posted_queue_match(&vci->posted, &packet->envelope);
    if (!entry) {
        bool was_queue_empty = list_is_empty(&vci->unexpected.entries);
        unexpected_message_store(vci, packet, payload);
        return !was_queue_empty || !posted_queue_is_empty(&vci->posted);
    }
    struct request *receive = CONTAINER_OF(entry, struct request, entry);
    if (likely(packet->kind == PACKET_EAGER))
        receive_eager(receive, &packet->envelope, payload, packet->length);
    else
        handle_rts(receive, packet, payload);
    return !posted_queue_is_empty(&vci->posted);
}

static NOINLINE bool dispatch_bounce_packet(struct shm_reader *reader, const struct packet *packet)
{
    struct endpoint *endpoint =
        endpoint_get(CONTAINER_OF(reader, struct vci, reader), packet->sender);
    /* A reply or another fragment usually follows, so overlap their cache misses with ours. */
    prefetch_for_writing(shm_writer_get_next_cell(&endpoint->writer));
    __builtin_prefetch(packet + 1);
    bool should_continue =
        dispatch_packet(reader, packet, endpoint_get_bounce_data(endpoint, packet->bounce_range));
    bounce_pool_add_range(&endpoint->writer.bounce_pool, packet->bounce_range);
    return should_continue;
}

ALWAYS_INLINE bool dispatch_shm_packet(struct shm_reader *reader, const struct packet *packet,
                                       const char *payload)
{
    return payload ? dispatch_packet(reader, packet, payload)
                   : dispatch_bounce_packet(reader, packet);
}

bool receive_consume_ring(struct shm_reader *reader, struct shm_ring *ring)
{
    return shm_reader_consume_ring(reader, ring, dispatch_shm_packet);
}

static void deliver_packet(int vci_index, const struct packet *packet, const char *payload)
{
    dispatch_packet(&vcis[vci_index].reader, packet, payload);
}

/* If `packet` matches a posted receive, it is matched now and rewritten as that receive's DATA. */
static char *get_payload_buffer(int vci_index, struct packet *packet)
{
    struct posted_entry *entry =
        packet->kind <= PACKET_RTS ? posted_queue_match(&vcis[vci_index].posted, &packet->envelope)
                                   : NULL;
    if (entry) {
        struct request *matched = CONTAINER_OF(entry, struct request, entry);
        struct unexpected_message message;
        unexpected_message_init(&message, packet);
        start_rendezvous(matched, &message, packet->length);
        matched->endpoint->last_matched_receive = matched->object.handle;
        packet->kind = PACKET_DATA;
        packet->receive_handle = matched->object.handle;
    }
    struct request *receive =
        packet->kind == PACKET_DATA ? find_data_receive(&vcis[vci_index], packet) : NULL;
    return receive && packet->length <= receive->accepted_bytes - receive->transferred_bytes
               ? get_next_data_address(receive)
               : NULL;
}

bool vci_poll_network(struct vci *vci, bool had_shm_packets)
{
    enum { NETWORK_SKIP_ITERATIONS = 16 };
    vci->has_local_traffic |= had_shm_packets;
    if (vci->network_skip_count > 0) {
        vci->network_skip_count--;
        return false;
    }
    vci->network_poll_count++;
    struct receive_callbacks callbacks = {(int)(vci - vcis), get_payload_buffer, deliver_packet};
    bool made_progress = network_transport->poll(&callbacks, false);
    vci->network_skip_count =
        !made_progress && vci->has_local_traffic ? NETWORK_SKIP_ITERATIONS : 0;
    vci->has_local_traffic = false;
    return made_progress;
}

/* Fetches the rest of the message by CMA. If the sender meanwhile finished and modified its buffer,
 * the fetched bytes are wrong. But then all its DATA packets are in the ring, and draining the ring
 * overwrites them with the right bytes. */
static bool cma_get(struct request *receive)
{
    enum { MAX_DRAIN_ATTEMPTS = 8 };
    struct vci *vci = receive->vci;
    uint32_t handle = receive->object.handle, send_handle = receive->remote_handle;
    if (!receive->endpoint->transport->get(
            receive->endpoint->peer, receive->remote_address + receive->transferred_bytes,
            receive->buffer.base + receive->stream_offset + receive->transferred_bytes,
            receive->accepted_bytes - receive->transferred_bytes)) {
        receive->remote_address = 0;
        return false;
    }
    emit_trace_event(TRACE_CMA_BYTES, vci, 0, 0,
                     receive->accepted_bytes - receive->transferred_bytes);
    for (int attempt_count = 0; !shm_reader_is_drained(&vci->reader); attempt_count++) {
        receive_poll_shm(vci);
        bool is_complete = receive->object.handle != handle || receive->stage != RECEIVE_WAIT_DATA;
        if (is_complete || attempt_count == MAX_DRAIN_ATTEMPTS)
            return true;
    }
    endpoint_send_control(
        receive->endpoint,
        &(struct packet){.kind = PACKET_FIN, .send_handle = send_handle, .receive_handle = handle});
    receive->transferred_bytes = receive->accepted_bytes;
    pt2pt_request_unlink(receive);
    request_complete(receive, receive->error);
    return true;
}

bool receive_try_cma_get(struct vci *vci, int64_t timeout_ns)
{
    if (list_is_empty(&vci->active_receives))
        return false;
    int64_t now_ns = clock_now_ns();
    if (!vci->data_idle_since_ns)
        vci->data_idle_since_ns = now_ns;
    if (now_ns - vci->data_idle_since_ns < timeout_ns)
        return false;
    list_for_each (node, &vci->active_receives) {
        struct request *receive = pt2pt_request_from_node(node);
        if (receive->remote_address && buffer_is_host_contiguous(&receive->buffer) &&
            cma_get(receive))
            return true;
    }
    vci->data_idle_since_ns = now_ns;
    return false;
}

int receive_get_awaited_peer(const struct comm *comm, int source)
{
    if (source != MPI_ANY_SOURCE)
        return source == MPI_PROC_NULL ? NO_PEER : group_get_peer(comm->remote_group, source);
    int exited_peer = NO_PEER;
    bool may_send_to_self = false; /* from another thread */
    for (int rank = 0; rank < comm->remote_size; rank++) {
        int peer = group_get_peer(comm->remote_group, rank);
        if (peer == peer_self())
            may_send_to_self = !self_is_single_threaded();
        else if (!peer_has_exited(peer))
            return NO_PEER;
        else if (exited_peer == NO_PEER || !peer_has_finalized(peer))
            exited_peer = peer;
    }
    return may_send_to_self && exited_peer != NO_PEER && peer_has_finalized(exited_peer)
               ? NO_PEER
               : exited_peer;
}

void message_cancel_receive(struct request *request)
{
    if (request->stage == RECEIVE_POSTED)
        pt2pt_request_cancel_locally(request);
}

static int start_receive(struct request *receive)
{
    receive_start(receive);
    return MPI_SUCCESS;
}

static int cancel_receive(struct request *receive)
{
    message_cancel_receive(receive);
    return MPI_SUCCESS;
}

static int get_awaited_peer(const struct request *receive)
{
    return receive->stage == RECEIVE_WAIT_DATA
               ? receive->endpoint->peer
               : receive_get_awaited_peer(receive->comm, receive->entry.envelope.source);
}

static void destroy_receive(struct request *receive)
{
    struct comm *comm = receive->comm;
    if (receive->is_persistent && --comm->persistent_receive_count == 0 && comm->is_freed)
        unexpected_discard_unreceivable(comm->vci, comm->context);
    if (unlikely(receive->stage >= RECEIVE_POSTED))
        pt2pt_request_unlink(receive);
}

const struct request_ops receive_request_ops = {.start = start_receive,
                                                .cancel = cancel_receive,
                                                .destroy = destroy_receive,
                                                .get_awaited_peer = get_awaited_peer,
                                                .is_cancellable = true};

struct request *message_receive(struct comm *comm, enum context_offset context_offset,
                                const struct buffer *buffer, int source, int tag)
{
    struct request *receive =
        receive_request_new(comm, comm->context + context_offset, buffer, source, tag);
    receive_start(receive);
    return receive;
}
