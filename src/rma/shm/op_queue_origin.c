#include "rma/shm/op_queue_origin.h"

#include "core/cvar.h"
#include "os/memory/cma.h"
#include "os/memory/shm_segment.h"
#include "progress/wait.h"
#include "transport/peer.h"

#include <stdlib.h>

static void apply_target_queue(const struct op_queue_origin *origin)
{
    struct rank_state *target = peer_get_rank_state(origin->peer);
    if (!job.is_oversubscribed)
        doorbell_ring(target); /* so that it polls for the next fragment */
    if (op_queue_apply_by_cma(origin->queue, target->pid))
        return;
    if (peer_has_exited(origin->peer))
        peer_abort_for_exited(origin->peer);
    doorbell_ring(target);
}

static void spin_until_applied(const struct op_queue_origin *origin, uint64_t sequence,
                               int64_t timeout_ns)
{
    enum { SPINS_PER_CLOCK_READ = 32 };
    int64_t deadline = 0;
    for (unsigned spin_count = 1; !op_queue_is_applied(origin->queue, sequence); spin_count++) {
        op_queue_progress();
        if (job.is_oversubscribed)
            thread_yield();
        else if (spin_count % SPINS_PER_CLOCK_READ)
            continue;
        if (!deadline)
            deadline = clock_now_ns() + timeout_ns;
        else if (clock_now_ns() > deadline)
            return;
    }
}

/* Waits for the target to apply entry `sequence` as long as CMA would take, which at most doubles
 * the cost. For few segments CMA is cheaper than waking the target or yielding to it. */
static void spin_before_cma(const struct op_queue_origin *origin, uint64_t sequence)
{
    enum { MAX_SEGMENTS_WITHOUT_WAKEUP = 16 };
    struct op_queue *queue = origin->queue;
    int64_t segment_count = load_relaxed(&origin->last_segment_count);
    if (segment_count > MAX_SEGMENTS_WITHOUT_WAKEUP)
        doorbell_ring(peer_get_rank_state(origin->peer));
    else if (job.is_oversubscribed)
        return;
    spin_until_applied(origin, sequence,
                       CVAR_VALUE(rma_cma_call_ns) +
                           segment_count * CVAR_VALUE(rma_cma_segment_ns));
    /* Read `head` only now, because sharing its cache line slows the target. */
    if (!op_queue_is_applied(queue, sequence) && load_relaxed(&queue->is_target_polling))
        spin_until_applied(origin, sequence,
                           (int64_t)(sequence + 1 - load_relaxed(&queue->head)) *
                               CVAR_VALUE(rma_cma_call_ns) / 2);
}

static NOINLINE void wait_until_applied(const struct op_queue_origin *origin, uint64_t sequence)
{
    spin_before_cma(origin, sequence);
    for (int spin_count = 0; !op_queue_is_applied(origin->queue, sequence);
         spin_or_yield(&spin_count)) {
        op_queue_progress();
        apply_target_queue(origin);
    }
}

/* Waits until the first `count` entries of the queue have been applied. */
ALWAYS_INLINE void wait_for_entries(const struct op_queue_origin *origin, uint64_t count)
{
    if (count > 0 && !op_queue_is_applied(origin->queue, count - 1))
        wait_until_applied(origin, count - 1);
}

static bool claim_pending_result(struct pending_result *pending, int pid)
{
    return pid > 0 && atomic_compare_exchange_strong(&pending->pid, &pid, -pid);
}

static void release_pending_result(struct pending_result *pending, int pid)
{
    atomic_store_explicit(&pending->pid, pid, memory_order_release);
}

/* Copies a result to the origin `pid`, unless another thread is doing so. That origin may be
 * outside MPI, so a process that needs the slot delivers the result by CMA. */
