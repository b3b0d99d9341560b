/* Parses a byte stream into packets and validates each one. One read fetches as many packets as fit
 * in a buffer that all endpoints share; the rest of a longer payload is read directly into its
 * destination. */
#include "core/error.h"
#include "transport/stream/net_endpoint.h"

#include <stdlib.h>

static struct {
    struct list packets;
    atomic_bool has_packets;
} deferred[VCI_COUNT];

static char *read_buffer;
static int read_buffer_size;

void net_input_init(void)
{
    for (int vci = 0; vci < VCI_COUNT; vci++)
        list_init(&deferred[vci].packets);
    read_buffer_size = CVAR_VALUE(net_read_buffer_bytes);
    read_buffer = allocate(read_buffer_size, 1);
}

void net_input_finalize(void)
{
    for (int vci = 0; vci < VCI_COUNT; vci++) {
        list_for_each (node, &deferred[vci].packets)
            free(node);
        store_relaxed(&deferred[vci].has_packets, false);
    }
    free(read_buffer);
}

bool network_has_deferred_packets(int vci) { return load_relaxed(&deferred[vci].has_packets); }

bool net_input_has_deferred(void)
{
    for (int vci = 0; vci < VCI_COUNT; vci++)
        if (network_has_deferred_packets(vci))
            return true;
    return false;
}

static void deliver_pending_packet(struct net_pending_packet *pending,
                                   const struct receive_callbacks *callbacks)
{
    struct packet packet;
    memcpy(&packet, pending->header, sizeof packet);
    callbacks->deliver(pending->vci, &packet, pending->payload);
    free(pending);
}

bool net_input_deliver_deferred(const struct receive_callbacks *callbacks)
{
    if (likely(!callbacks || !network_has_deferred_packets(callbacks->vci)))
        return false;
    struct list *packets = &deferred[callbacks->vci].packets;
    list_for_each (node, packets)
        deliver_pending_packet(CONTAINER_OF(node, struct net_pending_packet, node), callbacks);
    list_init(packets);
    store_relaxed(&deferred[callbacks->vci].has_packets, false);
    return true;
}

static bool is_receiving_vci(const struct receive_callbacks *callbacks, int vci)
{
    return callbacks && callbacks->vci == vci;
}

static void advance_pending_packet(struct net_endpoint *endpoint, int64_t bytes,
                                   const struct receive_callbacks *callbacks)
{
    struct net_pending_packet *pending = endpoint->partial_packet;
    pending->received_bytes += bytes;
    if (pending->received_bytes < pending->length)
        return;
    endpoint->partial_packet = NULL;
    if (is_receiving_vci(callbacks, pending->vci)) {
        deliver_pending_packet(pending, callbacks);
    } else {
        list_append(&deferred[pending->vci].packets, &pending->node);
        store_relaxed(&deferred[pending->vci].has_packets, true);
    }
}

static struct net_pending_packet *create_pending_packet(int vci, struct packet *packet,
                                                        const struct receive_callbacks *callbacks)
{
    char *destination =
        is_receiving_vci(callbacks, vci) ? callbacks->get_payload_buffer(vci, packet) : NULL;
    struct net_pending_packet *pending =
        malloc(sizeof *pending + (destination ? 0 : packet->length));
    if (!pending)
        error_fatal("out of memory for %u bytes from rank %d", packet->length, packet->sender);
    pending->vci = vci;
    pending->length = packet->length;
    pending->received_bytes = 0;
    pending->payload = destination ? destination : pending->storage;
    memcpy(pending->header, packet, sizeof *packet);
    return pending;
}

/* Returns false if `packet` is malformed. Also sanitizes fields that have no meaning between
 * hosts. */
static bool validate_packet(struct packet *packet)
{
    if (packet->sender < 0 || packet->sender >= VCI_COUNT || packet->length > NETWORK_MAX_PAYLOAD)
        return false;
    switch (packet->kind) {
    case PACKET_EAGER:
    case PACKET_EAGER_SYNC:
    case PACKET_EAGER_THROTTLED:
        return packet->envelope.source >= 0 && packet->envelope.tag >= 0;
    case PACKET_RTS:
        packet->rts.address = 0;
        return packet->envelope.source >= 0 && packet->envelope.tag >= 0 &&
               packet->rts.size >= packet->length;
    case PACKET_DATA:
        return true;
    case PACKET_CTS:
        return packet->length == 0 && packet->cts.start >= 0 && packet->cts.end >= 0;
    case PACKET_CANCEL:
        packet->needs_reply = packet->bytes[0] != 0;
        return packet->length == 0;
    case PACKET_REVOKE:
        return packet->length == 0 && packet->envelope.source == 0 && packet->envelope.tag == 0;
    case PACKET_CANCEL_ACK:
    case PACKET_CANCEL_NACK:
    case PACKET_CLOSE_QUERY:
    case PACKET_CLOSE_REPLY:
    case PACKET_GPU_ERROR:
    case PACKET_XOFF:
    case PACKET_XON:
    case PACKET_CREDIT:
    case PACKET_SHUTDOWN:
    case PACKET_EXIT:
        return packet->length == 0;
    default:
        return false;
    }
}

