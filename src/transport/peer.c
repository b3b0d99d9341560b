#include "transport/peer.h"

#include "core/error.h"
#include "transport/dynamic/dynamic_peer.h"
#include "transport/transport.h"

#include <stdio.h>

struct peer_name peer_get_name(int peer)
{
    return peer_is_dynamic(peer) ? dynamic_peer_get(peer)->card.name
                                 : (struct peer_name){job.id, peer};
}

int peer_find_by_name(struct peer_name name)
{
    if (name.job != job.id)
        return dynamic_peer_find(name);
    return name.rank >= 0 && name.rank < job.size ? (int)name.rank : NO_PEER;
}

const char *peer_describe(int peer, char description[PEER_DESCRIPTION_SIZE])
{
    if (peer_is_dynamic(peer))
        snprintf(description, PEER_DESCRIPTION_SIZE, "rank %d of a connected job (process %d)",
                 (int)peer_get_name(peer).rank, dynamic_peer_get(peer)->card.pid);
    else
        snprintf(description, PEER_DESCRIPTION_SIZE, "rank %d", peer);
    return description;
}

int peer_get_host(int peer)
{
    return unlikely(peer_is_dynamic(peer)) ? load_relaxed(&dynamic_peer_get(peer)->host)
                                           : job_get_host(peer);
}

struct rank_state *peer_get_rank_state(int peer)
{
    if (unlikely(peer_is_dynamic(peer)))
        return atomic_load(&dynamic_peer_get(peer)->rank_state);
    bool is_local = job_get_host(peer) == job_get_host(peer_self());
    return is_local ? &job.node_state->ranks[job_get_local_rank(peer)] : NULL;
}

bool peer_has_exited(int peer)
{
    return peer_is_dynamic(peer) ? dynamic_peer_has_exited(peer) : job_rank_has_exited(peer);
}

bool peers_may_have_exited(void)
{
    return atomic_load(&job.node_state->exit_count) > 0 ||
           load_relaxed(&connected_dynamic_peer_count) > 0;
}

void peer_abort_for_exited(int peer)
{
    char description[PEER_DESCRIPTION_SIZE];
    if (peer_is_dynamic(peer))
        error_fatal("waits for %s, which has exited", peer_describe(peer, description));
    bootstrap_abort_for_exited_rank(peer);
}

bool peer_is_exited_and_drained(int peer)
{
    return peer_has_exited(peer) &&
           (peer_get_rank_state(peer) || network_transport->is_peer_drained(peer));
}

/* A dynamic peer that dies aborts the job in dynamic_peers_check_liveness() or
 * net_endpoints_report_loss(). */
bool peer_has_finalized(int peer) { return peer_is_dynamic(peer) || job_rank_has_finalized(peer); }
