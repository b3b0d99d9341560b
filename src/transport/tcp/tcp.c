/* The TCP implementation of `struct stream_ops`. */
#include "core/cvar.h"
#include "core/error.h"
#include "transport/stream/stream.h"
#include "transport/tcp/address.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tcp_stream {
    struct net_stream stream;
    struct list node;
    int socket;
    bool is_full; /* the last write was partial */
    bool is_watched, is_watched_for_write;
    char close_reason[IP_STRING_SIZE + 80];
    struct ip_address peer_ip;
    struct socket_progress progress;
};

static struct list streams;
static int stream_count, socket_set;
static int *listeners, listener_count; /* all on one port */
static int local_ip_count;             /* a peer may connect once to each */
static struct net_interface *interfaces;
static int interface_count;

static void set_close_reason(struct tcp_stream *tcp, int error_number)
{
    if (!tcp->stream.close_reason) {
        char peer_ip[IP_STRING_SIZE];
        ip_format(tcp->peer_ip, peer_ip);
        tcp->stream.has_timed_out = error_number == ETIMEDOUT;
        snprintf(tcp->close_reason, sizeof tcp->close_reason, "%s (at %s)",
                 tcp->stream.has_timed_out ? "no acknowledgment within TUTTI_HOST_TIMEOUT"
                                           : strerror(error_number),
                 peer_ip);
    }
    tcp->stream.close_reason = tcp->close_reason;
    stream_set_ready(&tcp->stream, true);
}

/* A watched socket costs a wakeup of the set per arriving packet, so watch only while necessary. */
static void set_watch(struct tcp_stream *tcp, bool should_watch, bool for_write)
{
    if (tcp->socket == NO_SOCKET ||
        (tcp->is_watched == should_watch && tcp->is_watched_for_write == for_write))
        return;
    if (!socket_set_watch(socket_set, tcp->socket, should_watch ? tcp : NULL, for_write))
        error_fatal("cannot watch a TCP socket: %s", strerror(errno));
    tcp->is_watched = should_watch;
    tcp->is_watched_for_write = for_write;
}

static bool should_poll_directly(void)
{
    return stream_count <= CVAR_VALUE(tcp_direct_poll_streams);
}

static void watch_all_streams(void)
{
    list_for_each_entry (struct tcp_stream, tcp, &streams)
        set_watch(tcp, true, tcp->is_full);
}

static struct tcp_stream *add_stream(int socket, struct ip_address peer_ip,
                                     struct ip_address server_ip, uint16_t port)
{
    struct tcp_stream *tcp = allocate(1, sizeof *tcp);
    tcp->socket = socket;
    tcp->peer_ip = peer_ip;
    tcp->stream.handshake.channel_binding = siphash_unkeyed(&server_ip, sizeof server_ip) + port;
    list_append(&streams, &tcp->node);
    if (stream_count++ == CVAR_VALUE(tcp_direct_poll_streams))
        watch_all_streams();
    set_watch(tcp, true, false);
    if (socket != NO_SOCKET)
        socket_enable_keepalive(socket, cvars.host_timeout);
    return tcp;
}

static void disconnect_stream(struct net_stream *stream)
{
    struct tcp_stream *tcp = (struct tcp_stream *)stream;
    set_watch(tcp, false, false);
    if (stream->has_timed_out)
        socket_reset_on_close(tcp->socket);
    socket_close(tcp->socket);
    list_remove(&tcp->node);
    stream_count--;
    free(tcp);
}

static void finalize_tcp(void)
{
    while (listener_count > 0)
        socket_close(listeners[--listener_count]);
    free(listeners);
    listeners = NULL;
    socket_close(socket_set);
    free(interfaces);
}

/* Takes ownership of `listener`. Returns false, with errno set, on failure. */
static bool add_listener(int listener)
{
    if (listener == NO_SOCKET)
        return false;
    listeners = reallocate(listeners, (size_t)listener_count + 1, sizeof *listeners);
    listeners[listener_count++] = listener;
    return socket_set_watch(socket_set, listener, (void *)&listeners, false);
}

/* The kernel drops a SYN that finds the backlog full, which the peer cannot distinguish from a
 * firewall. Each listening socket has its own backlog. */
static void reserve_backlog(int peer_count)
{
    int required_count =
        socket_get_listener_count(listeners[0], (int64_t)peer_count * local_ip_count);
    while (listener_count < required_count)
        if (!add_listener(socket_clone_listener(listeners[0])))
            error_fatal("cannot open listening socket %d of %d for %d peers: %s; raise "
                        "net.core.somaxconn or `ulimit -Hn`",
                        listener_count + 1, required_count, peer_count, strerror(errno));
}

static int init_tcp(struct modex_address *local_address)
{
    list_init(&streams);
    socket_set = socket_set_open();
    if (socket_set == NO_SOCKET)
        return error_new(MPI_ERR_OTHER, "cannot create a socket set: %s", strerror(errno));
    interfaces = net_list_interfaces(&interface_count);
    struct tcp_address address = {0};
    int listener;
    int error = tcp_address_listen(interfaces, interface_count, MPI_ERR_OTHER, &address, &listener);
    if (!error && !add_listener(listener))
        error = error_new(MPI_ERR_OTHER, "cannot watch a TCP socket: %s", strerror(errno));
    if (error)
        finalize_tcp();
    local_ip_count = address.ip_count;
    local_address->size = offsetof(struct tcp_address, ips) + local_ip_count * sizeof *address.ips;
    memcpy(local_address->bytes, &address, local_address->size);
    return error;
}

