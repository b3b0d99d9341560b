#include "core/cvar.h"
#include "os/process/process.h"
#include "os/process/process_info.h"
#include "os/process/self.h"
#include "os/thread/lock_guard.h"
#include "progress/engine.h"
#include "progress/exit_monitor.h"
#include "progress/request.h"
#include "progress/trace.h"
#include "transport/dynamic/dynamic_peer.h"

enum {
    OTHER_VCI_POLL_INTERVAL = 32, /* in iterations; the clock is read as often */
    CONTEXT_SWITCH_NS = 1500,     /* a longer yield means that another thread ran */
    TIME_SLICE_NS = 2 * MILLISECOND,
    MAX_NO_YIELD_NS = 1000 * MILLISECOND,
    FIRST_SLEEP_NS = MILLISECOND,
    TIMED_WAKEUP_NS = 8 * MILLISECOND, /* bounded, since a reader wakes only one blocked sender */
    MAX_SLEEP_NS = 500 * MILLISECOND,
    MAX_ENGINE_HOOKS = 8
};

#define CVAR_NS(microseconds) (CVAR_VALUE(microseconds) * (int64_t)MICROSECOND)

struct rank_state *local_rank_state;
atomic_bool wait_has_thread_multiple, progress_has_external_peers;
atomic_uint progress_timer_count;
static int network_thread_count; /* started by the network library; they never call MPI */

/* True if the last yield let another thread run on this core. */
static atomic_bool is_core_shared;

/* Yielding to a compute-bound process costs a whole time slice, but a sleeping thread is woken
 * ahead of it. A rank whose peers are on other cores spins briefly first, so that they come to run
 * simultaneously: sleeping alternately would cost a time slice per message. */
static _Atomic int64_t no_yield_until_ns, no_yield_duration_ns;

static bool should_not_spin(void) { return job.is_oversubscribed || load_relaxed(&is_core_shared); }

/* A hook keeps its index, so readers need no lock. The masks have a bit for each enabled hook, and
 * for each of those that polls; their release stores publish `hooks`. */
static struct {
    atomic_uint poll_mask, enabled_mask;
    const struct engine_hook *hooks[MAX_ENGINE_HOOKS];
} registry;
static struct protocol_ops protocol;

static int get_thread_count(void) { return process_get_info(process_get_pid()).thread_count; }

int progress_init(const struct protocol_ops *ops)
{
    protocol = *ops;
    local_rank_state = &job.node_state->ranks[job.local_rank];
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        list_init(&vci->hooks);
        list_init(&vci->hook_iterators);
    }
    int initial_count = job.host_count > 1 ? get_thread_count() : 0;
    TRY(network_init());
    network_thread_count = initial_count ? (int)max64(get_thread_count() - initial_count, 0) : 0;
    return MPI_SUCCESS;
}

const struct protocol_ops *progress_get_protocol(void) { return &protocol; }

void engine_hook_set_enabled(const struct engine_hook *hook, bool is_enabled)
{
    static struct lock lock;
    LOCK_GUARD(&lock);
    int index = 0;
    while (registry.hooks[index] && registry.hooks[index] != hook)
        if (++index == MAX_ENGINE_HOOKS)
            error_fatal("more than MAX_ENGINE_HOOKS (%d) engine hooks", MAX_ENGINE_HOOKS);
    if (!registry.hooks[index])
        registry.hooks[index] = hook;
    unsigned bit = (unsigned)is_enabled << index, others = ~(1u << index);
    registry.enabled_mask = (registry.enabled_mask & others) | bit;
    registry.poll_mask = (registry.poll_mask & others) | (hook->poll ? bit : 0);
}

/* Runs the following statement for each enabled `hook` that has `member`. */
#define for_each_hook(hook, member)                                                \
    for (unsigned mask = registry.enabled_mask; mask; mask &= mask - 1)            \
        for (const struct engine_hook *hook = registry.hooks[__builtin_ctz(mask)]; \
             hook && hook->member; hook = NULL)

ALWAYS_INLINE bool poll_engine_hooks(void)
{
    bool made_progress = false;
    for (unsigned mask = atomic_load_explicit(&registry.poll_mask, memory_order_acquire);
         unlikely(mask); mask &= mask - 1)
        made_progress |= registry.hooks[__builtin_ctz(mask)]->poll();
    return made_progress;
}

