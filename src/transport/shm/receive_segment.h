/* The shared-memory transport between the ranks of a host.
 *
 * Each rank's receive segment has one shared FIFO per VCI, which every peer may write, and a fixed
 * number of single-writer fastboxes, assigned to peers that send often. So its size is independent
 * of the rank count. All state that must survive reinitializing MPI is in the segment. No function
 * blocks. The VCI's lock protects its readers and writers. */
#pragma once

#include "datatype/buffer.h"
#include "os/memory/copy_tuner.h"
#include "transport/peer.h"
#include "transport/shm/ring.h"
#include "transport/transport.h"

enum { MAX_FASTBOXES = 48, MAX_DYNAMIC_PEERS = 1 << 18 };

/* Packets carry the sender's peer id in the receiver's numbering, which a dynamic peer looks up in
 * the receiver's peer id table. It subtracts its share of `attach_count` after its last packet. */
struct peer_id_entry {
    _Atomic uint64_t name_hash; /* 0 if the entry is unused */
    atomic_int peer_id, attach_count;
};

/* The header, followed by the shared FIFOs, the fastboxes, their bounce pools and the peer ids. */
struct shm_receive_segment {
    /* Set while the owner has too many unexpected bytes to accept more payload. */
    alignas(CACHE_LINE_PAIR) atomic_bool is_congested;
    alignas(CACHE_LINE_PAIR) atomic_int fastbox_count;
    atomic_int fastbox_writers[MAX_FASTBOXES]; /* 1 + sender * VCI_COUNT + vci, or 0 */
    bool is_fastbox_open[MAX_FASTBOXES];       /* the owner has seen PACKET_OPEN_FASTBOX */
};

/* The same for all receive segments of one job on one host. */
struct shm_layout {
    uint32_t ring_data_size;
    int fastbox_count, peer_id_capacity;
    int64_t bounce_pools_offset, peer_ids_offset, size;
};

struct shm_layout shm_layout_compute(struct node_state *node_state, int local_size);

int shm_receive_segments_init(void);
void shm_receive_segments_finalize(void);

/* Returns the offset at which the receive segments end in the job's shared-memory segment. */
int64_t shm_receive_segments_get_end(void);

void shm_set_congested(bool is_congested);

/* Maps receive segment `index` of a job with `local_size` ranks on this host. Returns NULL on
 * failure. */
struct shm_receive_segment *shm_receive_segment_map(int segment_fd, const struct shm_layout *layout,
                                                    int local_size, int index);
void shm_receive_segment_unmap(struct shm_receive_segment *segment,
                               const struct shm_layout *layout);

/* Operations on this process's peer id table. Adding a peer increments its `attach_count`. */
int peer_id_table_get_capacity(void);
struct peer_id_entry *peer_id_table_get(int peer);
void peer_id_table_add(int peer, uint64_t name_hash);
void peer_id_table_remove(int peer);

/* Returns the entry for `name_hash` in the table of another process's `segment`. */
struct peer_id_entry *peer_id_table_find(struct shm_receive_segment *segment,
                                         const struct shm_layout *layout, uint64_t name_hash);

/* The sending side of one VCI's path to one peer. */
struct shm_writer {
    struct shm_ring *ring;
    union ring_position next, consumed; /* fastbox only; `consumed` is a cached value */
    struct rank_state *reader_state;
    struct shm_receive_segment *segment;
    const struct shm_layout *layout;
    uint32_t ring_data_size;
    int sender, vci;
    int packets_until_fastbox, fastbox_limit;
    bool has_fastbox, provides_bounce_pool;
    struct bounce_pool bounce_pool;
    struct copy_tuner copy_tuner;
};

void shm_writer_open(struct shm_writer *writer, int peer, struct rank_state *reader_state, int vci);
void shm_writer_close(struct shm_writer *writer);

/* Sends `header` with `header->length` bytes of `buffer` starting at `offset`. Returns false if the
 * ring is full; the reader then rings this rank's doorbell when it frees space. */
bool shm_writer_send(void *writer, int vci, const struct packet *header,
                     const struct buffer *buffer, int64_t offset);

ALWAYS_INLINE bool shm_writer_is_congested(const void *writer)
{
    return load_relaxed(&((const struct shm_writer *)writer)->segment->is_congested);
}

/* The fast path for inline payloads: check for a free cell, fill it in and publish it. */
ALWAYS_INLINE bool shm_writer_has_free_cell(const struct shm_writer *writer)
{
    return writer->has_fastbox && writer->next.cells - writer->consumed.cells < RING_CELL_COUNT;
}