static void abort_if_out_of_resources(void)
{
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
        error_fatal("cannot open TCP connection number %d: %s; see `ulimit -Hn`", stream_count + 1,
                    strerror(errno));
}

static struct net_stream *connect_stream(struct socket_iovec address, int index, int *entry_count)
{
    struct tcp_address peer = {0};
    memcpy(&peer, address.bytes, min64(address.size, sizeof peer));
    *entry_count = peer.ip_count = (uint16_t)min64(peer.ip_count, MAX_TCP_IPS);
    tcp_address_sort(interfaces, interface_count, &peer);
    struct ip_address ip = peer.ips[index];
    errno = EDESTADDRREQ;
    int socket = index < *entry_count ? socket_connect(ip, peer.port) : NO_SOCKET,
        connect_errno = errno;
    if (socket == NO_SOCKET)
        abort_if_out_of_resources();
    struct tcp_stream *tcp = add_stream(socket, ip, ip, peer.port);
    if (socket == NO_SOCKET)
        set_close_reason(tcp, connect_errno);
    return &tcp->stream;
}

static int64_t write_stream(struct net_stream *stream, const struct stream_chunk *chunks, int count)
{
    struct tcp_stream *tcp = (struct tcp_stream *)stream;
    struct socket_iovec iovecs[MAX_SOCKET_IOVECS];
    int64_t size = 0;
    for (int i = 0; i < count; i++) {
        iovecs[i] = chunks[i].data;
        size += iovecs[i].size;
    }
    int64_t written =
        stream->close_reason ? STREAM_CLOSED : socket_write(tcp->socket, iovecs, count);
    if (unlikely(written == STREAM_CLOSED)) {
        set_close_reason(tcp, errno);
        return STREAM_CLOSED;
    }
    tcp->is_full = written < size;
    stream->completed_bytes += written;
    return written;
}

/* Data that arrived before the stream closed can still be read. */
static int64_t read_stream(struct net_stream *stream, void *destination, int64_t size)
{
    struct tcp_stream *tcp = (struct tcp_stream *)stream;
    int64_t read_bytes = socket_read(tcp->socket, destination, size);
    if (unlikely(read_bytes == STREAM_CLOSED))
        set_close_reason(tcp, errno);
    return read_bytes <= 0 && stream->close_reason ? STREAM_CLOSED : read_bytes;
}

static void accept_connections(int listener)
{
    struct ip_address server_ip;
    uint16_t port;
    for (int i = 0; i < CVAR_VALUE(tcp_accepts_per_poll); i++) {
        int socket = socket_accept(listener, &server_ip, &port);
        if (socket == NO_SOCKET) {
            abort_if_out_of_resources();
            return;
        }
        struct tcp_stream *tcp = add_stream(socket, socket_get_peer_ip(socket), server_ip, port);
        stream_set_ready(&tcp->stream, true);
    }
}

static void poll_socket_set(void)
{
    void *owners[MAX_READY_SOCKETS];
    int count = socket_set_poll(socket_set, owners);
    bool has_pending_connection = false;
    for (int i = 0; i < count; i++) {
        if (owners[i] == (void *)&listeners) {
            has_pending_connection = true;
        } else {
            stream_set_ready(owners[i], true);
            set_watch(owners[i], true, ((struct tcp_stream *)owners[i])->is_full);
        }
    }
    for (int i = 0; has_pending_connection && i < listener_count; i++)
        accept_connections(listeners[i]);
}

static void poll_streams(enum poll_depth depth)
{
    if (depth > POLL_FAST || !should_poll_directly())
        poll_socket_set();
    if (depth < POLL_LIVENESS && !should_poll_directly())
        return;
    list_for_each_entry (struct tcp_stream, tcp, &streams) {
        if (depth == POLL_LIVENESS &&
            socket_has_timed_out(tcp->socket, cvars.host_timeout, &tcp->progress))
            set_close_reason(tcp, ETIMEDOUT);
        if (should_poll_directly()) {
            stream_set_ready(&tcp->stream, true);
            if (unlikely(tcp->is_watched) && !network_sleeper_count)
                set_watch(tcp, false, false);
        }
    }
}

static int arm_socket_set(void)
{
    watch_all_streams();
    return socket_set;
}

static bool has_delivered(struct net_stream *stream)
{
    return socket_is_fully_acked(((struct tcp_stream *)stream)->socket);
}

static bool has_unacknowledged_data(struct net_stream *stream)
{
    return socket_has_unacknowledged_data(((struct tcp_stream *)stream)->socket);
}

const struct stream_ops *tcp_get_stream_ops(void)
{
    static const struct stream_ops ops = {.init = init_tcp,
                                          .finalize = finalize_tcp,
                                          .connect = connect_stream,
                                          .disconnect = disconnect_stream,
                                          .write = write_stream,
                                          .read = read_stream,
                                          .poll = poll_streams,
                                          .arm = arm_socket_set,
                                          .has_delivered = has_delivered,
                                          .has_unacknowledged_data = has_unacknowledged_data,
                                          .reserve_backlog = reserve_backlog};
    return &ops;
}
