/* Shared-memory operation queue, for RMA on user-allocated memory of another process on this host.
 *
 * A process that exposes such memory has one queue of fragments. While it waits in MPI it applies
 * them with lower latency than CMA. Otherwise an origin that needs completion applies them itself
 * by CMA, in the same order. So no call depends on target progress, and none needs a VCI lock.
 * op_queue_origin.h has the origin side. */
#pragma once

#include "os/memory/copy_tuner.h"
#include "rma/op_fragment.h"
#include "rma/sync/shm_spinlock.h"
#include "transport/shm/shm_heap.h"

enum { OP_SLOT_COUNT = 16 };
enum op_slot_stage { OP_SLOT_POSTED = 1, OP_SLOT_APPLIED, OP_SLOT_STAGE_COUNT };

/* Entry n is in slot n % OP_SLOT_COUNT. Each release store to `state` pairs with the acquire of the
 * slot's next user. A small fragment and its data share a cache line with `state`. */
struct op_slot {
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t state;
    struct op_fragment fragment;
    alignas(CACHE_LINE_PAIR) char data[MAX_FRAGMENT_BYTES];
};

/* The destination of a slot's result. Each release store to `pid` passes the other fields and the
 * slot to the acquire of their next user. */
struct pending_result {
    atomic_int pid; /* the origin's; negated during delivery, 0 afterwards */
    uint64_t sequence;
    const void *origin;
    struct buffer result;
    int64_t offset, bytes;
};

struct op_queue {
    /* For origins, which hold the lock while they fill slots, so that entries are consecutive. */
    alignas(CACHE_LINE_PAIR) struct shm_spinlock enqueue_lock;
    _Atomic uint64_t tail;
    struct copy_tuner operand_copy_tuner;
    struct pending_result pending_results[OP_SLOT_COUNT];

    /* For the process that applies entries. The lock is also the atomic lock of the memory. */
    alignas(CACHE_LINE_PAIR) struct shm_spinlock apply_lock;
    _Atomic uint64_t head;
    struct copy_tuner result_copy_tuner;

    alignas(CACHE_LINE_PAIR) atomic_bool is_target_polling; /* a hint; CMA origins clear it */
    atomic_int
        remaining_origins; /* origins still attached to windows that the owner did not free */
    struct op_slot slots[OP_SLOT_COUNT];
};

static inline struct op_slot *op_queue_get_slot(struct op_queue *queue, uint64_t sequence)
{
    return &queue->slots[sequence % OP_SLOT_COUNT];
}

static inline char *op_slot_get_data(struct op_slot *slot)
{
    bool is_inline =
        slot->fragment.segment_count == 1 && slot->fragment.bytes <= MAX_SMALL_COPY_BYTES;
    return is_inline ? (char *)&slot->fragment.segments[1] : slot->data;
}

static inline uint64_t op_slot_make_state(uint64_t sequence, enum op_slot_stage stage)
{
    return sequence / OP_SLOT_COUNT * OP_SLOT_STAGE_COUNT + stage;
}

static inline void op_queue_set_stage(struct op_queue *queue, uint64_t sequence,
                                      enum op_slot_stage stage)
{
    atomic_store_explicit(&op_queue_get_slot(queue, sequence)->state,
                          op_slot_make_state(sequence, stage), memory_order_release);
}

static inline bool op_queue_is_applied(struct op_queue *queue, uint64_t sequence)
{
    return atomic_load_explicit(&op_queue_get_slot(queue, sequence)->state, memory_order_acquire) >=
           op_slot_make_state(sequence, OP_SLOT_APPLIED);
}

/* Returns this process's queue, which every wait polls until each acquire has been released.
 * Returns NULL if its memory cannot be allocated. */
struct op_queue *op_queue_acquire(shm_offset_t *shm_offset);
void op_queue_release(void);

/* At runtime finalization. The memory is freed once `remaining_origins` is 0. */
void op_queue_finalize(void);

/* Both apply this process's queue. op_queue_progress() skips it if the apply lock is held, and
 * returns whether it made progress; op_queue_drain() applies all posted entries. */
bool op_queue_progress(void);
void op_queue_drain(void);

/* Applies the queue of process `pid` by CMA, unless the apply lock is held. Returns false if CMA
 * fails on an address; that entry is left for the owner. */
bool op_queue_apply_by_cma(struct op_queue *queue, int pid);
