/* The part of a communicator that messaging needs: its context id, VCI and groups. The `comm` layer
 * creates and destroys communicators. The VCI's lock protects their mutable state. */
#pragma once

#include "progress/group.h"
#include "progress/vci.h"
#include "util/hash_table.h"

/* Added to a communicator's context id. Messages with different offsets never match. */
enum context_offset {
    CONTEXT_PT2PT,
    CONTEXT_COLL,
    CONTEXT_PERSISTENT_COLL,
    CONTEXT_LOCAL_COLL, /* the local phases of a collective on an intercommunicator */
    CONTEXT_STARTED_COLL,
    CONTEXT_PARTITIONED,
    CONTEXT_COMM_CREATE, /* communicator construction */
    CONTEXT_SERVICE,     /* for the window or file that owns the communicator */
    CONTEXT_OFFSET_COUNT = 8
};

/* From the lowest bit up, a context id consists of an offset, a VCI index and a 58-bit hash. */
static inline struct vci *context_get_vci(uint64_t context)
{
    return &vcis[context / CONTEXT_OFFSET_COUNT % VCI_COUNT];
}

/* Returns `context` with offset 0. */
static inline uint64_t context_get_base(uint64_t context)
{
    return context - context % CONTEXT_OFFSET_COUNT;
}

/* Those 58 bits are a serial number times an odd constant, modulo 2^58. This multiplies by the
 * constant's inverse. */
static inline uint64_t context_get_serial(uint64_t context)
{
    return context / CONTEXT_OFFSET_COUNT / VCI_COUNT * 0xf1de83e19937733d &
           UINT64_MAX / CONTEXT_OFFSET_COUNT / VCI_COUNT;
}

static inline uint64_t make_context(uint64_t serial, uint64_t vci_index)
{
    return (serial * 0x9e3779b97f4a7c15 * VCI_COUNT + vci_index) * CONTEXT_OFFSET_COUNT;
}

/* Returns the context id of child `child_index` of `parent`; `salt` distinguishes the children that
 * one call creates. Every member computes the same value, so no communication is needed. Successive
 * children are assigned to VCIs round-robin.
 *
 * Serial numbers form consecutive runs, which a context_set stores compactly: the later children of
 * one parent are consecutive, and so are the same early children of consecutive parents. */
static inline uint64_t context_derive(uint64_t parent, uint64_t child_index, uint64_t salt)
{
    enum { EARLY_CHILD_COUNT = 64, RUN_LENGTH = 1 << 20 };
    uint64_t serial = context_get_serial(parent),
             vci_index = parent / CONTEXT_OFFSET_COUNT % VCI_COUNT;
    if (child_index < EARLY_CHILD_COUNT)
        serial += hash_mix64(
            hash_mix64(hash_mix64(serial / RUN_LENGTH * VCI_COUNT + vci_index) + child_index) +
            salt);
    else
        serial = hash_mix64(hash_mix64(hash_mix64(parent) + EARLY_CHILD_COUNT) + salt) +
                 child_index / VCI_COUNT;
    return make_context(serial, (vci_index + child_index) % VCI_COUNT);
}

struct comm {
    struct errhandler_owner errhandler_owner;
    uint64_t context; /* with context offset 0 */
    struct vci *vci;
    int rank, size;             /* in `local_group` */
    int remote_size;            /* of `remote_group` */
    atomic_bool is_revoked;     /* by MPIX_Comm_revoke; may be read without the lock */
    struct group *local_group;  /* holds a reference */
    struct group *remote_group; /* holds a reference; `local_group` in an intracommunicator */
    struct comm *local_comm; /* intercommunicator only: an intracommunicator over `local_group` */

    /* Requests keep a communicator alive through this non-atomic count. If it is not 0 in
     * comm_release(), the release is deferred until the last request is freed. */
    int64_t request_count;
    int deferred_release_count;
    int persistent_receive_count; /* these can be started even after MPI_Comm_free */
    bool is_freed;                /* by the application */
    bool is_closed;               /* see context_close() */

    struct hash_entry table_entry;     /* in the context table */
    struct bsend_buffer *bsend_buffer; /* for MPI_Bsend */
    struct coll_state *coll_state;     /* created on first use by the `coll` layer */
    struct comm_internal *details;     /* the `comm` layer's name, attributes, hints and topology */
};

static inline bool comm_is_inter(const struct comm *comm) { return comm->local_comm != NULL; }

/* comm_remove_request() undoes `comm->request_count++`. Both require the VCI lock. */
COLD void comm_release_deferred(struct comm *comm);
static inline void comm_remove_request(struct comm *comm)
{
    if (--comm->request_count == 0 && unlikely(comm->deferred_release_count))
        comm_release_deferred(comm);
}

/* Releases a reference now, or when the communicator's last request is freed. */
void comm_release(struct comm *comm);
