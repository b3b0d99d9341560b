/* Groups: ordered sets of peer ids, stored as a strided range where possible. A group is
 * reference-counted and its members never change, so reading it needs no lock. */
#pragma once

#include "core/error.h"
#include "transport/peer.h"

struct group {
    struct object object;
    _Atomic(struct session *) session; /* NULL if empty; read by any finalizing session */
    int size;
    int rank;          /* of this process, or MPI_UNDEFINED */
    int first, stride; /* the members, when `peers` is NULL */
    int *peers;
    bool has_dynamic_peers;
    _Atomic(struct rank_index *) rank_index; /* from peer id to rank; built on first use */
};

extern struct object_pool group_pool;

static inline int group_get_peer(const struct group *group, int rank)
{
    return group->peers ? group->peers[rank] : group->first + rank * group->stride;
}

/* Both return a new group with one reference. `peers` is copied, or stored as a range if it is
 * one. */
struct group *group_create_from_range(struct session *session, int size, int first, int stride);
struct group *group_create_from_peers(struct session *session, int size, const int *peers);

/* Returns the subgroup of `group` with these `ranks`, which must be valid and distinct. */
struct group *group_create_from_ranks(const struct group *group, int size, const int *ranks);

/* Calls `add_count`, which is dynamic_peer_add_group_count or dynamic_peer_add_comm_count, with
 * `delta` for each dynamic peer in `group`. */
void group_count_dynamic_peers(const struct group *group, void (*add_count)(int peer, int delta),
                               int delta);

/* Returns MPI_UNDEFINED if `peer` is not a member. */
int group_get_rank(struct group *group, int peer);

/* Defines MPI_GROUP_EMPTY, which needs no finalization. */
void groups_init(void);
