/* The network transport that carries packets over byte streams: TCP, UCX or libfabric.
 *
 * All VCIs share one connection per peer, established on first use, and one lock. An endpoint
 * handle is a `struct net_endpoint`, and a position is its cumulative byte count. */
#include "core/error.h"
#include "os/net/nic_probe.h"
#include "os/process/process.h"
#include "os/thread/wakeup_socket.h"
#include "transport/stream/net_endpoint.h"

#include <stdlib.h>

static const struct {
    const struct stream_ops *(*get_ops)(void);
    unsigned nic_mask;
} stream_networks[NETWORK_KIND_COUNT] = {
#define NETWORK(kind, name, ops)
#define STREAM_NETWORK(kind, name, get_ops, nic_mask) [kind] = {get_ops, nic_mask},
#include "core/cvars/transports.def"
};

const struct stream_ops *network_stream_ops;
struct list ready_streams = {&ready_streams, &ready_streams};
int network_sleeper_count;
enum network_kind network_kind;
struct lock network_lock;

static int owner_pid;
static bool is_initialized, is_exiting;
static struct modex_address local_network_address;
static int polls_until_full;
static int64_t last_liveness_check_ns;
static atomic_bool is_congested;
static bool is_xon_pending; /* some endpoint may have `has_sent_xoff` set */

const char *network_get_name(void) { return cvar_find(&cvars.network)->value_names[network_kind]; }

static void network_unload(void);

/* UCX and libfabric tear themselves down in their destructors, so the network must close before
 * those run. An atexit handler runs before the destructors of libraries loaded before its
 * registration. */
static void unload_before_libraries(void)
{
    is_exiting = true;
    if (!is_initialized)
        network_unload();
}

static int open_transport(enum network_kind kind, struct modex_address *local_address)
{
    network_kind = kind;
    network_stream_ops = stream_networks[kind].get_ops();
    TRY(network_stream_ops->init(local_address));
    static bool is_registered;
    if (kind != NETWORK_TCP && !is_registered)
        is_registered = atexit(unload_before_libraries) == 0;
    return MPI_SUCCESS;
}

static int select_transport(struct modex_address *local_address)
{
    if (cvars.network != NETWORK_AUTO)
        return open_transport(cvars.network, local_address);
    enum nic_kind nic = cvars.simulated_hosts ? NIC_NONE : nic_probe();
    for (enum network_kind kind = 0; kind < NETWORK_KIND_COUNT; kind++)
        if (stream_networks[kind].nic_mask & 1u << nic &&
            open_transport(kind, local_address) == MPI_SUCCESS)
            return MPI_SUCCESS;
    return open_transport(NETWORK_TCP, local_address);
}

/* Appends a byte that identifies the transport, and publishes the address to the job. */
static int publish_address(struct modex_address *local_address)
{
    if (local_address->size >= MAX_MODEX_ADDRESS_SIZE - SECRET_SIZE)
        return error_new(MPI_ERR_OTHER, "the %s address has %d bytes, expected fewer than %d",
                         network_get_name(), (int)local_address->size,
                         MAX_MODEX_ADDRESS_SIZE - SECRET_SIZE);
    local_address->bytes[local_address->size++] = (char)network_kind;
    return job.host_count > 1 ? bootstrap_modex_put(local_address->bytes, local_address->size)
                              : MPI_SUCCESS;
}

void network_reserve_backlog(int peer_limit)
{
    if (network_stream_ops->reserve_backlog)
        network_stream_ops->reserve_backlog(peer_limit - job.local_size);
}

static void close_network(void)
{
    net_endpoints_finalize();
    net_connections_finalize();
    net_output_finalize();
    net_input_finalize();
    network_stream_ops->finalize();
    network_deactivate();
}

static int open_network(void)
{
    TRY(select_transport(&local_network_address));
    owner_pid = process_get_pid();
    network_reserve_backlog((int)max64(job.size, net_endpoint_capacity));
    net_input_init();
    int error = network_activate();
    if (!error)
        error = publish_address(&local_network_address);
    if (error)
        close_network();
    return error;
}

static int init_network(void)
{
    if (job.host_count > 1 && !load_relaxed(&network_is_open))
        TRY(open_network());
    is_initialized = true;
    return MPI_SUCCESS;
}

static int network_get_address(struct modex_address *local_address)
{
    lock_acquire(&network_lock);
    int error = load_relaxed(&network_is_open) ? MPI_SUCCESS : open_network();
    if (!error) {
        *local_address = local_network_address;
        memcpy(local_address->bytes + local_address->size, net_get_process_key(), SECRET_SIZE);
        local_address->size += SECRET_SIZE;
    }
    lock_release(&network_lock);
    doorbell_ring(&job.node_state->ranks[job.local_rank]); /* sleepers must add the network */
    return error;
}

