/* The handshake that joins two groups into an intercommunicator. Within one job it takes one
 * exchange between the leaders. Across jobs two more follow: every member's business card, and
 * whether every member could use them. An error on any member reaches both groups. */
#include "coll/coll.h"
#include "coll/error_allreduce.h"
#include "comm/comm_internal.h"
#include "transport/dynamic/dynamic_peer.h"

#include <stdlib.h>

struct group_handshake {
    struct comm *local;
    int leader;
    struct leader_channel *channel;
    struct byte_buffer received; /* the remote leader's last message */
};

/* Followed by the members' world ranks, if all belong to one job. */
struct group_hello {
    uint64_t context;
    uint64_t job;  /* 0 if there are several */
    uint64_t host; /* 0 if there are several */
    int64_t size;
};

/* Starts each message between leaders; followed by the payload or by an error string. */
struct leader_message_header {
    uint32_t protocol_version;
    int32_t error_class;
};

/* Increment it with any change to what jobs exchange, here or through shared memory. */
enum { GROUP_PROTOCOL_VERSION = 0x54750002 };

static void append_message_header(struct byte_buffer *message, int error)
{
    char string[MPI_MAX_ERROR_STRING];
    byte_buffer_append(
        message, &(struct leader_message_header){GROUP_PROTOCOL_VERSION, error_get_class(error)},
        sizeof(struct leader_message_header));
    if (error)
        byte_buffer_append(message, string, (size_t)error_get_message(error, string));
}

static int parse_message_header(struct byte_buffer *message)
{
    struct leader_message_header header = {0};
    if (byte_buffer_size(message) >= sizeof header)
        memcpy(&header, byte_buffer_front(message), sizeof header);
    if (header.protocol_version != GROUP_PROTOCOL_VERSION)
        return error_new(MPI_ERR_OTHER, "the remote group does not run this version of Tutti");
    byte_buffer_consume(message, sizeof header);
    if (!header.error_class)
        return MPI_SUCCESS;
    return error_new(error_get_class(header.error_class), "%.*s", (int)byte_buffer_size(message),
                     byte_buffer_front(message));
}

static int broadcast_message(struct comm *comm, struct byte_buffer *message, int root)
{
    int64_t size = (int64_t)byte_buffer_size(message);
    TRY(coll_broadcast_bytes(comm, &size, sizeof size, root));
    if (comm->rank != root) {
        byte_buffer_reserve(message, (size_t)size);
        message->end += (size_t)size;
    }
    return coll_broadcast_bytes(comm, byte_buffer_front(message), size, root);
}

/* Collective: every member receives the remote leader's message. `error`, `content` and `size` are
 * significant only at the leader. */
static int exchange_and_broadcast(struct group_handshake *handshake, int error, const void *content,
                                  size_t size, bool is_last)
{
    struct byte_buffer out = {0}, *received = &handshake->received;
    byte_buffer_free(received);
    if (handshake->local->rank == handshake->leader) {
        append_message_header(&out, error);
        byte_buffer_append(&out, content, error ? 0 : size);
        int channel_error = handshake->channel
                                ? handshake->channel->exchange(handshake->channel, &out, received,
                                                               is_last && !error)
                                : MPI_SUCCESS;
        if (error || channel_error) {
            byte_buffer_free(received);
            append_message_header(received, error ? error : channel_error);
        }
        byte_buffer_free(&out);
    }
    TRY(broadcast_message(handshake->local, received, handshake->leader));
    return parse_message_header(received);
}

static int make_malformed_error(void)
{
    return error_new(MPI_ERR_OTHER, "malformed handshake message from the remote leader");
}

static int exchange_hellos(struct group_handshake *handshake, int error,
                           struct group_hello *local_hello, struct group_hello *remote_hello)
{
    const struct group *group = handshake->local->local_group;
    struct byte_buffer out = {0};
    *local_hello =
        (struct group_hello){.job = group->has_dynamic_peers ? 0 : job.id, .size = group->size};
    if (group->rank == handshake->leader) {
        local_hello->context = context_create_unique();
        local_hello->host = coll_get_host_count(handshake->local) == 1 ? job_get_host_id() : 0;
        byte_buffer_append(&out, local_hello, sizeof *local_hello);
        for (int rank = 0; local_hello->job && rank < group->size; rank++)
            byte_buffer_append(&out, &(int){group_get_peer(group, rank)}, sizeof(int));
    }
    error = exchange_and_broadcast(handshake, error, byte_buffer_front(&out),
                                   byte_buffer_size(&out), false);
    byte_buffer_free(&out);
    TRY(error);
    TRY(coll_broadcast_bytes(handshake->local, local_hello, sizeof *local_hello,
                             handshake->leader));
    if (byte_buffer_size(&handshake->received) < sizeof *remote_hello)
        return make_malformed_error();
    memcpy(remote_hello, byte_buffer_front(&handshake->received), sizeof *remote_hello);
    byte_buffer_consume(&handshake->received, sizeof *remote_hello);
    return remote_hello->size > 0 && remote_hello->size <= INT_MAX ? MPI_SUCCESS
                                                                   : make_malformed_error();
}

