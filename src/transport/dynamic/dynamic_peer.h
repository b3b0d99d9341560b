/* Dynamic peers: the processes of other jobs that this process knows through spawn or connect.
 * Dynamic peer n has peer id job.size + n.
 *
 * A dynamic peer exists while a group contains it, and counts as connected while a communicator
 * does. Each side detaches independently. Mappings are released at once; the peer id and any
 * fastboxes only after the other side has detached too, since until then it may send packets with
 * that id. */
#pragma once

#include "transport/shm/receive_segment.h"
#include "util/hash_table.h"

/* What another process needs to reach this one, apart from a network address. */
struct business_card {
    struct peer_name name;
    uint64_t host_identity;    /* see job_get_host_id */
    uint64_t segment_identity; /* of the job's shm segment: `segment_fd` in process `pid` */
    int32_t pid, segment_fd;
    int32_t local_size, local_rank;
};

struct dynamic_peer {
    struct business_card card;
    struct remote_job *remote_job; /* NULL if the peer id is unused */
    struct hash_entry entry;       /* in the table by name, unless a newer peer has that name */
    int id;
    atomic_int host;
    atomic_int group_count;
    int comm_count;
    bool is_local, is_attached;

    /* For a peer on this host only. The pointers are NULL once it is detached. */
    _Atomic(struct rank_state *) rank_state;
    struct shm_receive_segment *receive_segment;
    struct shm_layout layout;
    struct shm_heap_region *regions; /* mapped heap regions */
    int segment_fd;
    struct peer_id_entry *remote_id_entry; /* our entry in its peer id table */
    int attach_count;
    atomic_bool has_exited;
    _Atomic int64_t next_check_ns;
};

static inline bool peer_is_dynamic(int peer) { return peer >= job.size; }
struct dynamic_peer *dynamic_peer_get(int peer);
int dynamic_peer_find(struct peer_name name);
bool dynamic_peer_has_exited(int peer);

/* The operations on a peer's endpoints in all VCIs, which their owner registers. Attaching and
 * releasing call them, so no VCI may be locked then. */
struct dynamic_peer_callbacks {
    bool (*are_endpoints_idle)(int peer);
    void (*close_endpoints)(int peer);
    /* Consumes the peer's packets and frees its fastboxes. Returns false if it must be retried. */
    bool (*drain_fastboxes)(int peer);
};

void dynamic_peers_register_callbacks(const struct dynamic_peer_callbacks *new_callbacks);

/* Detaches every dynamic peer. All endpoints must be closed. */
void dynamic_peers_finalize(void);
void dynamic_peers_unload(void);

/* Attachment is mutual and has three steps. The two sides exchange business cards. Each calls
 * dynamic_peer_attach(), which sets `*peer` and takes one group count on it. Each then confirms
 * once both are known to have attached, or aborts if either failed. `address` is used only for a
 * peer on another host. */
void business_card_fill(struct business_card *card);
int dynamic_peer_attach(const struct business_card *card, const struct modex_address *address,
                        int *peer);
void dynamic_peer_confirm_attach(int peer);
void dynamic_peer_abort_attach(int peer);

/* Returns this process's id in the table of `peer`, which is on this host. May be called as soon as
 * `peer` has sent a packet, which can precede dynamic_peer_confirm_attach(). */
int dynamic_peer_get_remote_id(int peer);

/* Records the host of a rank of this job, so that dynamic peers there get the same host index. */
void dynamic_peers_record_host(const struct business_card *card);

/* Both are thread-safe, and may be called with any VCI locked. */
void dynamic_peer_add_group_count(int peer, int delta);
void dynamic_peer_add_comm_count(int peer, int delta);

/* Releases the resources of dynamic peers that are in no group. */
void dynamic_peers_release_unused(void);

/* Aborts the job if a connected dynamic peer on this host has died. */
void dynamic_peers_check_liveness(void);

/* The number of dynamic peers that are in at least one communicator. */
extern atomic_int connected_dynamic_peer_count;
