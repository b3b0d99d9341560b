/* Drains outstanding messages when a communicator, a session or the world model ends. */
#include "progress/context_table.h"
#include "pt2pt/api.h"
#include "pt2pt/protocol/context_close.h"
#include "pt2pt/protocol/protocol.h"

static bool is_in_session(const struct request *request, const struct session *session)
{
    return request->ops && request->comm && request->comm->errhandler_owner.session == session;
}

static bool is_active_in_session(const struct request *request, const struct session *session)
{
    return is_in_session(request, session) && load_relaxed(&request->state) == REQUEST_ACTIVE;
}

/* A wait until a VCI's pending replies are sent and a session's requests reach `goal`. */
struct drain_wait {
    struct wait_condition wait;
    struct session *session;
    struct comm *comm; /* NULL for all of the session's communicators */
    enum drain_goal {
        DRAIN_ENVELOPES_SENT,
        DRAIN_MATCHED,         /* or cancelled by the context close protocol */
        DRAIN_MATCHED_DYNAMIC, /* the same, only on communicators with dynamic peers */
        DRAIN_COMPLETE
    } goal;
    struct vci *vci;
    struct request *next; /* the first request not yet drained */
};

static bool is_waiting_for_matches(const struct drain_wait *drain_wait)
{
    return drain_wait->goal == DRAIN_MATCHED || drain_wait->goal == DRAIN_MATCHED_DYNAMIC;
}

static bool is_pending(const struct drain_wait *drain_wait, const struct request *request)
{
    if (!is_active_in_session(request, drain_wait->session) ||
        (drain_wait->comm && request->comm != drain_wait->comm))
        return false;
    if (is_waiting_for_matches(drain_wait))
        return context_close_applies_to(request) &&
               (drain_wait->goal == DRAIN_MATCHED ||
                request->comm->remote_group->has_dynamic_peers);
    bool is_in_progress = drain_wait->goal == DRAIN_ENVELOPES_SENT
                              ? request->stage == SEND_QUEUED
                              : request->stage > SEND_DELIVERED && request->stage != RECEIVE_POSTED;
    /* A peer that has only finalized may initialize again and receive what was buffered for it. */
    return is_in_progress && !vci_is_peer_exited_and_drained(request->vci, request->endpoint->peer);
}

static bool is_drained(struct wait_condition *wait)
{
    struct drain_wait *drain_wait = (struct drain_wait *)wait;
    for (; drain_wait->next; drain_wait->next = drain_wait->next->next_in_vci) {
        while (is_pending(drain_wait, drain_wait->next))
            if (!is_waiting_for_matches(drain_wait) ||
                !context_close_check_peer_exit(drain_wait->next))
                return false;
    }
    list_for_each (node, &drain_wait->vci->backlogged_endpoints) {
        const struct endpoint *endpoint = CONTAINER_OF(node, struct endpoint, node);
        if (endpoint_count_replies(endpoint) && endpoint_is_connected(endpoint))
            return false;
    }
    return drain_wait->goal != DRAIN_COMPLETE || network_transport->is_flushed();
}

static void wait_for_drain(struct session *session, struct comm *comm, enum drain_goal goal)
{
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        if (comm && comm->vci != vci)
            continue;
        vci_lock(vci);
        struct wait_condition wait = {.is_complete = is_drained, .needs_timed_wakeup = true};
        struct drain_wait drain_wait = {wait, session, comm, goal, vci, vci->all_requests};
        for (struct request *request = vci->all_requests;
             request && is_waiting_for_matches(&drain_wait); request = request->next_in_vci)
            if (is_pending(&drain_wait, request))
                context_close_send_query(request);
        wait_until(vci, &drain_wait.wait);
        vci_unlock(vci);
    }
}

/* Consumes the packets that arrived before the call. It is bounded, so that other threads' traffic
 * cannot prolong it. */
