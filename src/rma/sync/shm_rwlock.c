/* Updates hold the spinlock. Waiters poll without it: their acquire loads pair with the release
 * stores here, which orders the previous holder's accesses before theirs. */
#include "rma/sync/shm_rwlock.h"

#include "core/cvar.h"
#include "progress/engine.h"
#include "progress/wait.h"

#define LOAD_ACQUIRE(atomic) atomic_load_explicit(atomic, memory_order_acquire)
#define ADD_AND_STORE_RELEASE(atomic, change) \
    atomic_store_explicit(atomic, load_relaxed(atomic) + (change), memory_order_release)

static bool has_writers(const struct shm_rwlock *lock)
{
    return lock->next_ticket != load_relaxed(&lock->current_ticket);
}

static bool is_granted(const struct shm_rwlock *lock, const struct lock_request *request)
{
    if (request->is_exclusive)
        return LOAD_ACQUIRE(&lock->current_ticket) == request->ticket &&
               LOAD_ACQUIRE(&lock->reader_count) == 0;
    return LOAD_ACQUIRE(&lock->generation) != request->ticket - 1;
}

void shm_rwlock_request(struct shm_rwlock *lock, struct lock_request *request, bool is_exclusive,
                        int64_t timeout_ns)
{
    *request = (struct lock_request){LOCK_REQUEST_HELD, is_exclusive, .timeout_ns = timeout_ns};
    shm_spinlock_acquire(&lock->spinlock);
    if (is_exclusive) {
        request->ticket = lock->next_ticket++;
    } else if (!has_writers(lock) || lock->pre_bypass_reader_count > 0) {
        request->ticket = load_relaxed(&lock->generation);
        ADD_AND_STORE_RELEASE(&lock->reader_count, 1);
    } else {
        request->ticket = load_relaxed(&lock->generation) + 1;
        lock->waiting_reader_count++;
    }
    shm_spinlock_release(&lock->spinlock);
    if (unlikely(!is_granted(lock, request))) {
        request->state = LOCK_REQUEST_WAITING;
        request->start_ns = clock_now_ns();
    }
}

static void admit_readers(struct shm_rwlock *lock)
{
    ADD_AND_STORE_RELEASE(&lock->reader_count, lock->waiting_reader_count);
    lock->waiting_reader_count = 0;
    ADD_AND_STORE_RELEASE(&lock->generation, 1);
}

static bool may_bypass_writer(const struct shm_rwlock *lock, int64_t waited_ns)
{
    return load_relaxed(&lock->reader_count) > 0 &&
           waited_ns > (load_relaxed(&lock->bypass_count) + 1) * (int64_t)CVAR_VALUE(rma_bypass_ns);
}

/* After the bypass timeout, admits waiting readers ahead of the queued writer; after
 * `request->timeout_ns`, cancels the request. Returns true if readers were admitted. */
static bool handle_reader_timeout(struct shm_rwlock *lock, struct lock_request *request)
{
    if (request->timeout_ns || load_relaxed(&lock->reader_count) > 0)
        progress_record_timer();
    int64_t waited_ns = clock_now_ns() - request->start_ns;
    bool has_timed_out = request->timeout_ns && waited_ns > request->timeout_ns,
         has_admitted = false;
    if (!has_timed_out && !may_bypass_writer(lock, waited_ns))
        return false;
    shm_spinlock_acquire(&lock->spinlock);
    if (!is_granted(lock, request) && may_bypass_writer(lock, waited_ns)) {
        has_admitted = true;
        lock->pre_bypass_reader_count = load_relaxed(&lock->reader_count);
        ADD_AND_STORE_RELEASE(&lock->bypass_count, 1);
        admit_readers(lock);
    } else if (!is_granted(lock, request) && has_timed_out) {
        lock->waiting_reader_count--;
        request->state = LOCK_REQUEST_NONE;
    }
    shm_spinlock_release(&lock->spinlock);
    return has_admitted;
}

bool shm_rwlock_poll(struct shm_rwlock *lock, struct lock_request *request)
{
    bool has_admitted = !request->is_exclusive && !is_granted(lock, request) &&
                        handle_reader_timeout(lock, request);
    if (request->state == LOCK_REQUEST_WAITING && is_granted(lock, request))
        request->state = LOCK_REQUEST_HELD;
    return has_admitted;
}

bool shm_rwlock_release(struct shm_rwlock *lock, struct lock_request *request)
{
    bool needs_wakeup;
    shm_spinlock_acquire(&lock->spinlock);
    if (request->is_exclusive) {
        needs_wakeup = lock->waiting_reader_count > 0 || lock->next_ticket != request->ticket + 1;
        store_relaxed(&lock->bypass_count, 0);
        admit_readers(lock); /* before the next writer sees its ticket */
        ADD_AND_STORE_RELEASE(&lock->current_ticket, 1);
    } else {
        lock->pre_bypass_reader_count -= request->ticket != load_relaxed(&lock->generation);
        ADD_AND_STORE_RELEASE(&lock->reader_count, -1);
        needs_wakeup = has_writers(lock) && load_relaxed(&lock->reader_count) == 0;
    }
    shm_spinlock_release(&lock->spinlock);
    request->state = LOCK_REQUEST_NONE;
    return needs_wakeup;
}
