/* Collective providers: implementations that are tried, with a call's typed arguments, before a
 * schedule is built. To add one, declare it here and list it in provider.c. Providers are called on
 * the caller's thread, which need not hold the VCI lock. */
#pragma once

#include "coll/api.h"
#include "coll/schedule/executor.h"

/* A validated call. The pointers are valid only during `try_run`. */
struct coll_provider_args {
    struct comm *comm;
    const struct coll_blocks *send, *receive; /* NULL in a barrier; equal in a broadcast */
    int64_t bytes;                  /* of a reduction's whole vector, or else `key->bytes` */
    const struct schedule_key *key; /* the kind and the root */
    const struct coll_call *call;   /* the operation, and the blocks as buffers */
    enum coll_form form;
    struct request **request;
};

struct coll_provider {
    /* Called with the VCI lock held, so it must not communicate. Returns the smallest `bytes` for
     * which to call `try_run`, or INT64_MAX. */
    int64_t (*attach)(const struct node_map *node_map, void **context);
    /* Returns false to decline, on all ranks alike; otherwise the call's result is in `*error`. It
     * may use the collectives of coll.h, which are offered to the providers too. */
    bool (*try_run)(void *context, const struct coll_provider_args *args, int *error);
    void (*detach)(void *context); /* called if `context` is not NULL */
};

extern const struct coll_provider coll_gpu_ipc_provider;

enum { MAX_COLL_PROVIDERS = 4 };

/* A communicator's providers. Immutable between attach and detach. */
struct coll_providers {
    struct {
        int64_t min_bytes;
        void *context;
    } entries[MAX_COLL_PROVIDERS];
    int64_t min_bytes; /* over `entries`; last, to share a cache line with the blocking queue */
};

void coll_providers_attach(struct coll_providers *providers, const struct node_map *node_map);
void coll_providers_detach(struct coll_providers *providers);

/* Tries the providers in priority order. If one runs the call, sets `*error` and returns true. */
bool coll_providers_try_run(const struct coll_providers *providers,
                            const struct coll_provider_args *args, int *error);
