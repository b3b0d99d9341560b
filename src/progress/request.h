/* Requests: the record of an operation in progress, whether the application or the library started
 * it. Each VCI allocates them from its own free list. Every function requires the request's VCI
 * lock unless its comment says otherwise. */
#pragma once

#include "core/status.h"
#include "datatype/buffer.h"
#include "progress/communicator.h"
#include "progress/wait.h"

enum request_state { REQUEST_INACTIVE, REQUEST_ACTIVE, REQUEST_COMPLETE };

/* The operations of one kind of request. Any member may be NULL. */
struct request_ops {
    /* MPI_Start. The request is already active. */
    int (*start)(struct request *request);
    /* MPI_Cancel. If NULL, cancelling is an error. */
    int (*cancel)(struct request *request);
    /* Runs without the VCI lock when completion is reported to the application. `status` may be
     * MPI_STATUS_IGNORE. */
    int (*query_status)(struct request *request, MPI_Status *status);
    /* Runs without the VCI lock when the application releases a complete request. */
    int (*release)(struct request *request);
    /* Frees `owner` and the request's other resources. At finalization the request may still be
     * active. */
    void (*destroy)(struct request *request);
    /* Returns a peer without which an active request cannot complete, or NO_PEER. */
    int (*get_awaited_peer)(const struct request *request);
    /* MPI_Request_free on an active request is an error, as for collectives. */
    bool forbids_active_free;
    /* MPI_Cancel can complete the request without the help of its peer. */
    bool is_cancellable;
};

struct request {
    struct object object;
    _Atomic uint8_t state;
    bool is_cancelled, is_cancelling, is_persistent;
    int error;
    uint8_t stage, mode;     /* of a send or receive */
    bool is_simple;          /* once complete, holds only `comm` and has no callbacks */
    bool should_try_gpu_ipc; /* a GPU send that has not yet tried IPC */
    const struct request_ops *ops;
    struct vci *vci;
    struct comm *comm;                         /* kept alive; NULL for a generalized request */
    struct errhandler_owner *errhandler_owner; /* where errors are raised, if not on `comm` */

    /* If set, request_complete() calls this with the VCI locked. It may free the request and start
     * other operations, but must not block. */
    void (*on_complete)(struct request *request);
    void *owner;

    /* The status: a completed receive's source and tag, and the bytes transferred. */
    int source, tag;
    int64_t transferred_bytes;

    /* For sends and receives only. */
    struct posted_entry entry; /* its node also links a send into a queue */
    struct buffer buffer;
    int64_t stream_offset, size; /* the request's range of the packed stream */
    struct endpoint *endpoint;
    int64_t accepted_bytes; /* what the matching receive takes; less than `size` if truncated */
    uint32_t remote_handle; /* the matching request in the peer */
    bool is_discarded;      /* the receiver has dropped this synchronous send's envelope */

    /* By kind of request and protocol stage. */
    union {
        int64_t sent_bytes;      /* a send in SEND_WAIT_CTS or SEND_STREAMING */
        int64_t flush_position;  /* a send in SEND_FLUSHING */
        int queried_rank;        /* a receive in RECEIVE_POSTED, while its context closes */
        uint64_t remote_address; /* a receive in RECEIVE_WAIT_DATA: the source of a get, or 0 */
        int64_t pending_count;   /* an RMA request: its unfinished parts */
        int *agree_operand;      /* MPIX_Comm_iagree */
    };
    struct request *next_in_vci, *next_free;
    struct gpu_pipeline *pipeline; /* while data is staged to or from a GPU */
};

extern struct object_pool request_pool;

COLD void vci_add_free_request(struct vci *vci);

ALWAYS_INLINE void request_activate(struct request *request)
{
    store_relaxed(&request->state, REQUEST_ACTIVE);
    request->is_cancelled = request->is_cancelling = false;
    request->error = MPI_SUCCESS;
    request->source = MPI_ANY_SOURCE;
    request->tag = MPI_ANY_TAG;
    request->transferred_bytes = 0;
}

