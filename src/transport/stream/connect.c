/* Connection establishment. Several streams to one peer may authenticate, through different
 * addresses or simultaneous connects; the end with the lower peer name selects one.
 *
 * Ranks of one job sign with the job's secret. Processes of two jobs sign with the XOR of their
 * process keys, except that the client's hello and a refusal use the server's key alone. So a
 * server that has released all state for a dynamic peer can still authenticate its hello and
 * refuse it. */
#include "core/error.h"
#include "os/process/process.h"
#include "transport/dynamic/dynamic_peer.h"
#include "transport/stream/net_endpoint.h"

#include <stdlib.h>

enum {
    MAX_HANDSHAKES = 128, /* per peer: both directions for every address, and their retries */
    MAX_BACKOFF_EXPONENT = 5,
    REVERSE_CONNECT_SECONDS = 4
};

static struct list unauthenticated_streams = {&unauthenticated_streams, &unauthenticated_streams};
static struct list connecting_endpoints = {&connecting_endpoints, &connecting_endpoints};
static int unauthenticated_count, handshake_count;
static uint8_t process_key[SECRET_SIZE];
static bool has_process_key;

const uint8_t *net_get_process_key(void)
{
    if (!has_process_key)
        random_fill(process_key, SECRET_SIZE);
    has_process_key = true;
    return process_key;
}

static struct net_stream *get_oldest_unauthenticated_stream(void)
{
    return CONTAINER_OF(unauthenticated_streams.next, struct net_stream, node);
}

static void begin_handshake(struct net_stream *stream, struct net_endpoint *endpoint,
                            int address_index)
{
    stream->endpoint = endpoint;
    stream->address_index = address_index;
    stream->handshake_start_ns = clock_now_ns();
    list_append(endpoint ? &endpoint->handshakes : &unauthenticated_streams, &stream->node);
    *(endpoint ? &handshake_count : &unauthenticated_count) += 1;
}

static void end_handshake(struct net_stream *stream)
{
    list_remove(&stream->node);
    *(stream->endpoint ? &handshake_count : &unauthenticated_count) -= 1;
    stream->handshake_start_ns = 0;
}

void net_stream_close(struct net_stream *stream)
{
    if (stream->handshake_start_ns)
        end_handshake(stream);
    stream_set_ready(stream, false);
    network_stream_ops->disconnect(stream);
}

void net_connections_finalize(void)
{
    list_for_each_entry (struct net_stream, stream, &unauthenticated_streams)
        net_stream_close(stream);
}

bool net_connections_are_pending(void) { return handshake_count > 0; }

static bool is_client(const struct net_stream *stream) { return stream->address_index >= 0; }

static bool is_selecting_side(const struct net_endpoint *endpoint)
{
    return peer_precedes(peer_self(), endpoint->peer);
}

/* Returns the key of the current step, possibly in `buffer`. Requires `stream->endpoint`, so it
 * does not cover the server's side of the hello and of a refusal; see handle_hello(). */
static const uint8_t *get_signing_key(const struct net_stream *stream, uint8_t buffer[SECRET_SIZE])
{
    const struct net_endpoint *endpoint = stream->endpoint;
    if (!peer_is_dynamic(endpoint->peer))
        return job.secret;
    /* A refusal is the reply to the hello. No later message may be signed with one key alone. */
    int step = stream->handshake.step;
    if (step == 0 || (step == 1 && is_client(stream) && stream->handshake.received.is_refusal))
        return endpoint->process_key;
    for (int i = 0; i < SECRET_SIZE; i++)
        buffer[i] = endpoint->process_key[i] ^ process_key[i];
    return buffer;
}

/* The peer's hello arrived but the reply was never acknowledged. The peer sees only a busy rank
 * and would wait indefinitely, so this side connects in the reverse direction, with most of
 * TUTTI_HOST_TIMEOUT already counted. */
static void handle_reply_timeout(struct net_endpoint *endpoint)
{
    net_endpoint_connect(endpoint);
    endpoint->has_reply_timed_out = endpoint->is_connecting;
    endpoint->no_reply_ns = max64(endpoint->no_reply_ns,
                                  (cvars.host_timeout - REVERSE_CONNECT_SECONDS) * (int64_t)SECOND);
}

