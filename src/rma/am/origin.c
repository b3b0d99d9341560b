/* Origin side of RMA by active messages. */
#include "core/cvar.h"
#include "pt2pt/message.h"
#include "rma/am/am.h"

#include <stdlib.h>

/* A header with its payload and reply messages. */
struct am_send {
    struct list node;
    struct am_context *am;
    struct am_peer *am_peer;
    uint64_t sequence;
    int64_t allocated_bytes;
    int pending_count; /* active messages, plus one while they are being posted */
    bool is_cancelled;
    struct request *request;

    struct buffer reply;
    struct buffer result; /* receives a fragment's reply at `offset`; holds a datatype reference */
    int64_t offset;

    struct am_header header;
    char payload[]; /* the fragment, then space for the reply */
};

static bool is_lock_request(enum am_kind kind)
{
    return kind == AM_LOCK_SHARED || kind == AM_LOCK_EXCLUSIVE;
}

static bool is_bulk(enum am_kind kind) { return kind == AM_PUT || kind == AM_GET; }

static struct am_send *am_send_create(struct am_context *am, int rank, struct am_header header,
                                      int64_t payload_bytes, struct request *request)
{
    struct am_send *send = reallocate(NULL, 1, sizeof *send + payload_bytes);
    *send = (struct am_send){.am = am,
                             .am_peer = am_get_peer(am, rank),
                             .sequence = am->next_sequence++,
                             .allocated_bytes = (int64_t)sizeof *send + payload_bytes,
                             .pending_count = 1,
                             .request = request,
                             .header = header};
    if (is_lock_request(header.kind)) /* not flushed: the lock holder may wait for that flush */
        list_init(&send->node);
    else
        list_append(&send->am_peer->outstanding, &send->node);
    am->bytes_in_flight += send->allocated_bytes;
    send->am_peer->bulk_count += is_bulk(header.kind);
    if (send->am_peer->bulk_count > 0)
        send->am_peer->backlog_bytes += send->allocated_bytes;
    if (request)
        request->pending_count++;
    return send;
}

static void am_send_release(struct am_send *send)
{
    if (--send->pending_count > 0)
        return;
    list_remove(&send->node);
    send->am->bytes_in_flight -= send->allocated_bytes;
    if (is_bulk(send->header.kind) && --send->am_peer->bulk_count == 0)
        send->am_peer->backlog_bytes = 0;
    if (send->request && !send->is_cancelled)
        rma_request_complete_part(send->request);
    object_release(send->result.layout);
    free(send);
}

static void handle_message_complete(struct request *request)
{
    struct am_send *send = request->owner;
    send->is_cancelled |= !am_reap_request(send->am, request);
    am_send_release(send);
}

/* The reply to a rejected fragment or get is empty. */
static void handle_reply(struct request *request)
{
    struct am_send *send = request->owner;
    struct win *win = send->am->win;
    enum am_kind kind = send->header.kind;
    bool is_rejected =
        request->transferred_bytes == 0 && kind <= AM_GET && win->flavor == MPI_WIN_FLAVOR_DYNAMIC;
    if (!request->is_cancelled && !request->error && !is_rejected) {
        if (request->transferred_bytes !=
            (kind == AM_GET ? send->header.segment.length : send->reply.bytes))
            am_abort_on_malformed(send->am_peer);
        if (kind == AM_FRAGMENT)
            request->error =
                buffer_unpack(&send->result, send->offset, send->reply.bytes, send->reply.base);
        else if (kind == AM_FLUSH || kind == AM_UNLOCK)
            send->am_peer->has_range_error |= *send->reply.base;
        else if (is_lock_request(kind))
            win->targets[send->am_peer->rank].lock_request.state = *send->reply.base;
    }
    handle_message_complete(request);
}

static void post_send(struct am_send *send, struct buffer buffer, int tag)
{
    struct am_context *am = send->am;
    /* Operations may be coalesced, since a synchronization follows them. */
    enum send_mode mode = send->header.kind < AM_FLUSH ? SEND_COALESCED : SEND_STANDARD;
    send->pending_count++;
    am_track_request(
        am, message_send(am->win->comm, CONTEXT_SERVICE, &buffer, send->am_peer->rank, tag, mode),
        handle_message_complete, send);
}

