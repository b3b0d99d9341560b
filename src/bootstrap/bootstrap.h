/* Process management interface: rank, size, node map, fence, modex and abort, for a singleton or
 * under mpiexec, PMI or PMIx. The runtime calls bootstrap_init() and bootstrap_finalize();
 * everything else is valid only between the two unless stated otherwise. */
#pragma once

#include "control/node_state.h"
#include "util/byte_buffer.h"

struct job {
    uint64_t id;                 /* random, and the same on every rank */
    uint8_t secret[SECRET_SIZE]; /* likewise; known only to the job */
    int size, rank;
    int local_size, local_rank; /* on this host */
    int host_count;
    int app_number, universe_size;
    int simulated_host_id;         /* distinguishes simulated hosts on one machine */
    bool is_spawned;               /* started by MPI_Comm_spawn */
    bool is_oversubscribed;        /* more local ranks than cores or CPU quota */
    bool is_cpu_quota_limited;     /* spinning consumes quota even on an idle core */
    bool address_is_final;         /* see bootstrap_modex_put() */
    int fence_fd;                  /* if not -1, readable when a fence completes */
    int shm_fd;                    /* the node's segment; node_state comes first */
    struct node_state *node_state; /* mapped */
};

/* Valid between bootstrap_init() and bootstrap_finalize(). */
extern struct job job;

/* Joins the job and marks this rank running. A process may initialize and finalize repeatedly, and
 * the shared segment keeps its contents in between, except in a singleton. Neither call waits for
 * other ranks, except under PMI and PMIx, where both are collective. */
int bootstrap_init(void);

/* Marks this rank finalized and closes what bootstrap_init() opened. Under PMI and PMIx the shared
 * segment stays open. */
void bootstrap_finalize(void);

/* Returns true if this process has a connection to an mpiexec. */
bool bootstrap_has_mpiexec(void);

/* Sends a CONTROL_FRAME to the controller, or discards it without a connection. Thread-safe. */
void bootstrap_send_to_mpiexec(struct byte_buffer out);

/* Hosts are numbered from 0 by their lowest rank; local ranks from 0 in rank order. */
int job_get_host(int rank);
int job_get_local_rank(int rank);

/* Returns a nonzero id that is equal for all processes, of any job, that can share memory. */
uint64_t job_get_host_id(void);

/* Returns true if `rank`, on any host, is known to have exited. Check again when
 * node_state->exit_count changes. */
bool job_rank_has_exited(int rank);

/* Returns true if the exited `rank` had finalized MPI. */
bool job_rank_has_finalized(int rank);

/* Calls `add_entry` for each MPI_INFO_ENV key of this process's launch. Usable at any time. */
void bootstrap_get_env_info(void (*add_entry)(void *context, const char *key, const char *value),
                            void *context);

/* A nonblocking barrier over the ranks that have not exited. Completion rings this rank's doorbell,
 * or makes job.fence_fd readable if that is set. */
void bootstrap_fence_begin(void);
bool bootstrap_fence_is_complete(void);

/* Modex: the exchange of network addresses in a multi-host job. Thread-safe. */
enum { MAX_MODEX_ADDRESS_SIZE = 4 * KiB };

struct modex_address {
    int version; /* 1 for a rank's first address, then incremented */
    size_t size;
    char bytes[MAX_MODEX_ADDRESS_SIZE];
};

/* Every rank calls this once after each bootstrap_init(). If job.address_is_final, the first call
 * waits for all ranks and later calls do nothing, so the address must stay valid until the process
 * exits. */
int bootstrap_modex_put(const void *bytes, size_t size);

/* Gets an address of `rank` with a version above `stale_version`. Never waits for another rank:
 * returns false until one is available, and the doorbell rings when a retry may succeed. Each
 * success costs a round trip to the launcher, so cache the result. */
bool bootstrap_modex_get(int rank, int stale_version, struct modex_address *address);

/* Aborts the job with `status`. `message` is one line without the rank, printed once per job.
 * Usable at any time, even before bootstrap_init(). */
_Noreturn void bootstrap_abort(int status, const char *message);

/* Aborts the job because this rank is blocked on `rank`, which has exited. */
_Noreturn void bootstrap_abort_for_exited_rank(int rank);
