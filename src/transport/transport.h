/* The transport interface. A transport delivers packets reliably and in order from a VCI of one
 * process to the same VCI of another, and may also access a peer's memory. The protocol knows it
 * only by its operations and limits.
 *
 * A process uses `shm_transport` for the peers on its host and `network_transport` for all others.
 * Operations are thread-safe, except that the VCI lock protects an endpoint handle. A transport's
 * own lock is taken after a VCI's. No operation blocks unless its comment says so. */
#pragma once

#include "bootstrap/bootstrap.h"
#include "datatype/buffer.h"
#include "transport/packet.h"

struct gpu_ipc_handle;

/* All in payload bytes. */
struct transport_limits {
    int eager_bytes; /* the largest message sent without rendezvous; at most GPU_CHUNK_BYTES */
    int rts_payload_bytes; /* the most that an RTS carries */
    /* Fragments of contiguous host memory grow with the message, from the minimum. */
    int min_fragment_bytes, max_fragment_bytes;
    int packed_fragment_bytes; /* of any other buffer */
    /* Sent before the CTS arrives; the maximum applies if the last RTS found a posted receive. */
    int min_speculative_bytes, max_speculative_bytes;
};

/* The callbacks that receive one VCI's packets. `packet->sender` is the peer id. */
struct receive_callbacks {
    int vci;
    /* Returns the destination for a partly received payload, or NULL to have it buffered. May
     * modify `packet`, which is delivered once the payload is complete. */
    char *(*get_payload_buffer)(int vci, struct packet *packet);
    void (*deliver)(int vci, const struct packet *packet, const char *payload);
};

/* What `arm` returns instead of a file descriptor: poll on a timer, or do not sleep at all. */
enum { ARM_NO_FD = -1, ARM_BUSY = -2 };

struct transport_ops {
    struct transport_limits (*get_limits)(const void *handle);

    /* Sends `header` with `header->length` bytes of `buffer` starting at `offset`. Returns false if
     * there is no space or no connection yet. */
    bool (*send)(void *handle, int vci, const struct packet *header, const struct buffer *buffer,
                 int64_t offset);
    /* Returns true if the peer is reading packets without a new connection being made. */
    bool (*is_connected)(const void *handle);
    /* Optional. Returns true if a running dynamic peer can no longer reply to this process. */
    bool (*has_detached)(const void *handle, int peer);

    /* Flow control: whether the peer, or this process, has too many unexpected bytes. */
    bool (*is_congested)(const void *handle);
    void (*set_congested)(bool is_congested);

    /* Optional, all three or none. With them `send` only queues the packet, and may read a
     * contiguous `buffer` later; `flush` or a poll transmits it. Packets before the completed
     * position need neither their buffers nor any progress from this process. */
    void (*flush)(void *handle);
    int64_t (*get_queued_position)(const void *handle);
    int64_t (*get_completed_position)(const void *handle);

    /* Optional. Copy from or to a peer's host memory without its involvement, or return false. */
    bool (*get)(int peer, uint64_t source, void *destination, int64_t bytes);
    bool (*put)(int peer, uint64_t destination, const void *source, int64_t bytes);

    /* Optional, both or none: the same for `bytes` at `offset` of GPU buffers. The owner sends
     * `key` to the peer. Both return false if the memory is unsuitable; a failed copy instead sets
     * `*error`. */
    bool (*register_gpu)(const struct buffer *source, int64_t offset, int64_t bytes,
                         struct gpu_ipc_handle *key);
    bool (*get_gpu)(int peer, const struct gpu_ipc_handle *key, const struct buffer *destination,
                    int64_t offset, int64_t bytes, int *error);

    /* The rest is for a network transport. Shared memory has inlined equivalents. */

    /* `init` calls network_activate() and publishes the address if the job spans several hosts.
     * `finalize` calls network_deactivate() unless a peer may be sending for a later session.
     * `unload`, at exit, always does, after blocking until all sent data has been delivered. */
    int (*init)(void);
    void (*finalize)(void);
    void (*unload)(void);

    /* Returns the handle for `peer`, valid until the network is deactivated or `remove_peer`. */
    void *(*open_endpoint)(int peer);

    /* Progresses sends and receives, and returns true if any data moved. Only a full poll is
     * certain to find every event. Packets for other VCIs than that of `callbacks`, which may be
     * NULL, are deferred; `has_deferred_packets` takes no lock. */
    bool (*poll)(const struct receive_callbacks *callbacks, bool is_full_poll);
    bool (*has_deferred_packets)(int vci);

    /* A thread sleeps between these two, on the descriptor that `arm` returns. */
    int (*arm)(void);
    void (*disarm)(void);

    /* Returns true if every endpoint's queued packets have completed. */
    bool (*is_flushed)(void);
    /* Returns true if all packets from `peer`, which has stopped sending, have been delivered. */
    bool (*is_peer_drained)(int peer);
    /* For deadlock detection: returns true if only a new packet could change the network's state,
     * and adds this rank's term to `*balance`. The balances of a job's ranks sum to 0 only if every
     * packet sent has been read. */
    bool (*check_quiescence)(uint64_t *balance);

    /* Between begin and end, connections within this job are shut down by handshake with their
     * peers, which must be polling, and no new ones are made. */
    void (*begin_disconnect)(void);
    bool (*is_disconnected)(void);
    void (*end_disconnect)(void);

    /* For dynamic peers. `get_address` activates the network if necessary. Both sides must call
     * `add_peer` with the other's address before they can connect, and `confirm_peer` once both
     * have. `disconnect_peer` closes the connection after the queued data, once the peer has
     * polled; the peer id may then be added again. With `is_exiting`, the peer's `has_peer_exited`
     * becomes true; otherwise that probes by connecting. `remove_peer` frees the state of a
     * disconnected peer that no endpoint refers to, or returns false while it is still in use. */
    int (*get_address)(struct modex_address *local_address);
    void (*add_peer)(int peer, const struct modex_address *address);
    void (*confirm_peer)(int peer);
    void (*disconnect_peer)(int peer, bool is_exiting);
    bool (*has_peer_exited)(int peer);
    bool (*remove_peer)(int peer);
};

extern const struct transport_ops shm_transport;

/* Selected by TUTTI_NETWORK in network_init(); never NULL. */
extern const struct transport_ops *network_transport;
int network_init(void);

/* True from network_activate() to network_deactivate(): the network needs polling. */
extern atomic_bool network_is_open;
int network_activate(void);
void network_deactivate(void);

/* Sleeps until a network event occurs, `*doorbell` changes from `armed_value`, or `timeout_ns`
 * elapses. */
void network_sleep(atomic_int *doorbell, int armed_value, int64_t timeout_ns);