static void deliver_result(const struct op_queue_origin *origin, struct pending_result *pending,
                           int pid)
{
    if (!claim_pending_result(pending, pid))
        return;
    wait_for_entries(origin, pending->sequence + 1);
    const struct buffer *result = &pending->result;
    char *data = op_slot_get_data(op_queue_get_slot(origin->queue, pending->sequence));
    bool is_delivered = true;
    if (pid == local_rank_state->pid)
        buffer_unpack(result, pending->offset, pending->bytes, data);
    else
        is_delivered =
            buffer_is_host_contiguous(result) &&
            cma_write(pid, (uintptr_t)result->base + pending->offset, data, pending->bytes);
    release_pending_result(pending, is_delivered ? 0 : pid);
}

/* Waits until the slot holds no result; with `only_local`, no result for this process. */
ALWAYS_INLINE void drain_slot_result(const struct op_queue_origin *origin, uint64_t sequence,
                                     bool only_local)
{
    struct pending_result *pending = &origin->queue->pending_results[sequence % OP_SLOT_COUNT];
    for (int spin_count = 0, pid;
         (pid = atomic_load_explicit(&pending->pid, memory_order_acquire)) &&
         (!only_local || abs(pid) == local_rank_state->pid);) {
        deliver_result(origin, pending, pid);
        if (load_relaxed(&pending->pid))
            spin_or_yield(&spin_count);
    }
}

/* The first entry before `end` whose slot may still hold a result for `origin`. */
static uint64_t get_first_undelivered(const struct op_queue_origin *origin, uint64_t end)
{
    uint64_t delivered = atomic_load_explicit(&origin->delivered_end, memory_order_acquire);
    return delivered + OP_SLOT_COUNT < end ? end - OP_SLOT_COUNT : delivered;
}

/* The release and acquire of `delivered_end` make the results visible to other threads. */
void op_queue_flush_local(struct op_queue_origin *origin)
{
    uint64_t end = atomic_load_explicit(&origin->result_end, memory_order_acquire),
             first = get_first_undelivered(origin, end);
    if (first >= end)
        return;
    for (uint64_t sequence = first; sequence < end; sequence++) {
        if (sequence + 1 < end)
            __builtin_prefetch(op_queue_get_slot(origin->queue, sequence + 1));
        drain_slot_result(origin, sequence, true);
    }
    atomic_store_explicit(&origin->delivered_end, end, memory_order_release);
}

void op_queue_flush(struct op_queue_origin *origin)
{
    op_queue_flush_local(origin);
    wait_for_entries(origin, load_relaxed(&origin->issued_end));
}

void op_queue_discard_results(struct op_queue_origin *origin)
{
    uint64_t end = load_relaxed(&origin->result_end);
    for (uint64_t sequence = get_first_undelivered(origin, end); sequence < end; sequence++) {
        struct pending_result *pending = &origin->queue->pending_results[sequence % OP_SLOT_COUNT];
        int pid = local_rank_state->pid;
        for (int spin_count = 0; abs(load_relaxed(&pending->pid)) == pid;
             spin_or_yield(&spin_count))
            if (claim_pending_result(pending, pid)) {
                release_pending_result(pending, pending->origin == origin ? 0 : pid);
                break;
            }
    }
}