static int check_disjoint(struct comm *local, int rank, int peer)
{
    if (peer == NO_PEER || group_get_rank(local->local_group, peer) == MPI_UNDEFINED)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_COMM, "rank %d of the remote group is also in the local group", rank);
}

static int resolve_same_job_group(struct group_handshake *handshake, int size,
                                  struct group **remote)
{
    const int *peers = (const int *)byte_buffer_front(&handshake->received);
    if (byte_buffer_size(&handshake->received) != size * sizeof *peers)
        return make_malformed_error();
    for (int rank = 0; rank < size; rank++)
        TRY(check_disjoint(handshake->local, rank, peers[rank]));
    *remote = group_create_from_peers(handshake->local->errhandler_owner.session, size, peers);
    return MPI_SUCCESS;
}

/* All records of a group have the same length, which fits the longest address. */
struct member_record {
    struct business_card business_card;
    struct modex_address address;
};

enum { MIN_MEMBER_RECORD_BYTES = offsetof(struct member_record, address.bytes) };

static int exchange_business_cards(struct group_handshake *handshake, bool needs_network)
{
    struct comm *local = handshake->local;
    struct member_record *local_record = allocate(1, sizeof *local_record);
    business_card_fill(&local_record->business_card);
    int error =
        needs_network
            ? error_allreduce_code(local, network_transport->get_address(&local_record->address))
            : MPI_SUCCESS;
    int length = (int)round_up(MIN_MEMBER_RECORD_BYTES + (int64_t)local_record->address.size,
                               alignof(struct member_record));
    if (needs_network && !error)
        error = coll_allreduce_values(local, &length, 1, MPI_INT, MPI_MAX);
    char *all_records = allocate(local->size, length);
    if (!error)
        error = coll_allgather_bytes(local, local_record, length, all_records);
    for (int rank = 0; rank < local->size && !error; rank++) {
        const struct business_card *business_card =
            (const struct business_card *)(all_records + (size_t)rank * length);
        if (business_card->name.job == job.id)
            dynamic_peers_record_host(business_card);
    }
    error =
        exchange_and_broadcast(handshake, error, all_records, (size_t)local->size * length, false);
    free(all_records);
    free(local_record);
    return error;
}

static int register_remote_member(struct comm *local, int rank, const struct member_record *member,
                                  int *peer)
{
    const struct business_card *business_card = &member->business_card;
    *peer = peer_find_by_name(business_card->name);
    TRY(check_disjoint(local, rank, *peer));
    if (business_card->local_rank < 0 || business_card->local_rank >= business_card->local_size ||
        member->address.size > MAX_MODEX_ADDRESS_SIZE ||
        (business_card->name.job == job.id && *peer == NO_PEER))
        return make_malformed_error();
    if (business_card->name.job != job.id)
        return dynamic_peer_attach(business_card, &member->address, peer);
    dynamic_peers_record_host(business_card);
    return MPI_SUCCESS;
}

static int connect_remote_job_group(struct group_handshake *handshake, int size, bool needs_network,
                                    struct group **remote)
{
    struct comm *local = handshake->local;
    dynamic_peers_release_unused();
    TRY(exchange_business_cards(handshake, needs_network));
    size_t length = byte_buffer_size(&handshake->received) / size;
    if (length < MIN_MEMBER_RECORD_BYTES || length > sizeof(struct member_record))
        return make_malformed_error();
    int *peers = allocate(size, sizeof *peers), registered_count = 0, error = MPI_SUCCESS;
    for (struct member_record member; registered_count < size && !error;
         registered_count += !error) {
        memcpy(&member, byte_buffer_front(&handshake->received) + registered_count * length,
               length);
        error = register_remote_member(local, registered_count, &member, &peers[registered_count]);
    }
    error = exchange_and_broadcast(handshake, error_allreduce_code(local, error), NULL, 0, true);
    if (!error)
        *remote = group_create_from_peers(local->errhandler_owner.session, size, peers);
    for (int rank = 0; rank < registered_count; rank++) {
        if (!peer_is_dynamic(peers[rank]))
            continue;
        (error ? dynamic_peer_abort_attach : dynamic_peer_confirm_attach)(peers[rank]);
        dynamic_peer_add_group_count(peers[rank], -1);
    }
    free(peers);
    return error;
}

int intercomm_connect(int error, struct comm *local, int leader, struct leader_channel *channel,
                      struct comm **new_comm)
{
    struct group_handshake handshake = {local, leader, error ? NULL : channel, {0}};
    struct group_hello local_hello, remote_hello = {0};
    struct group *remote = NULL;
    error = exchange_hellos(&handshake, error, &local_hello, &remote_hello);
    if (!error && local_hello.job && local_hello.job == remote_hello.job)
        error = resolve_same_job_group(&handshake, (int)remote_hello.size, &remote);
    else if (!error)
        error = connect_remote_job_group(&handshake, (int)remote_hello.size,
                                         !local_hello.host || local_hello.host != remote_hello.host,
                                         &remote);
    byte_buffer_free(&handshake.received);
    TRY(error);
    *new_comm = comm_new(&local->errhandler_owner,
                         local_hello.context < remote_hello.context ? local_hello.context
                                                                    : remote_hello.context,
                         object_retain(local->local_group), remote);
    return MPI_SUCCESS;
}
