/* The algorithms that selection.c chooses from. Each appends one rank's steps to `builder`, whose
 * segment size is already set. To add one, define it in its family's file, declare it here and
 * return it from selection.c, where a choice that depends on the length must pass through
 * record_choice(). Thresholds are in core/cvars/coll.def. */
#pragma once

#include "coll/algorithms/subgroup.h"

typedef void coll_algorithm(struct builder *builder);

coll_algorithm build_broadcast, build_host_broadcast;
coll_algorithm build_reduce, build_allreduce, build_allreduce_hierarchical;
coll_algorithm build_reduce_scatter, build_reduce_scatter_ordered,
    build_reduce_scatter_hierarchical;
coll_algorithm build_scan, build_scan_recursive_doubling;
coll_algorithm build_gather_linear, build_gather_tree, build_scatter_linear, build_scatter_tree;
coll_algorithm build_allgather_linear, build_allgather_packed;
coll_algorithm build_alltoall_pairwise, build_alltoall_bruck, build_neighbor_exchange;
coll_algorithm build_intercomm;

/* Phases over the whole local group. Only `root` uses `out`. */
void add_broadcast(struct builder *builder, struct range data, int root);
void add_reduce(struct builder *builder, struct range out, struct range in, int root);

/* Selection within a phase. Splitting sends a vector of `bytes` in one chunk per member. */
bool should_split_reduction(const struct subgroup *subgroup, int64_t bytes);
bool should_split_broadcast(const struct subgroup *leaders, int64_t bytes);
bool should_reduce_hierarchically(const struct builder *builder);

static inline bool has_per_block_buffers(const struct schedule_key *key)
{
    return key->kind == COLL_GATHERV || key->kind == COLL_SCATTERV ||
           key->kind == COLL_ALLGATHERV || key->kind == COLL_ALLTOALLV;
}

/* The block of `rank` in BUFFER_SEND or BUFFER_RECEIVE, or its own buffer in a v form. */
struct range get_rank_block(const struct builder *builder, int buffer_index, int rank);
