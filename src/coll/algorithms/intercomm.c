/* Algorithms on intercommunicators. Vectors cross between the groups once, through their leaders
 * (rank 0); blocks are sent directly. There is one iteration, since ranks that pass MPI_PROC_NULL
 * as the root do not know the length. Gathers, scatters and all-to-alls have one buffer per
 * block. */
#include "coll/algorithms/algorithms.h"

#include <stdlib.h>

static void exchange_between_leaders(struct builder *builder, struct range destination,
                                     struct range source)
{
    if (builder->node_map->rank == 0) {
        builder_add_send(builder, source, 0, REMOTE_GROUP);
        builder_add_receive(builder, destination, 0, REMOTE_GROUP);
    }
}

/* Returns the range that holds the group's result on rank 0. */
static struct range reduce_to_leader(struct builder *builder, int64_t bytes)
{
    struct range in = make_range(BUFFER_SEND, 0, bytes);
    struct range total = builder->node_map->rank == 0 ? builder_add_scratch(builder, in) : in;
    add_reduce(builder, total, in, 0);
    return total;
}

static void build_intercomm_reduce_scatter(struct builder *builder)
{
    struct subgroup all = subgroup_make_all(builder, 0);
    int64_t *starts = compute_block_offsets(builder, false);
    struct range total = reduce_to_leader(builder, starts[all.size]);
    struct chunk_layout results = {builder_add_scratch(builder, total), starts, NULL};
    exchange_between_leaders(builder, results.range, total);
    subgroup_scatter(&all, &results);
    struct range local_chunk = subgroup_get_local_chunk(&all, &results);
    builder_add_copy(builder, make_range(BUFFER_RECEIVE, 0, local_chunk.bytes), local_chunk);
    free(starts);
}

static void build_intercomm_allgather(struct builder *builder)
{
    const struct schedule_key *key = builder->key;
    struct subgroup all = subgroup_make_all(builder, 0);
    int64_t *starts = allocate((size_t)all.size + 1, sizeof *starts);
    for (int rank = 0; rank <= all.size; rank++)
        starts[rank] = rank * key->unit_bytes;
    struct chunk_layout local_blocks = {
        builder_add_scratch(builder, make_range(BUFFER_SEND, 0, starts[all.size])), starts, NULL};
    struct range remote_blocks =
        make_range(BUFFER_RECEIVE, 0, builder->node_map->remote_size * key->bytes);
    builder_add_copy(builder, subgroup_get_local_chunk(&all, &local_blocks),
                     make_range(BUFFER_SEND, 0, key->unit_bytes));
    subgroup_gather(&all, &local_blocks);
    exchange_between_leaders(builder, remote_blocks, local_blocks.range);
    add_broadcast(builder, remote_blocks, 0);
    free(starts);
}

/* Sends each remote rank BUFFER_SEND, or else buffer `buffer_index` + that rank. */
static void send_to_remote_ranks(struct builder *builder, int buffer_index)
{
    int count = builder->node_map->remote_size;
    for (int i = 0; i < count; i++) {
        int peer = (builder->node_map->rank + i) % count;
        int source = buffer_index == BUFFER_SEND ? buffer_index : buffer_index + peer;
        builder_add_send(builder, make_whole_range(source), peer, REMOTE_GROUP);
    }
}

static void receive_from_remote_ranks(struct builder *builder)
{
    for (int peer = 0; peer < builder->node_map->remote_size; peer++)
        builder_add_receive(builder, make_whole_range(BUFFER_FIRST_BLOCK + peer), peer,
                            REMOTE_GROUP);
}

static void build_as_root(struct builder *builder)
{
    struct range vector = make_range(BUFFER_RECEIVE, 0, builder->key->bytes);
    switch (builder->key->kind) {
    case COLL_BROADCAST:
        builder_add_send(builder, vector, 0, REMOTE_GROUP);
        break;
    case COLL_REDUCE:
        builder_add_receive(builder, vector, 0, REMOTE_GROUP);
        break;
    case COLL_GATHERV:
        receive_from_remote_ranks(builder);
        break;
    default:
        send_to_remote_ranks(builder, BUFFER_FIRST_BLOCK);
    }
}

static void build_as_non_root(struct builder *builder)
{
    const struct schedule_key *key = builder->key;
    bool is_leader = builder->node_map->rank == 0;
    struct range vector = make_range(BUFFER_RECEIVE, 0, key->bytes);
    switch (key->kind) {
    case COLL_BROADCAST:
        if (is_leader)
            builder_add_receive(builder, vector, key->root, REMOTE_GROUP);
        add_broadcast(builder, vector, 0);
        break;
    case COLL_REDUCE:
        vector = reduce_to_leader(builder, key->bytes);
        if (is_leader)
            builder_add_send(builder, vector, key->root, REMOTE_GROUP);
        break;
    case COLL_BARRIER:
    case COLL_ALLREDUCE:
        exchange_between_leaders(builder, vector, reduce_to_leader(builder, key->bytes));
        add_broadcast(builder, vector, 0);
        break;
    case COLL_REDUCE_SCATTER_BLOCK:
    case COLL_REDUCE_SCATTER:
        build_intercomm_reduce_scatter(builder);
        break;
    case COLL_GATHERV:
        builder_add_send(builder, make_whole_range(BUFFER_SEND), key->root, REMOTE_GROUP);
        break;
    case COLL_SCATTERV:
        builder_add_receive(builder, make_whole_range(BUFFER_RECEIVE), key->root, REMOTE_GROUP);
        break;
    case COLL_ALLGATHER:
        build_intercomm_allgather(builder);
        break;
    default:
        send_to_remote_ranks(builder, key->kind == COLL_ALLGATHERV
                                          ? BUFFER_SEND
                                          : BUFFER_FIRST_BLOCK + builder->node_map->remote_size);
        receive_from_remote_ranks(builder);
    }
}

void build_intercomm(struct builder *builder)
{
    if (builder->key->root == MPI_ROOT)
        build_as_root(builder);
    else if (builder->key->root != MPI_PROC_NULL)
        build_as_non_root(builder);
}