static void handle_control_packet(struct net_endpoint *endpoint, int kind)
{
    if (kind == PACKET_SHUTDOWN) {
        endpoint->has_received_shutdown = true;
        net_output_enqueue_control(endpoint, PACKET_SHUTDOWN);
    } else if (kind == PACKET_CREDIT) {
        endpoint->credit = min64(endpoint->credit + CREDIT_STEP_BYTES, CREDIT_WINDOW_BYTES);
    } else if (kind == PACKET_EXIT) {
        endpoint->has_received_shutdown = endpoint->has_exited = true;
        net_output_discard(endpoint);
    } else {
        store_relaxed(&endpoint->is_congested, kind == PACKET_XOFF);
    }
}

/* Delivers or defers `packet`. Returns how many of the `size` bytes after its header were
 * payload. */
static int64_t consume_packet(struct net_endpoint *endpoint, struct packet *packet,
                              const char *bytes, int64_t size,
                              const struct receive_callbacks *callbacks)
{
    int vci = packet->sender;
    packet->sender = endpoint->peer;
    if (unlikely(packet->kind >= PACKET_KIND_COUNT)) {
        handle_control_packet(endpoint, packet->kind);
        return 0;
    }
    int64_t consumed_bytes = min64(size, packet->length);
    if (likely(consumed_bytes == packet->length && is_receiving_vci(callbacks, vci))) {
        callbacks->deliver(vci, packet, bytes);
    } else {
        endpoint->partial_packet = create_pending_packet(vci, packet, callbacks);
        memcpy(endpoint->partial_packet->payload, bytes, consumed_bytes);
        advance_pending_packet(endpoint, consumed_bytes, callbacks);
    }
    return consumed_bytes;
}

static bool parse_packets(struct net_endpoint *endpoint, const char *bytes, int64_t size,
                          const struct receive_callbacks *callbacks)
{
    struct packet packet;
    const char *end = bytes + size;
    while (end - bytes >= (ptrdiff_t)sizeof packet) {
        memcpy(&packet, bytes, sizeof packet);
        bytes += sizeof packet;
        if (unlikely(!validate_packet(&packet) || endpoint->has_received_shutdown))
            return false;
        bytes += consume_packet(endpoint, &packet, bytes, end - bytes, callbacks);
    }
    endpoint->partial_header_bytes = end - bytes;
    memcpy(endpoint->partial_header, bytes, endpoint->partial_header_bytes);
    return true;
}

/* Returns the result of the transport's `read`, and sets `*requested_bytes` to the size
 * requested. */
static int64_t read_once(struct net_endpoint *endpoint, const struct receive_callbacks *callbacks,
                         int64_t *requested_bytes)
{
    struct net_pending_packet *pending = endpoint->partial_packet;
    int64_t partial_header_bytes = endpoint->partial_header_bytes;
    *requested_bytes = pending ? pending->length - pending->received_bytes
                               : read_buffer_size - partial_header_bytes;
    char *destination =
        pending ? pending->payload + pending->received_bytes : read_buffer + partial_header_bytes;
    int64_t read_bytes = network_stream_ops->read(endpoint->stream, destination, *requested_bytes);
    if (read_bytes <= 0)
        return read_bytes;
    if (pending) {
        advance_pending_packet(endpoint, read_bytes, callbacks);
        return read_bytes;
    }
    memcpy(read_buffer, endpoint->partial_header, partial_header_bytes);
    if (parse_packets(endpoint, read_buffer, partial_header_bytes + read_bytes, callbacks))
        return read_bytes;
    endpoint->stream->close_reason = "it sent a malformed packet";
    return STREAM_CLOSED;
}

static void update_flow_control(struct net_endpoint *endpoint, int64_t read_bytes)
{
    endpoint->received_bytes += read_bytes;
    net_endpoint_send_flow_control(endpoint);
    for (endpoint->uncredited_bytes += read_bytes; endpoint->uncredited_bytes >= CREDIT_STEP_BYTES;
         endpoint->uncredited_bytes -= CREDIT_STEP_BYTES)
        net_output_enqueue_control(endpoint, PACKET_CREDIT);
    net_output_write(endpoint);
}

bool net_input_read(struct net_endpoint *endpoint, const struct receive_callbacks *callbacks)
{
    for (int read_count = 0; read_count < CVAR_VALUE(net_reads_per_poll); read_count++) {
        int64_t requested_bytes;
        bool had_partial_packet = endpoint->partial_packet, made_progress = read_count > 0;
        int64_t read_bytes = read_once(endpoint, callbacks, &requested_bytes);
        if (likely(read_bytes == 0))
            return made_progress;
        if (read_bytes > 0)
            update_flow_control(endpoint, read_bytes);
        if (unlikely(read_bytes == STREAM_CLOSED ||
                     (endpoint->has_received_shutdown && !endpoint->is_sending))) {
            net_endpoint_disconnect(endpoint);
            break;
        }
        /* Skip a read that would probably be empty: it would delay the waiter for this packet. */
        if (!endpoint->partial_packet && (had_partial_packet || read_bytes < requested_bytes))
            break;
    }
    return true;
}

void net_input_discard(struct net_endpoint *endpoint)
{
    free(endpoint->partial_packet);
    endpoint->partial_packet = NULL;
    endpoint->partial_header_bytes = endpoint->uncredited_bytes = 0;
    endpoint->has_received_shutdown = false;
    store_relaxed(&endpoint->is_congested, false);
}
