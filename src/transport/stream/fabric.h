/* The interface to reliable tagged messages, which UCX and libfabric implement, and the adapter
 * that builds a `struct stream_ops` on it. Messages may arrive in any order. Callers hold
 * `network_lock`. */
#pragma once

#include "transport/stream/stream.h"
#include "util/hash_table.h"

/* A send or receive. The fabric owns it and its buffer until fabric_operation_complete(). */
struct fabric_operation {
    void *context[8]; /* scratch space for UCX or libfabric */
};

/* Completion callback; the fabric may call it before the posting call returns. `size` is the number
 * of bytes received. `failure` is NULL, or a string that stays valid. */
void fabric_operation_complete(struct fabric_operation *operation, int64_t size,
                               const char *failure);

/* A remote process. Valid until the fabric is finalized. */
struct fabric_endpoint {
    struct hash_entry entry; /* keyed by a hash of the address */
    uint64_t handle;         /* defined by the fabric */
    const char *failure;     /* the fabric may set it at any time */
};

enum { FABRIC_TAG_BITS = 47 };

struct fabric_ops {
    /* Loads the library, which stays loaded, and fills in `local_address`. Returns an MPI error
     * code. */
    int (*init)(struct modex_address *local_address);

    /* Pending operations need not be completed. */
    void (*finalize)(void);

    /* Sets `endpoint->handle`, or `endpoint->failure` on error. */
    void (*connect)(struct fabric_endpoint *endpoint, struct socket_iovec address);

    /* Both return false if the call must be retried after `progress`. */
    bool (*send)(struct fabric_endpoint *endpoint, uint64_t tag, struct socket_iovec data,
                 struct fabric_operation *operation);
    bool (*receive)(uint64_t tag, void *destination, int64_t size,
                    struct fabric_operation *operation);

    /* Makes an unmatched receive complete soon. */
    void (*cancel)(struct fabric_operation *operation);

    void (*progress)(void);

    /* Same contract as `arm` in struct stream_ops. */
    int (*arm)(void);
};

/* Selects `fabric`, which must stay valid, and returns the stream operations over it. */
const struct stream_ops *fabric_get_stream_ops(const struct fabric_ops *fabric);
