#include "progress/endpoint.h"

#include <stdlib.h>

struct endpoint *endpoint_open(struct vci *vci, int peer)
{
    ARRAY_RESERVE(vci->endpoints, vci->endpoint_capacity, peer + 1);
    struct endpoint *endpoint = allocate(1, sizeof *endpoint);
    endpoint->peer = peer;
    endpoint->vci = vci;
    list_init(&endpoint->queued_sends);
    list_init(&endpoint->streaming_sends);
    list_init(&endpoint->flushing_sends);
    struct rank_state *rank_state =
        peer_get_rank_state(peer); /* read once: another thread may detach the peer */
    endpoint->is_direct = rank_state != NULL;
    if (rank_state)
        shm_writer_open(&endpoint->writer, peer, rank_state, (int)(vci - vcis));
    endpoint->transport = rank_state ? &shm_transport : network_transport;
    endpoint->handle = rank_state ? &endpoint->writer : network_transport->open_endpoint(peer);
    endpoint->limits = endpoint->transport->get_limits(endpoint->handle);
    return vci->endpoints[peer] = endpoint;
}

void endpoint_close(struct endpoint *endpoint)
{
    byte_buffer_free(&endpoint->pending_replies);
    endpoint_set_backlogged(endpoint, false);
    shm_writer_close(&endpoint->writer);
    endpoint->vci->endpoints[endpoint->peer] = NULL;
    free(endpoint);
}

void endpoint_set_backlogged(struct endpoint *endpoint, bool is_backlogged)
{
    if (endpoint->is_backlogged == is_backlogged)
        return;
    endpoint->is_backlogged = is_backlogged;
    endpoint->is_direct = !is_backlogged && endpoint->transport == &shm_transport;
    if (is_backlogged)
        list_append(&endpoint->vci->backlogged_endpoints, &endpoint->node);
    else
        list_remove(&endpoint->node);
    int delta = is_backlogged ? 1 : -1;
    store_relaxed(&endpoint->vci->backlogged_count,
                  load_relaxed(&endpoint->vci->backlogged_count) + delta);
    vci_add_pending_work(endpoint->vci, delta);
}

void endpoint_send_control(struct endpoint *endpoint, const struct packet *packet)
{
    if (!endpoint_count_replies(endpoint) && endpoint_send(endpoint, packet, NULL, 0)) {
        if (endpoint_needs_flush(endpoint))
            endpoint->transport->flush(endpoint->handle);
        return;
    }
    byte_buffer_append(&endpoint->pending_replies, packet, sizeof *packet);
    endpoint_set_backlogged(endpoint, true);
}

bool endpoint_flush_replies(struct endpoint *endpoint, bool *made_progress)
{
    while (endpoint_count_replies(endpoint)) {
        struct packet reply;
        memcpy(&reply, byte_buffer_front(&endpoint->pending_replies), sizeof reply);
        if (!endpoint_send(endpoint, &reply, NULL, 0))
            return false;
        byte_buffer_consume(&endpoint->pending_replies, sizeof reply);
        *made_progress = true;
    }
    if (endpoint->pending_replies.data)
        byte_buffer_free(&endpoint->pending_replies);
    return true;
}