static void network_finalize(void)
{
    is_initialized = false;
    if (!load_relaxed(&network_is_open))
        return;
    for_each_net_endpoint (endpoint)
        net_endpoint_cancel_connect(endpoint);
    bool must_listen = job.address_is_final && job.host_count > 1;
    if (!must_listen && net_endpoints_are_disconnected(net_endpoint_capacity) &&
        !net_input_has_deferred()) {
        if (job.host_count > 1)
            bootstrap_modex_put("", 0);
        close_network();
    } else if (is_exiting) {
        network_unload();
    }
}

static struct transport_limits get_limits(const void *endpoint)
{
    (void)endpoint;
    return (struct transport_limits){.eager_bytes = CVAR_VALUE(network_eager_limit_bytes),
                                     .rts_payload_bytes = CVAR_VALUE(network_rts_payload_bytes),
                                     .min_fragment_bytes = NETWORK_MAX_PAYLOAD,
                                     .max_fragment_bytes = NETWORK_MAX_PAYLOAD,
                                     .packed_fragment_bytes = 64 * KiB};
}

static void *open_endpoint(int peer) { return network_get_endpoint(peer); }

/* Discards the packets for a dynamic peer that has detached. */
static bool send_packet(void *handle, int vci, const struct packet *header,
                        const struct buffer *buffer, int64_t offset)
{
    struct net_endpoint *endpoint = handle;
    lock_acquire(&network_lock);
    bool has_space =
        endpoint->stream && !endpoint->has_sent_shutdown && net_output_has_space(endpoint);
    if (likely(has_space)) {
        net_output_enqueue(endpoint, vci, header, buffer, offset);
    } else if (!endpoint->stream && !endpoint->refused_at_ns) {
        endpoint->is_probing = false;
        net_endpoint_connect(endpoint);
    }
    bool is_discarded = endpoint->refused_at_ns;
    lock_release(&network_lock);
    return has_space || is_discarded;
}

static void flush_endpoint(void *endpoint)
{
    lock_acquire(&network_lock);
    net_output_write(endpoint);
    lock_release(&network_lock);
}

static bool network_is_flushed(void)
{
    lock_acquire(&network_lock);
    bool is_flushed = !load_relaxed(&network_is_open) || net_output_is_flushed();
    lock_release(&network_lock);
    return is_flushed;
}

static int64_t get_queued_position(const void *endpoint)
{
    return load_relaxed(&((const struct net_endpoint *)endpoint)->queued_bytes);
}

/* The acquire pairs with the release in set_completed_bytes(). */
static int64_t get_completed_position(const void *endpoint)
{
    return atomic_load_explicit(&((const struct net_endpoint *)endpoint)->completed_bytes,
                                memory_order_acquire);
}

static bool is_peer_connected(const void *endpoint)
{
    lock_acquire(&network_lock);
    bool is_connected = ((const struct net_endpoint *)endpoint)->stream != NULL;
    lock_release(&network_lock);
    return is_connected;
}

static bool is_peer_congested(const void *endpoint)
{
    return load_relaxed(&((const struct net_endpoint *)endpoint)->is_congested);
}

static void network_set_congested(bool congested) { store_relaxed(&is_congested, congested); }

void net_endpoint_send_flow_control(struct net_endpoint *endpoint)
{
    bool congested = load_relaxed(&is_congested);
    if (likely(endpoint->has_sent_xoff == congested))
        return;
    net_output_enqueue_control(endpoint, congested ? PACKET_XOFF : PACKET_XON);
    endpoint->has_sent_xoff = congested;
    is_xon_pending |= congested;
}

static void send_xon_to_peers(void)
{
    is_xon_pending = false;
    for_each_net_endpoint (endpoint)
        if (endpoint->has_sent_xoff) {
            net_endpoint_send_flow_control(endpoint);
            is_xon_pending |= endpoint->has_sent_xoff;
        }
}

static enum poll_depth select_poll_depth(bool is_full_poll)
{
    if (!is_full_poll && --polls_until_full > 0)
        return net_connections_are_pending() ? POLL_FULL : POLL_FAST;
    polls_until_full = CVAR_VALUE(net_full_poll_interval_polls);
    int64_t now_ns = clock_now_ns();
    if (now_ns - last_liveness_check_ns < SECOND)
        return POLL_FULL;
    last_liveness_check_ns = now_ns;
    net_endpoints_report_loss(now_ns);
    return POLL_LIVENESS;
}

