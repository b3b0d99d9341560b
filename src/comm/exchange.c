/* Hashes and data exchanges by which the members of a new communicator agree on its context and
 * groups. */
#include "coll/coll.h"
#include "comm/comm_internal.h"
#include "pt2pt/message.h"

uint64_t group_compute_hash(const struct group *group)
{
    uint64_t hash = 0;
    for (int rank = 0; rank < group->size; rank++)
        hash = hash_mix64(hash + peer_compute_hash(group_get_peer(group, rank)));
    return hash;
}

uint64_t context_create_unique(void)
{
    static _Atomic uint64_t count; /* never reset: old messages may still arrive */
    return context_derive(peer_compute_hash(peer_self()), atomic_fetch_add(&count, 1), 0);
}

int comm_send_receive(struct comm *comm, struct buffer send_buffer, int destination,
                      struct buffer receive_buffer, int source)
{
    struct request *receive = NULL, *send = NULL;
    vci_lock(comm->vci);
    if (source != MPI_PROC_NULL)
        receive = message_receive(comm, CONTEXT_COMM_CREATE, &receive_buffer, source, 0);
    if (destination != MPI_PROC_NULL)
        send = message_send(comm, CONTEXT_COMM_CREATE, &send_buffer, destination, 0, SEND_STANDARD);
    vci_unlock(comm->vci);
    int send_error = send ? request_wait_and_free(send, MPI_STATUS_IGNORE) : MPI_SUCCESS;
    int receive_error = receive ? request_wait_and_free(receive, MPI_STATUS_IGNORE) : MPI_SUCCESS;
    return send_error ? send_error : receive_error;
}

int intercomm_exchange(struct comm *comm, struct buffer send_buffer, struct buffer receive_buffer)
{
    if (comm->rank == 0)
        TRY(comm_send_receive(comm, send_buffer, 0, receive_buffer, 0));
    return coll_broadcast_bytes(comm->local_comm, receive_buffer.base, receive_buffer.bytes, 0);
}

int comm_allgather_records(struct comm *comm, const void *local_record, int64_t bytes,
                           void **all_records)
{
    char *records = *all_records = allocate(comm_get_total_size(comm), bytes);
    if (!comm_is_inter(comm))
        return coll_allgather_bytes(comm, local_record, bytes, records);
    TRY(coll_allgather_bytes(comm->local_comm, local_record, bytes, records));
    return intercomm_exchange(
        comm, buffer_from_bytes(records, comm->size * bytes),
        buffer_from_bytes(records + comm->size * bytes, comm->remote_size * bytes));
}
