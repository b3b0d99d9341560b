/* A single-reader packet queue in shared memory, used for both shared FIFOs and fastboxes.
 *
 * Packets occupy successive cells, and the reader polls the sequence flag of the next one. A
 * payload that does not fit inline goes in `data`, so it can never be mistaken for a flag, and
 * non-temporal stores never hit a polled cache line. */
#pragma once

#include "transport/packet.h"

/* The largest payload from a buffer that is not contiguous host memory. */
enum { SHM_MAX_PACKED_PAYLOAD = 16 * KiB };

/* A ring's `data_size` is a power of two in this range, and at least twice any payload. */
enum { MIN_RING_DATA_BYTES = 2 * SHM_MAX_PACKED_PAYLOAD, MAX_RING_DATA_BYTES = 512 * KiB };
enum { RING_CELL_COUNT = 512 };

/* A position in a ring: cumulative counts of cells and of data bytes. Both wrap. */
union ring_position {
    struct {
        uint32_t cells, bytes;
    };
    uint64_t bits;
};

struct shm_ring {
    /* The position of the next packet. A fastbox's writer keeps it privately while it is open. */
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t reserved;
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t consumed;
    atomic_int blocked_sender; /* 1 + the id of a writer waiting for space, or 0 */
    uint32_t data_size;        /* the reader's copy; each writer has its own */
    alignas(CACHE_LINE_PAIR) struct packet cells[RING_CELL_COUNT];
    char data[];
};

/* Differs from the cell's flag of the previous wrap, and on the first pass from 0. */
static inline uint8_t ring_get_sequence_flag(union ring_position position)
{
    return (uint8_t)(position.cells / RING_CELL_COUNT + 1);
}

static inline struct packet *ring_get_cell(struct shm_ring *ring, union ring_position position)
{
    return &ring->cells[position.cells % RING_CELL_COUNT];
}

static inline uint32_t ring_pad_length(uint32_t length)
{
    return (length + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

/* Returns the position after a packet with `length` payload bytes. A payload that would cross the
 * end of `data` starts at offset 0. */
static inline union ring_position ring_advance_position(union ring_position position,
                                                        uint32_t length, uint32_t data_size)
{
    position.cells++;
    if (length > PACKET_INLINE_BYTES) {
        uint32_t bytes_to_end = data_size - (position.bytes & (data_size - 1)),
                 padded_length = ring_pad_length(length);
        position.bytes += padded_length + (padded_length > bytes_to_end ? bytes_to_end : 0);
    }
    return position;
}

/* Returns the payload address of the packet in `cell`, which ends at position `end`. */
static inline char *ring_get_payload(struct shm_ring *ring, struct packet *cell,
                                     union ring_position end, uint32_t length, uint32_t data_size)
{
    return length <= PACKET_INLINE_BYTES
               ? cell->bytes
               : ring->data + ((end.bytes - ring_pad_length(length)) & (data_size - 1));
}

static inline bool ring_has_space(union ring_position end, union ring_position consumed,
                                  uint32_t data_size)
{
    return end.cells - consumed.cells <= RING_CELL_COUNT && end.bytes - consumed.bytes <= data_size;
}

/* The release publishes the packet and its payload to the acquire in ring_get_packet(). */
static inline void ring_publish(struct packet *cell, union ring_position position)
{
    atomic_store_explicit(&cell->sequence_flag, ring_get_sequence_flag(position),
                          memory_order_release);
}

/* Returns NULL until the packet at `position` has been published. */
static inline struct packet *ring_get_packet(struct shm_ring *ring, union ring_position position)
{
    struct packet *cell = ring_get_cell(ring, position);
    return atomic_load_explicit(&cell->sequence_flag, memory_order_acquire) ==
                   ring_get_sequence_flag(position)
               ? cell
               : NULL;
}

/* Any thread of the reading process may call this without the VCI lock, as a hint. */
static inline struct packet *ring_peek_packet(struct shm_ring *ring)
{
    return ring_get_packet(ring, (union ring_position){.bits = load_relaxed(&ring->consumed)});
}

/* The release orders our reads of the packet before a writer's reuse of its space. */
static inline void ring_consume(struct shm_ring *ring, union ring_position end)
{
    atomic_store_explicit(&ring->consumed, end.bits, memory_order_release);
}
