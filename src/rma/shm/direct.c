#include "rma/shm/direct.h"

FAST_THREAD_LOCAL uint8_t unfenced_stores;

static void accumulate_in_chunks(struct shm_spinlock *spinlock,
                                 const struct rma_operation *operation)
{
    alignas(CACHE_LINE) char operands[STAGING_BYTES], old_value[STAGING_BYTES];
    bool has_operands = operation->reduction.op->kind != OP_NO_OP;
    bool has_result = operation->action == RMA_GET_ACCUMULATE;
    for (int64_t offset = operation->start, bytes; offset < operation->end; offset += bytes) {
        bytes = operation->end - offset;
        if (bytes > STAGING_BYTES)
            bytes = STAGING_BYTES - STAGING_BYTES % operation->reduction.unit_bytes;
        const char *packed = operands;
        if (has_operands && buffer_is_host_contiguous(&operation->operands))
            packed = operation->operands.base + offset;
        else if (has_operands)
            buffer_pack_slow_path(&operation->operands, offset, bytes, operands);
        shm_spinlock_acquire(spinlock);
        if (has_result)
            buffer_pack(&operation->target, offset, bytes, old_value);
        reduction_accumulate(&operation->reduction, &operation->target, offset, bytes, packed);
        direct_end_atomic(spinlock);
        if (has_result)
            buffer_unpack(&operation->result, offset, bytes, old_value);
    }
}

int direct_put_get(const struct rma_operation *operation)
{
    if (operation->action == RMA_GET)
        return buffer_copy(&operation->result, &operation->target, operation->end);
    unfenced_stores |= UNFENCED_PUT;
    return buffer_copy(&operation->target, &operation->operands, operation->end);
}

void direct_issue(struct shm_spinlock *spinlock, const struct rma_operation *operation)
{
    if (operation->action <= RMA_GET)
        direct_put_get(operation);
    else if (operation->action == RMA_COMPARE_AND_SWAP)
        direct_compare_and_swap(spinlock, operation->target.base, operation->operands.base,
                                operation->compare, operation->result.base, operation->end);
    else
        accumulate_in_chunks(spinlock, operation);
}

int direct_accumulate_contiguous(struct shm_spinlock *spinlock, char *target_address,
                                 const void *origin, void *result, int64_t bytes,
                                 struct datatype *type, struct op *op)
{
    struct reduction reduction;
    TRY(reduction_prepare_accumulate(&reduction, op, type));
    char old_value[STAGING_BYTES]; /* `result` may alias `origin` */
    shm_spinlock_acquire(spinlock);
    if (result)
        copy_bytes(old_value, target_address, bytes);
    reduction.kernel(target_address, origin, target_address, bytes);
    direct_end_atomic(spinlock);
    if (result)
        copy_bytes(result, old_value, bytes);
    return MPI_SUCCESS;
}
