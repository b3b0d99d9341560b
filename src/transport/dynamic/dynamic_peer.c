#include "transport/dynamic/dynamic_peer.h"

#include "bootstrap/mpiexec/spawn_request.h"
#include "core/cvar.h"
#include "os/memory/shm_segment.h"
#include "os/process/process.h"
#include "transport/shm/shm_heap.h"
#include "transport/transport.h"

#include <errno.h>
#include <stdlib.h>

enum { PEERS_PER_CHUNK = 64 };

/* The dynamic peers of one job that are on this host, or those that are on other hosts. */
struct remote_job {
    struct list node;
    uint64_t job_id, segment_identity; /* `segment_identity` is 0 for other hosts */
    int member_count, attached_count, connected_count;
    int segment_fd, local_size;
    struct node_state *node_state; /* mapped while `attached_count` > 0 */
};

struct known_host {
    uint64_t identity;
    int index;
};

/* `membership_lock` serializes attach and detach, and is taken before any VCI lock. `table_lock` is
 * taken after all other locks. */
static struct lock membership_lock, table_lock;

static struct {
    struct dynamic_peer *chunks[MAX_DYNAMIC_PEERS / PEERS_PER_CHUNK];
    int count, lowest_free_index; /* an index is a peer id minus job.size */
    struct hash_table by_name;
    struct known_host *hosts;
    int host_count, host_capacity;
} table;

static struct list remote_jobs = {&remote_jobs, &remote_jobs};
static const struct dynamic_peer_callbacks *callbacks;
static atomic_bool has_unused_peers; /* a hint: may be true when there are none */
atomic_int connected_dynamic_peer_count;

#define for_each_dynamic_peer(peer)                                  \
    for (int peer = job.size; peer < job.size + table.count; peer++) \
        if (dynamic_peer_get(peer)->remote_job)

struct dynamic_peer *dynamic_peer_get(int peer)
{
    return &table.chunks[(peer - job.size) / PEERS_PER_CHUNK][(peer - job.size) % PEERS_PER_CHUNK];
}

/* A peer id table includes `segment_identity` in its key, because a singleton creates a new segment
 * at each initialization. */
static uint64_t hash_peer_name(struct peer_name name, uint64_t segment_identity)
{
    return hash_mix64(hash_mix64(name.job + segment_identity) + (uint64_t)name.rank) | 1;
}

int dynamic_peer_find(struct peer_name name)
{
    int peer = NO_PEER;
    lock_acquire(&table_lock);
    for (struct hash_entry *entry = hash_table_find(&table.by_name, hash_peer_name(name, 0)); entry;
         entry = hash_table_find_next(entry)) {
        struct dynamic_peer *candidate = CONTAINER_OF(entry, struct dynamic_peer, entry);
        if (memcmp(&candidate->card.name, &name, sizeof name) == 0)
            peer = candidate->id;
    }
    lock_release(&table_lock);
    return peer;
}

static void remove_name(int peer)
{
    lock_acquire(&table_lock);
    if (dynamic_peer_find(dynamic_peer_get(peer)->card.name) == peer)
        hash_table_remove(&table.by_name, &dynamic_peer_get(peer)->entry);
    lock_release(&table_lock);
}

void business_card_fill(struct business_card *card)
{
    *card = (struct business_card){.name = peer_get_name(peer_self()),
                                   .host_identity = job_get_host_id(),
                                   .segment_identity = shm_segment_get_id(job.shm_fd),
                                   .pid = process_get_pid(),
                                   .segment_fd = job.shm_fd,
                                   .local_size = job.local_size,
                                   .local_rank = job.local_rank};
}

static struct known_host *find_or_add_host(uint64_t identity)
{
    for (int i = table.host_count; i-- > 0;)
        if (table.hosts[i].identity == identity)
            return &table.hosts[i];
    ARRAY_RESERVE(table.hosts, table.host_capacity, table.host_count + 1);
    table.hosts[table.host_count] =
        (struct known_host){identity, job.host_count + table.host_count};
    return &table.hosts[table.host_count++];
}

void dynamic_peers_record_host(const struct business_card *card)
{
    lock_acquire(&membership_lock);
    struct known_host *host = find_or_add_host(card->host_identity);
    int old_index = host->index;
    host->index = job_get_host((int)card->name.rank);
    if (old_index >= job.host_count)
        for_each_dynamic_peer (peer)
            if (load_relaxed(&dynamic_peer_get(peer)->host) == old_index)
                store_relaxed(&dynamic_peer_get(peer)->host, host->index);
    lock_release(&membership_lock);
}

