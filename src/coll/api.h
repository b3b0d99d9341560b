/* Implementations of the MPI collectives in their blocking, nonblocking and persistent forms. The
 * bindings have validated the arguments; those not significant on this rank are NULL or 0.
 * `request` is NULL for a blocking call. Each function takes the VCI lock itself. */
#pragma once

#include "coll/schedule/schedule.h"
#include "op/op.h"

enum coll_form { FORM_BLOCKING, FORM_NONBLOCKING, FORM_PERSISTENT };

/* The send or receive arguments of a call: one block per rank, or a single block. Equal blocks are
 * consecutive. The v forms have `counts` and `displacements`; the w forms also have `types`, and
 * displacements in bytes. */
struct coll_blocks {
    const void *base;
    int64_t count;
    struct datatype *type;
    const int64_t *counts, *displacements;
    struct datatype *const *types;
};

#define EQUAL_BLOCKS(base, count, type) (&(struct coll_blocks){base, count, type, NULL, NULL, NULL})
#define VARYING_BLOCKS(base, counts, displacements, type) \
    (&(struct coll_blocks){base, 0, type, counts, displacements, NULL})
#define TYPED_BLOCKS(base, counts, displacements, types) \
    (&(struct coll_blocks){base, 0, NULL, counts, displacements, types})

int coll_api_barrier(struct comm *comm, enum coll_form form, struct request **request);
int coll_api_broadcast(const struct coll_blocks *data, int root, struct comm *comm,
                       enum coll_form form, struct request **request);

/* `kind` selects the regular or the v form. In a gather or scatter every rank passes `local_block`,
 * and the root also `all_blocks`. */
int coll_api_gather_scatter(enum coll_kind kind, const struct coll_blocks *local_block,
                            const struct coll_blocks *all_blocks, int root, struct comm *comm,
                            enum coll_form form, struct request **request);
int coll_api_allgather(enum coll_kind kind, const struct coll_blocks *send,
                       const struct coll_blocks *receive, struct comm *comm, enum coll_form form,
                       struct request **request);
int coll_api_alltoall(enum coll_kind kind, const struct coll_blocks *send,
                      const struct coll_blocks *receive, struct comm *comm, enum coll_form form,
                      struct request **request);
int coll_api_neighbor_exchange(enum coll_kind kind, const struct coll_blocks *send,
                               const struct coll_blocks *receive, struct comm *comm,
                               enum coll_form form, struct request **request);

/* Every kind of reduction. `result` has this rank's count, or every rank's `counts`. */
int coll_api_reduce(enum coll_kind kind, const void *operand, const struct coll_blocks *result,
                    struct op *op, int root, struct comm *comm, enum coll_form form,
                    struct request **request);

/* Both return 0 if `comm` has no topology. */
int coll_get_neighbor_source_count(const struct comm *comm);
int coll_get_neighbor_destination_count(const struct comm *comm);
