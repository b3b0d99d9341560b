/* Byte streams over tagged messages. Bytes are sent in sequence-numbered datagrams, into pre-posted
 * receives that all streams share. A datagram may announce a zero-copy chunk, which follows as a
 * bulk message with its own tag, so that the library can move it between user buffers directly. */
#include "transport/stream/fabric.h"

#include "core/cvar.h"
#include "core/error.h"
#include "os/net/nic_probe.h"
#include "os/process/process.h"

#include <stdlib.h>
#include <string.h>

enum {
    DATAGRAM_TAG = 0,
    DATAGRAM_BYTES = 8000, /* with all headers, fits the libraries' usual 8 KiB buffers */
    MIN_BULK_BYTES = KiB,  /* larger than any handshake message */
    INDEX_BITS = 23        /* a stream id is random except for its index in `streams` */
};

struct datagram_header {
    uint64_t destination_id, source_id; /* `destination_id` is 0 until the server replies */
    uint32_t sequence;
    uint16_t address_size; /* a client's first datagram starts with its address */
    uint16_t is_last;
    int64_t bulk_bytes; /* size of the zero-copy chunk after this datagram, or 0 */
};

struct fabric_transfer {
    struct fabric_operation operation;
    struct list node;
    enum { TRANSFER_UNPOSTED, TRANSFER_POSTED, TRANSFER_COMPLETE } state;
    bool is_shared; /* is in `shared_receives` */
    const char *failure;
    uint64_t tag;
    struct socket_iovec data; /* the bytes to send, or the unread part of a received datagram */
    int64_t stream_bytes;     /* stream bytes that this send carries */
    struct datagram_header header;
    char bytes[DATAGRAM_BYTES];
};

struct fabric_stream {
    struct net_stream stream;
    struct list node; /* in `active_streams` if `is_active` */
    bool is_active, is_disconnected;
    uint64_t id, remote_id;
    struct socket_iovec client_address; /* not used until the client has authenticated */
    struct fabric_endpoint *endpoint;
    struct list sends, received_datagrams;
    int send_count;
    uint32_t send_sequence, read_sequence; /* in datagrams */
    struct fabric_transfer *bulk_receive;
};

static const struct fabric_ops *fabric;
static struct modex_address local_fabric_address;
static struct hash_table endpoints;
static struct fabric_stream **streams;
static int stream_capacity, first_free_index;
static struct list active_streams, shared_receives, free_transfers;
static int free_transfer_count;
static bool are_all_receives_posted; /* as of the last check */

static struct fabric_transfer *get_transfer(struct list *node)
{
    return CONTAINER_OF(node, struct fabric_transfer, node);
}

static struct fabric_transfer *allocate_transfer(void)
{
    if (free_transfer_count == 0)
        return allocate(1, sizeof(struct fabric_transfer));
    struct fabric_transfer *transfer = get_transfer(free_transfers.previous);
    list_remove(&transfer->node);
    free_transfer_count--;
    memset(transfer, 0, offsetof(struct fabric_transfer, bytes));
    return transfer;
}

static void release_transfer(struct fabric_transfer *transfer)
{
    list_remove(&transfer->node);
    if (free_transfer_count >= CVAR_VALUE(fabric_cached_buffers)) {
        free(transfer);
        return;
    }
    list_append(&free_transfers, &transfer->node);
    free_transfer_count++;
}

static void free_transfer_list(struct list *transfers)
{
    list_for_each_entry (struct fabric_transfer, transfer, transfers)
        free(transfer);
}

void fabric_operation_complete(struct fabric_operation *operation, int64_t size,
                               const char *failure)
{
    struct fabric_transfer *transfer = (struct fabric_transfer *)operation;
    transfer->state = TRANSFER_COMPLETE;
    transfer->failure = failure;
    transfer->data.size = size;
    are_all_receives_posted &= !transfer->is_shared;
}

static struct fabric_endpoint *get_endpoint(struct socket_iovec address)
{
    uint64_t key = siphash_unkeyed(address.bytes, address.size);
    for (struct hash_entry *entry = hash_table_find(&endpoints, key); entry;
         entry = hash_table_find_next(entry))
        if (!((struct fabric_endpoint *)entry)->failure)
            return (struct fabric_endpoint *)entry;
    struct fabric_endpoint *endpoint = allocate(1, sizeof *endpoint);
    endpoint->entry.key = key;
    hash_table_add(&endpoints, &endpoint->entry);
    fabric->connect(endpoint, address);
    return endpoint;
}

