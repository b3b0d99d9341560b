#include "pt2pt/protocol/unexpected.h"

#include "core/cvar.h"
#include "progress/context_table.h"
#include "progress/endpoint.h"
#include "transport/dynamic/dynamic_peer.h"

#include <stdlib.h>

enum { MAX_FREE_MESSAGES = 4096 }; /* not a cvar, since every short message tests it */

static _Atomic int64_t process_unexpected_bytes;

/* Releases the sender of an unmatched EAGER_THROTTLED message once the congestion ends. */
struct deferred_cts {
    struct progress_hook hook;
    struct vci *vci;
    struct unexpected_message *message;
};

static void free_deferred_cts(struct deferred_cts *cts, enum packet_kind new_kind)
{
    cts->message->kind = new_kind;
    progress_hook_remove(cts->vci, &cts->hook);
    free(cts);
}

static bool poll_deferred_cts(struct progress_hook *hook)
{
    if (atomic_load(&process_unexpected_bytes) >= CVAR_VALUE(unexpected_limit_bytes))
        return false;
    struct deferred_cts *cts = CONTAINER_OF(hook, struct deferred_cts, hook);
    struct unexpected_message *message = cts->message;
    endpoint_send_control(endpoint_get(cts->vci, message->peer),
                          &(struct packet){.kind = PACKET_CTS,
                                           .send_handle = message->send_handle,
                                           .cts = {message->size, message->size}});
    free_deferred_cts(cts, PACKET_EAGER);
    return true;
}

static COLD void defer_cts(struct vci *vci, struct unexpected_message *message)
{
    struct deferred_cts *cts = allocate(1, sizeof *cts);
    *cts = (struct deferred_cts){{.poll = poll_deferred_cts}, vci, message};
    progress_hook_add(vci, &cts->hook);
}

/* Leaves the CTS of `message` to the matching receive. */
static COLD void cancel_deferred_cts(struct vci *vci, const struct unexpected_message *message)
{
    list_for_each (node, &vci->hooks) {
        struct progress_hook *hook = CONTAINER_OF(node, struct progress_hook, node);
        struct deferred_cts *cts = (struct deferred_cts *)hook;
        if (hook->poll == poll_deferred_cts && cts->message == message)
            free_deferred_cts(cts, PACKET_EAGER_SYNC);
    }
}

void unexpected_finalize(struct vci *vci)
{
    list_for_each (node, &vci->unexpected.entries) {
        struct unexpected_message *message = CONTAINER_OF(node, struct unexpected_message, node);
        if (message->kind == PACKET_EAGER_THROTTLED)
            cancel_deferred_cts(vci, message);
    }
    for (; vci->free_unexpected_count > 0; vci->free_unexpected_count--) {
        struct unexpected_message *message = vci->free_unexpected;
        vci->free_unexpected = message->next_free;
        free(message);
    }
}

/* A VCI updates the process total only in steps of REPORT_STEP_BYTES. That keeps an atomic
 * operation off most messages, and errs toward accepting them. */
static void add_unexpected_bytes(struct vci *vci, int64_t delta)
{
    enum { REPORT_STEP_BYTES = 64 * KiB };
    vci->unexpected_bytes += delta;
    int64_t bytes = vci->unexpected_bytes + vci->unexpected.index_bytes;
    if (likely(bytes >= vci->reported_unexpected_bytes &&
               bytes < vci->reported_unexpected_bytes + REPORT_STEP_BYTES))
        return;
    int64_t reported = bytes / REPORT_STEP_BYTES * REPORT_STEP_BYTES;
    int64_t total =
        atomic_fetch_add(&process_unexpected_bytes, reported - vci->reported_unexpected_bytes);
    if (total >= CVAR_VALUE(unexpected_limit_bytes))
        wake_waiters(); /* another VCI may have a deferred CTS */
    total += reported - vci->reported_unexpected_bytes;
    vci->reported_unexpected_bytes = reported;
    /* Another VCI may update the flags concurrently, so repeat until they reflect the latest
     * total. */
    do {
        bool is_congested = total >= CVAR_VALUE(unexpected_limit_bytes);
        shm_transport.set_congested(is_congested);
        network_transport->set_congested(is_congested);
    } while (!atomic_compare_exchange_strong(&process_unexpected_bytes, &total, total));
}

static int64_t get_record_size(int64_t payload_bytes)
{
    return (int64_t)sizeof(struct unexpected_message) +
           max64(payload_bytes - PACKET_INLINE_BYTES, 0);
}

/* The record and its malloc header. */
static int64_t get_memory_size(const struct unexpected_message *unexpected)
{
    return get_record_size(unexpected->kind == PACKET_RTS ? 0 : unexpected->size) +
           (int64_t)sizeof(size_t);
}

/* Short messages arrive in bursts, so their records are kept on a free list. */
static struct unexpected_message *allocate_message(struct vci *vci, size_t payload_bytes)
{
    struct unexpected_message *unexpected = vci->free_unexpected;
    if (unexpected && payload_bytes <= PACKET_INLINE_BYTES) {
        vci->free_unexpected = unexpected->next_free;
        vci->free_unexpected_count--;
    } else if (!(unexpected = malloc(get_record_size((int64_t)payload_bytes)))) {
        error_fatal("out of memory for an unexpected message of %zu bytes", payload_bytes);
    }
    return unexpected;
}