ALWAYS_INLINE struct packet *shm_writer_get_next_cell(const struct shm_writer *writer)
{
    return ring_get_cell(writer->ring, writer->next);
}

ALWAYS_INLINE void shm_writer_publish_cell(struct shm_writer *writer, struct packet *cell)
{
    cell->sender = writer->sender;
    ring_publish(cell, writer->next);
    writer->next.cells++;
    /* Overlaps the cache misses of successive cells in a burst. */
    prefetch_for_writing(&writer->ring->cells[(writer->next.cells + 8) % RING_CELL_COUNT]);
    doorbell_ring(writer->reader_state);
}

/* Returns the bounce buffers that `peer`, a lower rank, got with its fastbox to this rank. */
COLD bounce_buffer *shm_find_bounce_buffers(int peer, int vci);

/* One VCI's incoming rings: the shared FIFO, then the fastboxes. */
struct shm_reader {
    atomic_int ring_count;
    int first_ring_index; /* where polling starts, so that no ring starves */
    _Atomic(struct shm_ring *) rings[1 + MAX_FASTBOXES];
};

void shm_reader_open(struct shm_reader *reader, int vci);
COLD void shm_reader_add_fastbox(struct shm_reader *reader, uint32_t index);
COLD void shm_wake_blocked_sender(struct shm_ring *ring);

/* Frees the fastbox, if any, of a `peer` that will send no more. `reader` must be drained. */
void shm_reader_release_fastbox(struct shm_reader *reader, int peer, int vci);

/* Needs no lock: the acquire pairs with the release in shm_reader_add_fastbox(). */
static inline bool shm_reader_has_packets(struct shm_reader *reader)
{
    for (int i = atomic_load_explicit(&reader->ring_count, memory_order_acquire); i-- > 0;)
        if (ring_peek_packet(load_relaxed(&reader->rings[i])))
            return true;
    return false;
}

/* Returns true if every packet sent before this call has been consumed. */
bool shm_reader_is_drained(struct shm_reader *reader);

/* `payload` is NULL if the data is in `packet->bounce_range`. Returns false to stop polling. */
typedef bool shm_packet_handler(struct shm_reader *reader, const struct packet *packet,
                                const char *payload);

/* Passes the packets of `ring`, which must not be empty, to `deliver` until that returns false.
 * Returns the last result of `deliver`. */
ALWAYS_INLINE bool shm_reader_consume_ring(struct shm_reader *reader, struct shm_ring *ring,
                                           shm_packet_handler *deliver)
{
    enum { MAX_PACKETS_PER_POLL = 256 };
    union ring_position position = {.bits = load_relaxed(&ring->consumed)};
    struct packet *packet = ring_get_cell(ring, position);
    bool should_continue = true;
    do {
        bool has_bounce_range = packet->length > PACKET_INLINE_BYTES && packet->bounce_range.count;
        position =
            ring_advance_position(position, has_bounce_range ? 0 : packet->length, ring->data_size);
        if (unlikely(packet->kind == PACKET_OPEN_FASTBOX))
            shm_reader_add_fastbox(reader, packet->send_handle);
        else
            should_continue =
                deliver(reader, packet,
                        has_bounce_range ? NULL
                                         : ring_get_payload(ring, packet, position, packet->length,
                                                            ring->data_size));
        ring_consume(ring, position);
    } while (should_continue && position.cells % MAX_PACKETS_PER_POLL &&
             (packet = ring_get_packet(ring, position)));
    if (unlikely(load_relaxed(&ring->blocked_sender)))
        shm_wake_blocked_sender(ring);
    return should_continue;
}

/* Passes each non-empty ring to `consume_ring` until that returns false. Returns true if any ring
 * had packets. */
ALWAYS_INLINE bool shm_reader_poll(struct shm_reader *reader,
                                   bool (*consume_ring)(struct shm_reader *, struct shm_ring *))
{
    bool has_packets = false;
    int count = load_relaxed(&reader->ring_count);
    for (int remaining = count, index = reader->first_ring_index; remaining > 0; remaining--) {
        struct shm_ring *ring = load_relaxed(&reader->rings[index]);
        index = (index ? index : count) - 1;
        if (!ring_peek_packet(ring))
            continue;
        has_packets = true;
        if (!consume_ring(reader, ring)) {
            reader->first_ring_index = index;
            break;
        }
    }
    return has_packets;
}