static void fail_handshake(struct net_stream *stream, const char *reason)
{
    struct net_endpoint *endpoint = stream->endpoint;
    if (is_client(stream)) {
        free(endpoint->connect_failure);
        endpoint->connect_failure =
            duplicate_string(stream->close_reason ? stream->close_reason : reason);
        if (endpoint->next_address_index < endpoint->address_count)
            endpoint->next_connect_ns = 0;
    }
    bool has_reply_timed_out = endpoint && !is_client(stream) && stream->has_timed_out;
    net_stream_close(stream);
    if (has_reply_timed_out)
        handle_reply_timeout(endpoint);
}

void net_endpoint_stop_connecting(struct net_endpoint *endpoint)
{
    list_for_each_entry (struct net_stream, stream, &endpoint->handshakes)
        net_stream_close(stream);
    if (endpoint->is_connecting)
        list_remove(&endpoint->connecting_node);
    endpoint->is_connecting = endpoint->has_reply_timed_out = false;
    free(endpoint->connect_failure);
    endpoint->connect_failure = NULL;
}

static void establish_connection(struct net_stream *stream)
{
    struct net_endpoint *endpoint = stream->endpoint;
    /* The transport may still be sending the handshake messages. */
    int sent_message_count = (stream->handshake.step + is_client(stream)) / 2;
    endpoint->stream_start_position =
        load_relaxed(&endpoint->queued_bytes) -
        sent_message_count * (int64_t)sizeof(struct handshake_message);
    endpoint->first_packet_position = load_relaxed(&endpoint->queued_bytes);
    endpoint->received_bytes = endpoint->refused_at_ns = 0;
    endpoint->stream = stream;
    endpoint->has_sent_shutdown = endpoint->has_sent_xoff = false;
    endpoint->credit = CREDIT_WINDOW_BYTES;
    end_handshake(stream);
    net_endpoint_stop_connecting(endpoint);
    stream_set_ready(endpoint->stream, true);
    if (!net_endpoint_may_connect(endpoint))
        net_output_enqueue_control(endpoint, PACKET_SHUTDOWN);
}

/* Signs and writes a message to `destination`. Returns the result of the transport's `write`. */
static int64_t write_message(struct net_stream *stream, const uint8_t *key,
                             struct peer_name destination, bool is_refusal)
{
    struct handshake *handshake = &stream->handshake;
    struct handshake_message message = {
        .is_refusal = is_refusal, .source = peer_get_name(peer_self()), .destination = destination};
    handshake_sign(handshake, key, &message);
    struct stream_chunk chunk = {.data = {(char *)&message, sizeof message}};
    int64_t written = network_stream_ops->write(stream, &chunk, 1);
    if (written == sizeof message)
        handshake_advance(handshake, &message);
    return written;
}

/* Only the hello can find the stream still connecting; it is then retried. */
static void send_handshake_message(struct net_stream *stream)
{
    int step = stream->handshake.step;
    int64_t written = write_message(stream, get_signing_key(stream, (uint8_t[SECRET_SIZE]){0}),
                                    peer_get_name(stream->endpoint->peer), false);
    if (written != sizeof(struct handshake_message) && (written != 0 || step > 0))
        fail_handshake(stream, "a handshake message was only partly written");
    else if (step >= HANDSHAKE_SELECT_STEP && is_selecting_side(stream->endpoint))
        establish_connection(stream);
}

/* Attaches an accepted connection to its endpoint. Returns false if it is to be closed. A dynamic
 * peer's `source` is not authenticated until its next message, which is signed with both keys. */
static bool handle_hello(struct net_stream *stream)
{
    struct handshake *handshake = &stream->handshake;
    struct peer_name source = handshake->received.source;
    bool is_dynamic = source.job != job.id;
    if ((is_dynamic && !has_process_key) ||
        !handshake_verify(handshake, is_dynamic ? process_key : job.secret))
        return false;
    handshake_advance(handshake, &handshake->received);
    int peer = peer_find_by_name(source);
    struct net_endpoint *endpoint = peer == NO_PEER ? NULL : network_get_endpoint(peer);
    if (!endpoint || !net_endpoint_may_connect(endpoint)) {
        if (is_dynamic)
            write_message(stream, process_key, source, true);
        return false;
    }
    if (endpoint->stream || endpoint->lost_at_ns ||
        list_length(&endpoint->handshakes) >= MAX_HANDSHAKES)
        return false;
    end_handshake(stream);
    begin_handshake(stream, endpoint, -1);
    return true;
}