/* Completes the send, and lets a later MPI_Cancel of it succeed. Only the second applies to an
 * eager message, so its CANCEL_ACK is omitted if the sender has stopped reading replies. */
static void notify_sender_of_discard(struct vci *vci, const struct unexpected_message *unexpected)
{
    enum { MAX_QUEUED_REPLIES = 64 * KiB };
    int peer = unexpected->peer;
    if (!unexpected->send_handle ||
        (peer_is_dynamic(peer) && !atomic_load(&dynamic_peer_get(peer)->group_count)) ||
        peer_has_exited(peer))
        return;
    struct endpoint *endpoint = endpoint_get(vci, peer);
    bool is_reading =
        endpoint_count_replies(endpoint) < MAX_QUEUED_REPLIES && endpoint_is_connected(endpoint);
    if (unexpected->kind != PACKET_EAGER || is_reading)
        endpoint_send_control(endpoint, &(struct packet){.kind = PACKET_CANCEL_ACK,
                                                         .send_handle = unexpected->send_handle,
                                                         .envelope = unexpected->envelope});
}

/* The application's messages are unreceivable once it has freed the communicator and its persistent
 * receives. The other context offsets outlive MPI_Comm_free, for pending collectives, unless the
 * communicator is revoked; what remains in them otherwise is evidence of a collective mismatch. */
static bool is_unreceivable(struct vci *vci, uint64_t context)
{
    uint64_t base = context_get_base(context);
    if (base == vci->last_open_context ||
        (context != base + CONTEXT_PT2PT && !context_is_revoked(base)))
        return false;
    struct comm *comm = context_find_comm(base);
    if (comm ? comm->is_freed && comm->persistent_receive_count == 0 : context_is_destroyed(base))
        return true;
    vci->last_open_context = base;
    return false;
}

void unexpected_message_store(struct vci *vci, const struct packet *packet, const char *payload)
{
    if (unlikely(is_unreceivable(vci, packet->envelope.context))) {
        struct unexpected_message discarded;
        unexpected_message_init(&discarded, packet);
        notify_sender_of_discard(vci, &discarded);
        return;
    }
    size_t payload_bytes = packet->kind == PACKET_RTS ? 0 : packet->length;
    struct unexpected_message *unexpected = allocate_message(vci, payload_bytes);
    unexpected_message_init(unexpected, packet);
    copy_bytes(unexpected->payload, payload, payload_bytes);
    unexpected_queue_add(&vci->unexpected, unexpected);
    add_unexpected_bytes(vci, get_memory_size(unexpected));
    if (unlikely(packet->kind == PACKET_EAGER_THROTTLED))
        defer_cts(vci, unexpected);
    emit_trace_event(TRACE_UNEXPECTED, vci, packet->envelope.source, packet->envelope.tag,
                     unexpected->size);
    wake_waiters(); /* another thread may be probing */
}

void unexpected_message_free(struct vci *vci, struct unexpected_message *unexpected)
{
    if (unlikely(unexpected->kind == PACKET_EAGER_THROTTLED))
        cancel_deferred_cts(vci, unexpected);
    add_unexpected_bytes(vci, -get_memory_size(unexpected));
    vci_count_progress(vci);
    if (unexpected->size > PACKET_INLINE_BYTES || vci->free_unexpected_count == MAX_FREE_MESSAGES) {
        free(unexpected);
        return;
    }
    unexpected->next_free = vci->free_unexpected;
    vci->free_unexpected = unexpected;
    vci->free_unexpected_count++;
}

void unexpected_discard_unreceivable(struct vci *vci, uint64_t context)
{
    vci->last_open_context = 0;
    for (int offset = 0; offset < CONTEXT_OFFSET_COUNT && !list_is_empty(&vci->unexpected.entries);
         offset++) {
        struct envelope any = {context + offset, MPI_ANY_SOURCE, MPI_ANY_TAG};
        struct unexpected_message *unexpected;
        while (is_unreceivable(vci, any.context) &&
               (unexpected = unexpected_queue_find(&vci->unexpected, &any))) {
            unexpected_queue_remove(&vci->unexpected, unexpected);
            notify_sender_of_discard(vci, unexpected);
            unexpected_message_free(vci, unexpected);
        }
    }
}

void unexpected_handle_cancel(struct vci *vci, const struct packet *packet)
{
    struct packet reply = {.kind = PACKET_CANCEL_NACK,
                           .send_handle = packet->send_handle,
                           .envelope = packet->envelope};
    struct unexpected_message *unexpected =
        unexpected_queue_find_by_handle(&vci->unexpected, &packet->envelope, packet->send_handle);
    if (unexpected) {
        unexpected_queue_remove(&vci->unexpected, unexpected);
        unexpected_message_free(vci, unexpected);
        reply.kind = PACKET_CANCEL_ACK;
    }
    if (reply.kind == PACKET_CANCEL_ACK || packet->needs_reply)
        endpoint_send_control(endpoint_get(vci, packet->sender), &reply);
}
