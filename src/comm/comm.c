/* Communicator lifetime: creation, freeing, disconnecting and reclaiming at finalization. */
#include "coll/coll.h"
#include "comm/api.h"
#include "core/attribute.h"
#include "core/errhandler.h"
#include "progress/context_table.h"
#include "pt2pt/message.h"
#include "pt2pt/protocol/context_close.h"
#include "pt2pt/protocol/unexpected.h"
#include "transport/dynamic/dynamic_peer.h"

#include <stdlib.h>

struct comm_storage {
    struct comm comm;
    struct comm_internal internal;
};

static struct comm_storage world_storage, self_storage;

/* The last request may call this with a VCI lock held, so it never blocks or runs user
 * callbacks. */
static void destroy_comm(struct object *object)
{
    struct comm *comm = (struct comm *)object;
    vci_lock(comm->vci);
    context_close(comm);
    context_table_remove(comm);
    unexpected_discard_unreceivable(comm->vci, comm->context);
    vci_unlock(comm->vci);
    coll_state_destroy(comm);
    topology_release(comm->details->topology);
    attributes_free(&comm->details->attributes);
    object_release(comm->details->hints);
    free(comm->details->name);
    if (comm->local_comm)
        comm_release(comm->local_comm);
    if (comm->details->agree_comm)
        comm_release(comm->details->agree_comm);
    group_count_dynamic_peers(comm->remote_group, dynamic_peer_add_comm_count, -1);
    object_release(comm->local_group);
    object_release(comm->remote_group);
    errhandler_owner_destroy(&comm->errhandler_owner);
}

struct object_pool comm_pool = {
    .kind = OBJECT_COMM, .object_size = sizeof(struct comm_storage), .destroy = destroy_comm};

/* See context_table_add() for `revoke_context`. */
static struct comm *init_comm(struct comm_storage *storage, uint64_t context,
                              uint64_t revoke_context, struct group *local, struct group *remote)
{
    struct comm *comm = &storage->comm;
    comm->details = &storage->internal;
    comm->context = context;
    comm->vci = context_get_vci(context);
    comm->rank = local->rank;
    comm->size = local->size;
    comm->local_group = local;
    comm->remote_group = remote ? remote : object_retain(local);
    comm->remote_size = comm->remote_group->size;
    group_count_dynamic_peers(comm->remote_group, dynamic_peer_add_comm_count, 1);
    if (remote) /* child 0 uses the same VCI */
        comm->local_comm =
            comm_new(&comm->errhandler_owner,
                     context_derive(context, 0, peer_compute_hash(group_get_peer(local, 0))),
                     object_retain(local), NULL);
    vci_lock(comm->vci);
    context_table_add(comm, revoke_context);
    vci_unlock(comm->vci);
    return comm;
}

static struct comm_storage *allocate_comm(struct errhandler_owner *parent)
{
    struct comm_storage *storage = object_new(&comm_pool);
    errhandler_owner_inherit(&storage->comm.errhandler_owner, parent);
    return storage;
}

struct comm *comm_new(struct errhandler_owner *parent, uint64_t context, struct group *local,
                      struct group *remote)
{
    return init_comm(allocate_comm(parent), context, context, local, remote);
}

struct comm *comm_new_temporary(struct errhandler_owner *parent, uint64_t parent_context,
                                struct group *group, uint64_t tag)
{
    uint64_t context =
        context_derive(parent_context, 0, hash_mix64(tag) + group_compute_hash(group));
    return init_comm(allocate_comm(parent), context, parent_context, group, NULL);
}

struct comm *comm_new_child(struct comm *parent, struct group *local, struct group *remote)
{
    uint64_t child_number = ++parent->details->child_count;
    if (local->rank == MPI_UNDEFINED || (remote && remote->size == 0)) {
        object_release(local);
        object_release(remote);
        return NULL;
    }
    /* Siblings have different leaders, and both groups of an intercommunicator get the same sum. */
    uint64_t leaders_hash = peer_compute_hash(group_get_peer(local, 0)) +
                            (remote ? peer_compute_hash(group_get_peer(remote, 0)) : 0);
    return comm_new(&parent->errhandler_owner,
                    context_derive(parent->context, child_number, leaders_hash), local, remote);
}