/* Returns true if a later message than the hello is authentic. */
static bool handle_reply(struct net_stream *stream)
{
    struct handshake *handshake = &stream->handshake;
    if (handshake->step == 0 ||
        peer_find_by_name(handshake->received.source) != stream->endpoint->peer ||
        !handshake_verify(handshake, get_signing_key(stream, (uint8_t[SECRET_SIZE]){0})))
        return false;
    handshake_advance(handshake, &handshake->received);
    return true;
}

/* A committed stream may still deliver what the peer sent before it detached. */
static void handle_refusal(struct net_stream *stream)
{
    struct net_endpoint *endpoint = stream->endpoint;
    net_stream_close(stream);
    net_endpoint_cancel_connect(endpoint);
    if (list_is_empty(&endpoint->handshakes))
        endpoint->refused_at_ns = clock_now_ns();
}

bool net_stream_progress_handshake(struct net_stream *stream)
{
    if (!stream->handshake_start_ns) { /* newly accepted; an evicted peer will reconnect */
        if (unauthenticated_count >= CVAR_VALUE(net_max_unauthenticated_connections))
            net_stream_close(get_oldest_unauthenticated_stream());
        begin_handshake(stream, NULL, -1);
    }
    struct handshake *handshake = &stream->handshake;
    int64_t read_bytes = network_stream_ops->read(stream, handshake_get_read_buffer(handshake),
                                                  handshake_get_missing_bytes(handshake));
    handshake->received_bytes += max64(read_bytes, 0);
    if (read_bytes != STREAM_CLOSED && handshake_get_missing_bytes(handshake) > 0)
        return false;
    if (read_bytes == STREAM_CLOSED ||
        peer_find_by_name(handshake->received.destination) != peer_self() ||
        !(stream->endpoint ? handle_reply(stream) : handle_hello(stream)))
        fail_handshake(stream, "the process at its address failed authentication");
    else if (handshake->received.is_refusal && is_client(stream))
        handle_refusal(stream);
    else if (handshake->step > HANDSHAKE_SELECT_STEP && !is_selecting_side(stream->endpoint))
        establish_connection(stream);
    else
        send_handshake_message(stream);
    return true;
}

void net_endpoint_drop_uncommitted(struct net_endpoint *endpoint)
{
    list_for_each_entry (struct net_stream, stream, &endpoint->handshakes)
        if (stream->handshake.step <= HANDSHAKE_COMMIT_STEP || is_selecting_side(endpoint))
            net_stream_close(stream);
}

void net_endpoint_set_address(struct net_endpoint *endpoint, const char *address, size_t size)
{
    if (size > 0 && address[size - 1] != (char)network_kind)
        error_fatal(
            "network mismatch: this host selected %s, but the host of rank %d selected another "
            "network; set TUTTI_NETWORK to one that all hosts have",
            network_get_name(), endpoint->peer);
    endpoint->address = reallocate(endpoint->address, size + 1, 1);
    memcpy(endpoint->address, address, size);
    endpoint->address_size = size;
    net_endpoint_restart_connect(endpoint);
}

void net_endpoint_restart_connect(struct net_endpoint *endpoint)
{
    endpoint->next_address_index = endpoint->backoff_exponent = 0;
    endpoint->next_connect_ns = endpoint->no_reply_ns = 0;
    list_for_each_entry (struct net_stream, stream, &endpoint->handshakes)
        if (is_client(stream) && stream->handshake.step < HANDSHAKE_COMMIT_STEP)
            net_stream_close(stream);
}

/* Tries the peer's addresses in turn, without waiting for earlier attempts to time out. */
static void connect_next_address(struct net_endpoint *endpoint, int64_t now_ns)
{
    if (endpoint->next_address_index > 0 &&
        endpoint->next_address_index >= endpoint->address_count) {
        endpoint->next_address_index = 0;
        endpoint->backoff_exponent += endpoint->backoff_exponent < MAX_BACKOFF_EXPONENT;
    }
    int address_index = endpoint->next_address_index++;
    endpoint->next_connect_ns = now_ns + (CVAR_VALUE(net_connect_interval_ms) * (int64_t)MILLISECOND
                                          << endpoint->backoff_exponent);
    list_for_each_entry (struct net_stream, stream, &endpoint->handshakes)
        if (stream->address_index == address_index ||
            stream->handshake.step >= HANDSHAKE_COMMIT_STEP)
            return;
    struct socket_iovec address = {endpoint->address, (int64_t)endpoint->address_size - 1};
    struct net_stream *stream =
        network_stream_ops->connect(address, address_index, &endpoint->address_count);
    begin_handshake(stream, endpoint, address_index);
    send_handshake_message(stream);
}

