#include "pt2pt/api.h"

#include "pt2pt/protocol/protocol.h"

#include <stdlib.h>

static NOINLINE int send_and_wait(struct comm *comm, const struct buffer *buffer, int destination,
                                  int tag, enum send_mode mode)
{
    struct request *send = send_request_new(comm, comm->context, buffer, destination, tag,
                                            mode == SEND_STANDARD ? SEND_BLOCKING : mode);
    int error = send_request_ops.start(send);
    if (error) {
        request_free(send);
        return error;
    }
    return request_wait_and_free(send, MPI_STATUS_IGNORE);
}

ALWAYS_INLINE int send_blocking(struct comm *comm, const struct buffer *buffer, int destination,
                                int tag, enum send_mode mode)
{
    if (likely(mode == SEND_STANDARD && destination != MPI_PROC_NULL &&
               !comm_check_revoked(comm))) {
        struct endpoint *endpoint = comm_get_endpoint(comm, destination);
        struct envelope envelope = {comm->context, comm->rank, tag};
        if (likely(send_try_eager(endpoint, &envelope, 0, buffer, 0, buffer->bytes)))
            return MPI_SUCCESS;
    }
    return send_and_wait(comm, buffer, destination, tag, mode);
}

int pt2pt_send(struct comm *comm, const struct buffer *buffer, int destination, int tag,
               enum send_mode mode)
{
    vci_lock(comm->vci);
    int error = send_blocking(comm, buffer, destination, tag, mode);
    vci_unlock(comm->vci);
    return error;
}

static NOINLINE int isend_slow_path(struct comm *comm, const struct buffer *buffer, int destination,
                                    int tag, enum send_mode mode, struct request **request)
{
    int error = MPI_SUCCESS;
    vci_lock(comm->vci);
    struct request *send = *request =
        send_request_new(comm, comm->context, buffer, destination, tag, mode);
    if (likely(mode != SEND_BUFFERED))
        send_start(send);
    else if ((error = bsend_start(send)))
        request_free(send);
    vci_unlock(comm->vci);
    return error;
}

/* An inline send completes immediately, so its request is given only the fields that MPI_Cancel
 * uses. */
int pt2pt_isend(struct comm *comm, const struct buffer *buffer, int destination, int tag,
                enum send_mode mode, struct request **request)
{
    struct vci *vci = comm->vci;
    if (unlikely(mode != SEND_STANDARD || destination == MPI_PROC_NULL))
        return isend_slow_path(comm, buffer, destination, tag, mode, request);
    vci_lock(vci);
    struct endpoint *endpoint = comm_get_endpoint(comm, destination);
    if (comm_check_revoked(comm) || !endpoint_can_send_inline(endpoint, buffer, buffer->bytes)) {
        vci_unlock(vci);
        return isend_slow_path(comm, buffer, destination, tag, mode, request);
    }
    struct request *send = *request = request_new(comm, &send_request_ops);
    struct envelope envelope = {comm->context, comm->rank, tag};
    envelope_copy(&send->entry.envelope, &envelope);
    send->endpoint = endpoint;
    send->stage = SEND_DELIVERED;
    send->is_simple = true;
    store_relaxed(&send->state, REQUEST_COMPLETE);
    send_inline(endpoint, &envelope, send->object.handle, buffer->base, buffer->bytes);
    vci_unlock(vci);
    return MPI_SUCCESS;
}

int pt2pt_send_init(struct comm *comm, const struct buffer *buffer, int destination, int tag,
                    enum send_mode mode, struct request **request)
{
    vci_lock(comm->vci);
    *request = request_make_persistent(
        send_request_new(comm, comm->context, buffer, destination, tag, mode));
    vci_unlock(comm->vci);
    return MPI_SUCCESS;
}

int pt2pt_receive(struct comm *comm, const struct buffer *buffer, int source, int tag,
                  MPI_Status *status)
{
    struct vci *vci = comm->vci;
    vci_lock(vci);
    struct unexpected_message *unexpected =
        unexpected_message_take(comm, comm->context, source, tag);
    if (unexpected && unexpected_message_can_copy_directly(unexpected, buffer)) {
        unexpected_message_copy_out(vci, unexpected, buffer, status);
        vci_unlock(vci);
        return MPI_SUCCESS;
    }
    struct request *receive = receive_request_new(comm, comm->context, buffer, source, tag);
    receive_start_with_match(receive, unexpected);
    if (!request_is_complete(receive))
        request_wait(receive);
    int error = receive->error;
    status_fill(status, receive->source, receive->tag, receive->transferred_bytes);
    likely(receive->is_simple) ? request_recycle(receive) : request_free(receive);
    vci_unlock(vci);
    return error;
}

int pt2pt_ireceive(struct comm *comm, const struct buffer *buffer, int source, int tag,
                   struct request **request)
{
    vci_lock(comm->vci);
    receive_start(*request = receive_request_new(comm, comm->context, buffer, source, tag));
    vci_unlock(comm->vci);
    return MPI_SUCCESS;
}

