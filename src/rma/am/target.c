/* Target side of RMA by active messages. One wildcard receive takes the headers, which are small,
 * so an origin that is slow to send a payload delays only its own backlog. */
#include "pt2pt/message.h"
#include "rma/am/am.h"

#include <stdlib.h>

/* A received header that has not been processed yet. */
struct am_backlog_entry {
    struct list node;
    struct am_context *am;
    struct am_peer *am_peer;
    struct am_header header;
    bool is_pending;              /* its payload is in flight, or it is being dispatched */
    struct op_fragment *fragment; /* its operands follow the last segment */
};

struct am_reply {
    struct am_context *am;
    char payload[];
};

static void handle_reply_sent(struct request *request)
{
    struct am_reply *reply = request->owner;
    am_reap_request(reply->am, request);
    free(reply);
}

static void send_reply(struct am_context *am, const struct am_peer *am_peer, int tag,
                       const void *payload, int64_t bytes)
{
    struct am_reply *reply = reallocate(NULL, 1, sizeof *reply + bytes);
    reply->am = am;
    struct buffer buffer = buffer_from_bytes(memcpy(reply->payload, payload, bytes), bytes);
    struct request *request =
        message_send(am->win->comm, CONTEXT_SERVICE, &buffer, am_peer->rank, tag, SEND_STANDARD);
    am_track_request(am, request, handle_reply_sent, reply);
}

