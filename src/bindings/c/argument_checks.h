/* The argument checks and conversions that the generated C bindings call. Each takes the argument's
 * `name` first and returns an MPI error code. A valid argument costs one or two branches; error
 * reporting is out of line. */
#pragma once

#include "core/callback.h"
#include "diagnostics/call_tracking.h"
#include "progress/request.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

_Static_assert(sizeof(MPI_Aint) == sizeof(int64_t), "addresses are passed on as 64-bit counts");

#define DEFINE_PMPI_ALIAS(name) \
    EXPORTED extern __typeof__(PMPI_##name) PMPI_##name __attribute__((alias("tutti_" #name)))

/* Makes MPI_X an alias of PMPI_X that a profiling library can override. */
#define DEFINE_MPI_ALIAS(name) \
    EXPORTED WEAK_SYMBOL extern __typeof__(name) name __attribute__((alias("P" #name)))

extern struct object_pool comm_pool, errhandler_pool, file_pool, info_pool, message_pool, op_pool,
    session_pool, win_pool;

/* Tells the compiler that `code` is never MPI_SUCCESS, so that the fast path need not preserve its
 * values across the call that creates the error. */
ALWAYS_INLINE int arg_assume_error(int code)
{
    if (code == MPI_SUCCESS)
        __builtin_unreachable();
    return code;
}

#define ARG_REQUIRE(condition, failure) \
    (likely(condition) ? MPI_SUCCESS : arg_assume_error(failure))

COLD int arg_make_handle_error(const char *name, enum object_kind kind, const void *handle);
COLD int arg_make_rank_error(const char *name, int rank, const struct comm *comm, int class);
COLD int arg_make_overflow_error(const char *name);
COLD int arg_check_buffer_slow_path(const char *name, const void *buffer, int64_t count,
                                    const struct datatype *type);

ALWAYS_INLINE int arg_check_pointer(const char *name, const void *pointer)
{
    return ARG_REQUIRE(pointer, error_new(MPI_ERR_ARG, "%s is a null pointer", name));
}

ALWAYS_INLINE int arg_check_array(const char *name, const void *array, int64_t length)
{
    return length > 0 ? arg_check_pointer(name, array) : MPI_SUCCESS;
}

ALWAYS_INLINE int arg_check_handle(const char *name, const void *object, enum object_kind kind,
                                   const void *handle)
{
    return ARG_REQUIRE(object, arg_make_handle_error(name, kind, handle));
}

ALWAYS_INLINE int arg_check_not_negative(const char *name, int64_t value, int class)
{
    return ARG_REQUIRE(value >= 0,
                       error_new(class, "%s is %" PRId64 ", but cannot be negative", name, value));
}

ALWAYS_INLINE int arg_check_fits_int(const char *name, int64_t value)
{
    return ARG_REQUIRE(value <= INT_MAX,
                       error_new(MPI_ERR_VALUE_TOO_LARGE,
                                 "%s is %" PRId64 ", too large for an int: use the _c form", name,
                                 value));
}

ALWAYS_INLINE bool arg_is_rank(int rank, const struct comm *comm)
{
    return likely((unsigned)rank < (unsigned)comm->remote_size);
}

ALWAYS_INLINE int arg_check_destination(const char *name, int rank, const struct comm *comm)
{
    return ARG_REQUIRE(arg_is_rank(rank, comm) || rank == MPI_PROC_NULL,
                       arg_make_rank_error(name, rank, comm, MPI_ERR_RANK));
}

ALWAYS_INLINE int arg_check_source(const char *name, int rank, const struct comm *comm)
{
    return rank == MPI_ANY_SOURCE ? MPI_SUCCESS : arg_check_destination(name, rank, comm);
}

ALWAYS_INLINE int arg_check_root(const char *name, int rank, const struct comm *comm)
{
    return ARG_REQUIRE(arg_is_rank(rank, comm) ||
                           (comm_is_inter(comm) && (rank == MPI_ROOT || rank == MPI_PROC_NULL)),
                       arg_make_rank_error(name, rank, comm, MPI_ERR_ROOT));
}

/* MPI_TAG_UB is INT_MAX. */
ALWAYS_INLINE int arg_check_tag(const char *name, int tag)
{
    return arg_check_not_negative(name, tag, MPI_ERR_TAG);
}

ALWAYS_INLINE int arg_check_any_tag(const char *name, int tag)
{
    return tag == MPI_ANY_TAG ? MPI_SUCCESS : arg_check_tag(name, tag);
}

ALWAYS_INLINE int arg_check_committed(const char *name, const struct datatype *type)
{
    return ARG_REQUIRE(
        type->is_committed,
        error_new(MPI_ERR_TYPE, "%s is not committed: call MPI_Type_commit on it first", name));
}

/* An empty buffer needs no datatype. */
ALWAYS_INLINE struct datatype *arg_get_buffer_type(MPI_Datatype handle, int64_t count)
{
    struct datatype *type = object_find(&datatype_pool, handle);
    if (unlikely(!type) && handle == MPI_DATATYPE_NULL && count == 0)
        return datatype_get_predefined(MPI_BYTE);
    return type;
}

ALWAYS_INLINE bool arg_size_overflows(int64_t count, const struct datatype *type)
{
    int64_t product;
    return __builtin_mul_overflow(count, type->size, &product) ||
           __builtin_mul_overflow(count, type->extent, &product);
}

ALWAYS_INLINE int arg_check_buffer(const char *name, const void *buffer, int64_t count,
                                   const struct datatype *type)
{
    bool is_address = (uintptr_t)buffer > (uintptr_t)MPI_IN_PLACE || (!buffer && count == 0);
    if (likely(is_address && type->is_committed && !arg_size_overflows(count, type)))
        return MPI_SUCCESS;
    return arg_check_buffer_slow_path(name, buffer, count, type);
}

ALWAYS_INLINE int arg_check_equal_blocks(const char *name, const void *buffer, int64_t count,
                                         int blocks, const struct datatype *type)
{
    int64_t total;
    TRY(ARG_REQUIRE(!__builtin_mul_overflow(count, blocks, &total), arg_make_overflow_error(name)));
    return arg_check_buffer(name, buffer, total, type);
}

/* Storage for a converted array, freed when the binding returns. It is on the stack if the array is
 * short. */
struct arg_scratch {
    void *heap;
    union {
        int64_t number;
        void *object;
    } local[64];
};

static inline void arg_scratch_free(struct arg_scratch *scratch)
{
    if (unlikely(scratch->heap))
        free(scratch->heap);
}

#define ARG_SCRATCH(name)                                               \
    struct arg_scratch name __attribute__((cleanup(arg_scratch_free))); \
    name.heap = NULL

int arg_widen_array(const char *name, const int *values, int64_t length,
                    struct arg_scratch *scratch, const int64_t **wide);
int arg_check_none_negative(const char *name, const int64_t *values, int64_t length, int class);

/* Looks up an array of `handles`. If `null` is not NULL, handles equal to it yield NULL. */
int arg_find_objects(const char *name, const void *handles, int64_t length,
                     const struct object_pool *pool, const void *null, struct arg_scratch *scratch,
                     void ***objects);

/* arg_allocate_objects() allocates an array of NULL pointers for a call to fill in;
 * arg_publish_all() converts the objects stored there to `handles`. */
int arg_allocate_objects(const char *name, int64_t length, struct arg_scratch *scratch,
                         void ***objects);
void arg_publish_all(const void *objects, int64_t length, void *handles);

/* Looks up the datatypes of a buffer's blocks. An empty block needs none, and gets MPI_BYTE. */
int arg_find_block_types(const char *name, const MPI_Datatype *handles, const int64_t *counts,
                         int64_t length, struct arg_scratch *scratch, struct datatype ***types);

/* Applies arg_check_buffer() to each block. `type_step` is 0 if all blocks have the first type. If
 * `displacements` is NULL, the blocks are consecutive. */
int arg_check_blocks(const char *name, const void *buffer, const int64_t *counts,
                     const int64_t *displacements, int64_t length, struct datatype *const *types,
                     int type_step);
