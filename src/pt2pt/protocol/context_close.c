#include "pt2pt/protocol/context_close.h"

#include "progress/context_table.h"
#include "pt2pt/protocol/protocol.h"

#include <stdlib.h>

struct close_query {
    struct hash_entry entry;    /* keyed by context */
    struct peer_name requester; /* a dynamic peer's id may be reused */
    uint32_t request_handle;
};

static struct hash_table pending_queries[VCI_COUNT];

static void send_close_packet(int peer, enum packet_kind kind, uint64_t context, uint32_t handle)
{
    endpoint_send_control(
        endpoint_get(context_get_vci(context), peer),
        &(struct packet){.kind = kind, .send_handle = handle, .envelope.context = context});
}

static void handle_query(struct vci *vci, const struct packet *packet)
{
    uint64_t context = packet->envelope.context;
    struct comm *comm = context_find_comm(context);
    if (comm ? comm->is_closed : context_is_destroyed(context)) {
        send_close_packet(packet->sender, PACKET_CLOSE_REPLY, context, packet->send_handle);
        return;
    }
    struct close_query *query = allocate(1, sizeof *query);
    *query =
        (struct close_query){{.key = context}, peer_get_name(packet->sender), packet->send_handle};
    hash_table_add(&pending_queries[vci - vcis], &query->entry);
}

void context_close(struct comm *comm)
{
    struct hash_table *queries = &pending_queries[comm->vci - vcis];
    comm->is_closed = true;
    for (struct hash_entry *entry; (entry = hash_table_find(queries, comm->context));) {
        struct close_query *query = (struct close_query *)entry;
        int peer = peer_find_by_name(query->requester);
        if (peer != NO_PEER)
            send_close_packet(peer, PACKET_CLOSE_REPLY, comm->context, query->request_handle);
        hash_table_remove(queries, entry);
        free(query);
    }
}

static void free_query(struct hash_entry *entry) { free(entry); }

void context_close_unload(void)
{
    for (int index = 0; index < VCI_COUNT; index++)
        hash_table_clear(&pending_queries[index], free_query);
}

bool context_close_applies_to(const struct request *request)
{
    return request->stage == SEND_WAIT_CTS ||
           (request->stage == RECEIVE_POSTED &&
            load_relaxed(&request->object.user_handle_count) == 0 &&
            request->entry.envelope.context == request->comm->context + CONTEXT_PT2PT);
}

/* An MPI_ANY_SOURCE receive queries the ranks in turn. */
static int get_queried_peer(const struct request *request)
{
    return request->stage == SEND_WAIT_CTS
               ? request->endpoint->peer
               : group_get_peer(request->comm->remote_group, request->queried_rank);
}

static void query_peer(const struct request *request)
{
    send_close_packet(get_queried_peer(request), PACKET_CLOSE_QUERY, request->comm->context,
                      request->object.handle);
}

void context_close_send_query(struct request *request)
{
    if (request->stage == RECEIVE_POSTED)
        request->queried_rank = (int)max64(request->entry.envelope.source, 0);
    query_peer(request);
}

static void handle_reply(struct request *request)
{
    if (request->entry.envelope.source == MPI_ANY_SOURCE &&
        ++request->queried_rank < request->comm->remote_size) {
        query_peer(request);
    } else {
        pt2pt_request_cancel_locally(request);
    }
}

bool context_close_check_peer_exit(struct request *request)
{
    bool has_exited = vci_is_peer_exited_and_drained(request->vci, get_queried_peer(request));
    if (has_exited)
        handle_reply(request);
    return has_exited;
}

/* Request handles are reused, so the context id confirms that the request is the one that
 * queried. */
void context_close_handle_packet(struct vci *vci, const struct packet *packet)
{
    if (context_get_vci(packet->envelope.context) != vci)
        return;
    if (packet->kind == PACKET_CLOSE_QUERY) {
        handle_query(vci, packet);
        return;
    }
    struct request *request = request_find_by_handle(packet->send_handle);
    if (request && request->vci == vci && context_close_applies_to(request) &&
        request->comm->context == packet->envelope.context &&
        get_queried_peer(request) == packet->sender)
        handle_reply(request);
}