static void free_endpoint(struct hash_entry *entry) { free(entry); }

static int get_stream_index(uint64_t id) { return (int)(id % (1 << INDEX_BITS)); }

static struct fabric_stream *create_stream(struct socket_iovec client_address)
{
    while (first_free_index < stream_capacity && streams[first_free_index])
        first_free_index++;
    ARRAY_RESERVE(streams, stream_capacity, first_free_index + 1);
    struct fabric_stream *stream = streams[first_free_index] = allocate(1, sizeof *stream);
    random_fill(&stream->id, sizeof stream->id);
    stream->id = (stream->id | 1) << INDEX_BITS | (uint64_t)first_free_index;
    stream->stream.handshake.channel_binding =
        siphash_unkeyed(client_address.bytes, client_address.size);
    list_init(&stream->sends);
    list_init(&stream->received_datagrams);
    return stream;
}

static void set_active(struct fabric_stream *stream, bool is_active)
{
    if (is_active && !stream->is_active)
        list_append(&active_streams, &stream->node);
    else if (!is_active && stream->is_active)
        list_remove(&stream->node);
    stream->is_active = is_active;
}

static void free_stream(struct fabric_stream *stream)
{
    int index = get_stream_index(stream->id);
    streams[index] = NULL;
    first_free_index = (int)min64(first_free_index, index);
    stream_set_ready(&stream->stream, false);
    set_active(stream, false);
    free_transfer_list(&stream->sends);
    free_transfer_list(&stream->received_datagrams);
    free(stream->bulk_receive);
    free((char *)stream->client_address.bytes);
    free(stream);
}

static void set_close_reason(struct fabric_stream *stream, const char *reason)
{
    if (!stream->stream.close_reason)
        stream->stream.close_reason = reason;
    set_active(stream, true);
}

static uint64_t make_bulk_tag(uint64_t receiver_id, uint32_t sequence)
{
    enum { SEQUENCE_BITS = FABRIC_TAG_BITS - 1 - INDEX_BITS };
    return ((uint64_t)1 << INDEX_BITS | get_stream_index(receiver_id)) << SEQUENCE_BITS |
           sequence % (1 << SEQUENCE_BITS);
}

/* Posts unposted sends and retires completed ones, both in order. */
static void progress_sends(struct fabric_stream *stream)
{
    list_for_each_entry (struct fabric_transfer, send, &stream->sends) {
        if (send->state == TRANSFER_UNPOSTED && stream->endpoint->failure) {
            fabric_operation_complete(&send->operation, 0, stream->endpoint->failure);
        } else if (send->state == TRANSFER_UNPOSTED) {
            send->state = TRANSFER_POSTED;
            if (!fabric->send(stream->endpoint, send->tag, send->data, &send->operation)) {
                send->state = TRANSFER_UNPOSTED;
                return;
            }
        }
        if (send->state == TRANSFER_COMPLETE && &send->node == stream->sends.next) {
            if (send->failure)
                set_close_reason(stream, send->failure);
            stream->stream.completed_bytes += send->stream_bytes;
            stream->send_count--;
            release_transfer(send);
        }
    }
}

static struct fabric_transfer *add_send(struct fabric_stream *stream)
{
    struct fabric_transfer *send = allocate_transfer();
    list_append(&stream->sends, &send->node);
    stream->send_count++;
    set_active(stream, true);
    return send;
}

static void add_bytes(struct fabric_transfer *datagram, struct socket_iovec part)
{
    memcpy((char *)&datagram->header + datagram->data.size, part.bytes, part.size);
    datagram->data.size += part.size;
}

