/* Collective queues. A queue holds calls that all ranks make in the same order, and runs them one
 * at a time. A communicator has one for blocking and one for nonblocking calls, since applications
 * such as mpi4py interleave the two differently on different ranks. Each persistent call has its
 * own.
 *
 * A queue starts with messages. After TUTTI_COLL_SHM_SETUP_ITERATIONS, which all ranks reach at the
 * same call, it inserts a broadcast of a shared-memory segment's offset before that call. */
#pragma once

#include "coll/provider.h"

enum { SCHEDULE_CACHE_SIZE = 16 };

struct coll_queue {
    struct executor executor;
    const struct node_map *node_map;
    struct list entries;
    bool head_is_started;
    bool is_executing; /* possibly with the VCI lock suspended */
    bool has_progress_hook;
    int spin_count; /* polls of a flag before a blocking call enters the wait loop */
    struct coll_history history;
    int64_t iteration_count, shm_setup_threshold;
    struct coll_shm_setup *shm_setup;
    struct progress_hook progress_hook;
};

struct coll_state {
    struct coll_providers providers;
    struct coll_queue blocking_queue;
    struct coll_queue *nonblocking_queue; /* created on first use */
    uint32_t persistent_count;
    struct node_map node_map;
    struct schedule *schedule_cache[SCHEDULE_CACHE_SIZE]; /* the most recently used first */
};

/* Creates `comm->coll_state` on first use. Takes the VCI lock. */
struct coll_state *coll_get_state(struct comm *comm);

/* Finds or builds the schedule for `key` and runs `call` in the given `form`. Needs
 * `comm->coll_state`, and takes the VCI lock. `call` and `key` need only stay valid until it
 * returns. */
int coll_run(struct comm *comm, const struct schedule_key *key, struct coll_call *call,
             enum coll_form form, struct request **request);
