/* Reduction operations (MPI_Op). They operate on packed streams (see datatype/buffer.h), so code
 * that moves data needs only a reduction's `unit_bytes`, not its datatype. */
#pragma once

#include "core/callback.h"
#include "datatype/buffer.h"
#include "util/numeric.h"

/* out[i] = left[i] op right[i] over `bytes` of packed elements, at any alignment. `out` may be
 * either input, but overlaps them in no other way. */
typedef void reduce_kernel(void *out, const void *left, const void *right, int64_t bytes);

enum op_kind {
    OP_SUM,
    OP_PRODUCT,
    OP_MIN,
    OP_MAX,
    OP_BIT_AND,
    OP_BIT_OR,
    OP_BIT_XOR,
    OP_AND,
    OP_OR,
    OP_XOR,
    OP_MIN_LOCATION,
    OP_MAX_LOCATION,
    OP_REPLACE,
    OP_NO_OP,
    OP_USER
};

struct op {
    struct object object;
    bool is_commutative;
    enum op_kind kind;
    struct callback callback; /* for OP_USER */
};

extern struct object_pool op_pool;

/* The bit patterns of .FALSE. and .TRUE., 0 and 1 by default. A LOGICAL uses their low bits. */
extern uint128 fortran_booleans[2];

/* Create the predefined operations; and free all operations, leaked ones too. */
void ops_init(void);
void ops_finalize(void);

int op_create(struct callback callback, bool is_commutative, struct op **new_op);
int op_free(struct op *op);

/* Returns NULL if the standard does not define `operation` on `element`, a predefined type. */
reduce_kernel *op_select_kernel(enum op_kind operation, const struct datatype *element);

/* An operation bound to a datatype. The caller keeps both alive while it is in use. */
struct reduction {
    reduce_kernel *kernel; /* NULL for a user-defined function */
    int64_t unit_bytes;    /* a packed stream may be split at multiples of this; at least 1 */
    struct op *op;
    struct datatype *type;
};

/* Fails with MPI_ERR_OP unless `op` is defined on `type`. A predefined operation also accepts a
 * derived type that consists of one predefined type on which it is defined. */
int reduction_prepare(struct reduction *reduction, struct op *op, struct datatype *type);

/* The same for RMA, which rejects user-defined operations and accepts MPI_REPLACE and MPI_NO_OP. */
int reduction_prepare_accumulate(struct reduction *reduction, struct op *op, struct datatype *type);

int reduction_apply_user_function(const struct reduction *reduction, void *out, const void *left,
                                  const void *right, int64_t bytes);

/* Same contract as reduce_kernel; `bytes` is a multiple of `unit_bytes`. Without a kernel it calls
 * user code, so no VCI may be locked; it is then fastest if `out` is `right`, and can fail with
 * MPI_ERR_NO_MEM. */
ALWAYS_INLINE int reduction_apply(const struct reduction *reduction, void *out, const void *left,
                                  const void *right, int64_t bytes)
{
    if (unlikely(!reduction->kernel))
        return reduction_apply_user_function(reduction, out, left, right, bytes);
    reduction->kernel(out, left, right, bytes);
    return MPI_SUCCESS;
}

/* target = operands op target, for packed `operands` and `bytes` of the packed stream of `target`
 * at `offset`. Requires a kernel, host memory, and a range aligned to `unit_bytes`. */
void reduction_accumulate(const struct reduction *reduction, const struct buffer *target,
                          int64_t offset, int64_t bytes, const void *operands);

/* MPI_Reduce_local: inout = in op inout, on `count` elements with the layout of `type`. */
int reduce_local(const void *in, void *inout, int64_t count, struct datatype *type, struct op *op);
