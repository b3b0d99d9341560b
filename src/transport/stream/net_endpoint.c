/* The lifecycle of network endpoints, from first use to shutdown. */
#include "transport/stream/net_endpoint.h"

#include "core/error.h"

#include <stdlib.h>

struct net_endpoint **net_endpoints;
int net_endpoint_capacity;
static bool is_disconnect_phase, has_lost_connections;

static void close_stream(struct net_endpoint *endpoint)
{
    net_stream_close(endpoint->stream);
    endpoint->stream = NULL;
    net_output_discard(endpoint);
    net_input_discard(endpoint);
}

static void free_endpoint(struct net_endpoint *endpoint)
{
    net_endpoints[endpoint->peer] = NULL;
    if (endpoint->stream)
        close_stream(endpoint);
    net_endpoint_stop_connecting(endpoint);
    free(endpoint->address);
    free(endpoint->loss_reason);
    free(endpoint);
}

void net_endpoints_finalize(void)
{
    for_each_net_endpoint (endpoint)
        free_endpoint(endpoint);
    free(net_endpoints);
    net_endpoints = NULL;
    net_endpoint_capacity = 0;
    has_lost_connections = false;
}

bool net_endpoints_are_disconnected(int peer_limit)
{
    for_each_net_endpoint (endpoint)
        if (endpoint->peer < peer_limit &&
            (endpoint->stream || !list_is_empty(&endpoint->handshakes)))
            return false;
    return true;
}

struct net_endpoint *network_get_endpoint(int peer)
{
    lock_acquire(&network_lock);
    ARRAY_RESERVE(net_endpoints, net_endpoint_capacity, peer + 1);
    struct net_endpoint *endpoint = net_endpoints[peer];
    if (!endpoint) {
        endpoint = net_endpoints[peer] = allocate(1, sizeof *endpoint);
        endpoint->peer = peer;
        list_init(&endpoint->handshakes);
    }
    lock_release(&network_lock);
    return endpoint;
}

bool net_endpoint_may_connect(const struct net_endpoint *endpoint)
{
    return endpoint->peer < job.size
               ? !is_disconnect_phase
               : endpoint->has_process_key && !endpoint->is_disconnect_requested;
}

void net_endpoint_disconnect(struct net_endpoint *endpoint)
{
    if (!endpoint->has_received_shutdown && !endpoint->is_disconnect_requested) {
        endpoint->lost_at_ns = clock_now_ns();
        endpoint->loss_reason = duplicate_string(endpoint->stream->close_reason);
        has_lost_connections = true;
    }
    close_stream(endpoint);
}

/* The delay lets the launcher report a dead peer first, since it knows the cause. */
void net_endpoints_report_loss(int64_t now_ns)
{
    if (!has_lost_connections)
        return;
    for_each_net_endpoint (endpoint)
        if (endpoint->loss_reason && !endpoint->is_disconnect_requested &&
            now_ns - endpoint->lost_at_ns >
                CVAR_VALUE(net_loss_report_delay_ms) * (int64_t)MILLISECOND &&
            !peer_has_exited(endpoint->peer))
            error_fatal("lost the connection to %s: %s",
                        peer_describe(endpoint->peer, (char[PEER_DESCRIPTION_SIZE]){0}),
                        endpoint->loss_reason);
}

bool network_is_peer_drained(int peer)
{
    lock_acquire(&network_lock);
    struct net_endpoint *endpoint = network_get_endpoint(peer);
    net_endpoint_drop_uncommitted(endpoint);
    bool is_drained =
        !endpoint->stream && list_is_empty(&endpoint->handshakes) && !net_input_has_deferred();
    lock_release(&network_lock);
    return is_drained;
}

void net_endpoint_cancel_connect(struct net_endpoint *endpoint)
{
    net_endpoint_drop_uncommitted(endpoint);
    if (list_is_empty(&endpoint->handshakes))
        net_endpoint_stop_connecting(endpoint);
}