static void run_yield_hooks(struct vci *vci, struct wait_condition *wait)
{
    for_each_hook (hook, on_yield)
        hook->on_yield(vci, wait);
}

ALWAYS_INLINE bool poll_vci(struct vci *vci)
{
    bool made_progress = shm_reader_poll(&vci->reader, protocol.consume_ring);
    made_progress |= poll_engine_hooks();
    if (unlikely(load_relaxed(&network_is_open)))
        made_progress |= protocol.poll_network(vci, made_progress);
    if (unlikely(load_relaxed(&vci->pending_work_count))) {
        made_progress |=
            !list_is_empty(&vci->backlogged_endpoints) && protocol.progress_backlog(vci);
        made_progress |= !list_is_empty(&vci->hooks) && progress_hooks_poll(vci);
    }
    return made_progress;
}

/* Locking a VCI that another thread is actively polling would only slow that thread down. */
static bool is_unpolled(struct vci *vci)
{
    if (!lock_was_held_by_other_thread(&vci->lock))
        return true;
    unsigned iteration = load_relaxed(&vci->poll_iteration);
    int64_t now_ns = clock_now_ns();
    if (iteration == load_relaxed(&vci->observed_iteration))
        return now_ns - load_relaxed(&vci->observed_at_ns) > CVAR_NS(unpolled_vci_timeout_us);
    store_relaxed(&vci->observed_iteration, iteration);
    store_relaxed(&vci->observed_at_ns, now_ns);
    return false;
}

static bool has_packets(struct vci *vci)
{
    return shm_reader_has_packets(&vci->reader) ||
           network_transport->has_deferred_packets((int)(vci - vcis));
}

/* Polls the VCIs that have work; with `force`, even those that other threads are polling. No VCI
 * may be locked. */
static bool poll_other_vcis(struct vci *current_vci, bool force)
{
    int64_t timeout_ns = force                   ? 0
                         : job.is_oversubscribed ? CVAR_NS(oversubscribed_idle_sender_us)
                                                 : CVAR_NS(idle_sender_us);
    bool made_progress = false;
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        bool has_work =
            load_relaxed(&vci->pending_work_count) || (vci != current_vci && has_packets(vci));
        if (!has_work || !(force || vci == current_vci || is_unpolled(vci)))
            continue;
        vci_lock(vci);
        vci->network_skip_count = 0;
        made_progress |= poll_vci(vci) || protocol.try_cma_get(vci, timeout_ns);
        vci_unlock(vci);
        if (vci != current_vci)
            lock_release_bias(&vci->lock);
    }
    return made_progress;
}

bool progress_poll_all(void)
{
    bool made_progress = load_relaxed(&network_is_open) && network_transport->poll(NULL, true);
    made_progress |= poll_engine_hooks();
    return poll_other_vcis(NULL, true) || made_progress;
}

/* Disables yielding, briefly at first, so that one long compute phase of a peer does not slow the
 * short ones after it. A peer's costly yield delays this rank's next one, so the repeat window
 * scales with the cost of this yield. */
static void suspend_yielding(int64_t yield_start_ns, int64_t now_ns)
{
    int64_t cost_ns = now_ns - yield_start_ns,
            max_duration_ns = min64(32 * cost_ns, MAX_NO_YIELD_NS);
    bool is_repeated = yield_start_ns - load_relaxed(&no_yield_until_ns) < 4 * cost_ns;
    int64_t duration_ns = is_repeated
                              ? min64(2 * load_relaxed(&no_yield_duration_ns), max_duration_ns)
                              : TIME_SLICE_NS;
    store_relaxed(&no_yield_duration_ns, duration_ns);
    store_relaxed(&no_yield_until_ns, now_ns + duration_ns);
}

static void yield_core(struct vci *vci, int64_t now_ns)
{
    lock_release_bias(&vci->lock);
    if (!job.is_oversubscribed && now_ns < load_relaxed(&no_yield_until_ns))
        return;
    thread_yield();
    int64_t elapsed_ns = clock_now_ns() - now_ns;
    if (elapsed_ns > TIME_SLICE_NS)
        suspend_yielding(now_ns, now_ns + elapsed_ns);
    bool is_shared = !job.is_oversubscribed && elapsed_ns > CONTEXT_SWITCH_NS;
    if (is_shared != load_relaxed(&is_core_shared))
        store_relaxed(&is_core_shared, is_shared);
}

