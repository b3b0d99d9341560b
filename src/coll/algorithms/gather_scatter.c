/* Gather, scatter and allgather algorithms. The linear ones send each block directly; the others
 * forward packed blocks. */
#include "coll/algorithms/algorithms.h"

#include <stdlib.h>

struct range get_rank_block(const struct builder *builder, int buffer_index, int rank)
{
    const struct schedule_key *key = builder->key;
    if (key->sizes)
        return builder_get_segment(builder, BUFFER_FIRST_BLOCK + rank, 0, key->sizes[rank]);
    if (!has_per_block_buffers(key))
        return builder_get_segment(builder, buffer_index, rank * key->bytes, key->bytes);
    bool follows_received = buffer_index == BUFFER_SEND && key->kind == COLL_ALLTOALLV;
    return make_whole_range(BUFFER_FIRST_BLOCK + (follows_received ? builder->node_map->size : 0) +
                            rank);
}

/* This rank's single block, or with MPI_IN_PLACE its block in the other buffer. */
static struct range get_local_block(const struct builder *builder, int buffer_index)
{
    const struct schedule_key *key = builder->key;
    int rank = builder->node_map->rank;
    if (key->in_place)
        return get_rank_block(builder, buffer_index == BUFFER_SEND ? BUFFER_RECEIVE : BUFFER_SEND,
                              rank);
    if (has_per_block_buffers(key) && !key->sizes)
        return make_whole_range(buffer_index);
    return builder_get_segment(builder, buffer_index, 0, get_block_bytes(key, rank));
}

/* All blocks, packed in node-map order so that each subgroup's are consecutive. */
struct packed_blocks {
    struct subgroup host, leaders;
    struct chunk_layout host_chunks, leader_chunks;
    int64_t *starts;
    int buffer_index; /* of the unpacked blocks */
};

/* Needs no scratch if this rank has all blocks in `buffer_index` in node-map order. */
static void packed_blocks_init(struct builder *builder, struct packed_blocks *packed,
                               int buffer_index, bool has_all_blocks)
{
    const struct node_map *node_map = builder->node_map;
    int64_t *starts = compute_block_offsets(builder, true);
    struct range all_blocks = make_range(buffer_index, 0, starts[node_map->size]);
    if (!has_all_blocks || node_map->ranks || builder->key->sizes)
        all_blocks = builder_add_scratch(builder, all_blocks);
    *packed =
        (struct packed_blocks){.host = subgroup_make_host(builder, builder->key->root),
                               .leaders = subgroup_make_leaders(builder, builder->key->root),
                               .host_chunks = {all_blocks, starts + node_map->local_first, NULL},
                               .leader_chunks = {all_blocks, starts, node_map->host_starts},
                               .starts = starts,
                               .buffer_index = buffer_index};
}

static struct range get_packed_block(const struct packed_blocks *packed, int rank)
{
    const int64_t *start =
        &packed->starts[node_map_get_position(packed->host.builder->node_map, rank)];
    return slice_range(packed->host_chunks.range, start[0], start[1] - start[0]);
}

/* Packs every block from BUFFER_SEND, or unpacks every block into BUFFER_RECEIVE. */
static void copy_packed_blocks(struct builder *builder, const struct packed_blocks *packed)
{
    for (int rank = 0; rank < builder->node_map->size; rank++) {
        struct range block = get_rank_block(builder, packed->buffer_index, rank);
        struct range packed_block = get_packed_block(packed, rank);
        if (packed->buffer_index == BUFFER_SEND)
            builder_add_copy(builder, packed_block, block);
        else
            builder_add_copy(builder, block, packed_block);
    }
}

static bool is_internode_leader(const struct packed_blocks *packed)
{
    return packed->leaders.size > 1 && subgroup_is_root(&packed->host);
}