int comm_free(struct comm *comm)
{
    if (object_is_predefined(comm))
        return error_new(MPI_ERR_COMM, "MPI_COMM_WORLD and MPI_COMM_SELF cannot be freed");
    TRY(attributes_delete(&comm->details->attributes, comm));
    bsend_buffer_drop(&comm->bsend_buffer);
    vci_lock(comm->vci);
    comm->is_freed = true;
    unexpected_discard_unreceivable(comm->vci, comm->context);
    vci_unlock(comm->vci);
    store_relaxed(&comm->errhandler_owner.object.user_handle_count, 0);
    comm_release(comm);
    dynamic_peers_release_unused();
    return MPI_SUCCESS;
}

static int synchronize_members(struct comm *comm)
{
    TRY(coll_barrier(comm_is_inter(comm) ? comm->local_comm : comm));
    if (comm_is_inter(comm))
        TRY(intercomm_exchange(comm, buffer_from_bytes(&(char){0}, 1),
                               buffer_from_bytes(&(char){0}, 1)));
    return MPI_SUCCESS;
}

/* The barrier comes first, so that receives are flushed only after all ranks' sends have left. */
int comm_disconnect(struct comm *comm)
{
    if (object_is_predefined(comm))
        return comm_free(comm);
    TRY(attributes_delete(&comm->details->attributes, comm));
    pt2pt_drain_comm(comm);
    bsend_buffer_drop(&comm->bsend_buffer);
    int error = synchronize_members(comm);
    if (error && !comm_check_revoked(comm))
        return error;
    pt2pt_flush_comm(comm);
    return comm_free(comm);
}

static void init_predefined_comm(struct comm_storage *storage, MPI_Comm handle, const char *name,
                                 struct group *group, struct errhandler *errhandler)
{
    *storage = (struct comm_storage){.internal.name = duplicate_string(name)};
    uint64_t root = job.id * VCI_COUNT * CONTEXT_OFFSET_COUNT; /* on the first VCI */
    uint64_t context = context_derive(root, 0, hash_string(name) + group_get_peer(group, 0));
    errhandler_owner_init(&storage->comm.errhandler_owner, group->session, errhandler);
    struct comm *comm = init_comm(storage, context, context, group, NULL);
    object_predefine(comm, OBJECT_COMM, handle);
}

void comm_init_predefined(struct session *session, struct errhandler *errhandler)
{
    init_predefined_comm(&world_storage, MPI_COMM_WORLD, "MPI_COMM_WORLD",
                         group_create_from_range(session, job.size, 0, 1), errhandler);
    init_predefined_comm(&self_storage, MPI_COMM_SELF, "MPI_COMM_SELF",
                         group_create_from_range(session, 1, peer_self(), 1), errhandler);
}

int comm_delete_predefined_attributes(void)
{
    int self_error = attributes_delete(&self_storage.internal.attributes, &self_storage);
    int world_error = attributes_delete(&world_storage.internal.attributes, &world_storage);
    return self_error ? self_error : world_error;
}

static void for_each_comm(void (*visit)(struct object *object, void *session),
                          struct session *session)
{
    pool_for_each(&comm_pool, visit, session);
    visit(&world_storage.comm.errhandler_owner.object, session);
    visit(&self_storage.comm.errhandler_owner.object, session);
}

static void detach_send_buffer(struct object *object, void *session)
{
    struct comm *comm = (struct comm *)object;
    if (comm->errhandler_owner.session == session)
        bsend_buffer_drop(&comm->bsend_buffer);
}

void comm_detach_session_send_buffers(struct session *session)
{
    for_each_comm(detach_send_buffer, session);
}

static void reclaim_comm(struct object *object, void *session)
{
    struct comm *comm = (struct comm *)object;
    if (comm->errhandler_owner.session != session)
        return;
    if (object_is_predefined(comm)) {
        object_predefine(NULL, OBJECT_COMM, object_get_handle(comm));
        destroy_comm(object);
        comm->errhandler_owner.session = NULL;
    } else {
        object_free_all_handles(object);
    }
}

static void reclaim_group(struct object *object, void *session)
{
    if (((struct group *)object)->session == session)
        object_free_all_handles(object);
}

void comm_reclaim_session(struct session *session)
{
    for_each_comm(reclaim_comm, session);
    pool_for_each(&group_pool, reclaim_group, session);
}

void comm_finalize(void)
{
    coll_finalize();
    pool_trim(&comm_pool);
    pool_trim(&group_pool);
}
