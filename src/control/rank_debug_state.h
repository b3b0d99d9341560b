/* Per-rank state for deadlock detection and `tutti status`. The rank writes it in shared memory,
 * where its agent can read it even after the rank has died. All zeros means that no MPI call was
 * made. docs/architecture.md has the deadlock proof that relies on it. */
#pragma once

#include "util/compiler.h"

/* The MPI functions in API table order, indexed from 1. The build generates its rows. */
struct mpi_function_info {
    const char *name;
    const char *rank_label; /* such as "from"; NULL if no arguments are recorded */
    bool has_tag;
    enum { CALL_ON_COMM, CALL_ON_WIN, CALL_ON_FILE } object_kind;
};

extern const struct mpi_function_info mpi_function_table[];
extern const int mpi_function_count;

/* A thread's last MPI call. Each word packs two 32-bit values, so that one store sets both. */
struct last_call_record {
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t call; /* low: function index; high: handle */
    _Atomic uint64_t arguments;                     /* low: rank; high: tag */
};

static inline const struct mpi_function_info *
last_call_get_function(const struct last_call_record *record)
{
    uint32_t function_index = (uint32_t)load_relaxed(&record->call);
    return function_index && function_index < (uint32_t)mpi_function_count
               ? &mpi_function_table[function_index]
               : NULL;
}

/* A rank's reply to a snapshot query. Sent to the controller verbatim. */
struct wait_report {
    uint32_t progress_epoch;
    int32_t blocked_thread_count; /* polled since the query and found no work */
    uint64_t traffic_balance;     /* nonzero sum over ranks: data is in flight */
    int32_t is_quiescent;

    int32_t awaited_rank; /* a rank that the wait depends on, or -1 */
    int64_t pending_receive_count, pending_send_count, unexpected_count;
    uint64_t coll_id, coll_signature; /* equal ids must have equal signatures */
    uint64_t call_address;            /* relative to `module` */
    char call[160], arguments[224], module[512];
    char hint[320]; /* a nearly matching message, or a held lock */
};

enum { LAST_CALL_RECORD_COUNT = 8 };

struct rank_debug_state {
    struct last_call_record last_calls[LAST_CALL_RECORD_COUNT]; /* extra threads share records */

    /* The agent changes `query_id` and rings the doorbell. The rank fills in `report`, then stores
     * the same id to `replied_query_id` with release order. */
    alignas(CACHE_LINE_PAIR) atomic_uint query_id;
    atomic_uint replied_query_id;
    atomic_int blocked_thread_count;  /* in a long wait, only polling */
    atomic_uint progress_epoch;       /* changes when a thread blocks or resumes */
    _Atomic int64_t blocked_since_ns; /* of the last thread to block */
    atomic_bool has_dynamic_peers;    /* another job could complete its wait */
    struct wait_report report;
};