static int64_t get_sleep_threshold_ns(int64_t now_ns)
{
    if (now_ns < load_relaxed(&no_yield_until_ns))
        return job.is_oversubscribed ? -1 : CVAR_NS(oversubscribed_sleep_after_us);
    return job.is_cpu_quota_limited ? CVAR_NS(cpu_quota_sleep_after_us)
           : job.is_oversubscribed  ? CVAR_NS(oversubscribed_sleep_after_us)
                                    : CVAR_NS(sleep_after_us);
}

static bool can_another_thread_call_mpi(void)
{
    return load_relaxed(&wait_has_thread_multiple) && !self_is_single_threaded() &&
           get_thread_count() != 1 + network_thread_count;
}

int wait_get_awaited_peer(struct vci *vci, struct wait_condition *wait)
{
    LOCK_GUARD(&vci->lock);
    return wait->get_awaited_peer && !wait->is_complete(wait) ? wait->get_awaited_peer(wait)
                                                              : NO_PEER;
}

/* The final poll before sleeping; returns true if there is no work. Aborts the job if the awaited
 * peer has exited. The exit is observed before the poll, so the poll finds everything that the peer
 * sent. */
static bool confirm_idle(struct vci *vci, struct wait_condition *wait)
{
    dynamic_peers_check_liveness();
    protocol.discard_unanswerable_sends();
    vci_lock(vci);
    int peer = peers_may_have_exited() ? wait_get_awaited_peer(vci, wait) : NO_PEER;
    bool awaits_exited_peer = peer != NO_PEER && peer_is_exited_and_drained(peer);
    bool is_cancellable = awaits_exited_peer && wait->is_cancellable && wait->is_cancellable(wait);
    vci_unlock(vci);
    bool may_end_otherwise = wait->is_polled || (is_cancellable && peer_has_finalized(peer) &&
                                                 can_another_thread_call_mpi());
    if (progress_poll_all())
        return false;
    vci_lock(vci);
    bool is_idle = !wait->is_complete(wait) && !wait->made_progress;
    awaits_exited_peer = awaits_exited_peer && is_idle && wait->get_awaited_peer(wait) == peer &&
                         shm_reader_is_drained(&vci->reader);
    vci_unlock(vci);
    if (awaits_exited_peer && protocol.resolve_cancels_for_exited(peer))
        return false;
    if (awaits_exited_peer && !may_end_otherwise)
        peer_abort_for_exited(peer);
    return is_idle;
}

struct backoff_state {
    int iteration_count;
    int armed_value;     /* the doorbell's value at the last sleep */
    int64_t armed_at_ns; /* when it was first seen with that value */
    int64_t idle_since_ns;
    int64_t reported_ns;       /* idle time already reported in TRACE_IDLE */
    int awaited_peer_plus_one; /* for TRACE_IDLE; 0 if unknown */
};

static bool is_any_endpoint_backlogged(void)
{
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++)
        if (load_relaxed(&vci->backlogged_count))
            return true;
    return false;
}

/* Senders read the doorbell without a fence, so one may just have missed the sleep flag. Its stores
 * become visible well within FIRST_SLEEP_NS, and sleeps stay that short until a poll after that
 * time; see tests/models/sleep.pml. Returns false, without sleeping, if there was work. */
static bool sleep_on_doorbell(struct vci *vci, struct wait_condition *wait,
                              struct backoff_state *backoff, bool is_blocked)
{
    atomic_int *doorbell = &local_rank_state->doorbell;
    int sleep_mode = load_relaxed(&network_is_open) ? DOORBELL_POLLING : DOORBELL_ASLEEP;
    int armed_value = atomic_fetch_or(doorbell, sleep_mode) | sleep_mode;
    int64_t now_ns = clock_now_ns();
    if (armed_value != backoff->armed_value)
        backoff->armed_at_ns = now_ns;
    unsigned timer_count = load_relaxed(&progress_timer_count);
    if (!confirm_idle(vci, wait)) {
        *backoff = (struct backoff_state){0};
        return false;
    }
    backoff->armed_value = armed_value;
    for_each_hook (hook, on_sleep)
        if (is_blocked && hook->on_sleep(vci, wait))
            return true;
    bool needs_timed_wakeup = wait->needs_timed_wakeup || is_any_endpoint_backlogged() ||
                              timer_count != load_relaxed(&progress_timer_count);
    int64_t timeout_ns = needs_timed_wakeup ? TIMED_WAKEUP_NS : MAX_SLEEP_NS;
    lock_release_bias(&vci->lock);
    int64_t start_ns = clock_now_ns();
    (sleep_mode == DOORBELL_POLLING ? network_sleep : futex_wait)(
        doorbell, armed_value,
        now_ns - backoff->armed_at_ns < FIRST_SLEEP_NS ? FIRST_SLEEP_NS : timeout_ns);
    emit_trace_event(TRACE_SLEEP, NULL, 0, 0, clock_now_ns() - start_ns);
    return true;
}

