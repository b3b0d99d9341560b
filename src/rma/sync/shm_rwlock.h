/* The reader-writer lock behind MPI_Win_lock, in shared memory. No function blocks.
 * tests/models/locks.pml models it.
 *
 * Writers are served in ticket order. Readers that arrive while a writer holds or awaits the lock
 * are admitted together after that writer, so neither kind starves. But an admitted reader may be
 * waiting for a queued one, for example at a barrier. So after the bypass timeout readers are
 * admitted ahead of the writer, for as long as one of the earlier readers holds the lock. The
 * timeout grows with each bypass until it exceeds the readers' hold time and the writer
 * proceeds. */
#pragma once

#include "rma/sync/shm_spinlock.h"

struct shm_rwlock {
    struct shm_spinlock spinlock;
    uint32_t next_ticket;
    _Atomic uint32_t current_ticket; /* its writer holds the lock once no reader does */
    _Atomic uint32_t generation;     /* an increment admits all waiting readers */
    atomic_int reader_count;
    int pre_bypass_reader_count; /* the bypass lasts while this is nonzero */
    int waiting_reader_count;
    atomic_int bypass_count; /* since a writer last released */
};

enum lock_request_state { LOCK_REQUEST_NONE, LOCK_REQUEST_WAITING, LOCK_REQUEST_HELD };

struct lock_request {
    uint8_t state;
    bool is_exclusive;
    uint32_t ticket; /* a writer's ticket, or a reader's generation */
    int64_t start_ns;
    int64_t timeout_ns; /* after which a shared request is cancelled; 0 for none */
};

void shm_rwlock_request(struct shm_rwlock *lock, struct lock_request *request, bool is_exclusive,
                        int64_t timeout_ns);

/* Polls a waiting `request`, which may become held or time out. This and shm_rwlock_release()
 * return whether other waiters must be woken. */
bool shm_rwlock_poll(struct shm_rwlock *lock, struct lock_request *request);
bool shm_rwlock_release(struct shm_rwlock *lock, struct lock_request *request);
