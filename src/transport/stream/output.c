/* Serializes packets into a byte stream: the header, with the VCI in the `sender` field, then the
 * payload. Short payloads are copied next to their headers, so that one write sends many
 * packets. */
#include "core/error.h"
#include "transport/stream/net_endpoint.h"
#include "util/byte_buffer.h"

#include <stdlib.h>

struct net_output_queue {
    int chunk_count;
    struct stream_chunk chunks[MAX_SOCKET_IOVECS];
    struct byte_buffer copies; /* the chunks that are not zero-copy, in order */
};

static struct list sending_endpoints = {&sending_endpoints, &sending_endpoints};
static struct net_output_queue *cached_queue; /* idle endpoints hold no queue */

static void free_queue(struct net_output_queue *output)
{
    if (output)
        byte_buffer_free(&output->copies);
    free(output);
}

void net_output_finalize(void)
{
    free_queue(cached_queue);
    cached_queue = NULL;
}

static void release_queue(struct net_endpoint *endpoint)
{
    free_queue(cached_queue);
    cached_queue = endpoint->output;
    endpoint->output = NULL;
    cached_queue->chunk_count = 0;
    byte_buffer_consume(&cached_queue->copies, byte_buffer_size(&cached_queue->copies));
}

/* Reserves two chunks for the packet and one for control packets, which coalesce. */
bool net_output_has_space(const struct net_endpoint *endpoint)
{
    const struct net_output_queue *output = endpoint->output;
    if (endpoint->credit <= 0)
        return false;
    return !output ||
           (output->chunk_count <= MAX_SOCKET_IOVECS - 3 &&
            (int64_t)byte_buffer_size(&output->copies) < CVAR_VALUE(net_output_queue_bytes));
}

static char *reserve_copy_space(struct net_output_queue *output, int64_t size)
{
    char *space = byte_buffer_reserve(&output->copies, size);
    output->copies.end += size;
    if (output->chunk_count == 0 || output->chunks[output->chunk_count - 1].is_zero_copy)
        output->chunks[output->chunk_count++] = (struct stream_chunk){0};
    output->chunks[output->chunk_count - 1].data.size += size;
    return space;
}

void net_output_enqueue(struct net_endpoint *endpoint, int vci, const struct packet *header,
                        const struct buffer *buffer, int64_t offset)
{
    if (!endpoint->output) {
        endpoint->output = cached_queue ? cached_queue : allocate(1, sizeof *cached_queue);
        cached_queue = NULL;
    }
    struct net_output_queue *output = endpoint->output;
    int64_t length = header->length;
    bool is_zero_copy =
        length >= CVAR_VALUE(net_zero_copy_bytes) && buffer_is_host_contiguous(buffer);
    char *copy = reserve_copy_space(output, (int64_t)sizeof *header + (is_zero_copy ? 0 : length));
    memcpy(copy, header, sizeof *header);
    memcpy(copy + offsetof(struct packet, sender), &(int32_t){vci}, sizeof header->sender);
    if (is_zero_copy)
        output->chunks[output->chunk_count++] =
            (struct stream_chunk){{buffer->base + offset, length}, true};
    else if (length > 0)
        buffer_pack(buffer, offset, length, copy + sizeof *header);
    store_relaxed(&endpoint->queued_bytes,
                  load_relaxed(&endpoint->queued_bytes) + (int64_t)sizeof *header + length);
    endpoint->credit -= (int64_t)sizeof *header + length;
    if (!endpoint->is_sending)
        list_append(&sending_endpoints, &endpoint->sending_node);
    endpoint->is_sending = true;
}

void net_output_enqueue_control(struct net_endpoint *endpoint, int kind)
{
    if (!endpoint->has_sent_shutdown)
        net_output_enqueue(endpoint, 0, &(struct packet){.kind = kind}, NULL, 0);
    endpoint->has_sent_shutdown |= kind >= PACKET_SHUTDOWN;
}

static void consume_written_bytes(struct net_output_queue *output, int64_t written)
{
    int finished_count = 0;
    while (written > 0) {
        struct stream_chunk *chunk = &output->chunks[finished_count];
        int64_t size = min64(written, chunk->data.size);
        chunk->data = (struct socket_iovec){chunk->data.bytes + size, chunk->data.size - size};
        byte_buffer_consume(&output->copies, chunk->is_zero_copy ? 0 : size);
        written -= size;
        finished_count += chunk->data.size == 0;
    }
    output->chunk_count -= finished_count;
    memmove(output->chunks, output->chunks + finished_count,
            output->chunk_count * sizeof *output->chunks);
}

static bool write_chunks(struct net_endpoint *endpoint)
{
    struct net_output_queue *output = endpoint->output;
    const char *copy = byte_buffer_front(&output->copies);
    for (struct stream_chunk *chunk = output->chunks; chunk < output->chunks + output->chunk_count;
         chunk++) {
        if (!chunk->is_zero_copy) {
            chunk->data.bytes = copy;
            copy += chunk->data.size;
        }
    }
    /* If the stream has closed, the input side handles that after reading the remaining data. */
    int64_t written =
        network_stream_ops->write(endpoint->stream, output->chunks, output->chunk_count);
    consume_written_bytes(output, written);
    if (output->chunk_count == 0)
        release_queue(endpoint);
    return written > 0;
}

/* The release lets a VCI that sees its packet completed return the buffer to the application. */
static bool set_completed_bytes(struct net_endpoint *endpoint, int64_t completed_bytes)
{
    if (completed_bytes <= load_relaxed(&endpoint->completed_bytes))
        return false;
    atomic_store_explicit(&endpoint->completed_bytes, completed_bytes, memory_order_release);
    if (completed_bytes == load_relaxed(&endpoint->queued_bytes)) {
        list_remove(&endpoint->sending_node);
        endpoint->is_sending = false;
    }
    return true;
}

bool net_output_write(struct net_endpoint *endpoint)
{
    if (!endpoint->is_sending)
        return false;
    bool has_written = endpoint->output && write_chunks(endpoint);
    return set_completed_bytes(endpoint, endpoint->stream_start_position +
                                             endpoint->stream->completed_bytes) ||
           has_written;
}

void net_output_discard(struct net_endpoint *endpoint)
{
    if (endpoint->output)
        release_queue(endpoint);
    set_completed_bytes(endpoint, load_relaxed(&endpoint->queued_bytes));
    endpoint->has_sent_shutdown = true;
}

bool net_output_write_all(void)
{
    bool made_progress = false;
    list_for_each (node, &sending_endpoints) {
        struct net_endpoint *endpoint = CONTAINER_OF(node, struct net_endpoint, sending_node);
        made_progress |= net_output_write(endpoint);
        if (unlikely(endpoint->has_received_shutdown) && !endpoint->is_sending)
            net_endpoint_disconnect(endpoint);
    }
    return made_progress;
}

bool net_output_is_flushed(void) { return list_is_empty(&sending_endpoints); }