/* Sleeps until there is work. */
static COLD void sleep_while_blocked(struct vci *vci, struct wait_condition *wait,
                                     struct backoff_state *backoff)
{
    for_each_hook (hook, on_block)
        hook->on_block(backoff->idle_since_ns);
    /* After a wakeup, poll first: rearming the doorbell would cause a needless wake call. */
    while (sleep_on_doorbell(vci, wait, backoff, true) &&
           (load_relaxed(&local_rank_state->doorbell) == backoff->armed_value ||
            confirm_idle(vci, wait))) {
    }
    *backoff = (struct backoff_state){0};
    for_each_hook (hook, on_unblock)
        hook->on_unblock();
}

static bool has_spin_expired(const struct backoff_state *backoff, int64_t now_ns)
{
    return now_ns - backoff->idle_since_ns > CVAR_NS(spin_us) || should_not_spin();
}

static void back_off(struct vci *vci, struct wait_condition *wait, struct backoff_state *backoff,
                     int64_t now_ns)
{
    if (backoff->armed_value) {
        sleep_while_blocked(vci, wait, backoff);
    } else if (now_ns - backoff->idle_since_ns > get_sleep_threshold_ns(now_ns)) {
        sleep_on_doorbell(vci, wait, backoff, false);
    } else if (has_spin_expired(backoff, now_ns)) {
        run_yield_hooks(vci, wait);
        yield_core(vci, now_ns);
    }
}

/* Finding the awaited peer would slow down a short wait, which therefore reports NO_PEER. */
static COLD void back_off_traced(struct vci *vci, struct wait_condition *wait,
                                 struct backoff_state *backoff, int64_t now_ns)
{
    if (!backoff->awaited_peer_plus_one && has_spin_expired(backoff, now_ns))
        backoff->awaited_peer_plus_one = 1 + wait_get_awaited_peer(vci, wait);
    int peer = backoff->awaited_peer_plus_one - 1;
    int64_t start_ns = backoff->idle_since_ns + backoff->reported_ns;
    if (!wait->made_progress)
        back_off(vci, wait, backoff, now_ns);
    now_ns = clock_now_ns();
    backoff->reported_ns = backoff->idle_since_ns ? now_ns - backoff->idle_since_ns : 0;
    emit_trace_event(TRACE_IDLE, NULL, peer, 0, now_ns - start_ns);
}

/* One backoff step of a wait that is idle on `vci`, which must not be locked. */
static void run_backoff_step(struct vci *vci, struct wait_condition *wait,
                             struct backoff_state *backoff)
{
    int64_t now_ns = clock_now_ns();
    if (!backoff->idle_since_ns)
        backoff->idle_since_ns = now_ns;
    if (poll_other_vcis(vci, false))
        *backoff = (struct backoff_state){.iteration_count = OTHER_VCI_POLL_INTERVAL - 1};
    else if (unlikely(trace_is_enabled()))
        back_off_traced(vci, wait, backoff, now_ns);
    else
        back_off(vci, wait, backoff, now_ns);
}

ALWAYS_INLINE unsigned count_iteration(struct vci *vci)
{
    unsigned iteration = load_relaxed(&vci->poll_iteration) + 1;
    store_relaxed(&vci->poll_iteration, iteration);
    return iteration;
}

/* Keeps a VCI that always has work from starving the others. */
static NOINLINE void unlock_and_poll_others(struct vci *vci)
{
    int lock_depth = lock_suspend(&vci->lock);
    poll_other_vcis(vci, false);
    lock_resume(&vci->lock, lock_depth);
}

