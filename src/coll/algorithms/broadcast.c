/* Broadcast algorithms: among the hosts' leaders, and then along a tree on each host. */
#include "coll/algorithms/algorithms.h"

void add_broadcast(struct builder *builder, struct range data, int root)
{
    struct subgroup host = subgroup_make_host(builder, root);
    if (builder->node_map->host_count > 1) {
        struct subgroup leaders = subgroup_make_leaders(builder, root);
        struct chunk_layout chunks = {.range = data};
        bool uses_scatter_allgather = should_split_broadcast(&leaders, data.bytes);
        if (subgroup_is_root(&host) && uses_scatter_allgather) {
            subgroup_scatter(&leaders, &chunks);
            subgroup_allgather(&leaders, &chunks, true);
        } else if (subgroup_is_root(&host)) {
            subgroup_broadcast(&leaders, data);
        }
    }
    subgroup_broadcast(&host, data);
}

void build_broadcast(struct builder *builder)
{
    const struct schedule_key *key = builder->key;
    add_broadcast(builder, builder_get_segment(builder, BUFFER_RECEIVE, 0, key->bytes), key->root);
}

void build_host_broadcast(struct builder *builder)
{
    struct subgroup host = subgroup_make_host(builder, 0);
    subgroup_broadcast(&host, make_range(BUFFER_RECEIVE, 0, builder->key->bytes));
}
