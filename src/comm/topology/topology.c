/* Storage and reference counting common to all topology kinds. */
#include "comm/topology/topology.h"

#include <stdlib.h>

struct topology *topology_new(int kind, int64_t capacity)
{
    struct topology *topology = allocate(1, sizeof *topology + capacity * sizeof(int));
    topology->kind = kind;
    return topology;
}

int *topology_append_array(struct topology *topology, const int *values, int count)
{
    int *array = topology->storage + topology->storage_used;
    topology->storage_used += count;
    if (values)
        topology_copy_array(array, count, values, count);
    return array;
}

void topology_copy_array(int *destination, int capacity, const int *source, int count)
{
    for (int i = 0; i < count && i < capacity; i++)
        destination[i] = source[i];
}

void topology_attach(struct comm *comm, struct topology *topology)
{
    if (!topology)
        return;
    atomic_fetch_add(&topology->reference_count, 1);
    comm->details->topology = topology;
    coll_set_neighbors(comm, &topology->neighbors);
}

void topology_release(struct topology *topology)
{
    if (topology && atomic_fetch_sub(&topology->reference_count, 1) == 1)
        free(topology);
}

int topology_get_kind(const struct comm *comm)
{
    return comm->details->topology ? comm->details->topology->kind : MPI_UNDEFINED;
}

int topology_get_checked(const struct comm *comm, int kind, const struct topology **topology)
{
    *topology = comm->details->topology;
    if (topology_get_kind(comm) == kind)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_TOPOLOGY, "the communicator has no %s topology",
                     kind == MPI_CART    ? "Cartesian"
                     : kind == MPI_GRAPH ? "graph"
                                         : "distributed graph");
}

struct comm *comm_create_from_first_ranks(struct comm *comm, int size)
{
    struct group *group = comm->local_group;
    if (size == group->size)
        return comm_dup_private(comm);
    return comm_new_child(
        comm,
        group->peers ? group_create_from_peers(group->session, size, group->peers)
                     : group_create_from_range(group->session, size, group->first, group->stride),
        NULL);
}
