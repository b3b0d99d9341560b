/* Communicator constructors: duplicate, split, and create from a group. */
#include "comm/api.h"
#include "comm/group_api.h"
#include "core/attribute.h"
#include "core/errhandler.h"

#include <stdlib.h>

struct comm *comm_dup_private(struct comm *comm)
{
    return comm_new_child(comm, object_retain(comm->local_group),
                          comm_is_inter(comm) ? object_retain(comm->remote_group) : NULL);
}

struct request *comm_create_completed_request(struct comm *comm)
{
    static const struct request_ops ops = {0};
    vci_lock(comm->vci);
    struct request *request = request_new(comm, &ops);
    request_complete(request, MPI_SUCCESS);
    vci_unlock(comm->vci);
    return request;
}

int comm_dup(struct comm *comm, struct info *info, struct comm **new_comm, struct request **request)
{
    TRY(comm_check_revoked(comm));
    struct comm *duplicate = comm_dup_private(comm);
    topology_attach(duplicate, comm->details->topology);
    int error = attributes_copy(&comm->details->attributes, comm, &duplicate->details->attributes);
    if (error) {
        object_publish(duplicate); /* the delete callbacks of the copied attributes need a handle */
        attributes_delete(&duplicate->details->attributes, duplicate);
        object_free_handle(duplicate);
        return error;
    }
    *new_comm = duplicate;
    if (request)
        *request = comm_create_completed_request(comm);
    return comm_set_info(duplicate, info);
}

struct split_member {
    int key, rank;
};

static int compare_split_members(const void *left, const void *right)
{
    const struct split_member *first = left, *second = right;
    return first->key != second->key ? (first->key < second->key ? -1 : 1)
                                     : first->rank - second->rank;
}

static struct group *create_color_group(struct group *group, const struct split_args *split_args,
                                        int color)
{
    struct split_member *members = allocate(group->size, sizeof *members + sizeof(int));
    int size = 0, *peers = (int *)(members + group->size);
    for (int rank = 0; rank < group->size && color != MPI_UNDEFINED; rank++)
        if (split_args[rank].color == color)
            members[size++] = (struct split_member){split_args[rank].key, rank};
    qsort(members, size, sizeof *members, compare_split_members);
    for (int i = 0; i < size; i++)
        peers[i] = group_get_peer(group, members[i].rank);
    struct group *color_group = group_create_from_peers(group->session, size, peers);
    free(members);
    return color_group;
}

struct comm *comm_create_from_split_args(struct comm *comm, const struct split_args *split_args)
{
    int color = split_args[comm->rank].color;
    return comm_new_child(
        comm, create_color_group(comm->local_group, split_args, color),
        comm_is_inter(comm) ? create_color_group(comm->remote_group, split_args + comm->size, color)
                            : NULL);
}

int comm_split(struct comm *comm, int color, int key, struct comm **new_comm)
{
    if (color < 0 && color != MPI_UNDEFINED)
        return error_new(MPI_ERR_ARG, "color is %d, expected MPI_UNDEFINED or at least 0", color);
    void *all_args;
    int error = comm_allgather_records(comm, &(struct split_args){color, key},
                                       sizeof(struct split_args), &all_args);
    if (!error)
        *new_comm = comm_create_from_split_args(comm, all_args);
    free(all_args);
    return error;
}

static int check_subgroup(struct comm *comm, struct group *group)
{
    int non_member = group_find_non_member(group, comm->local_group);
    if (non_member != MPI_UNDEFINED)
        return error_new(MPI_ERR_GROUP, "rank %d of group is not a member of comm", non_member);
    if (group->size > 0 && group->session != comm->errhandler_owner.session)
        return error_new(MPI_ERR_GROUP, "group and comm belong to different sessions");
    return MPI_SUCCESS;
}

int comm_create(struct comm *comm, struct group *group, struct comm **new_comm)
{
    TRY(comm_check_revoked(comm));
    int error = check_subgroup(comm, group);
    if (error) {
        /* Members with valid groups do not see this error, so keep the child count equal to
         * theirs. */
        comm->details->child_count++;
        return error;
    }
    if (comm_is_inter(comm))
        return comm_split(comm, group->rank == MPI_UNDEFINED ? MPI_UNDEFINED : 0, group->rank,
                          new_comm);
    *new_comm = comm_new_child(comm, object_retain(group), NULL);
    return MPI_SUCCESS;
}

/* Broadcasts rank 0's `*context` over a binomial tree. A collective would leave state tied to the
 * temporary context. */
static int broadcast_context(struct comm *comm, uint64_t *context)
{
    struct buffer buffer = buffer_from_bytes(context, sizeof *context);
    for (int64_t distance = 1; distance < comm->size; distance *= 2) {
        bool is_sender = comm->rank < distance && comm->rank + distance < comm->size;
        bool is_receiver = comm->rank >= distance && comm->rank < 2 * distance;
        TRY(comm_send_receive(comm, buffer, is_sender ? comm->rank + (int)distance : MPI_PROC_NULL,
                              buffer, is_receiver ? comm->rank - (int)distance : MPI_PROC_NULL));
    }
    return MPI_SUCCESS;
}

/* Rank 0 distributes a unique context over a communicator from comm_new_temporary(). */
static int create_from_tagged_group(struct errhandler_owner *parent, uint64_t parent_context,
                                    struct group *group, uint64_t tag, struct comm **new_comm)
{
    *new_comm = NULL;
    if (group->rank == MPI_UNDEFINED)
        return MPI_SUCCESS;
    struct comm *temporary_comm =
        comm_new_temporary(parent, parent_context, object_retain(group), tag);
    uint64_t context = context_create_unique();
    int error = broadcast_context(temporary_comm, &context);
    comm_release(temporary_comm);
    if (!error)
        *new_comm = comm_new(parent, context, object_retain(group), NULL);
    return error;
}

int comm_create_group(struct comm *comm, struct group *group, int tag, struct comm **new_comm)
{
    TRY(comm_require_intra(comm));
    TRY(check_subgroup(comm, group));
    TRY(comm_check_revoked(comm));
    return create_from_tagged_group(&comm->errhandler_owner, comm->context, group, tag, new_comm);
}

int comm_create_from_group(struct group *group, const char *tag, struct info *info,
                           struct errhandler *errhandler, struct comm **new_comm)
{
    TRY(errhandler_check(errhandler, OBJECT_COMM));
    if (strlen(tag) >= MPI_MAX_STRINGTAG_LEN)
        return error_new(MPI_ERR_ARG, "stringtag has %zu characters, expected at most %d",
                         strlen(tag), MPI_MAX_STRINGTAG_LEN - 1);
    struct errhandler_owner parent = {.errhandler = errhandler, .session = group->session};
    TRY(create_from_tagged_group(&parent, 0, group, hash_string(tag), new_comm));
    return comm_set_info(*new_comm, info);
}
