/* Algorithm selection: maps a schedule key to its algorithm and its segment size. Choices depend
 * only on byte counts, thresholds and the node map, never on a rank's own counts, datatypes or
 * buffers, so that all ranks choose alike. */
#include "coll/algorithms/algorithms.h"

#include "core/cvar.h"

/* The maximum segment size if one rank sends `copies` segments per iteration. */
static int64_t get_segment_limit(const struct builder *builder, int copies)
{
    const struct node_map *node_map = builder->node_map;
    if (node_map->host_count == node_map->size)
        return CVAR_VALUE(coll_internode_segment_bytes);
    if (node_map->host_count > 1)
        return CVAR_VALUE(coll_hierarchical_segment_bytes);
    if (node_map->size == 2)
        return CVAR_VALUE(coll_pair_segment_bytes);
    return min64(CVAR_VALUE(coll_intranode_segment_bytes),
                 SLOT_BYTES_PER_ITERATION / 2 / min64(copies, COLL_SLOT_COUNT));
}

/* The segment limit for one-way traffic, where small segments overlap sender and receiver. */
static int64_t get_pipeline_limit(const struct builder *builder)
{
    int64_t limit = get_segment_limit(builder, 1);
    return builder->node_map->host_count > 1
               ? limit
               : min64(limit,
                       max64(builder->key->bytes / 4, CVAR_VALUE(coll_pipeline_segment_bytes)));
}

/* Adds a size-dependent `choice` to the pattern hash, so that ranks that disagree detect it. */
static bool record_choice(struct builder *builder, bool choice)
{
    builder->choice_bits = builder->choice_bits * 2 + choice;
    return choice;
}

/* Splitting gives each rank an equal share of the work, at the cost of more rounds. It gains
 * nothing for two ranks. */
bool should_split_reduction(const struct subgroup *subgroup, int64_t bytes)
{
    bool on_host = subgroup->builder->node_map->host_count == 1 || subgroup->kind == SUBGROUP_HOST;
    return subgroup->size > 2 &&
           bytes > (on_host ? CVAR_VALUE(coll_intranode_split_bytes)
                            : CVAR_VALUE(coll_internode_split_bytes)) &&
           (subgroup_is_flat(subgroup) || !subgroup->builder->key->is_noncommutative);
}

bool should_split_broadcast(const struct subgroup *leaders, int64_t bytes)
{
    return record_choice(leaders->builder,
                         leaders->size > 2 && bytes > CVAR_VALUE(coll_internode_split_bytes));
}

/* Reducing on each host first preserves rank order only if each host's ranks are consecutive. */
bool should_reduce_hierarchically(const struct builder *builder)
{
    const struct node_map *node_map = builder->node_map;
    return node_map->host_count > 1 && node_map->host_count < node_map->size &&
           (!builder->key->is_noncommutative || !node_map->ranks);
}

static coll_algorithm *select_reduction(struct builder *builder)
{
    const struct node_map *node_map = builder->node_map;
    bool is_rooted = builder->key->kind == COLL_REDUCE;
    record_choice(builder, builder->key->bytes > CVAR_VALUE(coll_intranode_split_bytes));
    record_choice(builder, builder->key->bytes > CVAR_VALUE(coll_internode_split_bytes));
    if (node_map->host_count == 1 && node_map->size > 2)
        builder_set_segment_limit(builder, SLOT_BYTES_PER_ITERATION / 2);
    else
        builder_set_segment_limit(builder, is_rooted ? get_pipeline_limit(builder)
                                                     : get_segment_limit(builder, 1));
    if (is_rooted)
        return build_reduce;
    return should_reduce_hierarchically(builder) ? build_allreduce_hierarchical : build_allreduce;
}

static coll_algorithm *select_reduce_scatter(struct builder *builder, bool is_flat,
                                             int64_t total_bytes)
{
    const struct node_map *node_map = builder->node_map;
    bool is_noncommutative = builder->key->is_noncommutative;
    if (is_flat)
        builder_set_segment_limit(builder, get_segment_limit(builder, node_map->size));
    if (is_flat ||
        (!is_noncommutative && (node_map->ranks || !should_reduce_hierarchically(builder))))
        return build_reduce_scatter;
    record_choice(builder, total_bytes > CVAR_VALUE(coll_intranode_split_bytes));
    return is_noncommutative ? build_reduce_scatter_ordered : build_reduce_scatter_hierarchical;
}

static coll_algorithm *select_gather_scatter(struct builder *builder, bool is_flat)
{
    const struct schedule_key *key = builder->key;
    bool is_gather = key->kind == COLL_GATHER || key->kind == COLL_GATHERV;
    if (record_choice(builder, !has_per_block_buffers(key) && !is_flat &&
                                   key->bytes <= CVAR_VALUE(coll_gather_tree_bytes)))
        return is_gather ? build_gather_tree : build_scatter_tree;
    int64_t limit = get_segment_limit(builder, is_gather ? 1 : builder->node_map->size);
    builder_set_segment_limit(builder, min64(limit, get_pipeline_limit(builder)));
    return is_gather ? build_gather_linear : build_scatter_linear;
}