static void send_shutdown(struct net_endpoint *endpoint)
{
    net_endpoint_cancel_connect(endpoint);
    if (endpoint->stream)
        net_output_enqueue_control(endpoint, PACKET_SHUTDOWN);
}

/* `address` ends with the peer's process key, or is empty if no network is needed. */
void network_add_peer(int peer, const struct modex_address *address)
{
    if (address->size <= SECRET_SIZE)
        return;
    size_t address_size = address->size - SECRET_SIZE;
    lock_acquire(&network_lock);
    struct net_endpoint *endpoint = network_get_endpoint(peer);
    memcpy(endpoint->process_key, address->bytes + address_size, SECRET_SIZE);
    endpoint->has_process_key = true;
    endpoint->is_disconnect_requested = endpoint->has_exited = false;
    free(endpoint->loss_reason);
    endpoint->loss_reason = NULL;
    endpoint->lost_at_ns = 0;
    if (load_relaxed(&network_is_open))
        network_reserve_backlog(peer + 1);
    net_endpoint_set_address(endpoint, address->bytes, address_size);
    lock_release(&network_lock);
}

void network_disconnect_peer(int peer, bool is_exiting)
{
    lock_acquire(&network_lock);
    struct net_endpoint *endpoint = network_get_endpoint(peer);
    endpoint->is_disconnect_requested = true;
    if (is_exiting && endpoint->stream)
        net_output_enqueue_control(endpoint, PACKET_EXIT);
    send_shutdown(endpoint);
    if (endpoint->stream)
        net_output_write(endpoint);
    lock_release(&network_lock);
}

bool network_peer_has_exited(int peer)
{
    lock_acquire(&network_lock);
    struct net_endpoint *endpoint = network_get_endpoint(peer);
    if (!endpoint->stream && !endpoint->is_connecting && !endpoint->has_exited) {
        endpoint->is_probing = true;
        net_endpoint_connect(endpoint);
    }
    bool has_exited = endpoint->has_exited;
    lock_release(&network_lock);
    return has_exited;
}

bool network_peer_has_detached(const void *handle, int peer)
{
    const struct net_endpoint *endpoint = handle;
    lock_acquire(&network_lock);
    if (!endpoint->refused_at_ns) /* connects if there is no stream */
        network_peer_has_exited(peer);
    bool has_detached = endpoint->refused_at_ns && !net_input_has_deferred();
    lock_release(&network_lock);
    return has_detached;
}

/* Discards the refusals, received or in flight, from before the peer attached again. */
void network_confirm_peer(int peer)
{
    lock_acquire(&network_lock);
    struct net_endpoint *endpoint = network_get_endpoint(peer);
    endpoint->refused_at_ns = 0;
    net_endpoint_restart_connect(endpoint);
    lock_release(&network_lock);
}

bool network_remove_peer(int peer)
{
    lock_acquire(&network_lock);
    struct net_endpoint *endpoint = peer < net_endpoint_capacity ? net_endpoints[peer] : NULL;
    bool is_idle = !endpoint || network_is_peer_drained(peer);
    if (endpoint && is_idle)
        free_endpoint(endpoint);
    lock_release(&network_lock);
    return is_idle;
}

void network_begin_disconnect(void)
{
    lock_acquire(&network_lock);
    is_disconnect_phase = true;
    for_each_net_endpoint (endpoint)
        if (endpoint->peer < job.size)
            send_shutdown(endpoint);
    lock_release(&network_lock);
}

void network_end_disconnect(void)
{
    lock_acquire(&network_lock);
    is_disconnect_phase = false;
    lock_release(&network_lock);
}

bool network_is_disconnected(void)
{
    lock_acquire(&network_lock);
    bool is_disconnected = net_endpoints_are_disconnected(job.size);
    lock_release(&network_lock);
    return is_disconnected;
}
