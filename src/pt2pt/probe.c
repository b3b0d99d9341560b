/* Probes, matched probes and matched receives. */
#include "progress/poll_budget.h"
#include "pt2pt/api.h"
#include "pt2pt/protocol/protocol.h"

struct object_pool message_pool = {.kind = OBJECT_MESSAGE, .object_size = sizeof(struct message)};

static struct message no_proc_message;

void probe_init(void) { object_predefine(&no_proc_message, OBJECT_MESSAGE, MPI_MESSAGE_NO_PROC); }

struct probe_wait {
    struct wait_condition wait;
    struct comm *comm;
    struct envelope match_pattern;
    struct unexpected_message *match;
    int error;
};

static bool has_match(struct wait_condition *wait)
{
    struct probe_wait *probe = (struct probe_wait *)wait;
    if ((probe->error = comm_check_revoked(probe->comm)))
        return true;
    probe->match = unexpected_queue_find(&probe->comm->vci->unexpected, &probe->match_pattern);
    return probe->match;
}

static int get_probed_peer(struct wait_condition *wait)
{
    struct probe_wait *probe = (struct probe_wait *)wait;
    return receive_get_awaited_peer(probe->comm, probe->match_pattern.source);
}

static struct message *create_matched_message(struct comm *comm,
                                              struct unexpected_message *unexpected)
{
    struct message *message = object_new(&message_pool);
    unexpected_queue_remove(&comm->vci->unexpected, unexpected);
    message->comm = comm;
    message->unexpected = unexpected;
    comm->request_count++;
    return message;
}

int pt2pt_probe(struct comm *comm, int source, int tag, int *flag, struct message **message,
                MPI_Status *status)
{
    if (unlikely(source == MPI_PROC_NULL)) {
        poll_budget_charge(comm->vci, POLL_COST_MIN, false);
        if (flag)
            *flag = true;
        if (message)
            *message = &no_proc_message;
        status_fill(status, MPI_PROC_NULL, MPI_ANY_TAG, 0);
        return comm_check_revoked(comm);
    }
    struct probe_wait probe = {
        .wait = {.is_complete = has_match, .get_awaited_peer = get_probed_peer, .comm = comm},
        .comm = comm,
        .match_pattern = {comm->context, source, tag}};
    vci_lock(comm->vci);
    if (flag)
        *flag = wait_test(comm->vci, &probe.wait);
    else
        wait_until(comm->vci, &probe.wait);
    struct unexpected_message *unexpected = probe.error ? NULL : probe.match;
    if (flag && probe.error)
        *flag = false;
    if (unexpected)
        status_fill(status, unexpected->envelope.source, unexpected->envelope.tag,
                    unexpected->size);
    if (message)
        *message = unexpected ? create_matched_message(comm, unexpected) : NULL;
    vci_unlock(comm->vci);
    return probe.error;
}

static const struct request_ops no_proc_request_ops;

int pt2pt_matched_ireceive(struct message *message, struct buffer buffer, struct request **request)
{
    struct comm *comm = message->comm;
    struct vci *vci = comm ? comm->vci : vcis;
    vci_lock(vci);
    if (comm) {
        *request =
            pt2pt_request_new(comm, &receive_request_ops, &buffer, message->unexpected->envelope);
        receive_unexpected_message(*request, message->unexpected);
        comm_remove_request(comm);
    } else {
        *request = request_new_on_vci(vci, &no_proc_request_ops);
        (*request)->source = MPI_PROC_NULL;
        request_complete(*request, MPI_SUCCESS);
    }
    vci_unlock(vci);
    object_free_handle(message);
    return MPI_SUCCESS;
}

int pt2pt_matched_receive(struct message *message, struct buffer buffer, MPI_Status *status)
{
    struct comm *comm = message->comm;
    if (likely(comm && unexpected_message_can_copy_directly(message->unexpected, &buffer))) {
        struct vci *vci = comm->vci;
        vci_lock(vci);
        unexpected_message_copy_out(vci, message->unexpected, &buffer, status);
        comm_remove_request(comm);
        vci_unlock(vci);
        object_free_handle(message);
        return MPI_SUCCESS;
    }
    struct request *request;
    pt2pt_matched_ireceive(message, buffer, &request);
    if (!request_is_complete(request))
        request_wait(request);
    if (unlikely(request->error))
        error_redirect(&request->comm->errhandler_owner);
    return request_wait_and_free(request, status);
}

static bool is_unreceived_in_session(struct message *message, const struct session *session)
{
    return atomic_load(&message->object.user_handle_count) > 0 &&
           message->comm->errhandler_owner.session == session;
}

static void release_sender(struct object *object, void *session)
{
    struct message *message = (struct message *)object;
    if (!is_unreceived_in_session(message, session) || message->unexpected->kind == PACKET_EAGER ||
        !message->unexpected->send_handle)
        return;
    struct unexpected_message *rts = message->unexpected;
    struct vci *vci = message->comm->vci;
    vci_lock(vci);
    endpoint_send_control(endpoint_get(vci, rts->peer),
                          &(struct packet){.kind = PACKET_CTS, .send_handle = rts->send_handle});
    vci_unlock(vci);
    rts->send_handle = 0; /* the CTS has been sent */
}

void probe_release_senders(struct session *session)
{
    pool_for_each(&message_pool, release_sender, session);
}

static void reclaim_message(struct object *object, void *session)
{
    struct message *message = (struct message *)object;
    if (!is_unreceived_in_session(message, session))
        return;
    struct comm *comm = message->comm;
    struct vci *vci = comm->vci;
    vci_lock(vci);
    unexpected_message_free(vci, message->unexpected);
    comm_remove_request(comm);
    vci_unlock(vci);
    object_free_handle(message);
}

void probe_reclaim_messages(struct session *session)
{
    pool_for_each(&message_pool, reclaim_message, session);
}
