/* Joining two groups into an intercommunicator, and merging one. */
#include "coll/coll.h"
#include "comm/api.h"
#include "comm/group_api.h"

struct message_leader_channel {
    struct leader_channel channel;
    struct comm *comm;
};

static int exchange_by_message(struct leader_channel *channel, const struct byte_buffer *out,
                               struct byte_buffer *in, bool is_last)
{
    (void)is_last;
    struct comm *comm = ((struct message_leader_channel *)channel)->comm;
    int64_t send_bytes = (int64_t)byte_buffer_size(out), receive_bytes = 0;
    int other = 1 - comm->rank;
    TRY(comm_send_receive(comm, buffer_from_bytes(&send_bytes, sizeof send_bytes), other,
                          buffer_from_bytes(&receive_bytes, sizeof receive_bytes), other));
    char *receive_buffer = byte_buffer_reserve(in, (size_t)receive_bytes);
    in->end += (size_t)receive_bytes;
    return comm_send_receive(comm, buffer_from_bytes(byte_buffer_front(out), send_bytes), other,
                             buffer_from_bytes(receive_buffer, receive_bytes), other);
}

/* Creates a temporary communicator of the two leaders. `parent_context` is that of the peer
 * communicator, or 0. */
static int create_leader_comm(struct comm *local, struct group *remote, int remote_leader,
                              uint64_t parent_context, uint64_t tag, struct comm **leader_comm)
{
    if (remote_leader < 0 || remote_leader >= remote->size)
        return error_new(MPI_ERR_RANK, "remote_leader is %d, expected a value in [0, %d)",
                         remote_leader, remote->size);
    int self = peer_self(), other = group_get_peer(remote, remote_leader);
    if (group_get_rank(local->local_group, other) != MPI_UNDEFINED)
        return error_new(MPI_ERR_RANK, "remote_leader %d is a member of the local group",
                         remote_leader);
    int pair[] = {self, other, self}, first = peer_precedes(other, self);
    struct group *leaders =
        group_create_from_peers(local->errhandler_owner.session, 2, pair + first);
    /* `~tag` avoids the context of MPI_Comm_create_group with the same members and `tag`. */
    *leader_comm = comm_new_temporary(&local->errhandler_owner, parent_context, leaders, ~tag);
    return MPI_SUCCESS;
}

/* `remote` contains the other leader. It is NULL on non-leaders, and if the leader has an
 * `error`. */
static int connect_by_tag(int error, struct comm *local, int leader, struct group *remote,
                          int remote_leader, uint64_t parent_context, uint64_t tag,
                          struct comm **new_comm)
{
    if (leader < 0 || leader >= local->size)
        return error_new(MPI_ERR_RANK, "local_leader is %d, expected a value in [0, %d)", leader,
                         local->size);
    struct message_leader_channel leader_channel = {{exchange_by_message}, NULL};
    if (remote)
        error = create_leader_comm(local, remote, remote_leader, parent_context, tag,
                                   &leader_channel.comm);
    error = intercomm_connect(error, local, leader, &leader_channel.channel, new_comm);
    if (leader_channel.comm)
        comm_release(leader_channel.comm);
    return error;
}

int intercomm_create(struct comm *local, int leader, MPI_Comm peer_comm, int remote_leader, int tag,
                     struct comm **new_comm)
{
    TRY(comm_require_intra(local));
    struct comm *peer_object = local->rank == leader ? object_find(&comm_pool, peer_comm) : NULL;
    int error = local->rank == leader && !peer_object
                    ? error_new(MPI_ERR_COMM, "peer_comm is null, freed or not a communicator")
                    : MPI_SUCCESS;
    return connect_by_tag(error, local, leader, peer_object ? peer_object->remote_group : NULL,
                          remote_leader, peer_object ? peer_object->context : 0, tag, new_comm);
}

int intercomm_create_from_groups(struct group *local, int leader, MPI_Group remote,
                                 int remote_leader, const char *tag, struct info *info,
                                 struct errhandler *errhandler, struct comm **new_comm)
{
    struct comm *local_comm;
    TRY(comm_create_from_group(local, tag, NULL, errhandler, &local_comm));
    *new_comm = NULL;
    if (!local_comm)
        return MPI_SUCCESS;
    struct group *remote_group =
        local_comm->rank == leader ? object_find(&group_pool, remote) : NULL;
    int error = local_comm->rank == leader && !remote_group
                    ? error_new(MPI_ERR_GROUP, "remote_group is null, freed or not a group")
                    : MPI_SUCCESS;
    error = connect_by_tag(error, local_comm, leader, remote_group, remote_leader, 0,
                           hash_string(tag), new_comm);
    comm_release(local_comm);
    return error ? error : comm_set_info(*new_comm, info);
}

int intercomm_merge(struct comm *comm, int high, struct comm **new_comm)
{
    TRY(comm_require_inter(comm));
    bool high_flags[2] = {high != 0}; /* of the local and the remote leader */
    if (comm->rank == 0)
        TRY(comm_send_receive(comm, buffer_from_bytes(&high_flags[0], sizeof *high_flags), 0,
                              buffer_from_bytes(&high_flags[1], sizeof *high_flags), 0));
    TRY(coll_broadcast_bytes(comm->local_comm, high_flags, sizeof high_flags, 0));
    bool local_first = high_flags[0] == high_flags[1]
                           ? peer_precedes(group_get_peer(comm->local_group, 0),
                                           group_get_peer(comm->remote_group, 0))
                           : high_flags[1];
    struct group *merged;
    TRY(group_combine(local_first ? comm->local_group : comm->remote_group, GROUP_UNION,
                      local_first ? comm->remote_group : comm->local_group, &merged));
    *new_comm = comm_new_child(comm, merged, NULL);
    return MPI_SUCCESS;
}
