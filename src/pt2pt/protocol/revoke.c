#include "progress/context_table.h"
#include "pt2pt/protocol/protocol.h"

/* An RTS must be cancelled first, since its receiver may be reading the buffer. Matched transfers
 * run to completion. */
static void fail_revoked_request(struct request *request)
{
    if (request->stage == SEND_WAIT_CTS) {
        request->error = MPIX_ERR_REVOKED;
        send_cancel(request);
    } else if (request->stage == SEND_QUEUED || request->stage == RECEIVE_POSTED) {
        pt2pt_request_unlink(request);
        request_complete(request, MPIX_ERR_REVOKED);
    }
}

void revoke_handle_packet(struct vci *vci, const struct packet *packet)
{
    uint64_t context = packet->envelope.context;
    if (context_get_vci(context) != vci || context_is_revoked(context))
        return;
    context_mark_revoked(context);
    unexpected_discard_unreceivable(vci, context);
    for (struct request *request = vci->all_requests; request; request = request->next_in_vci)
        if (request->ops && request->comm && comm_check_revoked(request->comm))
            fail_revoked_request(request);
    wake_waiters(); /* probes and collectives check for revocation themselves */
}

static void send_to_group(struct vci *vci, const struct group *group, const struct packet *packet)
{
    for (int rank = 0; rank < group->size; rank++)
        if (rank != group->rank)
            endpoint_send_control(endpoint_get(vci, group_get_peer(group, rank)), packet);
}

int comm_revoke(struct comm *comm)
{
    struct packet packet = {.kind = PACKET_REVOKE, .envelope.context = comm->context};
    vci_lock(comm->vci);
    if (!comm_check_revoked(comm)) {
        send_to_group(comm->vci, comm->local_group, &packet);
        if (comm_is_inter(comm))
            send_to_group(comm->vci, comm->remote_group, &packet);
        revoke_handle_packet(comm->vci, &packet);
    }
    vci_unlock(comm->vci);
    return MPI_SUCCESS;
}

int comm_is_revoked(struct comm *comm, int *flag)
{
    progress_poll_all();
    *flag = comm_check_revoked(comm) != MPI_SUCCESS;
    return MPI_SUCCESS;
}