static void post_reply_receive(struct am_send *send, const struct buffer *buffer, int tag)
{
    struct am_context *am = send->am;
    send->pending_count++;
    am_track_request(
        am, message_receive(am->win->comm, CONTEXT_SERVICE, buffer, send->am_peer->rank, tag),
        handle_reply, send);
}

static void send_header(struct am_send *send, int64_t inline_bytes)
{
    if (send->reply.bytes > 0)
        post_reply_receive(send, &send->reply,
                           is_lock_request(send->header.kind) ? AM_TAG_LOCK_REPLY : AM_TAG_REPLY);
    post_send(send, buffer_from_bytes(&send->header, (int64_t)sizeof send->header + inline_bytes),
              AM_TAG_HEADER);
}

void am_send_control(struct am_context *am, int rank, enum am_kind kind, int64_t timeout_ns)
{
    struct am_send *send =
        am_send_create(am, rank, (struct am_header){kind, .segment.length = timeout_ns}, 1, NULL);
    if (kind < AM_POST)
        send->reply = buffer_from_bytes(send->payload, 1);
    if (kind == AM_FLUSH || kind == AM_UNLOCK)
        send->am_peer->needs_flush = false;
    send_header(send, 0);
    am_send_release(send);
}

/* Only a flush confirms a write at the target, or that a dynamic window accepted the range. */
static void mark_needs_flush(struct am_send *send, bool has_result)
{
    send->am_peer->needs_flush |= !has_result || send->am->win->flavor == MPI_WIN_FLAVOR_DYNAMIC;
}

static void send_bulk(struct am_context *am, int rank, uint32_t operation_id,
                      const struct rma_operation *operation, struct request *request)
{
    bool is_get = operation->action == RMA_GET;
    struct am_header header = {is_get ? AM_GET : AM_PUT,
                               .operation_id = operation_id,
                               {(intptr_t)operation->target.base, operation->end}};
    struct am_send *send = am_send_create(am, rank, header, 0, request);
    mark_needs_flush(send, is_get);
    if (is_get)
        post_reply_receive(send, &operation->result, AM_TAG_GET_DATA);
    send_header(send, 0);
    if (!is_get)
        post_send(send, operation->operands, AM_TAG_PAYLOAD);
    am_send_release(send);
}

static int64_t send_fragment(struct am_context *am, int rank, struct am_header header,
                             const struct rma_operation *operation, int64_t offset,
                             struct request *request)
{
    struct op_fragment fragment;
    fragment_init(&fragment, operation, offset, CVAR_VALUE(rma_fragment_bytes));
    int64_t payload_bytes = header.segment.length =
        fragment_get_descriptor_bytes(&fragment) + fragment_get_operand_bytes(&fragment);
    bool has_reply = header.kind == AM_FRAGMENT && rma_action_has_result(fragment.action);
    int64_t reply_bytes = has_reply ? fragment.bytes : 0;
    header.has_more_fragments =
        header.kind == AM_RANGE_CHECK || offset + fragment.bytes < operation->end;
    struct am_send *send = am_send_create(am, rank, header, payload_bytes + reply_bytes, request);
    memcpy(send->payload, &fragment, fragment_get_descriptor_bytes(&fragment));
    fragment_pack_operands(&fragment, operation, offset,
                           send->payload + fragment_get_descriptor_bytes(&fragment));
    if (reply_bytes > 0) {
        send->reply = buffer_from_bytes(send->payload + payload_bytes, reply_bytes);
        send->result = operation->result;
        send->offset = offset;
        object_retain(send->result.layout);
    }
    mark_needs_flush(send, reply_bytes > 0);
    send_header(send, payload_bytes <= AM_INLINE_BYTES ? payload_bytes : 0);
    if (payload_bytes > AM_INLINE_BYTES)
        post_send(send, buffer_from_bytes(send->payload, payload_bytes), AM_TAG_PAYLOAD);
    am_send_release(send);
    return fragment.bytes;
}

/* Waits for the sends before `sequence` to the peers from `am_peer` up to `end`. */
struct am_flush_wait {
    struct wait_condition wait;
    struct am_context *am;
    struct am_peer *am_peer, *end;
    uint64_t sequence;
};

