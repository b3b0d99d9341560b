/* A test-and-set spinlock in shared memory, for short critical sections. A holder never waits for
 * another rank to call MPI, so waiters need not drive progress. A zeroed lock is free. */
#pragma once

#include "os/thread/clock.h"
#include "os/thread/thread.h"

struct shm_spinlock {
    atomic_bool is_held;
};

/* One iteration of a spin wait. After SPINS_BEFORE_YIELD it yields, since the holder is probably
 * descheduled. */
static inline void spin_or_yield(int *spin_count)
{
    enum { SPINS_BEFORE_YIELD = 128 };
    if (*spin_count < SPINS_BEFORE_YIELD) {
        ++*spin_count;
        cpu_relax();
    } else {
        thread_yield();
    }
}

/* The acquire pairs with the release in shm_spinlock_release(). */
static inline bool shm_spinlock_try_acquire(struct shm_spinlock *spinlock)
{
    return !atomic_exchange_explicit(&spinlock->is_held, true, memory_order_acquire);
}

static inline void shm_spinlock_acquire(struct shm_spinlock *spinlock)
{
    for (int spin_count = 0; unlikely(!shm_spinlock_try_acquire(spinlock));)
        while (load_relaxed(&spinlock->is_held))
            spin_or_yield(&spin_count);
}

static inline void shm_spinlock_release(struct shm_spinlock *spinlock)
{
    atomic_store_explicit(&spinlock->is_held, false, memory_order_release);
}