void build_gather_tree(struct builder *builder)
{
    int rank = builder->node_map->rank;
    bool is_root = rank == builder->key->root;
    struct packed_blocks packed;
    packed_blocks_init(builder, &packed, BUFFER_RECEIVE, is_root);
    builder_add_copy(builder, get_packed_block(&packed, rank),
                     get_local_block(builder, BUFFER_SEND));
    subgroup_gather(&packed.host, &packed.host_chunks);
    if (is_internode_leader(&packed))
        subgroup_gather(&packed.leaders, &packed.leader_chunks);
    if (is_root)
        copy_packed_blocks(builder, &packed);
    free(packed.starts);
}

void build_gather_linear(struct builder *builder)
{
    int root = builder->key->root, size = builder->node_map->size;
    if (builder->node_map->rank != root) {
        builder_add_send(builder, get_local_block(builder, BUFFER_SEND), root, 0);
        return;
    }
    builder_add_copy(builder, get_rank_block(builder, BUFFER_RECEIVE, root),
                     get_local_block(builder, BUFFER_SEND));
    for (int distance = 1; distance < size; distance++) {
        int peer = (root + distance) % size;
        builder_add_receive(builder, get_rank_block(builder, BUFFER_RECEIVE, peer), peer, 0);
    }
}

void build_scatter_tree(struct builder *builder)
{
    int rank = builder->node_map->rank;
    bool is_root = rank == builder->key->root;
    struct packed_blocks packed;
    packed_blocks_init(builder, &packed, BUFFER_SEND, is_root);
    if (is_root)
        copy_packed_blocks(builder, &packed);
    if (is_internode_leader(&packed))
        subgroup_scatter(&packed.leaders, &packed.leader_chunks);
    subgroup_scatter(&packed.host, &packed.host_chunks);
    if (!builder->key->in_place)
        builder_add_copy(builder, get_local_block(builder, BUFFER_RECEIVE),
                         get_packed_block(&packed, rank));
    free(packed.starts);
}

void build_scatter_linear(struct builder *builder)
{
    int root = builder->key->root, rank = builder->node_map->rank;
    int size = builder->node_map->size;
    if (rank != root) {
        builder_add_receive(builder, get_local_block(builder, BUFFER_RECEIVE), root,
                            (rank - root + size) % size - 1);
        return;
    }
    for (int distance = 1; distance < size; distance++) {
        int peer = (root + distance) % size;
        builder_add_send(builder, get_rank_block(builder, BUFFER_SEND, peer), peer, distance - 1);
    }
    builder_add_copy(builder, get_local_block(builder, BUFFER_RECEIVE),
                     get_rank_block(builder, BUFFER_SEND, root));
}

void build_allgather_packed(struct builder *builder)
{
    struct packed_blocks packed;
    packed_blocks_init(builder, &packed, BUFFER_RECEIVE, true);
    builder_add_copy(builder, get_packed_block(&packed, builder->node_map->rank),
                     get_local_block(builder, BUFFER_SEND));
    if (packed.leaders.size == 1) {
        subgroup_allgather(&packed.host, &packed.host_chunks, false);
    } else {
        subgroup_gather(&packed.host, &packed.host_chunks);
        if (is_internode_leader(&packed))
            subgroup_allgather(&packed.leaders, &packed.leader_chunks, false);
        subgroup_broadcast(&packed.host, packed.host_chunks.range);
    }
    copy_packed_blocks(builder, &packed);
    free(packed.starts);
}

void build_allgather_linear(struct builder *builder)
{
    int rank = builder->node_map->rank, size = builder->node_map->size;
    struct range local_block = get_local_block(builder, BUFFER_SEND);
    for (int distance = 1; distance < size; distance++)
        builder_add_send(builder, local_block, (rank + distance) % size, 0);
    builder_add_copy(builder, get_rank_block(builder, BUFFER_RECEIVE, rank), local_block);
    for (int distance = 1; distance < size; distance++) {
        int peer = (rank - distance + size) % size;
        builder_add_receive(builder, get_rank_block(builder, BUFFER_RECEIVE, peer), peer, 0);
    }
}
