/* The node map: which ranks of a communicator share a host. It is the only input of an algorithm
 * besides the schedule key. The communicator's collective state owns it. */
#pragma once

#include "coll/coll.h"

/* A rank's position is its index when ranks are sorted by host, and hosts by their lowest rank. */
struct node_map {
    int rank, size;
    int remote_size; /* 0 in an intracommunicator */
    int host_count;
    int local_first, local_size; /* the positions on this rank's host */
    int *host_starts;            /* each host's first position, and the size; NULL on one host */
    int *ranks, *positions;      /* inverse maps; NULL if they are the identity */
    bool has_topology;
    struct neighbors neighbors;
};

/* `hosts` has an ID for each rank, equal for ranks that share memory. NULL means a single host. */
void node_map_init(struct node_map *node_map, int size, const int *hosts);
void node_map_set_rank(struct node_map *node_map, int rank);
void node_map_destroy(struct node_map *node_map);

int node_map_get_host(const struct node_map *node_map, int rank);

static inline int node_map_get_position(const struct node_map *node_map, int rank)
{
    return node_map->positions ? node_map->positions[rank] : rank;
}

static inline int node_map_get_rank(const struct node_map *node_map, int position)
{
    return node_map->ranks ? node_map->ranks[position] : position;
}

/* The rank's index among those of this host, or -1 if it is elsewhere. */
static inline int node_map_get_local_index(const struct node_map *node_map, int rank)
{
    int index = node_map_get_position(node_map, rank) - node_map->local_first;
    return index >= 0 && index < node_map->local_size ? index : -1;
}
