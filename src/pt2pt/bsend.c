/* Buffered sends. The attached buffer's size limits the bytes in flight, but each message is copied
 * to the heap, so a buffer of the documented size never fails through fragmentation. */
#include "os/thread/lock_guard.h"
#include "pt2pt/api.h"
#include "pt2pt/protocol/protocol.h"

#include <inttypes.h>
#include <stdlib.h>

struct bsend_buffer {
    void *address;
    int64_t size, used_bytes;
    uint64_t next_sequence;
    struct list messages; /* in flight, oldest first */
    int reference_count;  /* from its slot, messages and flushes */
};

/* A buffered message in flight: the `owner` of both the user's request and the internal send. */
struct bsend_message {
    struct list node;
    struct bsend_buffer *buffer; /* NULL once the copy has been sent */
    uint64_t sequence;
    int peer;
    struct request *user_request, *internal_send;
};

struct bsend_buffer *process_bsend_buffer;

/* Protects the buffers, which all VCIs share. A leaf lock, taken inside a VCI's lock. */
static struct lock bsend_lock;

static void release_bsend_buffer(struct bsend_buffer *buffer)
{
    LOCK_GUARD(&bsend_lock);
    if (--buffer->reference_count == 0)
        free(buffer);
}

static int reserve_space(struct bsend_message *message, struct comm *comm, int64_t bytes)
{
    LOCK_GUARD(&bsend_lock);
    struct bsend_buffer *buffer = comm->bsend_buffer;
    buffer = buffer ? buffer : comm->errhandler_owner.session->bsend_buffer;
    buffer = buffer ? buffer : process_bsend_buffer;
    if (!buffer)
        return error_new(MPI_ERR_BUFFER,
                         "no buffer is attached for a buffered send of %" PRId64
                         " bytes; call MPI_Buffer_attach first",
                         bytes);
    if (buffer->address != MPI_BUFFER_AUTOMATIC && bytes > buffer->size - buffer->used_bytes)
        return error_new(MPI_ERR_BUFFER,
                         "a buffered send needs %" PRId64 " bytes, but %" PRId64
                         " of the attached buffer's %" PRId64 " are in use",
                         bytes, buffer->used_bytes, buffer->size);
    message->buffer = buffer;
    message->sequence = buffer->next_sequence++;
    list_append(&buffer->messages, &message->node);
    buffer->used_bytes += bytes;
    buffer->reference_count++;
    return MPI_SUCCESS;
}

static void release_space(struct bsend_message *message, int64_t bytes)
{
    LOCK_GUARD(&bsend_lock);
    list_remove(&message->node);
    message->buffer->used_bytes -= bytes;
    release_bsend_buffer(message->buffer);
    message->buffer = NULL;
}

static void free_bsend_message(struct bsend_message *message)
{
    request_free(message->internal_send);
    free(message);
}

/* Runs a second time if the application cancels a message that has already been sent. */
static void handle_send_completion(struct request *internal_send)
{
    struct bsend_message *message = internal_send->owner;
    if (message->buffer) {
        release_space(message, internal_send->size);
        free(internal_send->buffer.base);
    }
    if (!message->user_request) {
        free_bsend_message(message);
    } else if (message->user_request->is_cancelling &&
               !request_is_complete(message->user_request)) {
        message->user_request->is_cancelled = internal_send->is_cancelled;
        request_complete(message->user_request, MPI_SUCCESS);
    }
}

int bsend_start(struct request *send)
{
    bsend_detach_message(send);
    if (!send->endpoint || comm_check_revoked(send->comm)) {
        send_start_slow_path(send);
        return MPI_SUCCESS;
    }
    struct bsend_message *message = allocate(1, sizeof *message);
    message->peer = send->endpoint->peer;
    int error = reserve_space(message, send->comm, send->size);
    if (error) { /* progress may complete earlier messages and free space */
        int lock_depth = lock_suspend(&send->vci->lock);
        while (progress_poll_all()) {
        }
        lock_resume(&send->vci->lock, lock_depth);
        error = reserve_space(message, send->comm, send->size);
    }
    char *copy = error ? NULL : malloc(send->size + 1);
    if (!error)
        error = copy ? buffer_pack(&send->buffer, 0, send->size, copy)
                     : error_no_memory(send->size, "a buffered send");
    if (error) {
        if (message->buffer)
            release_space(message, send->size);
        free(copy);
        free(message);
        return error;
    }

    struct buffer packed = buffer_from_bytes(copy, send->size);
    struct request *internal_send =
        pt2pt_request_new(send->comm, &send_request_ops, &packed, send->entry.envelope);
    internal_send->endpoint = send->endpoint;
    internal_send->mode = SEND_STANDARD;
    internal_send->on_complete = handle_send_completion;
    internal_send->owner = send->owner = message;
    message->user_request = send;
    message->internal_send = internal_send;
    send_start(internal_send);
    request_complete(send, MPI_SUCCESS);
    return MPI_SUCCESS;
}