/* Returns an active request for an operation that has no communicator. */
ALWAYS_INLINE struct request *request_new_on_vci(struct vci *vci, const struct request_ops *ops)
{
    if (unlikely(!vci->free_requests))
        vci_add_free_request(vci);
    struct request *request = vci->free_requests;
    vci->free_requests = request->next_free;
    request->comm = NULL;
    request->ops = ops;
    request_activate(request);
    return request;
}

/* Returns an active request with an empty status. The binding publishes its handle if an MPI call
 * returns it. */
ALWAYS_INLINE struct request *request_new(struct comm *comm, const struct request_ops *ops)
{
    struct request *request = request_new_on_vci(comm->vci, ops);
    request->comm = comm;
    comm->request_count++;
    return request;
}

/* Turns a new request into an inactive one, for MPI_Start. */
static inline struct request *request_make_persistent(struct request *request)
{
    request->is_persistent = true;
    request->is_simple = false;
    store_relaxed(&request->state, REQUEST_INACTIVE);
    return request;
}

static inline struct request *request_new_persistent(struct comm *comm,
                                                     const struct request_ops *ops)
{
    return request_make_persistent(request_new(comm, ops));
}

ALWAYS_INLINE void request_complete(struct request *request, int error)
{
    void (*on_complete)(struct request *) = request->on_complete;
    request->error = error;
    atomic_store_explicit(&request->state, REQUEST_COMPLETE, memory_order_release);
    if (unlikely(on_complete))
        on_complete(request);
    wake_waiters();
}

void request_free(struct request *request);

/* The last step of request_free(), and the only one needed for a complete simple request. */
ALWAYS_INLINE void request_recycle(struct request *request)
{
    struct vci *vci = request->vci;
    object_advance_generation(&request->object);
    store_relaxed(&request->object.user_handle_count, 0);
    request->stage = request->mode = request->is_simple = 0;
    request->ops = NULL;
    request->next_free = vci->free_requests;
    vci->free_requests = request;
    if (likely(request->comm))
        comm_remove_request(request->comm);
}

/* Returns the request with this `handle`, even if the application has released it; NULL if it has
 * been freed. */
struct request *request_find_by_handle(uint32_t handle);

/* Frees `request` now, or on completion if it is still active. */
void request_detach(struct request *request);

/* Needs no lock: the acquire pairs with the release in request_complete. */
static inline bool request_is_complete(const struct request *request)
{
    return atomic_load_explicit(&request->state, memory_order_acquire) == REQUEST_COMPLETE;
}

/* The equivalent of object_publish() for requests, used by the bindings. Needs no lock. */
static inline MPI_Request request_publish(struct request *request)
{
    store_relaxed(&request->object.user_handle_count, 1);
    return object_get_handle(request);
}

/* Waits, fills `status` unless it is MPI_STATUS_IGNORE, frees `request` and returns its error. The
 * VCI lock is optional. */
int request_wait_and_free(struct request *request, MPI_Status *status);

/* Waits until `request` is complete. The VCI lock is optional. */
void request_wait(struct request *request);

/* Whether it is a send or receive of which the application has a handle. Needs no lock. */
static inline bool request_is_cancellable(const struct request *request)
{
    return request->ops && request->ops->is_cancellable &&
           load_relaxed(&request->object.user_handle_count) > 0;
}

static inline int request_get_awaited_peer(const struct request *request)
{
    return request->ops->get_awaited_peer ? request->ops->get_awaited_peer(request) : NO_PEER;
}

static inline void request_fill_status(const struct request *request, MPI_Status *status)
{
    status_fill(status, request->source, request->tag, request->transferred_bytes);
    if (status != MPI_STATUS_IGNORE)
        status->MPI_internal[STATUS_CANCELLED_INDEX] = request->is_cancelled;
}
