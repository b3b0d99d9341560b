/* Scoped locking, for functions that return early. */
#pragma once

#include "os/thread/lock.h"

static inline void lock_guard_release(struct lock **lock) { lock_release(*lock); }

/* Acquires `held_lock` and releases it when the enclosing block is left. One per block. */
#define LOCK_GUARD(held_lock)                                                              \
    __attribute__((cleanup(lock_guard_release), unused)) struct lock *guard = (held_lock); \
    lock_acquire(guard)
