/* An endpoint: one VCI's path to one peer, over one transport, with the backlog of
 * packets that are waiting for space on it. Endpoints are created on first use. Every function
 * requires the VCI lock. */
#pragma once

#include "progress/trace.h"
#include "progress/vci.h"
#include "util/byte_buffer.h"

struct endpoint {
    struct shm_writer writer;
    bool is_direct;             /* shared memory, with no backlog that a packet could overtake */
    bool is_backlogged;         /* one of the queues below is not empty */
    bool was_receive_preposted; /* the last RTS to be matched found a posted receive */
    int peer;
    uint32_t last_matched_receive; /* handle of the last receive that matched an arriving RTS */
    struct vci *vci;
    struct transport_limits limits;
    const struct transport_ops *transport;
    void *handle;                       /* for `transport`; `&writer` within a host */
    struct list node;                   /* in the VCI's `backlogged_endpoints` */
    struct byte_buffer pending_replies; /* control packets without payload */
    struct list queued_sends;           /* envelope not yet sent, in order */
    struct list streaming_sends;        /* CTS received, data still to send */
    struct list flushing_sends; /* waiting for the transport to complete their packets, in order */
    struct send_burst {
        unsigned poll_count; /* the VCI's `network_poll_count` when the burst began */
        int64_t send_count;
        int64_t bytes; /* queued and not yet flushed */
    } burst;
};

COLD struct endpoint *endpoint_open(struct vci *vci, int peer);
void endpoint_close(struct endpoint *endpoint);

ALWAYS_INLINE struct endpoint *endpoint_get(struct vci *vci, int peer)
{
    struct endpoint *endpoint = likely(peer < vci->endpoint_capacity) ? vci->endpoints[peer] : NULL;
    return likely(endpoint) ? endpoint : endpoint_open(vci, peer);
}

/* Returns true if the peer has so many unexpected bytes that it accepts only envelopes. This and
 * endpoint_send() call shared memory's operations directly. */
static inline bool endpoint_is_congested(const struct endpoint *endpoint)
{
    return likely(endpoint->transport == &shm_transport)
               ? shm_writer_is_congested(&endpoint->writer)
               : endpoint->transport->is_congested(endpoint->handle);
}

static inline bool endpoint_is_connected(const struct endpoint *endpoint)
{
    return endpoint->transport->is_connected(endpoint->handle);
}

static inline size_t endpoint_count_replies(const struct endpoint *endpoint)
{
    return byte_buffer_size(&endpoint->pending_replies) / sizeof(struct packet);
}

/* Returns true if sent packets are only queued, and complete later. */
static inline bool endpoint_needs_flush(const struct endpoint *endpoint)
{
    return endpoint->transport->flush != NULL;
}

/* Sends `header` with `header->length` bytes of `buffer` starting at `offset`; returns false if
 * there is no space. */
static inline bool endpoint_send(struct endpoint *endpoint, const struct packet *header,
                                 const struct buffer *buffer, int64_t offset)
{
    bool is_shm = endpoint->transport == &shm_transport;
    int vci_index = (int)(endpoint->vci - vcis);
    if (likely(is_shm)
            ? !shm_writer_send(&endpoint->writer, vci_index, header, buffer, offset)
            : !endpoint->transport->send(endpoint->handle, vci_index, header, buffer, offset))
        return false;
    endpoint->vci->reply_cell =
        header->length <= PACKET_INLINE_BYTES && endpoint->writer.has_fastbox
            ? shm_writer_get_next_cell(&endpoint->writer)
            : NULL;
    emit_trace_event(is_shm ? TRACE_SHM_BYTES : TRACE_NETWORK_BYTES, endpoint->vci, 0, 0,
                     header->length);
    return true;
}

/* Returns the payload address for a `bounce_range` received from the peer. */
static inline const char *endpoint_get_bounce_data(struct endpoint *endpoint,
                                                   struct bounce_range bounce_range)
{
    struct bounce_pool *pool = &endpoint->writer.bounce_pool;
    if (unlikely(!pool->buffers))
        pool->buffers = shm_find_bounce_buffers(endpoint->peer, endpoint->writer.vci);
    return pool->buffers[bounce_range.first];
}

/* Sends a packet without payload, or queues it until there is space. */
void endpoint_send_control(struct endpoint *endpoint, const struct packet *packet);

/* Sends pending replies. Returns true if none remain, and sets `*made_progress` if any was sent. */
bool endpoint_flush_replies(struct endpoint *endpoint, bool *made_progress);

/* Adds `endpoint` to its VCI's `backlogged_endpoints`, or removes it. */
void endpoint_set_backlogged(struct endpoint *endpoint, bool is_backlogged);
