/* Initializes and finalizes the transports and the VCIs, and registers the protocol with them. */
#include "progress/context_table.h"
#include "progress/engine.h"
#include "pt2pt/api.h"
#include "pt2pt/protocol/context_close.h"
#include "pt2pt/protocol/protocol.h"
#include "transport/dynamic/dynamic_peer.h"
#include "transport/shm/shm_heap.h"

#include <stdlib.h>

static struct endpoint *find_endpoint(struct vci *vci, int peer)
{
    return peer < vci->endpoint_capacity ? vci->endpoints[peer] : NULL;
}

static bool is_endpoint_idle(struct vci *vci, int peer)
{
    return !find_endpoint(vci, peer) || !vci->endpoints[peer]->is_backlogged;
}

static bool close_endpoint(struct vci *vci, int peer)
{
    if (find_endpoint(vci, peer))
        endpoint_close(vci->endpoints[peer]);
    return true;
}

static bool drain_fastbox(struct vci *vci, int peer)
{
    receive_poll_shm(vci);
    if (!shm_reader_is_drained(&vci->reader))
        return false;
    shm_reader_release_fastbox(&vci->reader, peer, (int)(vci - vcis));
    return true;
}

static bool apply_to_all_vcis(bool (*action)(struct vci *vci, int peer), int peer)
{
    bool succeeded = true;
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        succeeded &= action(vci, peer);
        vci_unlock(vci);
    }
    return succeeded;
}

static bool are_endpoints_idle(int peer) { return apply_to_all_vcis(is_endpoint_idle, peer); }
static void close_endpoints(int peer) { apply_to_all_vcis(close_endpoint, peer); }
static bool drain_fastboxes(int peer) { return apply_to_all_vcis(drain_fastbox, peer); }

int pt2pt_init(void)
{
    static const struct dynamic_peer_callbacks callbacks = {are_endpoints_idle, close_endpoints,
                                                            drain_fastboxes};
    dynamic_peers_register_callbacks(&callbacks);
    TRY(shm_receive_segments_init());
    int error = progress_init(&(struct protocol_ops){
        .consume_ring = receive_consume_ring,
        .poll_network = vci_poll_network,
        .progress_backlog = send_progress_backlog,
        .try_cma_get = receive_try_cma_get,
        .resolve_cancels_for_exited = send_resolve_cancels_for_exited,
        .discard_unanswerable_sends = send_discard_unanswerable,
    });
    if (error) {
        shm_receive_segments_finalize();
        return error;
    }
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        list_init(&vci->backlogged_endpoints);
        list_init(&vci->active_receives);
        posted_queue_init(&vci->posted);
        if (!vci->unexpected.entries.next)
            unexpected_queue_init(&vci->unexpected);
        shm_reader_open(&vci->reader, (int)(vci - vcis));
    }
    probe_init();
    return MPI_SUCCESS;
}

static void finalize_vci(struct vci *vci)
{
    for (struct request *request = vci->all_requests; request; request = request->next_in_vci)
        if (request->ops)
            request_free(request);
    for (struct request *request = vci->all_requests, *next; request; request = next) {
        next = request->next_in_vci;
        object_release(request);
    }
    for (int peer = 0; peer < vci->endpoint_capacity; peer++)
        close_endpoint(vci, peer);
    free(vci->endpoints);
    unexpected_finalize(vci);
    posted_queue_destroy(&vci->posted);
    vci->all_requests = vci->free_requests = NULL;
    vci->endpoints = NULL;
    vci->endpoint_capacity = 0;
}

void pt2pt_finalize(void)
{
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++)
        finalize_vci(vci);
    pool_trim(&request_pool);
    pool_trim(&message_pool);
    dynamic_peers_finalize();
    network_transport->finalize();
    shm_heap_finalize();
    shm_receive_segments_finalize();
}

void pt2pt_unload(void)
{
    network_transport->unload();
    dynamic_peers_unload();
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT && vci->unexpected.entries.next; vci++)
        unexpected_queue_clear(&vci->unexpected);
    context_close_unload();
    context_table_unload();
}
