#include "progress/exit_monitor.h"

#include "core/cvar.h"
#include "os/process/process.h"
#include "os/process/process_info.h"
#include "progress/endpoint.h"
#include "progress/engine.h"
#include "transport/dynamic/dynamic_peer.h"

enum {
    IDLE_CHECK_LIMIT = 5,
    IDLE_ROUND_LIMIT = 3,
    MAX_POLL_CPU_NS = 100 * MICROSECOND, /* per iteration of a loop that only polls */
    MIN_COMPUTE_CPU_PERCENT = 5
};

static _Atomic int64_t next_check_ns;
static atomic_bool has_unfinalized_exit; /* as of the last check */

/* The rest is protected by the lock of VCI 0. */
static struct {
    uint64_t progress_count;
    int blocked_check_count; /* consecutive idle checks with polls for exited peers only */
    int peer_limit;          /* exceeds the peer id of every member of a polled communicator */
} monitor;

/* The peers that were polled for since the last check. */
static struct poll_summary {
    bool has_running_peer;
    int awaited_peer; /* has exited without finalizing; or NO_PEER */
    int member_peer;  /* the same, among the members of the polled communicators */
} polls = {false, NO_PEER, NO_PEER};

/* One round of activity queries. The next starts only when all replies have arrived. */
static struct {
    uint32_t number;
    int process_count, pending_count, idle_round_count;
    uint64_t sum, previous_sum;
} query_round;

static struct {
    int64_t time_ns, cpu_time_ns;
    unsigned poll_count;
    uint64_t compute_count; /* of sampling intervals in which the process computed */
} cpu_sample;

static int64_t get_check_interval_ns(void)
{
    return CVAR_VALUE(exit_check_ms) * (int64_t)MILLISECOND;
}

static uint64_t get_progress_count(void)
{
    uint64_t count = 0;
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++)
        count += load_relaxed(&vci->progress_count);
    return count;
}

/* Changes whenever this process communicates, or uses more CPU time than its polls explain. */
static uint64_t get_activity_count(void)
{
    int64_t now_ns = clock_now_ns(), elapsed_ns = now_ns - cpu_sample.time_ns;
    if (elapsed_ns >= get_check_interval_ns() / 2) {
        unsigned poll_count = 0;
        for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++)
            poll_count += load_relaxed(&vci->poll_iteration);
        int64_t cpu_time_ns = process_get_cpu_time_ns(process_get_pid()),
                used_ns = cpu_time_ns - cpu_sample.cpu_time_ns;
        cpu_sample.compute_count +=
            used_ns > elapsed_ns / 100 * MIN_COMPUTE_CPU_PERCENT &&
            used_ns > (int64_t)(poll_count - cpu_sample.poll_count) * MAX_POLL_CPU_NS;
        cpu_sample.time_ns = now_ns;
        cpu_sample.cpu_time_ns = cpu_time_ns;
        cpu_sample.poll_count = poll_count;
    }
    return get_progress_count() + cpu_sample.compute_count;
}

static void send_activity_packet(int peer, enum packet_kind kind, uint32_t round_number,
                                 uint64_t count)
{
    struct packet packet = {.kind = kind, .send_handle = round_number};
    packet.envelope.context = ACTIVITY_QUERY_CONTEXT;
    memcpy(packet.bytes, &count, sizeof count);
    endpoint_send_control(endpoint_get(vcis, peer), &packet);
}

void exit_monitor_handle_packet(struct vci *vci, const struct packet *packet)
{
    if (vci != vcis)
        return;
    if (packet->kind == PACKET_CLOSE_QUERY) {
        send_activity_packet(packet->sender, PACKET_CLOSE_REPLY, packet->send_handle,
                             get_activity_count());
    } else if (packet->send_handle == query_round.number && query_round.pending_count > 0) {
        uint64_t count;
        memcpy(&count, packet->bytes, sizeof count);
        query_round.sum += count;
        query_round.pending_count--;
    }
}

static bool should_query_peer(int peer)
{
    return peer != peer_self() &&
           (!peer_is_dynamic(peer) || atomic_load(&dynamic_peer_get(peer)->group_count)) &&
           !peer_has_exited(peer);
}

/* Starts the next round if the last is complete, or has lost a rank. Returns true if no rank's
 * activity count has changed for IDLE_ROUND_LIMIT rounds. */