static struct fabric_transfer *add_datagram(struct fabric_stream *stream)
{
    if (!stream->endpoint)
        stream->endpoint = get_endpoint(stream->client_address);
    struct fabric_transfer *datagram = add_send(stream);
    datagram->header = (struct datagram_header){.destination_id = stream->remote_id,
                                                .source_id = stream->id,
                                                .sequence = stream->send_sequence++};
    datagram->tag = DATAGRAM_TAG;
    datagram->data = (struct socket_iovec){(char *)&datagram->header, sizeof datagram->header};
    if (!stream->remote_id && datagram->header.sequence == 0) {
        datagram->header.address_size = (uint16_t)local_fabric_address.size;
        add_bytes(datagram, (struct socket_iovec){local_fabric_address.bytes,
                                                  (int64_t)local_fabric_address.size});
    }
    return datagram;
}

static void add_bulk_send(struct fabric_stream *stream, struct fabric_transfer *datagram,
                          struct socket_iovec data)
{
    datagram->header.bulk_bytes = data.size;
    struct fabric_transfer *bulk = add_send(stream);
    bulk->tag = make_bulk_tag(stream->remote_id, datagram->header.sequence);
    bulk->data = data;
    bulk->stream_bytes = data.size;
}

static int64_t get_free_bytes(const struct fabric_transfer *datagram)
{
    return datagram ? (int64_t)sizeof datagram->header + DATAGRAM_BYTES - datagram->data.size : 0;
}

static int64_t write_stream(struct net_stream *base, const struct stream_chunk *chunks, int count)
{
    struct fabric_stream *stream = (struct fabric_stream *)base;
    if (base->close_reason)
        return STREAM_CLOSED;
    struct fabric_transfer *datagram = NULL;
    int64_t written_bytes = 0, offset = 0;
    while (count > 0 && stream->send_count < CVAR_VALUE(fabric_pending_sends)) {
        if (!datagram || (!chunks->is_zero_copy && get_free_bytes(datagram) == 0))
            datagram = add_datagram(stream);
        struct socket_iovec part = {chunks->data.bytes + offset, chunks->data.size - offset};
        if (chunks->is_zero_copy) {
            add_bulk_send(stream, datagram, part);
            datagram = NULL;
        } else {
            part.size = min64(part.size, get_free_bytes(datagram));
            add_bytes(datagram, part);
            datagram->stream_bytes += part.size;
        }
        written_bytes += part.size;
        offset += part.size;
        if (offset == chunks->data.size) {
            chunks++;
            count--;
            offset = 0;
        }
    }
    progress_sends(stream);
    return written_bytes;
}

static struct fabric_transfer *get_next_datagram(struct fabric_stream *stream)
{
    struct fabric_transfer *first = get_transfer(stream->received_datagrams.next);
    return !list_is_empty(&stream->received_datagrams) &&
                   first->header.sequence == stream->read_sequence
               ? first
               : NULL;
}

static int64_t read_bulk(struct fabric_stream *stream, struct fabric_transfer *datagram,
                         void *destination, int64_t size)
{
    if (size != datagram->header.bulk_bytes || size < MIN_BULK_BYTES) {
        set_close_reason(stream, "it announced a bulk message of an unexpected size");
        return STREAM_CLOSED;
    }
    struct fabric_transfer *bulk = stream->bulk_receive =
        stream->bulk_receive ? stream->bulk_receive : allocate_transfer();
    if (bulk->state == TRANSFER_UNPOSTED) {
        bulk->state = TRANSFER_POSTED;
        if (!fabric->receive(make_bulk_tag(stream->id, stream->read_sequence), destination, size,
                             &bulk->operation))
            bulk->state = TRANSFER_UNPOSTED;
    }
    if (bulk->state != TRANSFER_COMPLETE)
        return stream->stream.close_reason ? STREAM_CLOSED : 0;
    if (bulk->failure || bulk->data.size != size) {
        set_close_reason(stream, bulk->failure ? bulk->failure
                                               : "its bulk message was shorter than announced");
        return STREAM_CLOSED;
    }
    list_init(&bulk->node);
    release_transfer(bulk);
    stream->bulk_receive = NULL;
    release_transfer(datagram);
    stream->read_sequence++;
    return size;
}

