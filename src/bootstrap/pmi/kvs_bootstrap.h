/* The interface that the PMI and PMIx clients implement: a key-value store (KVS), and a fence after
 * which all earlier puts are visible. kvs_bootstrap.c builds the job from these two. */
#pragma once

#include "bootstrap/bootstrap_ops.h"
#include "core/error.h"

/* Slurm limits a PMI-1 line to 1,024 bytes, including the KVS name. */
enum { KVS_KEY_SIZE = 48, MAX_KVS_VALUE_LENGTH = 512 };

/* Keys and values consist of letters, digits and dashes. Functions return an MPI error code. */
struct kvs_ops {
    /* Sets the job's size, rank, app_number, universe_size and fence_fd. */
    int (*open)(void);
    void (*close)(void);

    int (*put)(const char *key, const char *value);
    int (*get)(int source_rank, const char *key, char value[MAX_KVS_VALUE_LENGTH + 1]);
    int (*fence)(void);

    /* A nonblocking fence that exchanges no data. */
    int (*fence_begin)(void);
    int (*fence_test)(bool *is_complete);

    /* Asks the launcher to kill the job. Any thread may call it while the KVS is open. */
    void (*abort)(int status);
};

extern const struct kvs_ops pmi_kvs_ops, pmix_kvs_ops;

/* The client in use; set before its `open`. */
extern const struct kvs_ops *kvs;

/* Put and get a blob of any size, keyed by `name` and the rank that puts it. */
int kvs_put_blob(const char *name, const void *bytes, size_t size);
int kvs_get_blob(const char *name, int source_rank, struct byte_buffer *blob);

/* Collective. Finds the ranks that can share memory with this one and gives them one segment.
 * Requires job.size, job.rank and job.id; fills in the rest of `job`, and `bootstrap_state`. */
int node_discovery_run(void);
