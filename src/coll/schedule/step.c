#include "coll/schedule/step.h"

#include "core/cvar.h"
#include "op/gpu/gpu_reduce.h"

enum { PREFETCH_BYTES = 4 * KiB };

char *executor_allocate(struct executor *executor, int64_t bytes)
{
    char *memory = scratch_allocate(bytes);
    if (!memory)
        executor_record_error(executor, error_no_memory(bytes, "a collective's data"));
    return memory;
}

char *executor_pack_copy(struct executor *executor, struct resolved_ref ref, int64_t bytes)
{
    char *copy = executor_allocate(executor, bytes);
    if (copy)
        executor_record_error(executor, buffer_pack(ref.buffer, ref.offset, bytes, copy));
    if (executor->error)
        scratch_free(copy);
    return executor->error ? NULL : copy;
}

/* Suspends the VCI lock, because a user-defined operation may call MPI and the GPU may block. */
static void reduce_unlocked(struct executor *executor, const struct step *step,
                            struct resolved_ref out, struct resolved_ref operand, const char *data,
                            int64_t bytes)
{
    const struct reduction *reduction = &executor->call->reduction;
    struct buffer received = buffer_from_bytes(data, bytes);
    struct reduction_operand local = {operand.buffer, operand.offset}, remote = {&received, 0};
    struct reduction_operand left = step->reduce_mode == REDUCE_DATA_ON_LEFT ? remote : local;
    struct reduction_operand right = step->reduce_mode == REDUCE_DATA_ON_LEFT ? local : remote;
    struct lock *lock = &executor->comm->vci->lock;
    int depth = lock_suspend(lock), error;
    if (out.buffer->gpu || operand.buffer->gpu)
        error = reduction_apply_with_gpu(
            reduction, (struct reduction_operand){out.buffer, out.offset}, left, right, bytes);
    else
        error = reduction_apply(reduction, out.buffer->base + out.offset,
                                left.buffer->base + left.offset, right.buffer->base + right.offset,
                                bytes);
    lock_resume(lock, depth);
    executor_record_error(executor, error);
}

/* Prefetching speeds up a one-way pipeline by a quarter, but slows an exchange a little. */
static void reduce_contiguous(const struct executor *executor, const struct step *step, char *out,
                              const char *operand, const char *data, int64_t bytes)
{
    const struct coll_call *call = executor->call;
    if (call->schedule->is_synchronizing || !step_uses_shm(executor, step) ||
        bytes <= CVAR_VALUE(coll_prefetch_bytes)) {
        step_reduce(step, call->reduction.kernel, out, operand, data, bytes);
        return;
    }
    int64_t chunk_bytes = round_up(KiB, call->reduction.unit_bytes), fetched = 0;
    for (int64_t offset = 0; offset < bytes; offset += chunk_bytes) {
        for (; fetched < min64(offset + chunk_bytes + PREFETCH_BYTES, bytes); fetched += CACHE_LINE)
            __builtin_prefetch(data + fetched);
        step_reduce(step, call->reduction.kernel, out + offset, operand + offset, data + offset,
                    min64(chunk_bytes, bytes - offset));
    }
}

void step_store_slow_path(struct executor *executor, const struct step *step, const char *data,
                          int64_t bytes)
{
    struct resolved_ref out = resolve_ref(executor, step->destination);
    struct resolved_ref operand = resolve_ref(executor, step->operand);
    bool is_contiguous =
        buffer_is_host_contiguous(out.buffer) && buffer_is_host_contiguous(operand.buffer);
    if (step->reduce_mode == REDUCE_NONE) {
        executor_record_error(executor, buffer_unpack(out.buffer, out.offset, bytes, data));
    } else if (is_contiguous && executor->call->reduction.kernel) {
        reduce_contiguous(executor, step, out.buffer->base + out.offset,
                          operand.buffer->base + operand.offset, data, bytes);
    } else if (is_contiguous || out.buffer->gpu || operand.buffer->gpu) {
        reduce_unlocked(executor, step, out, operand, data, bytes);
    } else {
        struct buffer copy = buffer_from_bytes(executor_pack_copy(executor, operand, bytes), bytes);
        if (!copy.base)
            return;
        struct resolved_ref packed = {&copy, 0};
        reduce_unlocked(executor, step, packed, packed, data, bytes);
        buffer_unpack(out.buffer, out.offset, bytes, copy.base);
        scratch_free(copy.base);
    }
}

void step_copy_slow_path(struct executor *executor, const struct step *step, int64_t bytes)
{
    struct resolved_ref source = resolve_ref(executor, step->source);
    struct resolved_ref destination = resolve_ref(executor, step->destination);
    char *out = get_host_address(executor, executor->call, step->destination, false);
    if (out) {
        executor_record_error(executor, buffer_pack(source.buffer, source.offset, bytes, out));
    } else if (source.offset == 0 && destination.offset == 0) {
        executor_record_error(executor, buffer_copy(destination.buffer, source.buffer, bytes));
    } else {
        char *data = executor_pack_copy(executor, source, bytes);
        step_store_data(executor, executor->call, step, data, bytes, false);
        scratch_free(data);
    }
}

bool step_send_slow_path(struct executor *executor, const struct step *step, int64_t bytes)
{
    struct coll_shm *shm = executor->shm;
    if (step_uses_shm(executor, step)) {
        struct resolved_ref source = resolve_ref(executor, step->source);
        enum publish_result result =
            coll_shm_publish(shm, step, executor->call->signature, source.buffer, source.offset,
                             bytes, &executor->error);
        if (result == PUBLISH_DONE)
            step_notify_reader(shm, step, bytes);
        if (result != PUBLISH_NEEDS_MESSAGE)
            return result == PUBLISH_DONE;
        doorbell_ring(shm->ranks[step->local_peer].doorbell);
    }
    step_send_message(executor, step, bytes);
    return true;
}

/* Compares the signature first: a mismatched call may have used another pair's bounce buffers. */
bool step_receive_slow_path(struct executor *executor, const struct step *step,
                            const struct coll_shm_flag *flag, int64_t bytes)
{
    if (coll_shm_get_location(flag) == DATA_IN_MESSAGE)
        return step_receive_message(executor, step, bytes);
    if (unlikely(flag->signature != executor->call->signature || flag->bytes != bytes))
        return mismatch_handle_transfer(executor, step, flag->signature, flag->bytes);
    const char *data = coll_shm_get_data(executor->shm, step->local_peer, flag);
    if (unlikely(!data)) /* a hash collision */
        return mismatch_handle_transfer(executor, step, flag->signature ^ SIGNATURE_PATTERN, bytes);
    step_store_data(executor, executor->call, step, data, bytes, false);
    coll_shm_release_data(executor->shm, step->local_peer, flag);
    return true;
}
