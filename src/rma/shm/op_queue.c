#include "rma/shm/op_queue.h"

#include "progress/engine.h"
#include "progress/wait.h"

static struct {
    struct lock lock;
    _Atomic(struct op_queue *) queue;
    shm_offset_t shm_offset;
    int64_t user_count;
} local_queue;

static bool is_posted(struct op_queue *queue, uint64_t sequence)
{
    return atomic_load_explicit(&op_queue_get_slot(queue, sequence)->state, memory_order_acquire) ==
           op_slot_make_state(sequence, OP_SLOT_POSTED);
}

static bool apply_entry(struct op_queue *queue, uint64_t sequence, int pid)
{
    struct op_slot *slot = op_queue_get_slot(queue, sequence);
    const struct op_fragment *fragment = &slot->fragment;
    if (fragment->segment_count > 1)
        prefetch_packed_data((const char *)fragment, fragment_get_descriptor_bytes(fragment));
    if (!fragment_is_valid(fragment))
        return false;
    if (fragment->bytes <= MAX_SMALL_COPY_BYTES)
        return fragment_apply(fragment, op_slot_get_data(slot), pid);
    __builtin_prefetch(op_queue_get_slot(queue, sequence + 1));
    prefetch_packed_data(slot->data, fragment_get_operand_bytes(fragment));
    if (fragment->action != RMA_GET || !fragment_is_contiguous(fragment) || pid ||
        gpu_may_be_in_use())
        return fragment_apply(fragment, slot->data, pid);
    copy_tuner_copy(&queue->result_copy_tuner, slot->data, segment_get_address(fragment->segments),
                    fragment->bytes);
    return true;
}

/* Applies at least the entries posted so far and releases the apply lock. Returns whether it
 * applied any. */
static bool apply_and_unlock(struct op_queue *queue, int pid)
{
    uint64_t first = load_relaxed(&queue->head), head = first;
    for (; head < first + OP_SLOT_COUNT && is_posted(queue, head); head++) {
        if (apply_entry(queue, head, pid))
            op_queue_set_stage(queue, head, OP_SLOT_APPLIED);
        else if (pid)
            break;
        else
            error_fatal("malformed fragment in the RMA operation queue");
    }
    /* Pairs with the acquire in op_queue_drain(). */
    atomic_store_explicit(&queue->head, head, memory_order_release);
    shm_spinlock_release(&queue->apply_lock);
    return head != first;
}

static bool has_posted_entry(struct op_queue *queue)
{
    return is_posted(queue, load_relaxed(&queue->head));
}

bool op_queue_progress(void)
{
    struct op_queue *queue = atomic_load_explicit(&local_queue.queue, memory_order_acquire);
    if (!queue)
        return false;
    if (unlikely(!load_relaxed(&queue->is_target_polling)))
        store_relaxed(&queue->is_target_polling, true);
    return has_posted_entry(queue) && shm_spinlock_try_acquire(&queue->apply_lock) &&
           apply_and_unlock(queue, 0);
}

bool op_queue_apply_by_cma(struct op_queue *queue, int pid)
{
    if (load_relaxed(&queue->apply_lock.is_held) || !has_posted_entry(queue) ||
        !shm_spinlock_try_acquire(&queue->apply_lock))
        return true;
    store_relaxed(&queue->is_target_polling, false);
    return apply_and_unlock(queue, pid) || !has_posted_entry(queue);
}

void op_queue_drain(void)
{
    struct op_queue *queue = local_queue.queue;
    uint64_t head = atomic_load_explicit(&queue->head, memory_order_acquire);
    if (load_relaxed(&op_queue_get_slot(queue, head)->state) <
        op_slot_make_state(head, OP_SLOT_POSTED))
        return;
    shm_spinlock_acquire(&queue->apply_lock);
    apply_and_unlock(queue, 0);
}

static const struct engine_hook engine_hook = {.poll = op_queue_progress};

struct op_queue *op_queue_acquire(shm_offset_t *shm_offset)
{
    lock_acquire(&local_queue.lock);
    if (!local_queue.queue)
        local_queue.queue =
            shm_heap_allocate(sizeof(struct op_queue), true, &local_queue.shm_offset);
    struct op_queue *queue = local_queue.queue;
    if (queue && local_queue.user_count++ == 0)
        engine_hook_set_enabled(&engine_hook, true);
    *shm_offset = local_queue.shm_offset;
    lock_release(&local_queue.lock);
    return queue;
}

void op_queue_release(void)
{
    lock_acquire(&local_queue.lock);
    if (--local_queue.user_count == 0)
        engine_hook_set_enabled(&engine_hook, false);
    lock_release(&local_queue.lock);
}

void op_queue_finalize(void)
{
    if (local_queue.queue)
        shm_heap_defer_free(&(struct shm_heap_deferred_free){
            .counter = local_queue.shm_offset + offsetof(struct op_queue, remaining_origins),
            .blocks = {{local_queue.shm_offset, sizeof(struct op_queue)}}});
    local_queue.queue = NULL;
}
