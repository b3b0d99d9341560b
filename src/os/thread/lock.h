/* A recursive biased lock: the thread that usually takes it executes no atomic read-modify-write.
 *
 * A thread that acquires the lock `bias_threshold` times in a row becomes the bias owner, and then
 * acquires it with two plain stores. Any other thread revokes the bias with a process-wide
 * membarrier. A zeroed lock is unlocked. If the holder is killed during process exit, the remaining
 * thread can still acquire the lock. */
#pragma once

#include "os/thread/thread.h"

enum { LOCK_BIAS_SLOT_COUNT = 16 };

/* A slot is assigned to one thread id permanently, so a late store by a former bias owner cannot
 * corrupt the current owner's state. */
struct lock_bias_slot {
    _Atomic(void *) thread;
    atomic_int depth;
};

struct lock {
    _Atomic(struct lock_bias_slot *) bias_owner;
    _Atomic(void *) holder; /* when held through the unbiased path */
    atomic_int futex_word;
    int depth, consecutive_acquires;
    atomic_int bias_threshold; /* consecutive acquires that obtain the bias */
    _Atomic(void *) last_holder;
    struct lock_bias_slot bias_slots[LOCK_BIAS_SLOT_COUNT];
};

/* Enables biasing if the kernel provides the membarrier that revocation needs. */
void lock_enable_biasing(void);

void lock_acquire_unbiased(struct lock *lock);
void lock_release_unbiased(struct lock *lock);

/* Acquires the lock and returns true only if this thread is the bias owner. */
ALWAYS_INLINE bool lock_try_biased(struct lock *lock)
{
    struct lock_bias_slot *slot = load_relaxed(&lock->bias_owner);
    if (unlikely(!slot || load_relaxed(&slot->thread) != thread_get_id()))
        return false;
    int depth = atomic_load_explicit(&slot->depth, memory_order_acquire);
    store_relaxed(&slot->depth, depth + 1);
    /* The revoker's membarrier turns this into a full fence: either the revoker sees our `depth`,
     * or we see that the bias was revoked. */
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(load_relaxed(&lock->bias_owner) == slot) || depth > 0)
        return true;
    atomic_store_explicit(&slot->depth, 0, memory_order_release);
    return false;
}

ALWAYS_INLINE void lock_acquire(struct lock *lock)
{
    if (!lock_try_biased(lock))
        lock_acquire_unbiased(lock);
}

/* If this becomes false, the holder should release the lock soon: another thread may be waiting. */
ALWAYS_INLINE bool lock_is_biased_to_caller(struct lock *lock)
{
    struct lock_bias_slot *slot = load_relaxed(&lock->bias_owner);
    return slot && load_relaxed(&slot->thread) == thread_get_id();
}

ALWAYS_INLINE void lock_release(struct lock *lock)
{
    struct lock_bias_slot *slot = load_relaxed(&lock->bias_owner);
    /* The release pairs with the acquire of a revoker that waits for depth 0. */
    if (likely(slot && load_relaxed(&slot->thread) == thread_get_id()))
        atomic_store_explicit(&slot->depth, load_relaxed(&slot->depth) - 1, memory_order_release);
    else
        lock_release_unbiased(lock);
}

/* A hint: returns true if another thread acquired the lock last. */
static inline bool lock_was_held_by_other_thread(struct lock *lock)
{
    void *last_holder = load_relaxed(&lock->last_holder);
    return last_holder && last_holder != thread_get_id();
}

/* Releases all of this thread's recursive holds, possibly none, and returns their count for
 * lock_resume(). Use the pair around a user callback. */
int lock_suspend(struct lock *lock);
void lock_resume(struct lock *lock, int depth);

/* Drops the bias before this thread sleeps, so that the next thread needs no membarrier. */
void lock_release_bias(struct lock *lock);
