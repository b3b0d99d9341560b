/* The RMA communication calls: put, get and the accumulates. Contiguous operations on mapped memory
 * are inlined and take no VCI lock; all others take the slow path. A non-NULL `request` selects the
 * request-based form. */
#pragma once

#include "progress/trace.h"
#include "rma/shm/direct.h"
#include "rma/window.h"

/* An (address, count, datatype) argument. For the target, `base` is unused. */
struct typed_buffer {
    const void *base;
    int64_t count;
    struct datatype *type;
};

int win_put_get_slow_path(struct win *win, enum rma_action action,
                          const struct typed_buffer *origin, int rank, MPI_Aint displacement,
                          const struct typed_buffer *target, struct request **request);
int win_accumulate_slow_path(struct win *win, const struct typed_buffer *origin,
                             const struct typed_buffer *result, int rank, MPI_Aint displacement,
                             const struct typed_buffer *target, struct op *op,
                             struct request **request);
int win_compare_and_swap_slow_path(struct win *win, const void *origin, const void *compare,
                                   void *result, struct datatype *type, int rank,
                                   MPI_Aint displacement);

ALWAYS_INLINE bool win_access_is_open(const struct win *win, const struct rma_target *target)
{
    return atomic_load_explicit(&target->access, memory_order_acquire) >= ACCESS_STARTED ||
           load_relaxed(&win->epoch) == EPOCH_FENCE;
}

/* Sets the flag with which MPI_Win_free detects a missing fence. It is stored once in an epoch, so
 * threads can share its cache line. */
ALWAYS_INLINE void win_record_operation(struct win *win)
{
    if (load_relaxed(&win->epoch) == EPOCH_FENCE &&
        unlikely(!load_relaxed(&win->has_unfenced_operations)))
        store_relaxed(&win->has_unfenced_operations, true);
}

ALWAYS_INLINE void win_trace_write(const struct win *win, int rank, int64_t bytes)
{
    if (trace_is_enabled() && bytes > 0)
        trace_notify_listeners(TRACE_SEND_DIRECT, NULL, win_get_peer(win, rank), 0, bytes);
}

/* Returns the local address of the target elements if they are contiguous, mapped, in range and in
 * an open epoch, and no GPU is in use. Otherwise returns NULL. */
ALWAYS_INLINE char *win_get_direct_address(const struct win *win, int rank, MPI_Aint displacement,
                                           int64_t count, const struct datatype *type)
{
    if (unlikely((unsigned)rank >= (unsigned)win->size))
        return NULL;
    const struct rma_target *target = &win->targets[rank];
    int64_t offset;
    bool is_direct = target->path == PATH_DIRECT && type->is_contiguous &&
                     type->true_lower_bound == 0 &&
                     !__builtin_mul_overflow(displacement, target->displacement_unit, &offset) &&
                     offset >= 0 && offset <= target->size - count * type->size &&
                     win_access_is_open(win, target) && !buffers_need_inspection();
    return likely(is_direct) && target->size > 0 ? target->base + offset : NULL;
}

/* MPI_Put and MPI_Get. The fast path is one copy. */
ALWAYS_INLINE int win_put_get(struct win *win, enum rma_action action, const void *origin,
                              int64_t count, struct datatype *type, int rank, MPI_Aint displacement,
                              int64_t target_count, struct datatype *target_type,
                              struct request **request)
{
    char *target_address = !request && type == target_type && count == target_count
                               ? win_get_direct_address(win, rank, displacement, count, type)
                               : NULL;
    if (unlikely(!target_address))
        return win_put_get_slow_path(
            win, action, &(struct typed_buffer){origin, count, type}, rank, displacement,
            &(struct typed_buffer){NULL, target_count, target_type}, request);
    if (count > 0)
        win_record_operation(win);
    if (action == RMA_PUT) {
        unfenced_stores |= UNFENCED_PUT;
        copy_bytes(target_address, origin, count * type->size);
        win_trace_write(win, rank, count * type->size);
    } else {
        fence_stores(UNFENCED_ATOMIC);
        copy_bytes((void *)origin, target_address, count * type->size);
    }
    return MPI_SUCCESS;
}

ALWAYS_INLINE bool typed_buffers_match(const struct typed_buffer *a, const struct typed_buffer *b)
{
    return a->type == b->type && a->count == b->count;
}

/* MPI_Get_accumulate, or MPI_Accumulate if `result` is NULL. */
ALWAYS_INLINE int win_accumulate(struct win *win, const struct typed_buffer *origin,
                                 const struct typed_buffer *result, int rank, MPI_Aint displacement,
                                 const struct typed_buffer *target, struct op *op,
                                 struct request **request)
{
    bool is_simple =
        !request && (op->kind == OP_NO_OP ? result != NULL : typed_buffers_match(origin, target)) &&
        (!result || typed_buffers_match(result, target));
    int64_t bytes = is_simple ? target->count * target->type->size : 0;
    char *target_address =
        bytes > 0 && bytes <= STAGING_BYTES
            ? win_get_direct_address(win, rank, displacement, target->count, target->type)
            : NULL;
    if (!target_address)
        return win_accumulate_slow_path(win, origin, result, rank, displacement, target, op,
                                        request);
    TRY(direct_accumulate_contiguous(win->targets[rank].atomic_lock, target_address, origin->base,
                                     result ? (void *)result->base : NULL, bytes, target->type,
                                     op));
    win_record_operation(win);
    win_trace_write(win, rank, bytes);
    return MPI_SUCCESS;
}

/* Like win_get_direct_address(), for one integer of 4 or 8 bytes. */
ALWAYS_INLINE char *win_get_direct_integer_address(const struct win *win, int rank,
                                                   MPI_Aint displacement,
                                                   const struct datatype *type)
{
    bool is_native_integer =
        type->category == CATEGORY_INTEGER && (type->size == 8 || type->size == 4);
    return likely(is_native_integer) ? win_get_direct_address(win, rank, displacement, 1, type)
                                     : NULL;
}

ALWAYS_INLINE int win_fetch_and_op(struct win *win, const void *origin, void *result,
                                   struct datatype *type, int rank, MPI_Aint displacement,
                                   struct op *op)
{
    char *target_address =
        op->kind == OP_SUM ? win_get_direct_integer_address(win, rank, displacement, type) : NULL;
    if (!target_address)
        return win_accumulate(win, &(struct typed_buffer){origin, 1, type},
                              &(struct typed_buffer){result, 1, type}, rank, displacement,
                              &(struct typed_buffer){NULL, 1, type}, op, NULL);
    win_record_operation(win);
    if (type->size == 8)
        direct_fetch_and_add(win->targets[rank].atomic_lock, target_address, origin, result, 8);
    else
        direct_fetch_and_add(win->targets[rank].atomic_lock, target_address, origin, result, 4);
    win_trace_write(win, rank, type->size);
    return MPI_SUCCESS;
}

ALWAYS_INLINE int win_compare_and_swap(struct win *win, const void *origin, const void *compare,
                                       void *result, struct datatype *type, int rank,
                                       MPI_Aint displacement)
{
    char *target_address = win_get_direct_integer_address(win, rank, displacement, type);
    if (!target_address)
        return win_compare_and_swap_slow_path(win, origin, compare, result, type, rank,
                                              displacement);
    win_record_operation(win);
    if (type->size == 8)
        direct_compare_and_swap(win->targets[rank].atomic_lock, target_address, origin, compare,
                                result, 8);
    else
        direct_compare_and_swap(win->targets[rank].atomic_lock, target_address, origin, compare,
                                result, 4);
    win_trace_write(win, rank, type->size);
    return MPI_SUCCESS;
}
