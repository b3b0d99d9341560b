#include "progress/group.h"

#include "transport/dynamic/dynamic_peer.h"
#include "util/hash_table.h"

#include <stdlib.h>
#include <string.h>

struct rank_index {
    struct hash_table table;
    struct hash_entry entries[]; /* indexed by rank, keyed by peer id */
};

static void free_rank_index(struct rank_index *index)
{
    if (index)
        free(index->table.buckets);
    free(index);
}

void group_count_dynamic_peers(const struct group *group, void (*add_count)(int peer, int delta),
                               int delta)
{
    for (int rank = 0; unlikely(group->has_dynamic_peers) && rank < group->size; rank++)
        if (peer_is_dynamic(group_get_peer(group, rank)))
            add_count(group_get_peer(group, rank), delta);
}

static void destroy_group(struct object *object)
{
    struct group *group = (struct group *)object;
    group_count_dynamic_peers(group, dynamic_peer_add_group_count, -1);
    free(group->peers);
    free_rank_index(load_relaxed(&group->rank_index));
}

struct object_pool group_pool = {
    .kind = OBJECT_GROUP, .object_size = sizeof(struct group), .destroy = destroy_group};

static struct group empty_group = {.rank = MPI_UNDEFINED, .stride = 1};

void groups_init(void) { object_predefine(&empty_group, OBJECT_GROUP, MPI_GROUP_EMPTY); }

struct group *group_create_from_range(struct session *session, int size, int first, int stride)
{
    if (size == 0)
        return &empty_group;
    struct group *group = object_new(&group_pool);
    store_relaxed(&group->session, session);
    group->size = size;
    group->first = first;
    group->stride = size > 1 ? stride : 1;
    group->rank = group_get_rank(group, peer_self());
    group->has_dynamic_peers =
        peer_is_dynamic(first) || peer_is_dynamic(group_get_peer(group, size - 1));
    group_count_dynamic_peers(group, dynamic_peer_add_group_count, 1);
    return group;
}

static bool is_range(int size, const int *peers)
{
    for (int rank = 2; rank < size; rank++)
        if (peers[rank] - peers[rank - 1] != peers[1] - peers[0])
            return false;
    return true;
}

struct group *group_create_from_peers(struct session *session, int size, const int *peers)
{
    if (size == 0)
        return &empty_group;
    if (is_range(size, peers))
        return group_create_from_range(session, size, peers[0], size > 1 ? peers[1] - peers[0] : 1);
    struct group *group = object_new(&group_pool);
    store_relaxed(&group->session, session);
    group->size = size;
    group->peers = memcpy(allocate(size, sizeof *peers), peers, size * sizeof *peers);
    group->rank = MPI_UNDEFINED;
    for (int rank = 0; rank < size; rank++) {
        if (peers[rank] == peer_self())
            group->rank = rank;
        group->has_dynamic_peers |= peer_is_dynamic(peers[rank]);
    }
    group_count_dynamic_peers(group, dynamic_peer_add_group_count, 1);
    return group;
}

struct group *group_create_from_ranks(const struct group *group, int size, const int *ranks)
{
    int *peers = allocate(size, sizeof *peers);
    for (int i = 0; i < size; i++)
        peers[i] = group_get_peer(group, ranks[i]);
    struct group *subgroup = group_create_from_peers(group->session, size, peers);
    free(peers);
    return subgroup;
}

/* Threads may race to build the table. The winner's compare-exchange releases it to the others'
 * acquire loads. */
static struct rank_index *get_rank_index(struct group *group)
{
    struct rank_index *index = atomic_load_explicit(&group->rank_index, memory_order_acquire);
    if (index)
        return index;
    struct rank_index *new_index =
        allocate(1, sizeof *index + group->size * sizeof *index->entries);
    for (int rank = 0; rank < group->size; rank++) {
        new_index->entries[rank].key = group->peers[rank];
        hash_table_add(&new_index->table, &new_index->entries[rank]);
    }
    if (atomic_compare_exchange_strong(&group->rank_index, &index, new_index))
        return new_index;
    free_rank_index(new_index);
    return index;
}

int group_get_rank(struct group *group, int peer)
{
    if (group->peers) {
        struct rank_index *index = get_rank_index(group);
        const struct hash_entry *entry = hash_table_find(&index->table, peer);
        return entry ? (int)(entry - index->entries) : MPI_UNDEFINED;
    }
    int distance = peer - group->first, rank = distance / group->stride;
    return distance % group->stride == 0 && rank >= 0 && rank < group->size ? rank : MPI_UNDEFINED;
}