static int64_t read_stream(struct net_stream *base, void *destination, int64_t size)
{
    struct fabric_stream *stream = (struct fabric_stream *)base;
    int64_t read_bytes = 0;
    for (struct fabric_transfer *datagram;
         read_bytes < size && (datagram = get_next_datagram(stream));) {
        int64_t copied_bytes = min64(size - read_bytes, datagram->data.size);
        memcpy((char *)destination + read_bytes, datagram->data.bytes, copied_bytes);
        datagram->data = (struct socket_iovec){datagram->data.bytes + copied_bytes,
                                               datagram->data.size - copied_bytes};
        read_bytes += copied_bytes;
        if (datagram->data.size == 0 && datagram->header.bulk_bytes)
            return read_bytes ? read_bytes : read_bulk(stream, datagram, destination, size);
        if (datagram->data.size == 0) {
            if (datagram->header.is_last)
                set_close_reason(stream, "it closed the connection");
            release_transfer(datagram);
            stream->read_sequence++;
        }
    }
    return !read_bytes && base->close_reason ? STREAM_CLOSED : read_bytes;
}

static struct fabric_stream *accept_stream(struct fabric_transfer *datagram)
{
    struct socket_iovec client_address = {datagram->bytes, datagram->header.address_size};
    if (client_address.size > datagram->data.size || client_address.size > MAX_MODEX_ADDRESS_SIZE ||
        !datagram->header.source_id)
        return NULL;
    struct fabric_stream *stream = create_stream(client_address);
    stream->remote_id = datagram->header.source_id;
    stream->client_address = (struct socket_iovec){
        memcpy(allocate(client_address.size + 1, 1), client_address.bytes, client_address.size),
        client_address.size};
    datagram->data = (struct socket_iovec){datagram->bytes + client_address.size,
                                           datagram->data.size - client_address.size};
    return stream;
}

static struct fabric_stream *find_destination_stream(struct fabric_transfer *datagram)
{
    const struct datagram_header *header = &datagram->header;
    if (header->destination_id) {
        int index = get_stream_index(header->destination_id);
        bool is_known = index < stream_capacity && streams[index] &&
                        streams[index]->id == header->destination_id;
        return is_known ? streams[index] : NULL;
    }
    if (header->sequence == 0)
        return accept_stream(datagram);
    for (int i = 0; i < stream_capacity; i++) /* the client closed before it saw our reply */
        if (streams[i] && streams[i]->remote_id == header->source_id)
            return streams[i];
    return NULL;
}

static void dispatch_datagram(struct fabric_transfer *datagram)
{
    datagram->data = (struct socket_iovec){datagram->bytes,
                                           datagram->data.size - (int64_t)sizeof datagram->header};
    struct fabric_stream *stream =
        datagram->failure || datagram->data.size < 0 ? NULL : find_destination_stream(datagram);
    if (!stream || stream->is_disconnected) {
        release_transfer(datagram);
        return;
    }
    stream->remote_id = datagram->header.source_id;
    struct list *successor = &stream->received_datagrams;
    while (successor->previous != &stream->received_datagrams &&
           (int32_t)(get_transfer(successor->previous)->header.sequence -
                     datagram->header.sequence) > 0)
        successor = successor->previous;
    list_remove(&datagram->node);
    list_append(successor, &datagram->node);
    set_active(stream, true);
}

static void repost_receives(void)
{
    are_all_receives_posted = true;
    list_for_each_entry (struct fabric_transfer, datagram, &shared_receives) {
        if (datagram->state == TRANSFER_COMPLETE) {
            dispatch_datagram(datagram);
            list_append(shared_receives.next, &allocate_transfer()->node);
            datagram = get_transfer(shared_receives.next);
        }
        if (datagram->state == TRANSFER_UNPOSTED) {
            datagram->state = TRANSFER_POSTED;
            datagram->is_shared = true;
            if (!fabric->receive(DATAGRAM_TAG, &datagram->header,
                                 sizeof datagram->header + DATAGRAM_BYTES, &datagram->operation))
                datagram->state = TRANSFER_UNPOSTED;
        }
        are_all_receives_posted &= datagram->state == TRANSFER_POSTED;
    }
}

static bool has_posted_bulk_receive(const struct fabric_stream *stream)
{
    return stream->bulk_receive && stream->bulk_receive->state == TRANSFER_POSTED;
}

static bool is_readable(struct fabric_stream *stream)
{
    return !stream->is_disconnected &&
           (stream->stream.close_reason ||
            (get_next_datagram(stream) && !has_posted_bulk_receive(stream)));
}