/* Returns the fragment's size in bytes. The caller holds the enqueue lock. */
static int64_t enqueue_fragment(struct op_queue_origin *origin, uint64_t sequence,
                                const struct rma_operation *operation, int64_t offset)
{
    struct op_queue *queue = origin->queue;
    struct op_slot *slot = op_queue_get_slot(queue, sequence);
    struct op_fragment *fragment = &slot->fragment;
    /* Let a full queue drain almost completely; otherwise two ranks that fill each other's queues
     * would alternate after every fragment. */
    if (sequence >= OP_SLOT_COUNT && !op_queue_is_applied(queue, sequence - OP_SLOT_COUNT))
        wait_until_applied(origin, sequence - 2);
    drain_slot_result(origin, sequence, false);
    /* A small operation uses half-size fragments, so that the target can start sooner. */
    int64_t max_bytes =
        operation->end > 2 * MAX_FRAGMENT_BYTES ? MAX_FRAGMENT_BYTES : MAX_FRAGMENT_BYTES / 2;
    if (buffer_is_host_contiguous(&operation->target) ||
        !fragment_try_init_strided(fragment, operation, offset, max_bytes))
        fragment_init(fragment, operation, offset, max_bytes);
    int64_t bytes = fragment->bytes;
    if (bytes > MAX_SMALL_COPY_BYTES && fragment->action != RMA_GET &&
        buffer_is_host_contiguous(&operation->operands))
        copy_tuner_copy(&queue->operand_copy_tuner, slot->data, operation->operands.base + offset,
                        bytes);
    else
        fragment_pack_operands(fragment, operation, offset, op_slot_get_data(slot));
    int64_t count = fragment->stride ? bytes / fragment->segments->length : fragment->segment_count;
    store_relaxed(&origin->last_segment_count, (int)count);
    op_queue_set_stage(queue, sequence, OP_SLOT_POSTED);
    __builtin_prefetch(op_queue_get_slot(queue, sequence + 1));
    if (rma_action_has_result(operation->action)) {
        struct pending_result *pending = &queue->pending_results[sequence % OP_SLOT_COUNT];
        pending->sequence = sequence;
        pending->origin = origin;
        pending->result = operation->result;
        pending->offset = offset;
        pending->bytes = bytes;
        release_pending_result(pending, local_rank_state->pid);
        atomic_store_explicit(&origin->result_end, sequence + 1, memory_order_release);
    }
    return bytes;
}

/* Enqueues fragments from `offset` and returns the offset after the last. With `may_stop` it stops
 * when the target is not polling. */
static int64_t enqueue_batch(struct op_queue_origin *origin, const struct rma_operation *operation,
                             int64_t offset, bool may_stop)
{
    struct op_queue *queue = origin->queue;
    shm_spinlock_acquire(&queue->enqueue_lock);
    uint64_t first = load_relaxed(&queue->tail), next = first;
    do
        offset += enqueue_fragment(origin, next++, operation, offset);
    while (offset < operation->end && next - first < (uint64_t)CVAR_VALUE(rma_batch_fragments) &&
           (!may_stop || load_relaxed(&queue->is_target_polling)));
    store_relaxed(&queue->tail, next);
    store_relaxed(&origin->issued_end, next);
    shm_spinlock_release(&queue->enqueue_lock);
    /* No other process can unpack a noncontiguous result, and its datatype may be freed. */
    if (rma_action_has_result(operation->action) && !buffer_is_host_contiguous(&operation->result))
        op_queue_flush_local(origin);
    return offset;
}

/* Pipelined copies through the queue outperform CMA if the target is polling and not contended. */
static bool is_target_available(struct op_queue *queue)
{
    return !job.is_oversubscribed && load_relaxed(&queue->is_target_polling) &&
           !load_relaxed(&queue->enqueue_lock.is_held);
}

static bool copy_by_cma(const struct op_queue_origin *origin, const struct rma_operation *operation,
                        int64_t offset)
{
    uintptr_t address = (uintptr_t)operation->target.base + offset;
    int64_t bytes = operation->end - offset;
    /* An earlier epoch's fragments may be queued. */
    wait_for_entries(origin, load_relaxed(&origin->queue->tail));
    if (operation->action == RMA_PUT)
        return shm_transport.put(origin->peer, address, operation->operands.base + offset, bytes);
    return shm_transport.get(origin->peer, address, operation->result.base + offset, bytes);
}

/* A put or get of more than one fragment uses CMA while the target is not available. */
void op_queue_issue(struct op_queue_origin *origin, const struct rma_operation *operation)
{
    bool is_bulk = rma_operation_is_bulk(operation, MAX_FRAGMENT_BYTES) &&
                   buffer_is_host_contiguous(operation->action == RMA_PUT ? &operation->operands
                                                                          : &operation->result);
    for (int64_t offset = operation->start; offset < operation->end;) {
        if (is_bulk && !is_target_available(origin->queue)) {
            if (copy_by_cma(origin, operation, offset))
                return;
            is_bulk = false;
        }
        offset = enqueue_batch(origin, operation, offset, is_bulk);
    }
}
