/* Internal interface of the network layer: per-peer connection state, and the connect, output and
 * input modules. Everything here requires `network_lock`. */
#pragma once

#include "core/cvar.h"
#include "os/thread/lock.h"
#include "transport/peer.h"
#include "transport/stream/stream.h"
#include "transport/transport.h"

/* Control packets, which the network layer handles itself. They have no payload. */
enum {
    PACKET_XOFF = PACKET_KIND_COUNT,
    PACKET_XON,
    PACKET_CREDIT,   /* another CREDIT_STEP_BYTES have been read */
    PACKET_SHUTDOWN, /* last packet of a connection; the peer sends one too */
    PACKET_EXIT      /* last packet of a process; not acknowledged */
};

/* Credit-based flow control: a sender is at most one window ahead of what its peer has read,
 * however much the kernel or a library could buffer. This bounds how late it sees an XOFF. */
enum { CREDIT_WINDOW_BYTES = 8 * MiB, CREDIT_STEP_BYTES = 2 * MiB };

/* A packet that is waiting for the rest of its payload, or for its VCI to poll. */
struct net_pending_packet {
    struct list node;
    int vci;
    int64_t length, received_bytes;
    char *payload; /* `storage`, unless get_payload_buffer() gave an address */
    char header[sizeof(struct packet)];
    char storage[];
};

struct net_endpoint {
    int peer;
    struct net_stream *stream; /* the established stream, or NULL */

    /* Connecting. */
    uint8_t process_key[SECRET_SIZE]; /* of a dynamic peer */
    bool has_process_key, is_disconnect_requested;
    struct list handshakes;      /* streams that are not established yet */
    struct list connecting_node; /* linked while `is_connecting` */
    bool is_connecting;
    bool is_probing;          /* connecting only to test whether a dynamic peer is alive */
    bool has_reply_timed_out; /* on a connection from the peer, since `is_connecting` was set */
    char *address;
    size_t address_size;
    int address_version, next_address_index, address_count, backoff_exponent;
    int64_t next_connect_ns, last_progress_ns;
    int64_t no_reply_ns; /* time counted toward TUTTI_HOST_TIMEOUT; excludes a busy peer's delay */
    char *connect_failure; /* the latest, for the timeout's error message */
    int64_t lost_at_ns;    /* when the stream closed without SHUTDOWN, or 0 */
    char *loss_reason;
    int64_t refused_at_ns; /* when a dynamic peer last refused a connection, or 0 */

    /* Sending. */
    struct net_output_queue *output; /* NULL if everything is written */
    struct list sending_node;        /* linked while `is_sending`: until all bytes complete */
    bool is_sending, has_sent_shutdown, has_sent_xoff;
    int64_t stream_start_position; /* the position of the current stream's byte 0 */
    int64_t credit;                /* bytes that may still be sent */
    int64_t first_packet_position; /* on the current stream */
    _Atomic int64_t queued_bytes, completed_bytes;

    /* Receiving. */
    char partial_header[sizeof(struct packet)];
    int64_t partial_header_bytes, uncredited_bytes;
    int64_t received_bytes; /* packet bytes read from the current stream */
    struct net_pending_packet *partial_packet;
    bool has_received_shutdown, has_exited;
    atomic_bool is_congested;
};

extern struct lock network_lock;
extern const struct stream_ops *network_stream_ops;

extern enum network_kind network_kind;
const char *network_get_name(void);

/* Lets all remote peers numbered below `peer_limit` connect while this process is outside MPI. */
void network_reserve_backlog(int peer_limit);

extern struct net_endpoint **net_endpoints; /* indexed by peer id */
extern int net_endpoint_capacity;

#define for_each_net_endpoint(variable)                         \
    for (int index = 0; index < net_endpoint_capacity; index++) \
        for (struct net_endpoint *variable = net_endpoints[index]; variable; variable = NULL)

void net_endpoints_finalize(void);

/* Members of `stream_transport`. Unlike the rest, they take `network_lock` themselves. */
struct net_endpoint *network_get_endpoint(int peer);
bool network_has_deferred_packets(int vci);
bool network_is_peer_drained(int peer);
void network_begin_disconnect(void);
bool network_is_disconnected(void);
void network_end_disconnect(void);
void network_add_peer(int peer, const struct modex_address *address);
void network_confirm_peer(int peer);
bool network_peer_has_detached(const void *handle, int peer);
void network_disconnect_peer(int peer, bool is_exiting);
bool network_peer_has_exited(int peer);
bool network_remove_peer(int peer);

/* Returns true if no peer below `peer_limit` is connected or has a handshake in progress. */
bool net_endpoints_are_disconnected(int peer_limit);

/* Aborts the job if a connection was lost more than `net_loss_report_delay_ms` ago and its peer has
 * not exited. */
void net_endpoints_report_loss(int64_t now_ns);

/* Returns true if a connection to the peer may be established or kept. */
bool net_endpoint_may_connect(const struct net_endpoint *endpoint);

/* Closes the established stream and drops data in flight. Without a prior SHUTDOWN this counts as a
 * lost connection, which aborts the job. */
void net_endpoint_disconnect(struct net_endpoint *endpoint);

/* Sends XOFF or XON if this process's congestion state differs from what the peer was last sent. */
void net_endpoint_send_flow_control(struct net_endpoint *endpoint);

/* Connection establishment. net_connections_progress() retries until the endpoint has a stream. */
void net_connections_finalize(void);
void net_connections_progress(void);
bool net_connections_are_pending(void);
void net_endpoint_set_address(struct net_endpoint *endpoint, const char *address, size_t size);
void net_endpoint_connect(struct net_endpoint *endpoint);
void net_endpoint_stop_connecting(struct net_endpoint *endpoint);

/* Resets the backoff and the timeout, and closes the streams whose hello has had no reply. */
void net_endpoint_restart_connect(struct net_endpoint *endpoint);

/* Returns the random key with which processes of other jobs authenticate to this one. */
const uint8_t *net_get_process_key(void);

/* Closes the endpoint's streams on which the peer cannot yet have sent a packet.
 * net_endpoint_cancel_connect() also stops connecting if none remain. */
void net_endpoint_drop_uncommitted(struct net_endpoint *endpoint);
void net_endpoint_cancel_connect(struct net_endpoint *endpoint);

/* Reads from a ready stream that is not established. Returns true if it made progress. */
bool net_stream_progress_handshake(struct net_stream *stream);
void net_stream_close(struct net_stream *stream);

/* Output and input. The functions that write, read or deliver return true if they made progress. */
void net_output_finalize(void);
bool net_output_write_all(void);
bool net_output_is_flushed(void);
bool net_output_has_space(const struct net_endpoint *endpoint);
void net_output_enqueue(struct net_endpoint *endpoint, int vci, const struct packet *header,
                        const struct buffer *buffer, int64_t offset);
void net_output_enqueue_control(struct net_endpoint *endpoint, int kind);
bool net_output_write(struct net_endpoint *endpoint);
void net_output_discard(struct net_endpoint *endpoint);

void net_input_init(void);
void net_input_finalize(void);
bool net_input_has_deferred(void);
bool net_input_deliver_deferred(const struct receive_callbacks *callbacks);
bool net_input_read(struct net_endpoint *endpoint, const struct receive_callbacks *callbacks);
void net_input_discard(struct net_endpoint *endpoint);