/* Bruck's algorithm forwards each block (log n) / 2 times. */
static coll_algorithm *select_alltoall(struct builder *builder)
{
    int size = builder->node_map->size;
    int max_pairwise_size =
        builder->node_map->host_count == 1 ? COLL_SLOT_COUNT : CVAR_VALUE(coll_pairwise_ranks);
    if (record_choice(builder, builder->key->kind == COLL_ALLTOALL && size > max_pairwise_size &&
                                   builder->key->bytes <= CVAR_VALUE(coll_bruck_bytes)))
        return build_alltoall_bruck;
    if (size <= COLL_SLOT_COUNT)
        builder_set_segment_limit(builder, get_segment_limit(builder, size));
    return build_alltoall_pairwise;
}

/* `total_bytes` is the sum of all ranks' blocks. */
static coll_algorithm *select_algorithm(struct builder *builder, int64_t total_bytes)
{
    struct subgroup all = subgroup_make_all(builder, 0);
    bool is_flat = subgroup_is_flat(&all);
    switch (builder->key->kind) {
    case COLL_BROADCAST:
        builder_set_segment_limit(builder, get_pipeline_limit(builder));
        return build_broadcast;
    case COLL_BARRIER:
    case COLL_REDUCE:
    case COLL_ALLREDUCE:
        return select_reduction(builder);
    case COLL_REDUCE_SCATTER_BLOCK:
    case COLL_REDUCE_SCATTER:
        return select_reduce_scatter(builder, is_flat, total_bytes);
    case COLL_SCAN:
    case COLL_EXSCAN:
        builder_set_segment_limit(builder, get_pipeline_limit(builder));
        if (record_choice(builder, builder->key->bytes > CVAR_VALUE(coll_intranode_split_bytes)))
            return build_scan_recursive_doubling;
        return build_scan;
    case COLL_ALLGATHER:
    case COLL_ALLGATHERV:
        if (record_choice(builder,
                          !is_flat && (builder->node_map->host_count > 1 ||
                                       total_bytes <= CVAR_VALUE(coll_allgather_packed_bytes))))
            return build_allgather_packed;
        builder_set_segment_limit(builder, get_segment_limit(builder, 1));
        return build_allgather_linear;
    case COLL_ALLTOALL:
    case COLL_ALLTOALLV:
        return select_alltoall(builder);
    case COLL_NEIGHBOR_ALLGATHER:
    case COLL_NEIGHBOR_ALLTOALL:
        return build_neighbor_exchange;
    case COLL_HOST_BROADCAST:
        return build_host_broadcast;
    default:
        return select_gather_scatter(builder, is_flat);
    }
}

enum {
    /* The key's `bytes` and `sizes` do not tell whether these have anything to transfer. */
    UNSIZED_KINDS = 1 << COLL_BARRIER | 1 << COLL_GATHERV | 1 << COLL_SCATTERV |
                    1 << COLL_ALLTOALLV | 1 << COLL_NEIGHBOR_ALLGATHER |
                    1 << COLL_NEIGHBOR_ALLTOALL,
    SYNCHRONIZING_KINDS = 1 << COLL_BARRIER | 1 << COLL_ALLGATHER | 1 << COLL_ALLGATHERV |
                          1 << COLL_ALLTOALL | 1 << COLL_ALLREDUCE |
                          1 << COLL_REDUCE_SCATTER_BLOCK | 1 << COLL_REDUCE_SCATTER
};

static void build_intracomm(struct builder *builder)
{
    const struct schedule_key *key = builder->key;
    struct schedule *schedule = builder->schedule;
    uint64_t length_hash = hash_mix64(key->bytes);
    int64_t total_bytes = key->bytes * builder->node_map->size;
    for (int rank = 0; rank < schedule->size_count; rank++) {
        length_hash = hash_mix64(length_hash + key->sizes[rank]);
        total_bytes += key->sizes[rank];
    }
    if (total_bytes == 0 && !(UNSIZED_KINDS >> key->kind & 1)) {
        schedule->iteration_count = 0;
        return;
    }
    select_algorithm(builder, total_bytes)(builder);
    schedule->is_synchronizing = SYNCHRONIZING_KINDS >> key->kind & 1;
    schedule->length_hash = (uint32_t)length_hash;
    schedule->pattern_hash =
        (uint32_t)hash_mix64(schedule->iteration_count << 8 | builder->choice_bits) + key->root;
}

struct schedule *schedule_build(const struct schedule_key *key, const struct node_map *node_map)
{
    struct builder builder = builder_create(key, node_map);
    if (node_map->remote_size && key->kind != COLL_HOST_BROADCAST)
        build_intercomm(&builder);
    else
        build_intracomm(&builder);
    return builder_finish(&builder);
}
