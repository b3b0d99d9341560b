/* Load/store operations on target memory that is mapped into this process.
 *
 * Every atomic update of a target's memory, on any path and of any datatype, holds that target's
 * spinlock. This costs one atomic instruction and lets large accumulates use the SIMD kernels. */
#pragma once

#include "os/process/process_info.h"
#include "rma/op_fragment.h"
#include "rma/sync/shm_spinlock.h"

/* The kinds of store by this thread that its later loads could still pass. A flush fences puts. An
 * atomic update is visible to other atomics once its spinlock is released, so only a later get,
 * which takes no lock, must fence it. Another thread learns of a store through a release and an
 * acquire, which also order it. */
enum { UNFENCED_PUT = 1, UNFENCED_ATOMIC = 2 };
extern FAST_THREAD_LOCAL uint8_t unfenced_stores;

ALWAYS_INLINE void fence_all_stores(void)
{
    atomic_thread_fence(memory_order_seq_cst);
    unfenced_stores = 0;
}

/* Issues a full fence if stores of this `kind` are pending, and always orders earlier loads. */
ALWAYS_INLINE void fence_stores(int kind)
{
    if (unfenced_stores & kind)
        fence_all_stores();
    else
        atomic_thread_fence(memory_order_acq_rel);
}

ALWAYS_INLINE void direct_end_atomic(struct shm_spinlock *spinlock)
{
    shm_spinlock_release(spinlock);
    unfenced_stores |= UNFENCED_ATOMIC;
}

/* Only a put or get that involves GPU memory can fail. */
int direct_put_get(const struct rma_operation *operation);
void direct_issue(struct shm_spinlock *spinlock, const struct rma_operation *operation);

/* Fast path for at most STAGING_BYTES of a contiguous `type`. `result` may be NULL. */
int direct_accumulate_contiguous(struct shm_spinlock *spinlock, char *target_address,
                                 const void *origin, void *result, int64_t bytes,
                                 struct datatype *type, struct op *op);

/* The functions below operate on one integer, and are fastest if `bytes` is a constant. */

/* `bytes` is at most 8. Relies on little-endian byte order, which all supported processors have. */
ALWAYS_INLINE void direct_fetch_and_add(struct shm_spinlock *spinlock, char *target_address,
                                        const void *origin, void *result, int64_t bytes)
{
    uint64_t old_value = 0, sum = 0;
    memcpy(&sum, origin, bytes);
    shm_spinlock_acquire(spinlock);
    memcpy(&old_value, target_address, bytes);
    sum += old_value;
    memcpy(target_address, &sum, bytes);
    direct_end_atomic(spinlock);
    memcpy(result, &old_value, bytes);
}

ALWAYS_INLINE void direct_compare_and_swap(struct shm_spinlock *spinlock, char *target_address,
                                           const void *origin, const void *compare, void *result,
                                           int64_t bytes)
{
    char old_value[MAX_SMALL_COPY_BYTES];
    shm_spinlock_acquire(spinlock);
    memcpy(old_value, target_address, bytes);
    if (memcmp(old_value, compare, bytes) == 0)
        memcpy(target_address, origin, bytes);
    direct_end_atomic(spinlock);
    memcpy(result, old_value, bytes);
}