static struct remote_job *retain_remote_job(uint64_t job_id, uint64_t segment_identity)
{
    struct remote_job *remote_job = NULL;
    list_for_each_entry (struct remote_job, candidate, &remote_jobs)
        if (candidate->job_id == job_id && candidate->segment_identity == segment_identity)
            remote_job = candidate;
    if (!remote_job) {
        remote_job = allocate(1, sizeof *remote_job);
        *remote_job = (struct remote_job){.job_id = job_id, .segment_identity = segment_identity};
        list_append(&remote_jobs, &remote_job->node);
    }
    remote_job->member_count++;
    return remote_job;
}

static int add_peer(const struct business_card *card, int *peer)
{
    *peer = job.size + table.lowest_free_index;
    while (*peer < job.size + table.count && dynamic_peer_get(*peer)->remote_job)
        ++*peer;
    int index = table.lowest_free_index = *peer - job.size;
    bool is_local = card->host_identity == job_get_host_id();
    int capacity = is_local ? peer_id_table_get_capacity() : MAX_DYNAMIC_PEERS;
    if (index >= capacity)
        return error_new(MPI_ERR_OTHER,
                         "too many connected processes of other jobs: the limit is %d%s", capacity,
                         capacity < MAX_DYNAMIC_PEERS ? "; see `ulimit -fv`" : "");
    lock_acquire(&table_lock);
    if (!table.chunks[index / PEERS_PER_CHUNK])
        table.chunks[index / PEERS_PER_CHUNK] =
            allocate(PEERS_PER_CHUNK, sizeof(struct dynamic_peer));
    table.count += index == table.count;
    *dynamic_peer_get(*peer) = (struct dynamic_peer){
        .card = *card,
        .entry.key = hash_peer_name(card->name, 0),
        .id = *peer,
        .remote_job = retain_remote_job(card->name.job, is_local ? card->segment_identity : 0),
        .host =
            is_local ? peer_get_host(peer_self()) : find_or_add_host(card->host_identity)->index,
        .is_local = is_local};
    hash_table_add(&table.by_name, &dynamic_peer_get(*peer)->entry);
    lock_release(&table_lock);
    return MPI_SUCCESS;
}

static void remove_peer(int peer)
{
    struct dynamic_peer *dynamic_peer = dynamic_peer_get(peer);
    remove_name(peer);
    if (!--dynamic_peer->remote_job->member_count) {
        list_remove(&dynamic_peer->remote_job->node);
        free(dynamic_peer->remote_job);
    }
    lock_acquire(&table_lock);
    dynamic_peer->remote_job = NULL;
    lock_release(&table_lock);
    table.lowest_free_index = (int)min64(table.lowest_free_index, peer - job.size);
}

static void release_node_state(struct remote_job *remote_job)
{
    if (--remote_job->attached_count)
        return;
    if (remote_job->node_state)
        shm_segment_unmap(remote_job->node_state, node_state_get_size(remote_job->local_size));
    if (remote_job->segment_fd >= 0)
        shm_segment_close(remote_job->segment_fd);
    remote_job->node_state = NULL;
}

static int map_peer_segment(struct dynamic_peer *dynamic_peer)
{
    const struct business_card *card = &dynamic_peer->card;
    struct remote_job *remote_job = dynamic_peer->remote_job;
    if (remote_job->attached_count++ == 0) {
        remote_job->local_size = card->local_size;
        remote_job->segment_fd =
            shm_segment_open(card->pid, card->segment_fd, card->segment_identity);
        if (remote_job->segment_fd >= 0)
            remote_job->node_state = shm_segment_map(remote_job->segment_fd, 0,
                                                     node_state_get_size(remote_job->local_size));
    }
    dynamic_peer->segment_fd = remote_job->segment_fd;
    dynamic_peer->receive_segment = NULL;
    if (remote_job->node_state) {
        dynamic_peer->layout = shm_layout_compute(remote_job->node_state, remote_job->local_size);
        dynamic_peer->receive_segment =
            shm_receive_segment_map(remote_job->segment_fd, &dynamic_peer->layout,
                                    remote_job->local_size, card->local_rank);
    }
    if (dynamic_peer->receive_segment) {
        atomic_store(&dynamic_peer->rank_state, &remote_job->node_state->ranks[card->local_rank]);
        return MPI_SUCCESS;
    }
    int error = error_new(MPI_ERR_OTHER, "cannot open the shared memory of process %d: %s",
                          card->pid, strerror(errno));
    release_node_state(remote_job);
    return error;
}

