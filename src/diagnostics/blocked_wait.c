#include "diagnostics/blocked_wait.h"

#include "os/memory/shm_segment.h"
#include "os/process/process_info.h"
#include "os/thread/lock_guard.h"
#include "progress/engine.h"
#include "transport/dynamic/dynamic_peer.h"

static struct rank_debug_state private_debug_state;
_Atomic(struct rank_debug_state *) local_debug_state = &private_debug_state;

static FAST_THREAD_LOCAL struct blocked_thread {
    struct list node;
    int depth;                /* of nested blocked waits */
    unsigned loaded_query_id; /* loaded before the thread's last poll */
    unsigned polled_query_id; /* the last query after which it polled without progress */
} this_thread;

static struct lock lock; /* protects the list and this process's stores to the debug state */
static struct list blocked_threads = {&blocked_threads, &blocked_threads};
static unsigned last_timer_count;

/* Threads keep pointers into this mapping, so its address range is never released. */
static struct node_state *node_state_view;
static int64_t view_size;

/* The acquire orders the next poll after every rank's reply to an earlier query. */
static unsigned load_query_id(void)
{
    return atomic_load_explicit(&load_relaxed(&local_debug_state)->query_id, memory_order_acquire);
}

static bool is_query_pending(unsigned query_id)
{
    return query_id != load_relaxed(&load_relaxed(&local_debug_state)->replied_query_id);
}

/* Copies the engine's state to the debug state, and returns the latter. Requires the lock. */
static struct rank_debug_state *update_debug_state(void)
{
    struct rank_debug_state *debug_state = local_debug_state;
    unsigned timer_count = progress_timer_count;
    debug_state->progress_epoch += timer_count - last_timer_count;
    last_timer_count = timer_count;
    debug_state->has_dynamic_peers = job.is_spawned || progress_has_external_peers;
    return debug_state;
}

static void on_block(int64_t idle_since_ns)
{
    LOCK_GUARD(&lock);
    struct rank_debug_state *debug_state = update_debug_state();
    this_thread.loaded_query_id = load_query_id();
    this_thread.polled_query_id = load_relaxed(&debug_state->replied_query_id);
    store_relaxed(&debug_state->blocked_since_ns, idle_since_ns);
    debug_state->progress_epoch++;
    if (this_thread.depth++ == 0) {
        list_append(&blocked_threads, &this_thread.node);
        debug_state->blocked_thread_count++;
    }
}

static void on_unblock(void)
{
    LOCK_GUARD(&lock);
    struct rank_debug_state *debug_state = local_debug_state;
    /* An enclosing wait must load the query again, and then make a complete poll. */
    this_thread.loaded_query_id = this_thread.polled_query_id = debug_state->replied_query_id;
    debug_state->progress_epoch++;
    if (--this_thread.depth == 0) {
        list_remove(&this_thread.node);
        debug_state->blocked_thread_count--;
    }
}

static void write_report(struct vci *vci, struct wait_condition *wait, unsigned query_id,
                         int blocked_thread_count)
{
    struct rank_debug_state *debug_state = update_debug_state();
    struct wait_report *report = &debug_state->report;
    *report = (struct wait_report){.progress_epoch = load_relaxed(&debug_state->progress_epoch),
                                   .blocked_thread_count = blocked_thread_count};
    report->is_quiescent = network_transport->check_quiescence(&report->traffic_balance) &&
                           !load_relaxed(&connected_dynamic_peer_count);
    wait_report_describe(report, vci, wait);
    /* The agent's acquire also makes visible all that this process has sent through shared
     * memory. */
    atomic_store_explicit(&debug_state->replied_query_id, query_id, memory_order_release);
}

/* Replies once every blocked thread has loaded the query and then polled without progress. */
static bool on_sleep(struct vci *vci, struct wait_condition *wait)
{
    LOCK_GUARD(&lock);
    struct rank_debug_state *debug_state = update_debug_state();
    unsigned query_id = load_query_id();
    bool needs_poll = query_id != this_thread.loaded_query_id;
    this_thread.polled_query_id = this_thread.loaded_query_id;
    this_thread.loaded_query_id = query_id;
    bool should_reply = is_query_pending(query_id);
    list_for_each (node, &blocked_threads)
        should_reply &= ((struct blocked_thread *)node)->polled_query_id == query_id;
    if (should_reply)
        write_report(vci, wait, query_id, debug_state->blocked_thread_count);
    return needs_poll;
}

/* The reply of a thread that is not blocked cannot prove a deadlock, but informs `tutti status`. */
static void on_yield(struct vci *vci, struct wait_condition *wait)
{
    if (likely(!is_query_pending(load_query_id())))
        return;
    LOCK_GUARD(&lock);
    unsigned query_id = load_query_id();
    if (is_query_pending(query_id))
        write_report(vci, wait, query_id, 0);
}

void blocked_wait_init(void)
{
    static const struct engine_hook hook = {
        .on_yield = on_yield, .on_block = on_block, .on_unblock = on_unblock, .on_sleep = on_sleep};
    int64_t size = node_state_get_size(job.local_size);
    if (!bootstrap_has_mpiexec() || (node_state_view && size != view_size))
        return;
    struct node_state *node_state = shm_segment_remap(node_state_view, job.shm_fd, size);
    if (!node_state)
        return;
    node_state_view = node_state;
    view_size = size;
    local_debug_state = node_state_get_debug_state(node_state_view, job.local_size, job.local_rank);
    engine_hook_set_enabled(&hook, true);
}

void blocked_wait_finalize(void)
{
    if (node_state_view)
        shm_segment_replace_with_zeros(node_state_view, view_size);
}