static bool is_exposed(const struct win *win, const struct datatype_segment *segments, int count)
{
    if (win->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        return region_tree_covers(&win->self->control->regions, peer_self(), segments, count);
    for (int i = 0; i < count; i++) {
        uint64_t offset = (uint64_t)segments[i].displacement - (uintptr_t)win->self->base;
        if (offset > (uint64_t)win->self->size ||
            segments[i].length > win->self->size - (int64_t)offset)
            return false;
    }
    return true;
}

/* Whether `segments` are exposed. Once a fragment of an operation is rejected, so are the rest. */
static bool validate_range(const struct am_backlog_entry *entry,
                           const struct datatype_segment *segments, int count)
{
    struct am_peer *am_peer = entry->am_peer;
    int index = 0;
    while (index < am_peer->rejected_count &&
           am_peer->rejected_ids[index] != entry->header.operation_id)
        index++;
    bool was_rejected = index < am_peer->rejected_count;
    if (!was_rejected && is_exposed(entry->am->win, segments, count))
        return true;
    if (!was_rejected && entry->header.has_more_fragments) {
        am_peer->rejected_ids =
            reallocate(am_peer->rejected_ids, index + 1, sizeof *am_peer->rejected_ids);
        am_peer->rejected_ids[am_peer->rejected_count++] = entry->header.operation_id;
    } else if (was_rejected && !entry->header.has_more_fragments) {
        am_peer->rejected_ids[index] = am_peer->rejected_ids[--am_peer->rejected_count];
    }
    am_peer->must_report_range_error = true;
    return false;
}

static void handle_fragment(const struct am_backlog_entry *entry)
{
    const struct op_fragment *fragment = entry->fragment;
    int64_t payload_bytes = entry->header.segment.length;
    if (payload_bytes < (int64_t)offsetof(struct op_fragment, segments) ||
        payload_bytes < fragment_get_descriptor_bytes(fragment) || !fragment_is_valid(fragment) ||
        fragment->stride ||
        payload_bytes !=
            fragment_get_descriptor_bytes(fragment) + fragment_get_operand_bytes(fragment))
        am_abort_on_malformed(entry->am_peer);
    /* A get has no operands for its result to overwrite, so it needs a buffer. */
    alignas(CACHE_LINE) char get_result[MAX_FRAGMENT_BYTES];
    char *data = fragment->action == RMA_GET
                     ? get_result
                     : (char *)fragment + fragment_get_descriptor_bytes(fragment);
    bool is_accepted = validate_range(entry, fragment->segments, fragment->segment_count);
    if (entry->header.kind == AM_RANGE_CHECK)
        return;
    if (is_accepted) {
        struct shm_spinlock *spinlock = entry->am->win->self->atomic_lock;
        shm_spinlock_acquire(spinlock);
        bool is_applied = fragment_apply(fragment, data, 0);
        shm_spinlock_release(spinlock);
        if (!is_applied)
            am_abort_on_malformed(entry->am_peer);
    }
    if (rma_action_has_result(fragment->action))
        send_reply(entry->am, entry->am_peer, AM_TAG_REPLY, data,
                   is_accepted ? fragment->bytes : 0);
}

static void remove_lock_waiter(struct am_context *am, struct am_peer *am_peer)
{
    list_remove(&am_peer->lock_wait_node);
    if (list_is_empty(&am->lock_waiters))
        progress_hook_remove(am->win->vci, &am->progress_hook);
}

static bool poll_lock_waiters(struct progress_hook *hook)
{
    struct am_context *am = CONTAINER_OF(hook, struct am_context, progress_hook);
    list_for_each (node, &am->lock_waiters) {
        struct am_peer *am_peer = CONTAINER_OF(node, struct am_peer, lock_wait_node);
        if (shm_rwlock_poll(&am->win->self->control->lock, &am_peer->lock_request))
            win_wake_local_ranks(am->win);
        if (am_peer->lock_request.state != LOCK_REQUEST_WAITING) {
            remove_lock_waiter(am, am_peer);
            send_reply(am, am_peer, AM_TAG_LOCK_REPLY, &am_peer->lock_request.state, 1);
            return true;
        }
    }
    return false;
}

static void handle_lock_request(struct am_context *am, struct am_peer *am_peer,
                                const struct am_header *header)
{
    if (am_peer->lock_request.state != LOCK_REQUEST_NONE)
        am_abort_on_malformed(am_peer);
    shm_rwlock_request(&am->win->self->control->lock, &am_peer->lock_request,
                       header->kind == AM_LOCK_EXCLUSIVE, header->segment.length);
    if (am_peer->lock_request.state == LOCK_REQUEST_HELD) {
        send_reply(am, am_peer, AM_TAG_LOCK_REPLY, &am_peer->lock_request.state, 1);
        return;
    }
    if (list_is_empty(&am->lock_waiters))
        progress_hook_add(am->win->vci, &am->progress_hook);
    list_append(&am->lock_waiters, &am_peer->lock_wait_node);
}

static void send_flush_ack(struct am_context *am, struct am_peer *am_peer)
{
    char has_range_error = (char)am_peer->must_report_range_error;
    am_peer->must_report_range_error = false;
    send_reply(am, am_peer, AM_TAG_REPLY, &has_range_error, 1);
}

static void handle_pscw_signal(struct win_control *control, int sender, enum pscw_signal signal)
{
    win_control_store_signal(control, sender, signal,
                             load_relaxed(&control->signals[sender][signal]) + 1);
    wake_waiters();
}

static void dispatch_entry(const struct am_backlog_entry *entry)
{
    struct am_context *am = entry->am;
    struct am_peer *am_peer = entry->am_peer;
    switch (entry->header.kind) {
    case AM_FRAGMENT:
    case AM_RANGE_CHECK:
        handle_fragment(entry);
        break;
    case AM_PUT: /* already transferred; they only delayed later headers */
    case AM_GET:
        break;
    case AM_UNLOCK:
        if (am_peer->lock_request.state != LOCK_REQUEST_HELD)
            am_abort_on_malformed(am_peer);
        if (shm_rwlock_release(&am->win->self->control->lock, &am_peer->lock_request))
            win_wake_local_ranks(am->win);
        send_flush_ack(am, am_peer);
        break;
    case AM_FLUSH:
        send_flush_ack(am, am_peer);
        break;
    case AM_LOCK_SHARED:
    case AM_LOCK_EXCLUSIVE:
        handle_lock_request(am, am_peer, &entry->header);
        break;
    case AM_POST:
    case AM_COMPLETE:
        handle_pscw_signal(am->win->self->control, am_peer->rank,
                           entry->header.kind == AM_POST ? PSCW_POST : PSCW_COMPLETE);
        break;
    default:
        am_abort_on_malformed(am_peer);
    }
}

static void process_backlog(struct am_peer *am_peer)
{
    while (!list_is_empty(&am_peer->backlog)) {
        struct am_backlog_entry *entry =
            CONTAINER_OF(am_peer->backlog.next, struct am_backlog_entry, node);
        if (entry->is_pending)
            return;
        entry->is_pending = true; /* a send may complete other requests and reenter */
        dispatch_entry(entry);
        list_remove(&entry->node);
        free(entry);
    }
}

static void handle_payload_complete(struct request *request)
{
    struct am_backlog_entry *entry = request->owner;
    if (request->buffer.bytes == 0)
        request->error = MPI_SUCCESS; /* a rejected put is truncated on purpose */
    if (entry->header.kind != AM_GET && !request->is_cancelled && !request->error &&
        request->transferred_bytes != request->buffer.bytes)
        am_abort_on_malformed(entry->am_peer);
    if (!am_reap_request(entry->am, request))
        return;
    entry->is_pending = false;
    process_backlog(entry->am_peer);
}

static struct request *start_bulk_transfer(struct am_backlog_entry *entry)
{
    struct comm *comm = entry->am->win->comm;
    const struct datatype_segment *segment = &entry->header.segment;
    struct buffer buffer = buffer_make((void *)(intptr_t)segment->displacement,
                                       validate_range(entry, segment, 1) ? segment->length : 0,
                                       datatype_get_predefined(MPI_BYTE));
    if (entry->header.kind == AM_PUT)
        return message_receive(comm, CONTEXT_SERVICE, &buffer, entry->am_peer->rank,
                               AM_TAG_PAYLOAD);
    return message_send(comm, CONTEXT_SERVICE, &buffer, entry->am_peer->rank, AM_TAG_GET_DATA,
                        SEND_STANDARD);
}

static void handle_header(struct am_context *am, int rank, int64_t bytes)
{
    struct am_peer *am_peer = am_get_peer(am, rank);
    const struct am_header *header = &am->incoming.header;
    int64_t payload_bytes = header->kind <= AM_RANGE_CHECK ? header->segment.length : 0;
    if (header->segment.length < 0 ||
        payload_bytes > (int64_t)sizeof(struct op_fragment) + MAX_FRAGMENT_BYTES ||
        bytes != (int64_t)sizeof *header + (payload_bytes <= AM_INLINE_BYTES ? payload_bytes : 0))
        am_abort_on_malformed(am_peer);
    struct am_backlog_entry *entry = reallocate(NULL, 1, sizeof *entry + payload_bytes);
    *entry = (struct am_backlog_entry){
        .am = am, am_peer, *header, true, (struct op_fragment *)(entry + 1)};
    list_append(&am_peer->backlog, &entry->node);
    if (header->kind == AM_PUT || header->kind == AM_GET) {
        am_track_request(am, start_bulk_transfer(entry), handle_payload_complete, entry);
    } else if (payload_bytes > AM_INLINE_BYTES) {
        struct buffer payload = buffer_from_bytes(entry->fragment, payload_bytes);
        am_track_request(
            am, message_receive(am->win->comm, CONTEXT_SERVICE, &payload, rank, AM_TAG_PAYLOAD),
            handle_payload_complete, entry);
    } else {
        memcpy(entry->fragment, am->incoming.inline_payload, payload_bytes);
        entry->is_pending = false;
        process_backlog(am_peer);
    }
}

static struct request *post_header_receive(struct am_context *am)
{
    struct buffer buffer = buffer_from_bytes(&am->incoming, sizeof am->incoming);
    struct request *request =
        message_receive(am->win->comm, CONTEXT_SERVICE, &buffer, MPI_ANY_SOURCE, AM_TAG_HEADER);
    request->owner = am;
    return request;
}

/* Handles the headers that have arrived, from `request` on, and leaves a receive posted. */
static void receive_headers(struct request *request)
{
    struct am_context *am = request->owner;
    am->header_receive = NULL;
    for (; request_is_complete(request); request = post_header_receive(am)) {
        bool is_cancelled = request->is_cancelled;
        if (!is_cancelled)
            handle_header(am, request->source, request->transferred_bytes);
        request_free(request);
        if (is_cancelled)
            return;
    }
    request->on_complete = receive_headers;
    am->header_receive = request;
}

void am_target_init(struct am_context *am)
{
    am->progress_hook.poll = poll_lock_waiters;
    list_init(&am->lock_waiters);
    receive_headers(post_header_receive(am));
}

void am_target_finalize(struct am_context *am)
{
    if (am->header_receive)
        message_cancel_receive(am->header_receive);
    for (struct am_peer *am_peer = am->peers; am_peer; am_peer = am_peer->next) {
        if (am_peer->lock_request.state == LOCK_REQUEST_WAITING)
            remove_lock_waiter(am, am_peer);
        list_for_each (node, &am_peer->backlog)
            free(CONTAINER_OF(node, struct am_backlog_entry, node));
    }
}