static int attach_peer(int peer, const struct business_card *card,
                       const struct modex_address *address)
{
    struct dynamic_peer *dynamic_peer = dynamic_peer_get(peer);
    if (!dynamic_peer->is_attached) {
        dynamic_peer->card.segment_fd = card->segment_fd;
        if (dynamic_peer->is_local)
            TRY(map_peer_segment(dynamic_peer));
        callbacks->close_endpoints(peer); /* a late packet may have opened a stale one */
        dynamic_peer->is_attached = true;
    }
    if (dynamic_peer->is_local) {
        peer_id_table_add(peer, hash_peer_name(card->name, card->segment_identity));
        dynamic_peer->attach_count++;
    } else {
        network_transport->add_peer(peer, address);
    }
    dynamic_peer_add_group_count(peer, 1);
    return MPI_SUCCESS;
}

int dynamic_peer_attach(const struct business_card *card, const struct modex_address *address,
                        int *peer)
{
    lock_acquire(&membership_lock);
    *peer = dynamic_peer_find(card->name);
    if (*peer != NO_PEER &&
        dynamic_peer_get(*peer)->card.segment_identity != card->segment_identity) {
        remove_name(*peer);
        *peer = NO_PEER;
    }
    int error = *peer == NO_PEER ? add_peer(card, peer) : MPI_SUCCESS;
    if (!error)
        error = attach_peer(*peer, card, address);
    store_relaxed(&has_unused_peers, true);
    lock_release(&membership_lock);
    return error;
}

int dynamic_peer_get_remote_id(int peer)
{
    struct dynamic_peer *dynamic_peer = dynamic_peer_get(peer);
    lock_acquire(&table_lock);
    if (!dynamic_peer->remote_id_entry)
        dynamic_peer->remote_id_entry = peer_id_table_find(
            dynamic_peer->receive_segment, &dynamic_peer->layout,
            hash_peer_name(peer_get_name(peer_self()), shm_segment_get_id(job.shm_fd)));
    lock_release(&table_lock);
    return atomic_load(&dynamic_peer->remote_id_entry->peer_id);
}

void dynamic_peer_confirm_attach(int peer)
{
    if (dynamic_peer_get(peer)->is_local)
        dynamic_peer_get_remote_id(peer);
    else
        network_transport->confirm_peer(peer);
}

void dynamic_peer_abort_attach(int peer)
{
    struct dynamic_peer *dynamic_peer = dynamic_peer_get(peer);
    lock_acquire(&membership_lock);
    if (dynamic_peer->is_local) {
        dynamic_peer->attach_count--;
        atomic_fetch_sub(&peer_id_table_get(peer)->attach_count, 1);
    }
    lock_release(&membership_lock);
}

void dynamic_peer_add_group_count(int peer, int delta)
{
    if (atomic_fetch_add(&dynamic_peer_get(peer)->group_count, delta) + delta == 0)
        atomic_store(&has_unused_peers, true);
}

void dynamic_peer_add_comm_count(int peer, int delta)
{
    struct dynamic_peer *dynamic_peer = dynamic_peer_get(peer);
    int transition_count = delta > 0; /* the count just after connecting or disconnecting */
    lock_acquire(&table_lock);
    if ((dynamic_peer->comm_count += delta) == transition_count) {
        store_relaxed(&connected_dynamic_peer_count,
                      load_relaxed(&connected_dynamic_peer_count) + delta);
        if ((dynamic_peer->remote_job->connected_count += delta) == transition_count)
            spawn_report_job_connection(dynamic_peer->remote_job->job_id, delta > 0);
    }
    lock_release(&table_lock);
}

/* The peer's launcher may have died with it, so its rank state alone is not conclusive. */
bool dynamic_peer_has_exited(int peer)
{
    struct dynamic_peer *dynamic_peer = dynamic_peer_get(peer);
    if (!dynamic_peer->is_local)
        return network_transport->has_peer_exited(peer);
    struct rank_state *rank_state = atomic_load(&dynamic_peer->rank_state);
    if (rank_state && atomic_load(&rank_state->phase) == RANK_EXITED)
        return true;
    int64_t now_ns = clock_now_ns();
    if (now_ns >= load_relaxed(&dynamic_peer->next_check_ns) &&
        !atomic_load(&dynamic_peer->has_exited)) {
        store_relaxed(&dynamic_peer->next_check_ns,
                      now_ns + CVAR_VALUE(dynamic_liveness_interval_ms) * (int64_t)MILLISECOND);
        atomic_store(&dynamic_peer->has_exited, !process_is_alive(dynamic_peer->card.pid));
    }
    return atomic_load(&dynamic_peer->has_exited);
}