static void poll_streams(enum poll_depth depth)
{
    fabric->progress();
    if (!are_all_receives_posted)
        repost_receives();
    for (int i = 0; depth == POLL_LIVENESS && i < stream_capacity; i++)
        if (streams[i] && streams[i]->endpoint && streams[i]->endpoint->failure)
            set_close_reason(streams[i], streams[i]->endpoint->failure);
    list_for_each_entry (struct fabric_stream, stream, &active_streams) {
        progress_sends(stream);
        bool is_busy = stream->send_count > 0 || has_posted_bulk_receive(stream);
        if (is_readable(stream))
            stream_set_ready(&stream->stream, true);
        else if (!is_busy && stream->is_disconnected)
            free_stream(stream);
        else if (!is_busy)
            set_active(stream, false);
    }
}

static int arm_streams(void)
{
    bool must_retry = false;
    list_for_each_entry (struct fabric_stream, stream, &active_streams) {
        if (is_readable(stream))
            return ARM_BUSY;
        must_retry |= stream->send_count > 0;
    }
    return !are_all_receives_posted ? ARM_BUSY : must_retry ? ARM_NO_FD : fabric->arm();
}

static struct net_stream *connect_stream(struct socket_iovec address, int index, int *entry_count)
{
    (void)index;
    *entry_count = 1;
    struct fabric_stream *stream = create_stream(
        (struct socket_iovec){local_fabric_address.bytes, (int64_t)local_fabric_address.size});
    stream->endpoint = get_endpoint(address);
    return &stream->stream;
}

/* The stream is freed only after the fabric has completed its operations. */
static void disconnect_stream(struct net_stream *base)
{
    struct fabric_stream *stream = (struct fabric_stream *)base;
    if (!base->close_reason && (stream->endpoint || base->handshake.step > 0))
        add_datagram(stream)->header.is_last = true;
    if (has_posted_bulk_receive(stream))
        fabric->cancel(&stream->bulk_receive->operation);
    stream->is_disconnected = true;
    set_active(stream, true);
    progress_sends(stream);
}

/* A library may drop queued data when finalized, so only the peer's close confirms delivery. */
static bool has_delivered(struct net_stream *stream) { return stream->close_reason; }

static int init_fabric(void *local_address) { return fabric->init(local_address); }

static int init_streams(struct modex_address *local_address)
{
    TRY(call_preserving_signal_handlers(init_fabric, local_address));
    local_fabric_address = *local_address;
    list_init(&active_streams);
    list_init(&shared_receives);
    list_init(&free_transfers);
    for (int i = 0; i < CVAR_VALUE(fabric_posted_receives); i++)
        list_append(&shared_receives, &allocate_transfer()->node);
    repost_receives();
    return MPI_SUCCESS;
}

/* Progresses the final datagrams for at most a second, since their peers may have exited. */
static void drain_streams(void)
{
    int64_t deadline_ns = clock_now_ns() + SECOND;
    while (!list_is_empty(&active_streams) && clock_now_ns() < deadline_ns) {
        poll_streams(POLL_LIVENESS);
        for (struct net_stream *client; (client = stream_take_ready());)
            disconnect_stream(client);
        thread_yield();
    }
}

static void finalize_streams(void)
{
    drain_streams();
    list_for_each_entry (struct fabric_transfer, receive, &shared_receives)
        if (receive->state == TRANSFER_POSTED)
            fabric->cancel(&receive->operation);
    fabric->finalize();
    for (int i = 0; i < stream_capacity; i++)
        if (streams[i])
            free_stream(streams[i]);
    hash_table_clear(&endpoints, free_endpoint);
    free_transfer_list(&shared_receives);
    free_transfer_list(&free_transfers);
    free(streams);
    streams = NULL;
    stream_capacity = first_free_index = free_transfer_count = 0;
}

const struct stream_ops *fabric_get_stream_ops(const struct fabric_ops *selected_fabric)
{
    static const struct stream_ops ops = {.init = init_streams,
                                          .finalize = finalize_streams,
                                          .connect = connect_stream,
                                          .disconnect = disconnect_stream,
                                          .write = write_stream,
                                          .read = read_stream,
                                          .poll = poll_streams,
                                          .arm = arm_streams,
                                          .has_delivered = has_delivered};
    fabric = selected_fabric;
    return &ops;
}
