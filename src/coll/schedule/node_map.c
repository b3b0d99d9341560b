#include "coll/schedule/node_map.h"

#include <stdlib.h>

struct host_rank_pair {
    int host, rank;
};

static int compare_host_rank_pairs(const void *left, const void *right)
{
    const struct host_rank_pair *a = left, *b = right;
    return a->host != b->host ? (a->host > b->host) - (a->host < b->host) : a->rank - b->rank;
}

/* Host IDs may differ between processes, so each host is identified by its lowest rank. */
static struct host_rank_pair *sort_by_host(int size, const int *hosts)
{
    struct host_rank_pair *pairs = allocate(size, sizeof *pairs);
    for (int rank = 0; rank < size; rank++)
        pairs[rank] = (struct host_rank_pair){hosts[rank], rank};
    qsort(pairs, size, sizeof *pairs, compare_host_rank_pairs);
    for (int i = 0, lowest = 0; i < size; i++) {
        if (i == 0 || hosts[pairs[i].rank] != hosts[lowest])
            lowest = pairs[i].rank;
        pairs[i].host = lowest;
    }
    qsort(pairs, size, sizeof *pairs, compare_host_rank_pairs);
    return pairs;
}

static void store_rank_order(struct node_map *node_map, const struct host_rank_pair *pairs)
{
    node_map->ranks = allocate(2 * (size_t)node_map->size, sizeof(int));
    node_map->positions = node_map->ranks + node_map->size;
    for (int position = 0; position < node_map->size; position++) {
        node_map->ranks[position] = pairs[position].rank;
        node_map->positions[pairs[position].rank] = position;
    }
}

void node_map_init(struct node_map *node_map, int size, const int *hosts)
{
    *node_map = (struct node_map){.size = size, .host_count = 1, .local_size = size};
    if (!hosts)
        return;
    struct host_rank_pair *pairs = sort_by_host(size, hosts);
    int *starts = allocate((size_t)size + 1, sizeof *starts), count = 0;
    bool in_order = true;
    for (int position = 0; position < size; position++) {
        if (pairs[position].host == pairs[position].rank)
            starts[count++] = position;
        in_order &= pairs[position].rank == position;
    }
    starts[count] = size;
    node_map->host_count = count;
    if (count > 1)
        node_map->host_starts = reallocate(starts, (size_t)count + 1, sizeof *starts);
    else
        free(starts);
    if (!in_order)
        store_rank_order(node_map, pairs);
    free(pairs);
}

void node_map_set_rank(struct node_map *node_map, int rank)
{
    node_map->rank = rank;
    if (node_map->host_count == 1)
        return;
    const int *start = &node_map->host_starts[node_map_get_host(node_map, rank)];
    node_map->local_first = start[0];
    node_map->local_size = start[1] - start[0];
}

void node_map_destroy(struct node_map *node_map)
{
    free(node_map->host_starts);
    free(node_map->ranks);
}

int node_map_get_host(const struct node_map *node_map, int rank)
{
    int position = node_map_get_position(node_map, rank), low = 0, high = node_map->host_count;
    while (high - low > 1) {
        int middle = low + (high - low) / 2;
        if (node_map->host_starts[middle] <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}
