/* Peers: the processes that this process can reach. Peer ids are this job's ranks, in order,
 * followed by the dynamic peers of other jobs. They are local to this process, so messages identify
 * a process by its `struct peer_name`. */
#pragma once

#include "bootstrap/bootstrap.h"

enum { NO_PEER = -1 };

struct peer_name {
    uint64_t job;
    int64_t rank;
};

struct peer_name peer_get_name(int peer);

/* Returns NO_PEER unless `name` is a rank of this job or a known dynamic peer. */
int peer_find_by_name(struct peer_name name);

/* Formats a string such as "rank 3" for error messages. Returns `description`. */
enum { PEER_DESCRIPTION_SIZE = 64 };
const char *peer_describe(int peer, char description[PEER_DESCRIPTION_SIZE]);

static inline int peer_self(void) { return job.rank; }

/* Returns a hash of the peer's name, equal in all processes and unique with high probability. */
static inline uint64_t peer_compute_hash(int peer)
{
    struct peer_name name = peer_get_name(peer);
    return hash_mix64(hash_mix64(name.job) + name.rank);
}

static inline uint64_t peer_hash_self(void) { return peer_compute_hash(peer_self()); }

/* A total order of peers on which all processes agree. */
static inline bool peer_precedes(int first_peer, int second_peer)
{
    struct peer_name first = peer_get_name(first_peer), second = peer_get_name(second_peer);
    return first.job != second.job ? first.job < second.job : first.rank < second.rank;
}

/* Returns a host index, which is equal for peers that share memory. */
int peer_get_host(int peer);

/* Returns the peer's shared rank state, for ringing its doorbell; NULL if it is on another host. */
struct rank_state *peer_get_rank_state(int peer);

/* Returns true if the process is known to have exited. */
bool peer_has_exited(int peer);

/* Returns true if `peer` has exited and none of its packets are still in the network. */
bool peer_is_exited_and_drained(int peer);

/* Returns true if an exited `peer` had finalized MPI, so that its exit is not a failure. */
bool peer_has_finalized(int peer);

/* A fast check that returns false only if no peer has exited. */
bool peers_may_have_exited(void);

/* Aborts the job because this process is waiting for `peer`, which has exited. */
_Noreturn void peer_abort_for_exited(int peer);