/* The load pairs with the subtraction in detach_peer(), which follows the peer's last packet. */
static bool is_attached_to_self(int peer)
{
    return atomic_load(&peer_id_table_get(peer)->attach_count) > 0;
}

void dynamic_peers_check_liveness(void)
{
    static _Atomic int64_t next_check_ns;
    if (!load_relaxed(&connected_dynamic_peer_count) ||
        clock_now_ns() < load_relaxed(&next_check_ns))
        return;
    store_relaxed(&next_check_ns,
                  clock_now_ns() + CVAR_VALUE(dynamic_liveness_interval_ms) * (int64_t)MILLISECOND);
    char description[PEER_DESCRIPTION_SIZE];
    lock_acquire(&table_lock);
    for_each_dynamic_peer (peer)
        if (dynamic_peer_get(peer)->is_local && dynamic_peer_get(peer)->comm_count &&
            dynamic_peer_has_exited(peer) && is_attached_to_self(peer))
            error_fatal("%s has died", peer_describe(peer, description));
    lock_release(&table_lock);
}

/* Closing the endpoints locks each VCI in turn, so afterwards no thread still uses `rank_state`. */
static void detach_peer(int peer, bool is_finalizing)
{
    struct dynamic_peer *dynamic_peer = dynamic_peer_get(peer);
    dynamic_peer->is_attached = false;
    atomic_store(&dynamic_peer->rank_state, NULL);
    if (!is_finalizing)
        callbacks->close_endpoints(peer);
    if (!dynamic_peer->is_local) {
        network_transport->disconnect_peer(peer, is_finalizing);
        return;
    }
    if (dynamic_peer->remote_id_entry)
        atomic_fetch_sub(&dynamic_peer->remote_id_entry->attach_count, dynamic_peer->attach_count);
    shm_heap_unmap_regions(&dynamic_peer->regions);
    shm_receive_segment_unmap(dynamic_peer->receive_segment, &dynamic_peer->layout);
    release_node_state(dynamic_peer->remote_job);
    dynamic_peer->remote_id_entry = NULL;
    dynamic_peer->attach_count = 0;
}

/* Returns false if the release must be retried later. */
static bool try_release_peer(int peer)
{
    struct dynamic_peer *dynamic_peer = dynamic_peer_get(peer);
    if (dynamic_peer->is_attached && !callbacks->are_endpoints_idle(peer) &&
        !dynamic_peer_has_exited(peer))
        return false;
    if (dynamic_peer->is_attached)
        detach_peer(peer, false);
    if (dynamic_peer->is_local && ((is_attached_to_self(peer) && !dynamic_peer_has_exited(peer)) ||
                                   !callbacks->drain_fastboxes(peer)))
        return false;
    /* Check before closing: a packet arriving after the close would open an endpoint that refers to
     * a freed net_endpoint. */
    bool is_drained = dynamic_peer->is_local || !load_relaxed(&network_is_open) ||
                      network_transport->is_peer_drained(peer);
    callbacks->close_endpoints(peer);
    if (!is_drained || !network_transport->remove_peer(peer))
        return false;
    if (dynamic_peer->is_local)
        peer_id_table_remove(peer);
    remove_peer(peer);
    return true;
}

void dynamic_peers_release_unused(void)
{
    if (likely(!load_relaxed(&has_unused_peers)))
        return;
    lock_acquire(&membership_lock);
    atomic_store(&has_unused_peers, false);
    for_each_dynamic_peer (peer)
        if (atomic_load(&dynamic_peer_get(peer)->group_count) == 0 && !try_release_peer(peer))
            atomic_store(&has_unused_peers, true);
    lock_release(&membership_lock);
}

void dynamic_peers_register_callbacks(const struct dynamic_peer_callbacks *new_callbacks)
{
    callbacks = new_callbacks;
}

void dynamic_peers_finalize(void)
{
    for_each_dynamic_peer (peer)
        if (dynamic_peer_get(peer)->is_attached)
            detach_peer(peer, true);
}

void dynamic_peers_unload(void)
{
    for_each_dynamic_peer (peer)
        remove_peer(peer);
    for (int index = 0; index < table.count; index += PEERS_PER_CHUNK)
        free(table.chunks[index / PEERS_PER_CHUNK]);
    free(table.hosts);
    if (table.count || table.hosts)
        memset(&table, 0, sizeof table);
}
