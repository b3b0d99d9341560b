/* Reduction algorithms: reduce, allreduce, scan and reduce-scatter. */
#include "coll/algorithms/algorithms.h"

#include <stdlib.h>

static struct range get_input_range(const struct builder *builder, int64_t bytes)
{
    bool in_place = builder->key->in_place;
    struct range in =
        builder_get_segment(builder, in_place ? BUFFER_RECEIVE : BUFFER_SEND, 0, bytes);
    in.is_overwritten = in_place;
    return in;
}

static struct range get_output_range(const struct builder *builder)
{
    int64_t bytes = get_block_bytes(builder->key, builder->node_map->rank);
    return builder_get_segment(builder, BUFFER_RECEIVE, 0, bytes);
}

static void add_subgroup_reduce(const struct subgroup *subgroup, struct range out, struct range in)
{
    /* A rank receives a chunk of the result only after its operand for that chunk has been read. */
    in.is_overwritten = false;
    if (!should_split_reduction(subgroup, in.bytes)) {
        subgroup_reduce(subgroup, out, in);
        return;
    }
    struct chunk_layout chunks = {
        .range = subgroup_is_root(subgroup) ? out : builder_add_scratch(subgroup->builder, in)};
    subgroup_reduce_scatter(subgroup, subgroup_get_local_chunk(subgroup, &chunks),
                            &(struct chunk_layout){.range = in});
    subgroup_gather(subgroup, &chunks);
}

static void add_subgroup_allreduce(const struct subgroup *subgroup, struct range out,
                                   struct range in)
{
    if (!should_split_reduction(subgroup, in.bytes)) {
        subgroup_allreduce(subgroup, out, in);
        return;
    }
    struct chunk_layout chunks = {.range = out};
    in.is_overwritten = false; /* as in add_subgroup_reduce() */
    subgroup_reduce_scatter(subgroup, subgroup_get_local_chunk(subgroup, &chunks),
                            &(struct chunk_layout){.range = in});
    subgroup_allgather(subgroup, &chunks, false);
}

/* Returns the range that holds the host's result on its leader. */
static struct range reduce_on_host(const struct subgroup *host, struct range in)
{
    if (host->size == 1)
        return in;
    struct range total = subgroup_is_root(host) ? builder_add_scratch(host->builder, in) : in;
    add_subgroup_reduce(host, total, in);
    return total;
}

void add_reduce(struct builder *builder, struct range out, struct range in, int root)
{
    if (!should_reduce_hierarchically(builder)) {
        struct subgroup all = subgroup_make_all(builder, root);
        add_subgroup_reduce(&all, out, in);
        return;
    }
    struct subgroup host = subgroup_make_host(builder, root),
                    leaders = subgroup_make_leaders(builder, root);
    struct range total = reduce_on_host(&host, in);
    if (subgroup_is_root(&host))
        add_subgroup_reduce(&leaders, out, total);
}

void build_reduce(struct builder *builder)
{
    add_reduce(builder, get_output_range(builder), get_input_range(builder, builder->key->bytes),
               builder->key->root);
}

void build_allreduce(struct builder *builder)
{
    struct subgroup all = subgroup_make_all(builder, 0);
    add_subgroup_allreduce(&all, get_output_range(builder),
                           get_input_range(builder, builder->key->bytes));
}

void build_allreduce_hierarchical(struct builder *builder)
{
    struct subgroup host = subgroup_make_host(builder, 0);
    struct subgroup leaders = subgroup_make_leaders(builder, 0);
    struct range total = reduce_on_host(&host, get_input_range(builder, builder->key->bytes));
    if (subgroup_is_root(&host))
        add_subgroup_allreduce(&leaders, get_output_range(builder), total);
    subgroup_broadcast(&host, get_output_range(builder));
}

static void add_scan(struct builder *builder, int max_radix)
{
    struct subgroup all = subgroup_make_all(builder, 0);
    all.radix = (int)min64(all.radix, max_radix);
    subgroup_scan(&all, get_output_range(builder), get_input_range(builder, builder->key->bytes),
                  builder->key->kind == COLL_SCAN);
}

void build_scan(struct builder *builder) { add_scan(builder, MAX_RADIX); }
void build_scan_recursive_doubling(struct builder *builder) { add_scan(builder, 2); }

/* The input of a reduce-scatter, with one chunk per rank. The caller frees `starts`. */
static struct chunk_layout make_input_chunks(const struct builder *builder)
{
    int64_t *starts = compute_block_offsets(builder, false);
    return (struct chunk_layout){get_input_range(builder, starts[builder->node_map->size]), starts,
                                 NULL};
}

void build_reduce_scatter(struct builder *builder)
{
    struct subgroup all = subgroup_make_all(builder, 0);
    struct chunk_layout in = make_input_chunks(builder);
    struct range out = get_output_range(builder);
    /* In place, the result may overlap this rank's own operand in any way. */
    struct range result = builder->key->in_place ? builder_add_scratch(builder, out) : out;
    subgroup_reduce_scatter(&all, result, &in);
    builder_add_copy(builder, out, result);
    free(in.starts);
}

/* A reduce and then a scatter, which keeps rank order. */
void build_reduce_scatter_ordered(struct builder *builder)
{
    struct subgroup all = subgroup_make_all(builder, 0);
    struct chunk_layout in = make_input_chunks(builder);
    struct chunk_layout results = {builder_add_scratch(builder, in.range), in.starts, NULL};
    add_reduce(builder, results.range, in.range, 0);
    subgroup_scatter(&all, &results);
    builder_add_copy(builder, get_output_range(builder), subgroup_get_local_chunk(&all, &results));
    free(in.starts);
}

void build_reduce_scatter_hierarchical(struct builder *builder)
{
    const struct node_map *node_map = builder->node_map;
    struct subgroup host = subgroup_make_host(builder, 0);
    struct subgroup leaders = subgroup_make_leaders(builder, 0);
    struct chunk_layout in = make_input_chunks(builder);
    struct chunk_layout totals = {reduce_on_host(&host, in.range), in.starts,
                                  node_map->host_starts};
    struct chunk_layout results = totals;
    results.range = builder_add_scratch(builder, in.range);
    if (subgroup_is_root(&host))
        subgroup_reduce_scatter(&leaders, subgroup_get_local_chunk(&leaders, &results), &totals);
    results = (struct chunk_layout){results.range, in.starts + node_map->local_first, NULL};
    subgroup_scatter(&host, &results);
    builder_add_copy(builder, get_output_range(builder), subgroup_get_local_chunk(&host, &results));
    free(in.starts);
}
