/* Executes one step of a schedule. Internal to the executor and its fast path; needs the VCI lock
 * held and never blocks. Errors are recorded in the executor, which keeps the first.
 *
 * `is_fast_path` is a compile-time constant. If it is true, fast_path_is_usable() has ruled out
 * every special case, and `executor` is idle: only its shared-memory segment is used. */
#pragma once

#include "coll/schedule/executor.h"
#include "coll/schedule/scratch_cache.h"
#include "progress/trace.h"

static inline void executor_record_error(struct executor *executor, int error)
{
    if (unlikely(error) && !executor->error)
        executor->error = error;
}

/* A buffer reference resolved for the current iteration. */
struct resolved_ref {
    const struct buffer *buffer;
    int64_t offset;
};

ALWAYS_INLINE struct resolved_ref resolve_ref(const struct executor *executor,
                                              struct buffer_ref ref)
{
    return (struct resolved_ref){&executor->call->buffers[ref.buffer_index],
                                 buffer_ref_get_offset(ref, executor->segment_offset)};
}

/* NULL unless the buffer is contiguous host memory. */
ALWAYS_INLINE char *get_host_address(const struct executor *executor, const struct coll_call *call,
                                     struct buffer_ref ref, bool is_fast_path)
{
    const struct buffer *buffer = &call->buffers[ref.buffer_index];
    if (!is_fast_path && !buffer_is_host_contiguous(buffer))
        return NULL;
    return buffer->base + (is_fast_path ? ref.offset : resolve_ref(executor, ref).offset);
}

/* In a send step, `destination` equals `source`. */
ALWAYS_INLINE int64_t step_get_bytes(const struct executor *executor, const struct step *step)
{
    return step->bytes == WHOLE_BUFFER
               ? executor->call->buffers[step->destination.buffer_index].bytes
               : step_get_segment_bytes(step, executor->segment_offset);
}

ALWAYS_INLINE bool step_is_skipped(const struct step *step, int64_t bytes)
{
    return step->bytes == WHOLE_BUFFER && bytes == 0;
}

ALWAYS_INLINE bool step_uses_shm(const struct executor *executor, const struct step *step)
{
    return executor->shm && step->local_peer >= 0;
}

/* Both record an error and return NULL on failure; executor_pack_copy() also returns NULL after an
 * earlier error. The caller releases the result with scratch_free(). */
char *executor_allocate(struct executor *executor, int64_t bytes);
char *executor_pack_copy(struct executor *executor, struct resolved_ref ref, int64_t bytes);

/* For large, noncontiguous or GPU data, user-defined operations and unexpected flags. Here and
 * below, a bool result tells whether the step is complete. */
void step_store_slow_path(struct executor *executor, const struct step *step, const char *data,
                          int64_t bytes);
void step_copy_slow_path(struct executor *executor, const struct step *step, int64_t bytes);
bool step_send_slow_path(struct executor *executor, const struct step *step, int64_t bytes);
bool step_receive_slow_path(struct executor *executor, const struct step *step,
                            const struct coll_shm_flag *flag, int64_t bytes);

/* Steps that use point-to-point messages. */
void step_send_message(struct executor *executor, const struct step *step, int64_t bytes);
bool step_receive_message(struct executor *executor, const struct step *step, int64_t bytes);
int step_get_peer(const struct executor *executor, const struct step *step);

/* Frees the completed messages of earlier steps, oldest first, up to the first incomplete one. */
void executor_reap_messages(struct executor *executor);
void executor_destroy_messages(struct executor *executor);

ALWAYS_INLINE void step_reduce(const struct step *step, reduce_kernel *kernel, char *out,
                               const char *operand, const char *data, int64_t bytes)
{
    bool on_left = step->reduce_mode == REDUCE_DATA_ON_LEFT;
    kernel(out, on_left ? data : operand, on_left ? operand : data, bytes);
}

/* Copies or reduces `data` into the destination of a receive or copy step. */
ALWAYS_INLINE void step_store_data(struct executor *executor, const struct coll_call *call,
                                   const struct step *step, const char *data, int64_t bytes,
                                   bool is_fast_path)
{
    if (bytes == 0 || (!is_fast_path && unlikely(executor->error)))
        return;
    char *out = get_host_address(executor, call, step->destination, is_fast_path);
    if (step->reduce_mode == REDUCE_NONE && (is_fast_path || likely(out))) {
        copy_bytes(out, data, bytes);
        return;
    }
    char *operand = get_host_address(executor, call, step->operand, is_fast_path);
    if (is_fast_path || (out && operand && call->reduction.kernel && bytes <= FLAG_INLINE_BYTES))
        step_reduce(step, call->reduction.kernel, out, operand, data, bytes);
    else
        step_store_slow_path(executor, step, data, bytes);
}

ALWAYS_INLINE void step_notify_reader(const struct coll_shm *shm, const struct step *step,
                                      int64_t bytes)
{
    emit_trace_event(TRACE_SEND_DIRECT, NULL, shm->ranks[step->local_peer].peer, 0, bytes);
    doorbell_ring(shm->ranks[step->local_peer].doorbell);
}

ALWAYS_INLINE bool step_send(struct executor *executor, const struct coll_call *call,
                             const struct step *step, int64_t bytes, bool is_fast_path)
{
    struct coll_shm *shm = executor->shm;
    const char *data = bytes ? get_host_address(executor, call, step->source, is_fast_path) : NULL;
    if (!is_fast_path && !(step_uses_shm(executor, step) && bytes <= FLAG_INLINE_BYTES &&
                           (data || !bytes) && coll_shm_has_free_flags(shm) && !shm->message_slots))
        return step_send_slow_path(executor, step, bytes);
    coll_shm_publish_inline(shm, step->slot, call->signature, data, bytes);
    step_notify_reader(shm, step, bytes);
    return true;
}

ALWAYS_INLINE bool step_receive(struct executor *executor, const struct coll_call *call,
                                const struct step *step, int64_t bytes, int spin_count,
                                bool is_fast_path)
{
    if (!is_fast_path && !step_uses_shm(executor, step))
        return step_receive_message(executor, step, bytes);
    const struct coll_shm_flag *flag =
        coll_shm_poll_flag(executor->shm, step->local_peer, step->slot, bytes, spin_count,
                           call->schedule->is_synchronizing);
    if (unlikely(!flag))
        return false;
    if (unlikely(coll_shm_get_location(flag) != DATA_IN_FLAG ||
                 flag->signature != call->signature || flag->bytes != bytes))
        return !is_fast_path && step_receive_slow_path(executor, step, flag, bytes);
    step_store_data(executor, call, step, flag->data, bytes, is_fast_path);
    return true;
}

/* Returns whether the step is complete. A receive polls its flag `spin_count` extra times. */
ALWAYS_INLINE bool step_execute(struct executor *executor, const struct coll_call *call,
                                const struct step *step, int64_t bytes, int spin_count,
                                bool is_fast_path)
{
    if (step->kind == STEP_SEND)
        return step_send(executor, call, step, !is_fast_path && executor->error ? 0 : bytes,
                         is_fast_path);
    if (step->kind == STEP_RECEIVE)
        return step_receive(executor, call, step, bytes, spin_count, is_fast_path);
    const char *data = bytes ? get_host_address(executor, call, step->source, is_fast_path) : NULL;
    if (is_fast_path || data || !bytes)
        step_store_data(executor, call, step, data, bytes, is_fast_path);
    else if (!executor->error)
        step_copy_slow_path(executor, step, bytes);
    return true;
}
