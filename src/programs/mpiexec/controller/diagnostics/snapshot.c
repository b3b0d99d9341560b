/* The controller's snapshots of all ranks, for deadlock detection, idle reports, `tutti status` and
 * --timeout. One snapshot runs at a time, and serves the requests made before it began. */
#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "programs/mpiexec/controller/diagnostics/diagnostics.h"

#include <stdlib.h>

enum {
    EVALUATION_DELAY_NS = 20 * MILLISECOND, /* batches idle flags from many hosts */
    RETRY_DELAY_NS = 250 * MILLISECOND
};

struct status_client {
    struct control_connection connection;
    struct list node;
    uint32_t query_id; /* the awaited snapshot; 0 after the reply */
};

static struct {
    void (*terminate_job)(bool is_deadlock);
    bool is_stopped, has_reported_deadlock, has_reported_idle;

    int *idle_flags; /* by host */
    int host_capacity;
    struct timer evaluation_timer, idle_timer;

    uint32_t query_id;
    int missing_count;
    struct timer reply_timer;                 /* running during a snapshot */
    uint32_t timeout_query_id, idle_query_id; /* or 0 */
    uint32_t blocked_query_id;                /* the last snapshot with all ranks blocked */
    uint64_t blocked_state_hash;              /* of that snapshot */

    struct fd_watcher listener;
    struct list status_clients;
} detector;

#define for_each_live_rank(job, rank)                     \
    for_each_job (job)                                    \
        for (int rank = 0; rank < job->spec.size; rank++) \
            if (!job->ranks[rank].has_exited)

static void begin_snapshot(void)
{
    if (detector.reply_timer.deadline_ns || detector.is_stopped)
        return;
    detector.query_id++;
    detector.missing_count = 0;
    for_each_live_rank (job, rank)
        detector.missing_count++;
    tree_send(CONTROL_FRAME(CONTROL_SNAPSHOT_REQUEST, ALL_AGENTS, detector.query_id));
    timer_start(&detector.reply_timer, THRESHOLD_NS(snapshot_timeout_ms));
}

/* Returns the id of a snapshot that begins after this call. */
static uint32_t request_snapshot(void)
{
    uint32_t next = detector.query_id + 1;
    begin_snapshot();
    return next;
}

static struct byte_buffer build_report(const char *heading, enum report_kind kind)
{
    struct byte_buffer output = {0};
    format_append(&output, "%s", heading);
    for_each_job (job)
        deadlock_report_append(&output, job, detector.query_id, kind);
    return output;
}

static void print_report(const char *heading, enum report_kind kind)
{
    struct byte_buffer output = build_report(heading, kind);
    output_print_message(byte_buffer_front(&output));
    byte_buffer_free(&output);
}

/* Returns true if every rank is blocked, and no message or exit notification is in flight. */
static bool are_all_ranks_blocked(uint64_t *hash)
{
    uint64_t balance = 0;
    bool has_live_rank = false;
    for_each_live_rank (job, rank) {
        const struct rank_snapshot *snapshot = job->snapshots ? &job->snapshots[rank] : NULL;
        if (!snapshot || snapshot->query_id != detector.query_id || !snapshot->is_blocked ||
            job->exit_batch_timer.deadline_ns)
            return false;
        balance += snapshot->report.traffic_balance;
        *hash =
            hash_mix64(*hash + ((uint64_t)snapshot->pid << 32 | snapshot->report.progress_epoch)) +
            snapshot->report.traffic_balance;
        has_live_rank = true;
    }
    return has_live_rank && balance == 0;
}

static void report_deadlock(void)
{
    detector.has_reported_deadlock = true;
    print_report("deadlock: no rank can continue", REPORT_DEADLOCK);
    if (!OPTION_VALUE(KEEP_DEADLOCK)) {
        detector.terminate_job(true);
        return;
    }
    struct byte_buffer output = {0};
    format_append(&output, "the job is kept alive for a debugger; its pids, in rank order, are");
    for_each_live_rank (job, rank)
        format_append(&output, " %d", job->snapshots[rank].pid);
    output_print_message(byte_buffer_front(&output));
    byte_buffer_free(&output);
}

/* Two consecutive snapshots with all ranks blocked in the same state prove a deadlock. Returns true
 * if this snapshot may be the first of such a pair. */
static bool check_for_deadlock(void)
{
    uint64_t hash = 0;
    if (detector.has_reported_deadlock || !are_all_ranks_blocked(&hash))
        return false;
    if (detector.blocked_query_id && detector.blocked_query_id + 1 == detector.query_id &&
        hash == detector.blocked_state_hash) {
        report_deadlock();
        return false;
    }
    detector.blocked_query_id = detector.query_id;
    detector.blocked_state_hash = hash;
    return true;
}

/* Returns true if a client is waiting for a later snapshot. */
static bool reply_to_status_clients(void)
{
    const struct string_list *command = &options.spec.apps->arguments;
    const char *executable = command->count ? *command->items : "";
    bool has_waiting_client = false;
    list_for_each_entry (struct status_client, client, &detector.status_clients) {
        has_waiting_client |= client->query_id > detector.query_id;
        if (client->query_id != detector.query_id)
            continue;
        client->query_id = 0;
        struct byte_buffer output = build_report(executable, REPORT_STATUS);
        struct byte_buffer out = CONTROL_FRAME(0, NO_ADDRESS);
        control_put_string(&out, byte_buffer_front(&output));
        byte_buffer_free(&output);
        connection_send(&client->connection, out);
    }
    return has_waiting_client;
}

