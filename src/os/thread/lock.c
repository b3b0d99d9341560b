#include "os/thread/lock.h"

#include "os/thread/clock.h"

enum { UNLOCKED, LOCKED, CONTENDED };
enum { MAX_SPIN_COUNT = 64, MAX_BIAS_THRESHOLD = 4096 };

static atomic_bool is_biasing_enabled;

void lock_enable_biasing(void)
{
    if (thread_init_membarrier())
        atomic_store(&is_biasing_enabled, true);
}

static void acquire_futex(atomic_int *word)
{
    for (int spin_count = 0; spin_count < MAX_SPIN_COUNT; spin_count++) {
        int expected = UNLOCKED;
        if (load_relaxed(word) == UNLOCKED && atomic_compare_exchange_weak(word, &expected, LOCKED))
            return;
        cpu_relax();
    }
    while (atomic_exchange(word, CONTENDED) != UNLOCKED && !threads_were_killed())
        futex_wait(word, CONTENDED, SECOND);
}

static void release_futex(atomic_int *word)
{
    if (atomic_exchange(word, UNLOCKED) == CONTENDED)
        futex_wake(word, 1);
}

/* Returns this thread's slot, else the first free slot, else NULL. Slots are assigned in order. */
static struct lock_bias_slot *find_bias_slot(struct lock *lock)
{
    for (struct lock_bias_slot *slot = lock->bias_slots;
         slot < lock->bias_slots + LOCK_BIAS_SLOT_COUNT; slot++) {
        void *thread = load_relaxed(&slot->thread);
        if (!thread || thread == thread_get_id())
            return slot;
    }
    return NULL;
}

/* Returns the slot through which this thread holds the lock, even after revocation; or NULL. */
static struct lock_bias_slot *find_held_bias_slot(struct lock *lock)
{
    struct lock_bias_slot *slot = find_bias_slot(lock);
    return slot && load_relaxed(&slot->thread) == thread_get_id() && load_relaxed(&slot->depth) > 0
               ? slot
               : NULL;
}

static void revoke_bias(struct lock *lock)
{
    /* The acquires pair with the bias owner's release of its `depth` or of the bias itself. */
    if (!atomic_load_explicit(&lock->bias_owner, memory_order_acquire))
        return;
    struct lock_bias_slot *slot = atomic_exchange(&lock->bias_owner, NULL);
    if (!slot)
        return;
    thread_membarrier();
    for (int spin_count = 0;
         atomic_load_explicit(&slot->depth, memory_order_acquire) > 0 && !threads_were_killed();
         spin_count++)
        spin_count < MAX_SPIN_COUNT ? cpu_relax() : thread_yield();
    /* Revocation is expensive, so each one raises the threshold for regaining the bias. */
    store_relaxed(&lock->bias_threshold,
                  (int)min64(2 * load_relaxed(&lock->bias_threshold) + 8, MAX_BIAS_THRESHOLD));
}

static bool update_bias_eligibility(struct lock *lock)
{
    bool is_same_thread = load_relaxed(&lock->last_holder) == thread_get_id();
    store_relaxed(&lock->last_holder, thread_get_id());
    lock->consecutive_acquires =
        is_same_thread ? (int)min64(lock->consecutive_acquires + 1, MAX_BIAS_THRESHOLD) : 0;
    return lock->consecutive_acquires >= load_relaxed(&lock->bias_threshold) &&
           load_relaxed(&is_biasing_enabled);
}

void lock_acquire_unbiased(struct lock *lock)
{
    if (load_relaxed(&lock->holder) == thread_get_id()) {
        lock->depth++;
        return;
    }
    struct lock_bias_slot *slot = find_held_bias_slot(lock);
    if (slot) {
        store_relaxed(&slot->depth, load_relaxed(&slot->depth) + 1);
        return;
    }
    acquire_futex(&lock->futex_word);
    revoke_bias(lock);
    slot = update_bias_eligibility(lock) ? find_bias_slot(lock) : NULL;
    if (slot) {
        store_relaxed(&slot->thread, thread_get_id());
        store_relaxed(&slot->depth, 1);
        store_relaxed(&lock->bias_owner, slot);
        release_futex(&lock->futex_word);
    } else {
        store_relaxed(&lock->holder, thread_get_id());
        lock->depth = 1;
    }
}

void lock_release_unbiased(struct lock *lock)
{
    if (load_relaxed(&lock->holder) != thread_get_id()) {
        struct lock_bias_slot *slot = find_bias_slot(lock);
        atomic_store_explicit(&slot->depth, load_relaxed(&slot->depth) - 1, memory_order_release);
    } else if (--lock->depth == 0) {
        store_relaxed(&lock->holder, NULL);
        release_futex(&lock->futex_word);
    }
}

int lock_suspend(struct lock *lock)
{
    if (load_relaxed(&lock->holder) == thread_get_id()) {
        int depth = lock->depth;
        lock->depth = 1;
        lock_release_unbiased(lock);
        return depth;
    }
    struct lock_bias_slot *slot = find_held_bias_slot(lock);
    if (!slot)
        return 0;
    int depth = load_relaxed(&slot->depth);
    atomic_store_explicit(&slot->depth, 0, memory_order_release);
    return depth;
}

void lock_resume(struct lock *lock, int depth)
{
    while (depth-- > 0)
        lock_acquire(lock);
}

void lock_release_bias(struct lock *lock)
{
    struct lock_bias_slot *slot = load_relaxed(&lock->bias_owner);
    bool is_shared = load_relaxed(&lock->bias_slots[1].thread) != NULL;
    if (is_shared && slot && load_relaxed(&slot->thread) == thread_get_id() &&
        load_relaxed(&slot->depth) == 0 &&
        atomic_compare_exchange_strong(&lock->bias_owner, &slot, NULL))
        store_relaxed(&lock->bias_threshold, load_relaxed(&lock->bias_threshold) / 2);
}