void bsend_cancel(struct request *send)
{
    struct bsend_message *message = send->owner;
    if (!message || send->is_cancelling || message->internal_send->stage == STAGE_NONE)
        return;
    send->is_cancelling = true;
    store_relaxed(&send->state, REQUEST_ACTIVE);
    send_cancel(message->internal_send);
}

void bsend_detach_message(struct request *send)
{
    struct bsend_message *message = send->owner;
    send->owner = NULL;
    if (message && request_is_complete(message->internal_send))
        free_bsend_message(message);
    else if (message)
        message->user_request = NULL;
}

int bsend_buffer_attach(struct bsend_buffer **slot, void *address, int64_t size)
{
    if (address == MPI_BUFFER_AUTOMATIC)
        size = 0;
    if (size < 0)
        return error_new(MPI_ERR_ARG, "size is %" PRId64 ", expected at least 0", size);
    if (!address && size > 0)
        return error_new(MPI_ERR_BUFFER, "buffer is NULL, but size is %" PRId64, size);
    LOCK_GUARD(&bsend_lock);
    if (*slot)
        return error_new(MPI_ERR_BUFFER, "a buffer is already attached; detach it first");
    *slot = allocate(1, sizeof **slot);
    **slot = (struct bsend_buffer){.address = address, .size = size, .reference_count = 1};
    list_init(&(*slot)->messages);
    return MPI_SUCCESS;
}

struct bsend_flush {
    struct progress_hook hook;
    struct request *request;
    struct bsend_buffer *buffer;
    uint64_t end_sequence; /* waits for messages with a lower sequence */
    int peer;
};

static bool poll_flush(struct progress_hook *hook)
{
    struct bsend_flush *flush = (struct bsend_flush *)hook;
    lock_acquire(&bsend_lock);
    struct list *messages = &flush->buffer->messages;
    struct bsend_message *oldest = CONTAINER_OF(messages->next, struct bsend_message, node);
    bool is_done = list_is_empty(messages) || oldest->sequence >= flush->end_sequence;
    flush->peer = is_done ? NO_PEER : oldest->peer;
    lock_release(&bsend_lock);
    if (is_done) {
        progress_hook_remove(vcis, hook);
        request_complete(flush->request, MPI_SUCCESS);
    }
    return is_done;
}

static void destroy_flush(struct request *request)
{
    struct bsend_flush *flush = request->owner;
    if (!request_is_complete(request))
        progress_hook_remove(vcis, &flush->hook);
    if (flush->buffer)
        release_bsend_buffer(flush->buffer);
    free(flush);
}

static int get_flush_peer(const struct request *request)
{
    return ((struct bsend_flush *)request->owner)->peer;
}

static const struct request_ops flush_ops = {.destroy = destroy_flush,
                                             .get_awaited_peer = get_flush_peer};

int bsend_buffer_flush(struct bsend_buffer **slot, struct request **request)
{
    struct bsend_flush *flush = allocate(1, sizeof *flush);
    lock_acquire(&bsend_lock);
    struct bsend_buffer *buffer = *slot;
    *flush = (struct bsend_flush){.hook.poll = poll_flush, .buffer = buffer, .peer = NO_PEER};
    if (buffer) {
        buffer->reference_count++;
        flush->end_sequence = buffer->next_sequence;
    }
    lock_release(&bsend_lock);

    vci_lock(vcis);
    flush->request = request_new_on_vci(vcis, &flush_ops);
    flush->request->owner = flush;
    if (buffer)
        progress_hook_add(vcis, &flush->hook);
    else
        request_complete(flush->request, MPI_SUCCESS);
    vci_unlock(vcis);
    if (!request)
        return request_wait_and_free(flush->request, MPI_STATUS_IGNORE);
    *request = flush->request;
    return MPI_SUCCESS;
}

void bsend_buffer_drop(struct bsend_buffer **slot)
{
    if (!*slot)
        return;
    bsend_buffer_flush(slot, NULL);
    LOCK_GUARD(&bsend_lock);
    release_bsend_buffer(*slot);
    *slot = NULL;
}

int bsend_buffer_detach(struct bsend_buffer **slot, void *address, int64_t *size)
{
    *(void **)address = *slot ? (*slot)->address : NULL;
    *size = *slot ? (*slot)->size : 0;
    bsend_buffer_drop(slot);
    return MPI_SUCCESS;
}