static void complete_snapshot(struct timer *reply_timer)
{
    timer_stop(reply_timer);
    bool needs_snapshot = check_for_deadlock();
    if (detector.idle_query_id == detector.query_id && !detector.has_reported_deadlock) {
        detector.has_reported_idle = true;
        print_report("probable deadlock: the job has been idle for TUTTI_IDLE_REPORT seconds; "
                     "it continues",
                     REPORT_DEADLOCK);
    }
    if (detector.timeout_query_id == detector.query_id && !detector.is_stopped) {
        print_report("the ranks at the time limit:", REPORT_STATUS);
        detector.terminate_job(false);
    }
    needs_snapshot |= reply_to_status_clients();
    if (needs_snapshot || detector.timeout_query_id > detector.query_id ||
        detector.idle_query_id > detector.query_id)
        begin_snapshot();
    else if (!detector.is_stopped)
        timer_start(&detector.evaluation_timer, RETRY_DELAY_NS);
}

void snapshot_handle_rank_snapshot(struct job_state *job, struct control_frame *frame)
{
    struct rank_snapshot snapshot;
    control_get_fixed_blob(frame, &snapshot, sizeof snapshot);
    if (frame->is_malformed || snapshot.query_id != detector.query_id ||
        !detector.reply_timer.deadline_ns)
        return;
    if (!job->snapshots)
        job->snapshots = allocate((size_t)job->spec.size, sizeof snapshot);
    job->snapshots[frame->header.rank] = snapshot;
    timer_stop(&detector.reply_timer);
    timer_start(&detector.reply_timer,
                --detector.missing_count > 0 ? THRESHOLD_NS(snapshot_timeout_ms) : 1);
}

static void on_idle_timeout(struct timer *timer)
{
    (void)timer;
    detector.idle_query_id = request_snapshot();
}

static void evaluate_idle_flags(struct timer *timer)
{
    (void)timer;
    int common_flags = NODE_IDLE_FLAGS_MASK, any_flags = 0;
    for_each_live_rank (job, rank) {
        int host = job->spec.rank_hosts[rank];
        int idle_flags = host < detector.host_capacity ? detector.idle_flags[host] : 0;
        common_flags &= idle_flags;
        any_flags |= idle_flags;
    }
    if (common_flags & NODE_ALL_BLOCKED && !detector.has_reported_deadlock)
        begin_snapshot();
    int seconds = CVAR_VALUE(idle_report);
    if (common_flags & NODE_IDLE && any_flags & NODE_HAS_WAITER && seconds &&
        !detector.has_reported_idle)
        timer_start(&detector.idle_timer, (int64_t)(seconds - 1) * SECOND + 1);
    else
        timer_stop(&detector.idle_timer);
}

void snapshot_handle_idle_flags(struct control_frame *frame)
{
    int host = frame->header.host, idle_flags = control_get_int(frame, 0, NODE_IDLE_FLAGS_MASK);
    frame->is_malformed |= host < 0 || host >= MAX_HOSTS;
    if (frame->is_malformed)
        return;
    ARRAY_RESERVE(detector.idle_flags, detector.host_capacity, host + 1);
    detector.idle_flags[host] = idle_flags;
    timer_start(&detector.evaluation_timer, EVALUATION_DELAY_NS);
}

void snapshot_request_for_timeout(void) { detector.timeout_query_id = request_snapshot(); }

static void reject_frame(struct control_connection *connection, struct control_frame *frame)
{
    (void)connection;
    frame->is_malformed = true;
}

static void on_status_client_closed(struct control_connection *connection)
{
    struct status_client *client = CONTAINER_OF(connection, struct status_client, connection);
    list_remove(&client->node);
    free(client);
}

static void accept_status_client(struct fd_watcher *listener)
{
    int pid, fd = ipc_stream_accept(listener->fd, &pid);
    if (fd == NO_FD)
        return;
    struct status_client *client = allocate(1, sizeof *client);
    client->connection =
        (struct control_connection){.on_frame = reject_frame, .on_close = on_status_client_closed};
    connection_open(&client->connection, fd, fd);
    list_append(&detector.status_clients, &client->node);
    client->query_id = request_snapshot();
}

void snapshot_init(void (*terminate_job)(bool is_deadlock))
{
    detector.terminate_job = terminate_job;
    detector.evaluation_timer.on_expire = evaluate_idle_flags;
    detector.idle_timer.on_expire = on_idle_timeout;
    detector.reply_timer.on_expire = complete_snapshot;
    list_init(&detector.status_clients);
    char name[sizeof STATUS_SOCKET_PREFIX + 16];
    snprintf(name, sizeof name, STATUS_SOCKET_PREFIX "%d", process_get_pid());
    detector.listener =
        (struct fd_watcher){.fd = ipc_stream_listen(name), .on_ready = accept_status_client};
    if (detector.listener.fd != NO_FD) /* another container may hold the name */
        fd_watcher_set_events(&detector.listener, WATCH_READ);
}

void snapshot_finalize(void)
{
    detector.is_stopped = true;
    timer_stop(&detector.evaluation_timer);
    timer_stop(&detector.idle_timer);
    timer_stop(&detector.reply_timer);
}

void snapshot_resume(void)
{
    detector.is_stopped = false;
    timer_start(&detector.evaluation_timer, EVALUATION_DELAY_NS);
}
