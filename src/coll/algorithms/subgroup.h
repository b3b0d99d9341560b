/* Communication patterns over a subgroup of ranks, from which the algorithms are composed.
 *
 * All use one recursion: a subgroup splits into at most `radix` consecutive parts of nearly equal
 * size, and each part splits again. That takes ceil(log n / log radix) rounds for any n and
 * preserves the members' order. A subgroup no larger than its radix is flat: it takes one round. */
#pragma once

#include "coll/schedule/builder.h"

enum { MAX_RADIX = 16 };

struct subgroup {
    struct builder *builder;
    enum { SUBGROUP_ALL, SUBGROUP_HOST, SUBGROUP_LEADERS } kind;
    int size, radix;
    int index, root; /* member indices of this rank and of the root of rooted patterns */
    int root_rank;   /* SUBGROUP_LEADERS only */
};

/* All ranks; the ranks of this host; and one leader per host, which is the root of that host's
 * subgroup. The rank `root` is the root of each subgroup that contains it. */
struct subgroup subgroup_make_all(struct builder *builder, int root);
struct subgroup subgroup_make_host(struct builder *builder, int root);
struct subgroup subgroup_make_leaders(struct builder *builder, int root);

static inline bool subgroup_is_flat(const struct subgroup *subgroup)
{
    return subgroup->size <= subgroup->radix;
}
static inline bool subgroup_is_root(const struct subgroup *subgroup)
{
    return subgroup->index == subgroup->root;
}

/* A range divided into one chunk per member. Member i's chunk begins at `starts[i]`, or at
 * `starts[start_indices[i]]` if that is set; without `starts`, the chunks are nearly equal. */
struct chunk_layout {
    struct range range;
    int64_t *starts;
    const int *start_indices;
};

/* This member's chunk. In a segmented schedule, chunks with `starts` are segmented individually,
 * which works only in a flat subgroup. */
struct range subgroup_get_local_chunk(const struct subgroup *subgroup,
                                      const struct chunk_layout *chunks);

/* These move data in place. */
void subgroup_broadcast(const struct subgroup *subgroup, struct range data);
void subgroup_scatter(const struct subgroup *subgroup, const struct chunk_layout *chunks);
void subgroup_gather(const struct subgroup *subgroup, const struct chunk_layout *chunks);

/* If it `follows_scatter`, it omits the chunks that subgroup_scatter() left with a member. */
void subgroup_allgather(const struct subgroup *subgroup, const struct chunk_layout *chunks,
                        bool follows_scatter);

/* These reduce whole vectors in member order. `out` may alias `in`. */
void subgroup_reduce(const struct subgroup *subgroup, struct range out, struct range in);
void subgroup_allreduce(const struct subgroup *subgroup, struct range out, struct range in);
void subgroup_scan(const struct subgroup *subgroup, struct range out, struct range in,
                   bool is_inclusive);

/* Stores this member's chunk of the result in `out`. Only a flat subgroup reduces in member
 * order. */
void subgroup_reduce_scatter(const struct subgroup *subgroup, struct range out,
                             const struct chunk_layout *in);
