/* The agent's rank monitor: samples a few shared-memory words per rank four times a second, reports
 * idle hosts, and answers snapshot requests. */
#include "os/process/process_info.h"
#include "programs/mpiexec/agent/agent_internal.h"

#include <stdio.h>
#include <string.h>

enum {
    SAMPLE_INTERVAL_NS = 250 * MILLISECOND,
    SAMPLES_PER_SECOND = SECOND / SAMPLE_INTERVAL_NS,
    MAX_IDLE_CPU_TIME_NS = 20 * MILLISECOND, /* per second; blocked ranks still poll */
    REPLY_POLL_INTERVAL_NS = 2 * MILLISECOND,
    REPLY_TIMEOUT_NS = 100 * MILLISECOND /* for a rank that may be computing */
};

#define for_each_live_rank(rank) \
    for_each_local_rank (rank)   \
        if (rank->pid)

/* Returns NULL unless an MPI process holds `rank`, or its exit is not yet recorded. */
static struct node_state *get_node_state(const struct local_rank *rank)
{
    bool has_mpi_process = rank->mpi_pid && rank->exited_generation_count <= rank->generation;
    struct job_generation *generation =
        has_mpi_process ? generation_find(rank->job, rank->generation, false) : NULL;
    return generation ? generation->node_state : NULL;
}

static int get_rank_pid(const struct local_rank *rank)
{
    return get_node_state(rank) ? rank->mpi_pid : rank->pid;
}

static struct rank_debug_state *get_debug_state(const struct local_rank *rank)
{
    static struct rank_debug_state empty_state;
    struct node_state *node_state = get_node_state(rank);
    return node_state ? node_state_get_debug_state(node_state, rank->job->size, rank->local_rank)
                      : &empty_state;
}

void rank_monitor_format_last_calls(struct local_rank *rank, char string[LAST_CALLS_SIZE])
{
    *string = '\0';
    for (int i = 0; i < LAST_CALL_RECORD_COUNT; i++) {
        const struct mpi_function_info *function =
            last_call_get_function(&get_debug_state(rank)->last_calls[i]);
        size_t used = strlen(string);
        if (function)
            snprintf(string + used, LAST_CALLS_SIZE - used, "%s%s",
                     used ? ", and in another thread " : "", function->name);
    }
}

static bool is_rank_blocked(const struct local_rank *rank, int blocked_thread_count,
                            struct process_info info)
{
    return blocked_thread_count > 0 && blocked_thread_count == info.thread_count &&
           !info.is_stopped && !info.is_traced &&
           !atomic_load(&get_debug_state(rank)->has_dynamic_peers);
}

static void update_change_time(struct local_rank *rank, int64_t now_ns)
{
    struct rank_debug_state *debug_state = get_debug_state(rank);
    uint64_t hash = load_relaxed(&debug_state->progress_epoch) + 1;
    for (struct last_call_record *record = debug_state->last_calls;
         record < debug_state->last_calls + LAST_CALL_RECORD_COUNT; record++)
        hash = hash_mix64(hash + load_relaxed(&record->call)) + load_relaxed(&record->arguments);
    if (hash != rank->last_sample.hash)
        rank->last_sample.changed_at_ns = now_ns;
    rank->last_sample.hash = hash;
}

static bool is_host_blocked(int64_t now_ns)
{
    for_each_live_rank (rank)
        if (!load_relaxed(&get_debug_state(rank)->blocked_thread_count) ||
            rank->last_sample.changed_at_ns == now_ns)
            return false;
    for_each_live_rank (rank)
        if (!is_rank_blocked(rank, load_relaxed(&get_debug_state(rank)->blocked_thread_count),
                             process_get_info(rank->mpi_pid)))
            return false;
    return true;
}

static int sample_idle_flags(int64_t now_ns)
{
    bool is_idle = true, has_waiter = false;
    for_each_live_rank (rank) {
        int64_t cpu_time_ns = process_get_cpu_time_ns(get_rank_pid(rank));
        is_idle &= cpu_time_ns - rank->last_sample.cpu_time_ns < MAX_IDLE_CPU_TIME_NS &&
                   now_ns - rank->last_sample.changed_at_ns >= SECOND;
        has_waiter |= load_relaxed(&get_debug_state(rank)->blocked_thread_count) > 0;
        bool has_run = cpu_time_ns != rank->last_sample.cpu_time_ns;
        rank->last_sample.cpu_time_ns = cpu_time_ns;
        if (!has_run)
            rank_check_unreapable(rank, get_rank_pid(rank));
    }
    return is_idle ? NODE_IDLE | (has_waiter ? NODE_HAS_WAITER : 0) : 0;
}