static bool network_poll(const struct receive_callbacks *callbacks, bool is_full_poll)
{
    lock_acquire(&network_lock);
    bool made_progress = net_input_deliver_deferred(callbacks);
    network_stream_ops->poll(select_poll_depth(is_full_poll));
    for (struct net_stream *stream; (stream = stream_take_ready());)
        made_progress |= likely(stream->endpoint && !stream->handshake_start_ns)
                             ? net_input_read(stream->endpoint, callbacks)
                             : net_stream_progress_handshake(stream);
    if (unlikely(is_xon_pending) && !load_relaxed(&is_congested))
        send_xon_to_peers();
    made_progress |= net_output_write_all();
    net_connections_progress();
    if (made_progress) /* another thread may be waiting for this progress */
        doorbell_ring(&job.node_state->ranks[job.local_rank]);
    lock_release(&network_lock);
    return made_progress;
}

static uint64_t hash_stream_position(int source, int destination, int64_t bytes)
{
    return hash_mix64(hash_mix64(job.id + ((uint64_t)source << 32) + (uint64_t)destination) +
                      (uint64_t)bytes);
}

static bool network_check_quiescence(uint64_t *balance)
{
    lock_acquire(&network_lock);
    bool is_quiescent = !net_connections_are_pending() && !net_input_has_deferred();
    for_each_net_endpoint (endpoint) {
        is_quiescent &= !endpoint->is_connecting && !endpoint->is_sending && !endpoint->loss_reason;
        if (endpoint->stream)
            *balance += hash_stream_position(job.rank, endpoint->peer,
                                             get_queued_position(endpoint) -
                                                 endpoint->first_packet_position) -
                        hash_stream_position(endpoint->peer, job.rank, endpoint->received_bytes);
    }
    lock_release(&network_lock);
    return is_quiescent;
}

static int arm_network(void)
{
    lock_acquire(&network_lock);
    network_sleeper_count++;
    bool is_idle = list_is_empty(&ready_streams) && !net_input_has_deferred();
    int wait_fd = is_idle ? network_stream_ops->arm() : ARM_BUSY;
    lock_release(&network_lock);
    lock_release_bias(&network_lock);
    return wait_fd;
}

static void disarm_network(void)
{
    lock_acquire(&network_lock);
    network_sleeper_count--;
    polls_until_full = 0;
    lock_release(&network_lock);
}

/* Runs one poll, and returns true while output is undelivered. Closing a socket with unread input
 * would reset it and destroy output in flight. The job's state is no longer available, so
 * connections that are not established are dropped. */
static bool poll_until_delivered(void)
{
    network_stream_ops->poll(POLL_LIVENESS);
    for (struct net_stream *stream; (stream = stream_take_ready());) {
        if (stream->endpoint)
            net_input_read(stream->endpoint, NULL);
        else
            network_stream_ops->disconnect(stream);
    }
    net_output_write_all();
    for_each_net_endpoint (endpoint)
        if (endpoint->stream &&
            (endpoint->is_sending || !network_stream_ops->has_delivered(endpoint->stream)))
            return true;
    return false;
}

static void network_unload(void)
{
    if (!load_relaxed(&network_is_open) || owner_pid != process_get_pid())
        return;
    net_connections_finalize();
    for_each_net_endpoint (endpoint) {
        net_endpoint_stop_connecting(endpoint);
        if (endpoint->stream)
            net_output_enqueue_control(endpoint, PACKET_EXIT);
    }
    net_output_write_all();
    for (int64_t sleep_ns = 50 * MICROSECOND; poll_until_delivered();
         sleep_ns = min64(2 * sleep_ns, 20 * MILLISECOND))
        wakeup_socket_wait(NO_SOCKET, NO_SOCKET, NO_SOCKET, sleep_ns);
    close_network();
}

const struct transport_ops stream_transport = {.get_limits = get_limits,
                                               .send = send_packet,
                                               .is_connected = is_peer_connected,
                                               .has_detached = network_peer_has_detached,
                                               .is_congested = is_peer_congested,
                                               .set_congested = network_set_congested,
                                               .flush = flush_endpoint,
                                               .get_queued_position = get_queued_position,
                                               .get_completed_position = get_completed_position,
                                               .init = init_network,
                                               .finalize = network_finalize,
                                               .unload = network_unload,
                                               .open_endpoint = open_endpoint,
                                               .poll = network_poll,
                                               .has_deferred_packets = network_has_deferred_packets,
                                               .arm = arm_network,
                                               .disarm = disarm_network,
                                               .is_flushed = network_is_flushed,
                                               .is_peer_drained = network_is_peer_drained,
                                               .check_quiescence = network_check_quiescence,
                                               .begin_disconnect = network_begin_disconnect,
                                               .is_disconnected = network_is_disconnected,
                                               .end_disconnect = network_end_disconnect,
                                               .get_address = network_get_address,
                                               .add_peer = network_add_peer,
                                               .confirm_peer = network_confirm_peer,
                                               .disconnect_peer = network_disconnect_peer,
                                               .has_peer_exited = network_peer_has_exited,
                                               .remove_peer = network_remove_peer};
