/* The interface that each STREAM_NETWORK of transports.def implements: reliable, ordered byte
 * streams. No operation blocks, and callers serialize all operations with `network_lock`.
 * Authentication and packet framing belong to the caller. */
#pragma once

#include "os/net/socket.h"
#include "transport/stream/handshake.h"
#include "transport/transport.h"
#include "util/list.h"

enum { NETWORK_MAX_PAYLOAD = 4 * MiB };

/* The first member of each transport's own stream structure. */
struct net_stream {
    struct list ready_node; /* in `ready_streams`, if `is_ready` */
    bool is_ready;
    bool has_timed_out;         /* it ended because the peer's host did not acknowledge in time */
    int64_t completed_bytes;    /* written bytes that need no more progress from this process */
    const char *close_reason;   /* NULL while the stream is open */
    struct handshake handshake; /* the transport sets `channel_binding` */

    /* Owned by the caller, and zero in a new stream. */
    struct net_endpoint *endpoint; /* NULL until an accepted client has authenticated */
    struct list node;           /* in the endpoint's `handshakes`, or among the unauthenticated */
    int address_index;          /* of the peer address connected to; -1 if accepted */
    int64_t handshake_start_ns; /* 0 unless the handshake is in progress */
};

/* Streams that are newly accepted or may be readable. */
extern struct list ready_streams;

/* The number of threads sleeping on the descriptor that `arm` returned. */
extern int network_sleeper_count;

static inline void stream_set_ready(struct net_stream *stream, bool is_ready)
{
    if (is_ready && !stream->is_ready)
        list_append(&ready_streams, &stream->ready_node);
    else if (!is_ready && stream->is_ready)
        list_remove(&stream->ready_node);
    stream->is_ready = is_ready;
}

/* Removes and returns the first of `ready_streams`, or returns NULL. */
static inline struct net_stream *stream_take_ready(void)
{
    if (list_is_empty(&ready_streams))
        return NULL;
    struct net_stream *stream = CONTAINER_OF(ready_streams.next, struct net_stream, ready_node);
    stream_set_ready(stream, false);
    return stream;
}

enum { STREAM_CLOSED = SOCKET_CLOSED };

/* One element of a gather write. A zero-copy chunk stays valid until `completed_bytes` passes it,
 * and the peer reads it with one `read` call of its exact size, or retries of that call. So a
 * transport need not copy it at either end. */
struct stream_chunk {
    struct socket_iovec data;
    bool is_zero_copy;
};

enum poll_depth {
    POLL_FAST,    /* may miss incoming connections */
    POLL_FULL,    /* finds every event */
    POLL_LIVENESS /* also detects dead connections; about once a second */
};

struct stream_ops {
    /* Initializes the transport and fills in `local_address`. Returns an MPI error code. */
    int (*init)(struct modex_address *local_address);
    void (*finalize)(void);

    /* Connects to entry `index` of `address`, in order of preference, and stores the number of
     * entries in `*entry_count`. On failure the returned stream has `close_reason` set. */
    struct net_stream *(*connect)(struct socket_iovec address, int index, int *entry_count);
    void (*disconnect)(struct net_stream *stream);

    /* Both return the number of bytes transferred, or STREAM_CLOSED. */
    int64_t (*write)(struct net_stream *stream, const struct stream_chunk *chunks, int count);
    int64_t (*read)(struct net_stream *stream, void *destination, int64_t size);

    /* Adds streams to `ready_streams` and updates each stream's `completed_bytes`. */
    void (*poll)(enum poll_depth depth);

    /* Returns a descriptor that becomes readable when there are events to poll, or when a partial
     * write can continue. */
    int (*arm)(void);

    /* Returns true if the completed bytes would reach the peer even if this process exited now. */
    bool (*has_delivered)(struct net_stream *stream);

    /* Optional. Whether written bytes await an acknowledgment that the peer's host sends even while
     * the peer is outside MPI. */
    bool (*has_unacknowledged_data)(struct net_stream *stream);

    /* Optional. Lets `peer_count` peers connect while this process is outside MPI. */
    void (*reserve_backlog)(int peer_count);
};

#define NETWORK(kind, name, ops)
#define STREAM_NETWORK(kind, name, get_ops, nic_mask) const struct stream_ops *get_ops(void);
#include "core/cvars/transports.def"