/* Returns true if the peer's host has acknowledged a handshake message that the peer has not
 * replied to. The peer is then outside MPI, which has no time limit. The exception is a peer that
 * connects again after a reply timed out: it is inside MPI, and its host does not receive the
 * replies. */
static bool is_waiting_for_busy_peer(struct net_endpoint *endpoint)
{
    bool is_hello_acknowledged = false, is_reply_unacknowledged = false;
    list_for_each_entry (struct net_stream, stream, &endpoint->handshakes) {
        if (stream->handshake.step == 0)
            continue;
        if (network_stream_ops->has_unacknowledged_data &&
            network_stream_ops->has_unacknowledged_data(stream))
            is_reply_unacknowledged |= !is_client(stream);
        else if (stream->handshake.step > 1)
            return true;
        else
            is_hello_acknowledged = true;
    }
    return is_hello_acknowledged && !(endpoint->has_reply_timed_out && is_reply_unacknowledged);
}

static void progress_connect(struct net_endpoint *endpoint, int64_t now_ns)
{
    int64_t elapsed_ns = min64(now_ns - endpoint->last_progress_ns, SECOND);
    endpoint->last_progress_ns = now_ns;
    /* A peer publishes a new address each time it opens its network, and an empty one on
     * closing. */
    struct modex_address address;
    if (endpoint->peer < job.size &&
        bootstrap_modex_get(endpoint->peer, endpoint->address_version, &address)) {
        endpoint->address_version = address.version;
        net_endpoint_set_address(endpoint, address.bytes, address.size);
    }
    if (!endpoint->address_size || !net_endpoint_may_connect(endpoint) ||
        peer_has_exited(endpoint->peer))
        return;
    bool is_peer_busy = is_waiting_for_busy_peer(endpoint);
    bool has_no_stream = list_is_empty(&endpoint->handshakes);
    list_for_each_entry (struct net_stream, stream, &endpoint->handshakes)
        if (stream->handshake.step == 0)
            send_handshake_message(stream);
    if (now_ns >= endpoint->next_connect_ns)
        connect_next_address(endpoint, now_ns);
    endpoint->no_reply_ns += is_peer_busy ? 0 : elapsed_ns;
    if (endpoint->is_probing || endpoint->refused_at_ns)
        endpoint->has_exited = has_no_stream && endpoint->no_reply_ns > SECOND;
    else if (endpoint->no_reply_ns > cvars.host_timeout * (int64_t)SECOND)
        error_fatal("cannot reach %s over the network: %s; check firewalls, or name an "
                    "interface with TUTTI_INTERFACE",
                    peer_describe(endpoint->peer, (char[PEER_DESCRIPTION_SIZE]){0}),
                    endpoint->connect_failure ? endpoint->connect_failure : "no reply");
}

void net_endpoint_connect(struct net_endpoint *endpoint)
{
    bool was_just_refused =
        endpoint->refused_at_ns && clock_now_ns() - endpoint->refused_at_ns < SECOND;
    if (endpoint->is_connecting || endpoint->lost_at_ns || was_just_refused ||
        !net_endpoint_may_connect(endpoint))
        return;
    endpoint->is_connecting = true;
    list_append(&connecting_endpoints, &endpoint->connecting_node);
    net_endpoint_restart_connect(endpoint);
    endpoint->last_progress_ns = clock_now_ns();
    progress_connect(endpoint, endpoint->last_progress_ns);
}

void net_connections_progress(void)
{
    if (likely(list_is_empty(&connecting_endpoints) && list_is_empty(&unauthenticated_streams)))
        return;
    int64_t now_ns = clock_now_ns(), timeout_ns = cvars.host_timeout * (int64_t)SECOND;
    list_for_each (node, &connecting_endpoints)
        progress_connect(CONTAINER_OF(node, struct net_endpoint, connecting_node), now_ns);
    while (!list_is_empty(&unauthenticated_streams) &&
           now_ns - get_oldest_unauthenticated_stream()->handshake_start_ns > timeout_ns)
        net_stream_close(get_oldest_unauthenticated_stream());
}