int pt2pt_receive_init(struct comm *comm, const struct buffer *buffer, int source, int tag,
                       struct request **request)
{
    vci_lock(comm->vci);
    *request =
        request_make_persistent(receive_request_new(comm, comm->context, buffer, source, tag));
    comm->persistent_receive_count++;
    vci_unlock(comm->vci);
    return MPI_SUCCESS;
}

/* A send and a receive that complete together. */
struct sendrecv_state {
    struct request *send, *receive;
    void *copy; /* of the outgoing data, for MPI_Sendrecv_replace */
};

/* Starts the send first, without a request if possible, since the peer is waiting for it. */
ALWAYS_INLINE int start_sendrecv(struct sendrecv_state *sendrecv, struct comm *comm,
                                 struct sendrecv_args *send_args,
                                 const struct sendrecv_args *receive_args, bool is_replace,
                                 bool is_blocking)
{
    *sendrecv = (struct sendrecv_state){0};
    if (!is_blocking || !message_try_send(comm, CONTEXT_PT2PT, &send_args->buffer, send_args->rank,
                                          send_args->tag)) {
        int64_t bytes = send_args->buffer.bytes;
        if (is_replace && bytes > 0) {
            if (!(sendrecv->copy = malloc(bytes)))
                return error_no_memory(bytes, "a copy of the data to send");
            int error = buffer_pack(&send_args->buffer, 0, bytes, sendrecv->copy);
            if (unlikely(error)) {
                free(sendrecv->copy);
                return error;
            }
            send_args->buffer = buffer_from_bytes(sendrecv->copy, bytes);
        }
        sendrecv->send = message_send(comm, CONTEXT_PT2PT, &send_args->buffer, send_args->rank,
                                      send_args->tag, is_blocking ? SEND_BLOCKING : SEND_STANDARD);
    }
    sendrecv->receive = message_receive(comm, CONTEXT_PT2PT, &receive_args->buffer,
                                        receive_args->rank, receive_args->tag);
    return MPI_SUCCESS;
}

int pt2pt_sendrecv(struct comm *comm, struct sendrecv_args *send_args,
                   const struct sendrecv_args *receive_args, bool is_replace, MPI_Status *status)
{
    struct vci *vci = comm->vci;
    struct sendrecv_state sendrecv;
    vci_lock(vci);
    int error = start_sendrecv(&sendrecv, comm, send_args, receive_args, is_replace, true);
    if (!error)
        error = request_wait_and_free(sendrecv.receive, status);
    if (sendrecv.send) {
        int send_error = request_wait_and_free(sendrecv.send, MPI_STATUS_IGNORE);
        error = error ? error : send_error;
        free(sendrecv.copy);
    }
    vci_unlock(vci);
    return error;
}

static void handle_sendrecv_completion(struct request *child)
{
    struct request *parent = child->owner;
    struct sendrecv_state *sendrecv = parent->owner;
    struct request *receive = sendrecv->receive;
    if (!request_is_complete(sendrecv->send) || !request_is_complete(receive))
        return;
    parent->source = receive->source;
    parent->tag = receive->tag;
    parent->transferred_bytes = receive->transferred_bytes;
    request_complete(parent, receive->error ? receive->error : sendrecv->send->error);
}

static void destroy_sendrecv(struct request *parent)
{
    struct sendrecv_state *sendrecv = parent->owner;
    request_free(sendrecv->send);
    request_free(sendrecv->receive);
    free(sendrecv->copy);
    free(sendrecv);
}

static int get_sendrecv_peer(const struct request *parent)
{
    const struct sendrecv_state *sendrecv = parent->owner;
    return request_get_awaited_peer(request_is_complete(sendrecv->receive) ? sendrecv->send
                                                                           : sendrecv->receive);
}

/* One half of MPI_Isendrecv cannot be undone, so MPI_Cancel lets it complete. */
static int cancel_sendrecv(struct request *parent)
{
    (void)parent;
    return MPI_SUCCESS;
}

static const struct request_ops sendrecv_ops = {
    .cancel = cancel_sendrecv, .destroy = destroy_sendrecv, .get_awaited_peer = get_sendrecv_peer};

int pt2pt_isendrecv(struct comm *comm, struct sendrecv_args *send_args,
                    const struct sendrecv_args *receive_args, bool is_replace,
                    struct request **request)
{
    struct sendrecv_state *sendrecv = allocate(1, sizeof *sendrecv);
    vci_lock(comm->vci);
    int error = start_sendrecv(sendrecv, comm, send_args, receive_args, is_replace, false);
    if (error) {
        free(sendrecv);
    } else {
        struct request *parent = *request = request_new(comm, &sendrecv_ops);
        parent->owner = sendrecv;
        sendrecv->send->owner = sendrecv->receive->owner = parent;
        sendrecv->send->on_complete = sendrecv->receive->on_complete = handle_sendrecv_completion;
        handle_sendrecv_completion(sendrecv->send);
    }
    vci_unlock(comm->vci);
    return error;
}