static bool advance_query_round(void)
{
    int process_count = 1, peer_limit = (int)max64(monitor.peer_limit, job.size);
    for (int peer = 0; peer < peer_limit; peer++)
        process_count += should_query_peer(peer);
    bool has_same_processes = process_count == query_round.process_count;
    if (has_same_processes && query_round.pending_count > 0)
        return false;
    bool is_idle = has_same_processes && query_round.sum == query_round.previous_sum;
    query_round.idle_round_count = is_idle ? query_round.idle_round_count + 1 : 0;
    if (query_round.idle_round_count >= IDLE_ROUND_LIMIT)
        return true;
    query_round.number++;
    query_round.process_count = process_count;
    query_round.pending_count = process_count - 1;
    query_round.previous_sum = query_round.sum;
    query_round.sum = get_activity_count();
    for (int peer = 0; peer < peer_limit; peer++)
        if (should_query_peer(peer))
            send_activity_packet(peer, PACKET_CLOSE_QUERY, query_round.number, 0);
    return false;
}

/* For a dynamic peer on another host, the network reports such an exit as a lost connection. */
static bool has_exited_unfinalized(int peer)
{
    if (!peer_is_dynamic(peer))
        return peer_has_exited(peer) && !peer_has_finalized(peer);
    return dynamic_peer_get(peer)->is_local && peer_has_exited(peer) &&
           atomic_load(&peer_id_table_get(peer)->attach_count) > 0;
}

static void scan_members(const struct group *group)
{
    for (int rank = 0; rank < group->size; rank++) {
        int peer = group_get_peer(group, rank);
        monitor.peer_limit = (int)max64(monitor.peer_limit, peer + 1);
        if (has_exited_unfinalized(peer))
            polls.member_peer = peer;
    }
}

static void summarize_poll(struct vci *vci, struct wait_condition *wait, bool is_check_due)
{
    vci_lock(vci);
    int peer = wait_get_awaited_peer(vci, wait);
    bool has_exited = peer != NO_PEER && vci_is_peer_exited_and_drained(vci, peer);
    vci_unlock(vci);
    if (has_exited && is_check_due && progress_get_protocol()->resolve_cancels_for_exited(peer))
        return;
    vci_lock(vcis);
    polls.has_running_peer |= !has_exited;
    if (has_exited && has_exited_unfinalized(peer))
        polls.member_peer = polls.awaited_peer = peer;
    if (wait->comm && (is_check_due || polls.member_peer == NO_PEER)) {
        scan_members(wait->comm->remote_group);
        if (comm_is_inter(wait->comm))
            scan_members(wait->comm->local_group);
    }
    vci_unlock(vcis);
}

static COLD void check_for_exits(void)
{
    vci_lock(vcis);
    uint64_t progress_count = get_progress_count();
    bool is_idle = progress_count == monitor.progress_count;
    bool is_blocked = is_idle && !polls.has_running_peer && polls.awaited_peer != NO_PEER;
    monitor.progress_count = progress_count;
    monitor.blocked_check_count = is_blocked ? monitor.blocked_check_count + 1 : 0;
    int exited_peer = NO_PEER;
    if (monitor.blocked_check_count >= IDLE_CHECK_LIMIT)
        exited_peer = polls.awaited_peer;
    else if (is_idle && polls.member_peer != NO_PEER && advance_query_round())
        exited_peer = polls.member_peer;
    bool has_exit = polls.member_peer != NO_PEER;
    polls = (struct poll_summary){false, NO_PEER, NO_PEER};
    vci_unlock(vcis);

    if (exited_peer != NO_PEER)
        peer_abort_for_exited(exited_peer);
    progress_get_protocol()->discard_unanswerable_sends();
    for (int rank = 0; is_idle && !has_exit && rank < job.size; rank++)
        has_exit = has_exited_unfinalized(rank);
    store_relaxed(&has_unfinalized_exit, has_exit);
}

void exit_monitor_record_poll(struct vci *vci, struct wait_condition *wait)
{
    int64_t now_ns = clock_now_ns(), check_ns = load_relaxed(&next_check_ns);
    bool is_check_due =
        now_ns >= check_ns &&
        atomic_compare_exchange_strong(&next_check_ns, &check_ns, now_ns + get_check_interval_ns());
    if (is_check_due || load_relaxed(&has_unfinalized_exit))
        summarize_poll(vci, wait, is_check_due);
    if (is_check_due)
        check_for_exits();
}