static void poll_arrived_packets(void)
{
    if (load_relaxed(&network_is_open))
        progress_poll_all();
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        int64_t max_packets = (int64_t)load_relaxed(&vci->reader.ring_count) * RING_CELL_COUNT;
        while (max_packets-- > 0 && receive_poll_shm(vci)) {
        }
        vci_unlock(vci);
    }
}

static void flush_requests(struct session *session, struct comm *comm)
{
    poll_arrived_packets();
    wait_for_drain(session, comm, DRAIN_COMPLETE);
}

static void close_if_in_session(struct comm *comm, void *session)
{
    if (comm->errhandler_owner.session == session)
        context_close(comm);
}

static void wait_for_matches(struct session *session, struct comm *comm, enum drain_goal goal)
{
    if (!comm)
        probe_release_senders(session);
    wait_for_drain(session, comm, DRAIN_ENVELOPES_SENT);
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        if (!comm)
            context_table_for_each(vci, close_if_in_session, session);
        else if (comm->vci == vci)
            context_close(comm);
        vci_unlock(vci);
    }
    poll_arrived_packets();
    wait_for_drain(session, comm, goal);
}

void pt2pt_drain_session(struct session *session)
{
    wait_for_matches(session, NULL, DRAIN_MATCHED);
    flush_requests(session, NULL);
}

void pt2pt_drain_comm(struct comm *comm)
{
    wait_for_matches(comm->errhandler_owner.session, comm, DRAIN_MATCHED);
    pt2pt_flush_comm(comm);
}

void pt2pt_flush_comm(struct comm *comm) { flush_requests(comm->errhandler_owner.session, comm); }

static bool is_fence_complete(struct wait_condition *wait)
{
    (void)wait;
    return bootstrap_fence_is_complete();
}

static void run_fence(void)
{
    bootstrap_fence_begin();
    wait_until(vcis, &(struct wait_condition){.is_complete = is_fence_complete});
}

static void cancel_unmatched_sends(struct session *session)
{
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        for (struct request *send = vci->all_requests; send; send = send->next_in_vci)
            if (is_active_in_session(send, session) && send->stage == SEND_WAIT_CTS)
                send_cancel(send);
        vci_unlock(vci);
    }
}

static bool is_network_disconnected(struct wait_condition *wait)
{
    (void)wait;
    return network_transport->is_disconnected();
}

/* A fence can overtake packets, but SHUTDOWN cannot. The fence keeps peers polling until they have
 * replied to ours. */
static void disconnect_network(void)
{
    network_transport->begin_disconnect();
    wait_until(vcis, &(struct wait_condition){.is_complete = is_network_disconnected,
                                              .needs_timed_wakeup = true});
    run_fence();
    network_transport->end_disconnect();
}

void pt2pt_drain_world(struct session *session)
{
    wait_for_matches(session, NULL, DRAIN_MATCHED_DYNAMIC); /* they skip the fences */
    run_fence(); /* no rank will post another receive, so an unmatched RTS stays unmatched */
    cancel_unmatched_sends(session);
    flush_requests(session, NULL);
    run_fence(); /* no rank needs another reply */
    if (job.host_count > 1)
        disconnect_network();
    flush_requests(session, NULL);
}

/* Frees the application's requests first, which frees their child requests. The remaining ones have
 * no owner, and are completed as cancelled so that they release their resources. */
static void reclaim_requests(struct vci *vci, struct session *session)
{
    for (struct request *request = vci->all_requests; request; request = request->next_in_vci)
        if (is_in_session(request, session) &&
            (load_relaxed(&request->object.user_handle_count) > 0 ||
             request->on_complete == request_free))
            request_free(request);
    for (struct request *request = vci->all_requests; request; request = request->next_in_vci) {
        if (is_active_in_session(request, session) && request->stage != STAGE_NONE &&
            request->on_complete)
            pt2pt_request_cancel_locally(request);
    }
}

void pt2pt_reclaim_session(struct session *session)
{
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        reclaim_requests(vci, session);
        vci_unlock(vci);
    }
    probe_reclaim_messages(session);
}