static bool is_flushed(struct wait_condition *wait)
{
    struct am_flush_wait *waiter = (struct am_flush_wait *)wait;
    for (; waiter->am_peer != waiter->end; waiter->am_peer = waiter->am_peer->next) {
        struct list *outstanding = &waiter->am_peer->outstanding;
        if (!list_is_empty(outstanding) &&
            CONTAINER_OF(outstanding->next, struct am_send, node)->sequence < waiter->sequence)
            return false;
    }
    return true;
}

static int get_unflushed_peer(struct wait_condition *wait)
{
    struct am_flush_wait *waiter = (struct am_flush_wait *)wait;
    return win_get_peer(waiter->am->win, waiter->am_peer->rank);
}

static void wait_for_outstanding(struct am_context *am, struct am_peer *first, struct am_peer *end)
{
    struct wait_condition wait = {is_flushed, .get_awaited_peer = get_unflushed_peer};
    wait_until(am->win->vci, &(struct am_flush_wait){wait, am, first, end, am->next_sequence}.wait);
}

/* Bounds the memory of this rank, and of a target that queues headers behind a bulk transfer. */
static void throttle_sends(struct am_context *am, int rank)
{
    struct am_peer *am_peer = am_get_peer(am, rank);
    if (am_peer->backlog_bytes > CVAR_VALUE(rma_backlog_bytes))
        wait_for_outstanding(am, am_peer, am_peer->next);
    if (am->bytes_in_flight > CVAR_VALUE(rma_in_flight_bytes))
        wait_for_outstanding(am, am->peers, NULL);
}

static void send_fragments(struct am_context *am, int rank, enum am_kind kind,
                           uint32_t operation_id, const struct rma_operation *operation,
                           struct request *request)
{
    struct am_header header = {kind, .operation_id = operation_id};
    for (int64_t offset = operation->start; offset < operation->end;) {
        throttle_sends(am, rank);
        offset += send_fragment(am, rank, header, operation, offset, request);
    }
}

/* Has the target validate the operation's whole range first, unless it is a single fragment. */
static void send_range_checks(struct am_context *am, int rank, uint32_t operation_id,
                              const struct rma_operation *operation)
{
    struct rma_operation check = {RMA_GET, operation->start, operation->end,
                                  .target = operation->target};
    if (operation->action == RMA_GET_ACCUMULATE)
        check.end = operation->target.bytes;
    int64_t single_fragment_bytes = buffer_is_host_contiguous(&check.target)
                                        ? CVAR_VALUE(rma_fragment_bytes)
                                        : MAX_FRAGMENT_SEGMENTS;
    if (check.end > min64(operation->end, single_fragment_bytes))
        send_fragments(am, rank, AM_RANGE_CHECK, operation_id, &check, NULL);
}

void am_issue(struct am_context *am, int rank, const struct rma_operation *operation,
              struct request *request)
{
    uint32_t operation_id = am->next_operation_id++;
    if (rma_operation_is_bulk(operation, CVAR_VALUE(rma_fragment_bytes))) {
        throttle_sends(am, rank);
        send_bulk(am, rank, operation_id, operation, request);
        return;
    }
    if (am->win->flavor == MPI_WIN_FLAVOR_DYNAMIC && !am->win->targets[rank].control)
        send_range_checks(am, rank, operation_id, operation);
    send_fragments(am, rank, AM_FRAGMENT, operation_id, operation, request);
}

int am_flush(struct am_context *am, struct am_peer *only_peer, bool is_remote)
{
    struct am_peer *first = only_peer ? only_peer : am->peers,
                   *end = only_peer ? only_peer->next : NULL;
    for (struct am_peer *am_peer = first; is_remote && am_peer != end; am_peer = am_peer->next)
        if (am_peer->needs_flush)
            am_send_control(am, am_peer->rank, AM_FLUSH, 0);
    wait_for_outstanding(am, first, end);

    int error = am->error;
    am->error = MPI_SUCCESS;
    for (struct am_peer *am_peer = first; !error && am_peer != end; am_peer = am_peer->next)
        if (am_peer->has_range_error) {
            am_peer->has_range_error = false;
            error =
                error_new(MPI_ERR_RMA_RANGE,
                          "an earlier operation was outside the attached memory of target rank %d",
                          am_peer->rank);
        }
    return error;
}