ALWAYS_INLINE void wait_loop(struct vci *vci, struct wait_condition *wait,
                             bool (*is_complete)(struct wait_condition *))
{
    struct backoff_state backoff = {0};
    vci_lock(vci);
    while (!is_complete(wait)) {
        if (poll_vci(vci) || wait->made_progress) {
            if (wait->made_progress)
                vci_count_progress(vci);
            wait->made_progress = false;
            backoff = (struct backoff_state){0};
            if (count_iteration(vci) % OTHER_VCI_POLL_INTERVAL == 0)
                unlock_and_poll_others(vci);
        } else if (++backoff.iteration_count % OTHER_VCI_POLL_INTERVAL && !backoff.armed_value &&
                   !should_not_spin() && lock_is_biased_to_caller(&vci->lock)) {
            cpu_relax();
            /* The peer takes this cell's cache line by polling it. Prefetching it repeatedly, for a
             * short time, overlaps the miss of our reply with that of the peer's message. */
            if (!backoff.idle_since_ns && vci->reply_cell)
                prefetch_for_writing(vci->reply_cell);
        } else {
            count_iteration(vci);
            vci->network_skip_count = 0;
            int lock_depth = lock_suspend(&vci->lock);
            cpu_relax();
            run_backoff_step(vci, wait, &backoff);
            lock_resume(&vci->lock, lock_depth);
        }
    }
    vci_count_progress(vci);
    vci_unlock(vci);
}

void wait_until(struct vci *vci, struct wait_condition *wait)
{
    wait_loop(vci, wait, wait->is_complete);
}

struct request_wait {
    struct wait_condition wait;
    struct request *request;
};

static bool is_request_complete(struct wait_condition *wait)
{
    return request_is_complete(((struct request_wait *)wait)->request);
}

static int get_request_peer(struct wait_condition *wait)
{
    return request_get_awaited_peer(((struct request_wait *)wait)->request);
}

static bool is_request_wait_cancellable(struct wait_condition *wait)
{
    return request_is_cancellable(((struct request_wait *)wait)->request);
}

void request_wait(struct request *request)
{
    struct request_wait waiter = {{.is_complete = is_request_complete,
                                   .get_awaited_peer = get_request_peer,
                                   .is_cancellable = is_request_wait_cancellable},
                                  request};
    wait_loop(request->vci, &waiter.wait, is_request_complete);
}

/* Only a thread that polls in a tight loop yields; one that computes between polls keeps its core.
 * Requires the VCI lock. Returns the current time if the thread should yield, otherwise 0. */
static int64_t get_yield_time_ns(struct vci *vci)
{
    enum { POLLS_BETWEEN_YIELDS = 64, TIGHT_POLL_NS = 5 * MICROSECOND };
    int interval = should_not_spin() ? 1 : POLLS_BETWEEN_YIELDS;
    if (++vci->empty_poll_count % interval)
        return 0;
    int64_t now_ns = clock_now_ns(), previous_ns = vci->last_empty_poll_ns;
    vci->last_empty_poll_ns = now_ns;
    return now_ns - previous_ns < (int64_t)interval * TIGHT_POLL_NS ? now_ns : 0;
}

bool wait_test(struct vci *vci, struct wait_condition *wait)
{
    wait->is_polled = true;
    vci_lock(vci);
    count_iteration(vci);
    vci->network_skip_count = 0;
    bool made_progress = poll_vci(vci);
    int lock_depth = lock_suspend(&vci->lock);
    made_progress |= poll_other_vcis(vci, false);
    lock_resume(&vci->lock, lock_depth);

    bool is_complete = wait->is_complete(wait);
    if (!is_complete && wait->get_awaited_peer && unlikely(peers_may_have_exited())) {
        lock_depth = lock_suspend(&vci->lock);
        exit_monitor_record_poll(vci, wait);
        lock_resume(&vci->lock, lock_depth);
        is_complete = wait->is_complete(wait);
    }
    int64_t now_ns =
        is_complete || made_progress || wait->made_progress ? 0 : get_yield_time_ns(vci);
    if (now_ns) {
        lock_depth = lock_suspend(&vci->lock);
        run_yield_hooks(vci, wait);
        if (!peers_may_have_exited() || confirm_idle(vci, wait))
            yield_core(vci, now_ns);
        lock_resume(&vci->lock, lock_depth);
        vci->last_empty_poll_ns = clock_now_ns();
        poll_vci(vci);
        is_complete = wait->is_complete(wait);
    }
    vci_unlock(vci);
    return is_complete;
}