static void on_sample_timer(struct timer *timer)
{
    static int sample_count, reported_flags;
    int64_t now_ns = clock_now_ns();
    for_each_live_rank (rank)
        update_change_time(rank, now_ns);
    int idle_flags = sample_count++ % SAMPLES_PER_SECOND ? reported_flags & ~NODE_ALL_BLOCKED
                                                         : sample_idle_flags(now_ns);
    idle_flags |= is_host_blocked(now_ns) ? NODE_ALL_BLOCKED : 0;
    if (idle_flags != reported_flags)
        agent_send(CONTROL_FRAME(CONTROL_NODE_IDLE_FLAGS, HOST_ADDRESS(agent.host), idle_flags));
    reported_flags = idle_flags;
    timer_start(timer, SAMPLE_INTERVAL_NS);
}

void rank_monitor_init(void)
{
    static struct timer timer = {.on_expire = on_sample_timer};
    timer_start(&timer, SAMPLE_INTERVAL_NS);
}

static struct {
    struct timer timer;
    unsigned id;
    int64_t start_ns;
} query;

/* The acquire pairs with the rank's release store to `replied_query_id`. */
static bool has_replied(const struct local_rank *rank)
{
    return atomic_load_explicit(&get_debug_state(rank)->replied_query_id, memory_order_acquire) ==
           query.id;
}

/* Reads the reply before the process and socket state, so that a thread that exited or a frame that
 * the rank sent before replying is accounted for when the controller receives the snapshot. */
static void send_rank_snapshot(struct local_rank *rank, int64_t now_ns)
{
    struct rank_debug_state *debug_state = get_debug_state(rank);
    struct rank_snapshot snapshot;
    memset(&snapshot, 0, sizeof snapshot);
    snapshot.query_id = query.id;
    snapshot.has_replied = has_replied(rank);
    if (snapshot.has_replied)
        snapshot.report = debug_state->report;
    snapshot.pid = get_rank_pid(rank);
    struct process_info info = process_get_info(snapshot.pid);
    snapshot.is_blocked = is_rank_blocked(rank, snapshot.report.blocked_thread_count, info) &&
                          snapshot.report.is_quiescent && !rank_server_has_unread(rank);
    snapshot.thread_count = info.thread_count;
    snapshot.is_stopped = info.is_stopped;
    snapshot.is_traced = info.is_traced;
    snapshot.has_dynamic_peers = load_relaxed(&debug_state->has_dynamic_peers);
    if (get_node_state(rank))
        snapshot.phase = load_relaxed(&get_node_state(rank)->ranks[rank->local_rank].phase);
    update_change_time(rank, now_ns);
    /* The rank runs concurrently, and may have begun a wait after `now_ns` was read. */
    int64_t start_ns = snapshot.report.blocked_thread_count
                           ? load_relaxed(&debug_state->blocked_since_ns)
                           : rank->last_sample.changed_at_ns;
    snapshot.age_ns = max64(now_ns - start_ns, 0);
    rank_monitor_format_last_calls(rank, snapshot.last_calls);
    struct byte_buffer out = CONTROL_FRAME(CONTROL_RANK_SNAPSHOT, rank_get_address(rank));
    control_put_blob(&out, &snapshot, sizeof snapshot);
    agent_send(out);
}

static void collect_replies(struct timer *timer)
{
    int64_t now_ns = clock_now_ns();
    for_each_live_rank (rank) {
        int64_t timeout_ns = load_relaxed(&get_debug_state(rank)->blocked_thread_count)
                                 ? THRESHOLD_NS(snapshot_timeout_ms) * 2 / 3
                                 : REPLY_TIMEOUT_NS;
        if (rank->client && !has_replied(rank) && now_ns - query.start_ns < timeout_ns) {
            timer_start(timer, REPLY_POLL_INTERVAL_NS);
            return;
        }
    }
    for_each_live_rank (rank)
        send_rank_snapshot(rank, now_ns);
}

void rank_monitor_handle_snapshot_request(struct control_frame *frame)
{
    query.id = (unsigned)control_get_int64(frame, 1, UINT32_MAX);
    query.start_ns = clock_now_ns();
    for_each_live_rank (rank)
        if (get_node_state(rank)) {
            atomic_store(&get_debug_state(rank)->query_id, query.id);
            doorbell_ring(&get_node_state(rank)->ranks[rank->local_rank]);
        }
    query.timer.on_expire = collect_replies;
    timer_start(&query.timer, REPLY_POLL_INTERVAL_NS);
}
