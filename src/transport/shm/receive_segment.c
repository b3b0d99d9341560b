#include "transport/shm/receive_segment.h"

#include "core/cvar.h"
#include "os/memory/shm_segment.h"
#include "transport/dynamic/dynamic_peer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { MIN_STAGED_BYTES = 2 * KiB };

static _Atomic(struct shm_receive_segment *) *receive_segments; /* by local rank; mapped lazily */
static struct shm_receive_segment *local_segment;
static struct shm_layout local_layout;

static int64_t get_ring_size(uint32_t data_size)
{
    return (int64_t)sizeof(struct shm_ring) + data_size;
}

/* A host's receive segments get a quarter of the size limit, or else the minimum that works. */
struct shm_layout shm_layout_compute(struct node_state *node_state, int local_size)
{
    enum {
        MIN_PEER_IDS = 1024,
        PREFERRED_MIN_FASTBOXES = 4,
        POOL_BYTES = BOUNCE_POOL_SIZE * BOUNCE_BUFFER_BYTES
    };
    int64_t budget = atomic_load(&node_state->size_limit) / 4 / local_size;
    int64_t entry_size = sizeof(struct peer_id_entry);
    int64_t peer_id_capacity =
        min64(max64(budget / 16 / entry_size, MIN_PEER_IDS), MAX_DYNAMIC_PEERS);
    uint32_t data_size = 2 * MAX_RING_DATA_BYTES;
    int64_t ring_size, ring_count;
    do {
        data_size /= 2;
        ring_size = get_ring_size(data_size);
        ring_count = (budget - peer_id_capacity * entry_size - VCI_COUNT * ring_size) /
                     (ring_size + POOL_BYTES);
    } while (ring_count < PREFERRED_MIN_FASTBOXES && data_size > MIN_RING_DATA_BYTES);

    struct shm_layout layout = {.ring_data_size = data_size,
                                .fastbox_count = (int)min64(max64(ring_count, 0), MAX_FASTBOXES),
                                .peer_id_capacity = (int)peer_id_capacity};
    layout.bounce_pools_offset = (int64_t)sizeof(struct shm_receive_segment) +
                                 (VCI_COUNT + layout.fastbox_count) * ring_size;
    layout.peer_ids_offset =
        layout.bounce_pools_offset + (int64_t)layout.fastbox_count * POOL_BYTES;
    layout.size = round_up(layout.peer_ids_offset + peer_id_capacity * entry_size, MAP_ALIGNMENT);
    return layout;
}

/* The shared FIFOs come first, indexed by VCI. */
static struct shm_ring *get_ring(struct shm_receive_segment *segment,
                                 const struct shm_layout *layout, int index)
{
    return (struct shm_ring *)((char *)(segment + 1) +
                               index * get_ring_size(layout->ring_data_size));
}

static struct shm_ring *get_fastbox(struct shm_receive_segment *segment,
                                    const struct shm_layout *layout, int index)
{
    return get_ring(segment, layout, VCI_COUNT + index);
}

static bounce_buffer *get_bounce_buffers(struct shm_receive_segment *segment,
                                         const struct shm_layout *layout, int index)
{
    return (bounce_buffer *)((char *)segment + layout->bounce_pools_offset) +
           (ptrdiff_t)index * BOUNCE_POOL_SIZE;
}

static struct peer_id_entry *get_peer_id_entries(struct shm_receive_segment *segment,
                                                 const struct shm_layout *layout)
{
    return (struct peer_id_entry *)((char *)segment + layout->peer_ids_offset);
}

static int64_t get_segment_offset(const struct shm_layout *layout, int local_size, int index)
{
    return round_up(node_state_get_size(local_size), MAP_ALIGNMENT) + index * layout->size;
}

int64_t shm_receive_segments_get_end(void)
{
    return get_segment_offset(&local_layout, job.local_size, job.local_size);
}

int peer_id_table_get_capacity(void) { return local_layout.peer_id_capacity; }

struct shm_receive_segment *shm_receive_segment_map(int segment_fd, const struct shm_layout *layout,
                                                    int local_size, int index)
{
    return shm_segment_map(segment_fd, get_segment_offset(layout, local_size, index), layout->size);
}

void shm_receive_segment_unmap(struct shm_receive_segment *segment, const struct shm_layout *layout)
{
    shm_segment_unmap(segment, layout->size);
}

static struct shm_receive_segment *get_receive_segment(int index)
{
    struct shm_receive_segment *existing = atomic_load(&receive_segments[index]);
    if (existing)
        return existing;
    struct shm_receive_segment *mapped =
        shm_receive_segment_map(job.shm_fd, &local_layout, job.local_size, index);
    if (!mapped || atomic_compare_exchange_strong(&receive_segments[index], &existing, mapped))
        return mapped;
    shm_receive_segment_unmap(mapped, &local_layout); /* another thread mapped it first */
    return existing;
}

int shm_receive_segments_init(void)
{
    local_layout = shm_layout_compute(job.node_state, job.local_size);
    receive_segments = allocate(job.local_size, sizeof *receive_segments);
    if (shm_segment_grow(job.shm_fd, shm_receive_segments_get_end()) &&
        (local_segment = get_receive_segment(job.local_rank)))
        return MPI_SUCCESS;
    int error =
        error_new(MPI_ERR_NO_MEM,
                  "cannot map %" PRId64 " KiB of shared memory for %d ranks: %s; see `ulimit -fv`",
                  shm_receive_segments_get_end() / KiB, job.local_size, strerror(errno));
    free(receive_segments);
    return error;
}

void shm_receive_segments_finalize(void)
{
    for (int i = 0; i < job.local_size; i++)
        if (load_relaxed(&receive_segments[i]))
            shm_receive_segment_unmap(load_relaxed(&receive_segments[i]), &local_layout);
    free(receive_segments);
}

void shm_set_congested(bool is_congested)
{
    store_relaxed(&local_segment->is_congested, is_congested);
}

struct peer_id_entry *peer_id_table_get(int peer)
{
    return &get_peer_id_entries(local_segment, &local_layout)[peer - job.size];
}

void peer_id_table_add(int peer, uint64_t name_hash)
{
    struct peer_id_entry *entry = peer_id_table_get(peer);
    atomic_store(&entry->peer_id, peer);
    atomic_store(&entry->name_hash, name_hash);
    atomic_fetch_add(&entry->attach_count, 1);
}

void peer_id_table_remove(int peer)
{
    atomic_store(&peer_id_table_get(peer)->name_hash, 0);
    atomic_store(&peer_id_table_get(peer)->attach_count, 0);
}

struct peer_id_entry *peer_id_table_find(struct shm_receive_segment *segment,
                                         const struct shm_layout *layout, uint64_t name_hash)
{
    struct peer_id_entry *entries = get_peer_id_entries(segment, layout);
    for (struct peer_id_entry *entry = entries; entry < entries + layout->peer_id_capacity; entry++)
        if (atomic_load(&entry->name_hash) == name_hash)
            return entry;
    error_fatal("a process of another job has no peer id entry for name_hash %#" PRIx64, name_hash);
}

static int make_writer_id(int sender, int vci) { return 1 + sender * VCI_COUNT + vci; }

static void attach_fastbox(struct shm_writer *writer, int index)
{
    writer->ring = get_fastbox(writer->segment, writer->layout, index);
    writer->next.bits = load_relaxed(&writer->ring->reserved);
    writer->consumed.bits = atomic_load_explicit(&writer->ring->consumed, memory_order_acquire);
    writer->has_fastbox = true;
    if (writer->provides_bounce_pool)
        writer->bounce_pool.buffers = get_bounce_buffers(writer->segment, writer->layout, index);
}

void shm_writer_open(struct shm_writer *writer, int peer, struct rank_state *reader_state, int vci)
{
    const struct dynamic_peer *dynamic_peer = peer_is_dynamic(peer) ? dynamic_peer_get(peer) : NULL;
    struct shm_receive_segment *segment = dynamic_peer
                                              ? dynamic_peer->receive_segment
                                              : get_receive_segment(job_get_local_rank(peer));
    if (!segment)
        error_fatal("cannot map the receive segment of rank %d: %s; see `ulimit -v`", peer,
                    strerror(errno));
    const struct shm_layout *layout = dynamic_peer ? &dynamic_peer->layout : &local_layout;
    *writer = (struct shm_writer){
        .ring = get_ring(segment, layout, vci),
        .reader_state = reader_state,
        .segment = segment,
        .layout = layout,
        .ring_data_size = layout->ring_data_size,
        .sender = dynamic_peer ? dynamic_peer_get_remote_id(peer) : job.rank,
        .vci = vci,
        .fastbox_limit = (int)min64(layout->fastbox_count, CVAR_VALUE(fastbox_count)),
        .packets_until_fastbox = CVAR_VALUE(fastbox_promotion_count)};
    /* A dynamic peer's fastbox is later reused by a writer that could not know which side owns each
     * bounce buffer. */
    writer->provides_bounce_pool = !dynamic_peer && job.rank <= peer;
    for (int i = 0; i < MAX_FASTBOXES; i++)
        if (load_relaxed(&segment->fastbox_writers[i]) == make_writer_id(writer->sender, vci))
            attach_fastbox(writer, i);
}

void shm_writer_close(struct shm_writer *writer)
{
    if (writer->has_fastbox)
        store_relaxed(&writer->ring->reserved, writer->next.bits);
}

static bool reserve_in_fastbox(struct shm_writer *writer, uint32_t length,
                               union ring_position *position)
{
    union ring_position end = ring_advance_position(writer->next, length, writer->ring_data_size);
    if (!ring_has_space(end, writer->consumed, writer->ring_data_size)) {
        /* The acquire pairs with the release in ring_consume. */
        writer->consumed.bits = atomic_load_explicit(&writer->ring->consumed, memory_order_acquire);
        if (!ring_has_space(end, writer->consumed, writer->ring_data_size))
            return false;
    }
    *position = writer->next;
    writer->next = end;
    return true;
}

static bool reserve_in_shared_fifo(struct shm_writer *writer, uint32_t length,
                                   union ring_position *position)
{
    struct shm_ring *fifo = writer->ring;
    union ring_position consumed, end;
    do {
        /* Load in this order, so that `consumed` cannot be ahead of `position`. */
        consumed.bits = atomic_load_explicit(&fifo->consumed, memory_order_acquire);
        position->bits = load_relaxed(&fifo->reserved);
        end = ring_advance_position(*position, length, writer->ring_data_size);
        if (!ring_has_space(end, consumed, writer->ring_data_size))
            return false;
    } while (!atomic_compare_exchange_weak(&fifo->reserved, &position->bits, end.bits));
    return true;
}

/* Packs into a stack buffer first: scattered stores are slow in cache lines that the reader
 * holds. */
static NOINLINE void write_staged_payload(struct shm_writer *writer, char *destination,
                                          const struct buffer *buffer, int64_t offset,
                                          uint32_t length)
{
    alignas(CACHE_LINE) char staging[SHM_MAX_PACKED_PAYLOAD];
    buffer_pack_slow_path(buffer, offset, length, staging);
    copy_tuner_copy(&writer->copy_tuner, destination, staging, length);
}

static void write_payload(struct shm_writer *writer, union ring_position position,
                          const struct buffer *buffer, int64_t offset, uint32_t length)
{
    struct packet *cell = ring_get_cell(writer->ring, position);
    uint32_t data_size = writer->ring_data_size;
    char *payload = ring_get_payload(
        writer->ring, cell, ring_advance_position(position, length, data_size), length, data_size);
    if (length > PACKET_INLINE_BYTES && buffer_is_host_contiguous(buffer))
        copy_tuner_copy(&writer->copy_tuner, payload, buffer->base + offset, length);
    else if (length >= MIN_STAGED_BYTES)
        write_staged_payload(writer, payload, buffer, offset, length);
    else if (length > 0)
        buffer_pack(buffer, offset, length, payload);
}

/* Writes the cell last and in one burst, because the reader is polling its cache line. */
static void write_header(struct shm_writer *writer, union ring_position position,
                         const struct packet *header, struct bounce_range bounce_range)
{
    uint32_t length = header->length;
    struct packet *cell = ring_get_cell(writer->ring, position);
    if (length == 0 || length > PACKET_INLINE_BYTES) { /* `rts` spans the whole union */
        cell->rts.size = header->rts.size;
        cell->rts.address = header->rts.address;
    }
    cell->kind = header->kind;
    cell->bounce_range = bounce_range;
    cell->length = length;
    cell->sender = writer->sender;
    cell->send_handle = header->send_handle;
    envelope_copy(&cell->envelope, &header->envelope);
    ring_publish(cell, position);
    doorbell_ring(writer->reader_state);
}

/* PACKET_OPEN_FASTBOX goes through the shared FIFO, so the fastbox cannot overtake earlier
 * packets. */
static COLD void promote_to_fastbox(struct shm_writer *writer)
{
    struct shm_receive_segment *segment = writer->segment;
    union ring_position position;
    if (!reserve_in_shared_fifo(writer, 0, &position))
        return;
    int index = 0, writer_id = make_writer_id(writer->sender, writer->vci);
    int capacity = writer->layout->fastbox_count;
    while (index < capacity &&
           !atomic_compare_exchange_strong(&segment->fastbox_writers[index], &(int){0}, writer_id))
        index++;
    atomic_fetch_add(&segment->fastbox_count, index < capacity);
    write_header(writer, position,
                 &(struct packet){.kind = PACKET_OPEN_FASTBOX, .send_handle = index},
                 (struct bounce_range){0});
    if (index == capacity)
        return;
    attach_fastbox(writer, index);
    /* Only on promotion: bounce buffers that are owned at finalization stay unused afterwards. */
    if (writer->provides_bounce_pool)
        bounce_pool_add_range(&writer->bounce_pool, (struct bounce_range){0, BOUNCE_POOL_SIZE});
}

bool shm_writer_send(void *handle, int vci, const struct packet *header,
                     const struct buffer *buffer, int64_t offset)
{
    (void)vci;
    struct shm_writer *writer = handle;
    if (!writer->has_fastbox && writer->packets_until_fastbox == 0 &&
        load_relaxed(&writer->segment->fastbox_count) < writer->fastbox_limit)
        promote_to_fastbox(writer);
    uint32_t length = header->length;
    struct bounce_range bounce_range = {0};
    if (length > PACKET_INLINE_BYTES)
        bounce_range =
            bounce_pool_find_range(&writer->bounce_pool, length, offset + length == buffer->bytes);
    union ring_position position;
    uint32_t ring_bytes = bounce_range.count ? 0 : length;
    if (writer->has_fastbox ? !reserve_in_fastbox(writer, ring_bytes, &position)
                            : !reserve_in_shared_fifo(writer, ring_bytes, &position)) {
        if (!load_relaxed(&writer->ring->blocked_sender))
            store_relaxed(&writer->ring->blocked_sender, 1 + writer->sender);
        return false;
    }
    writer->packets_until_fastbox -= writer->packets_until_fastbox > 0;
    if (bounce_range.count)
        buffer_pack(buffer, offset, length,
                    bounce_pool_take_range(&writer->bounce_pool, bounce_range));
    else
        write_payload(writer, position, buffer, offset, length);
    write_header(writer, position, header, bounce_range);
    return true;
}

bounce_buffer *shm_find_bounce_buffers(int peer, int vci)
{
    for (int index = 0; index < MAX_FASTBOXES; index++)
        if (load_relaxed(&local_segment->fastbox_writers[index]) == make_writer_id(peer, vci))
            return get_bounce_buffers(local_segment, &local_layout, index);
    error_fatal("rank %d sent a bounce range on VCI %d, but has no fastbox to this rank", peer,
                vci);
}

void shm_wake_blocked_sender(struct shm_ring *ring)
{
    int sender = load_relaxed(&ring->blocked_sender) - 1;
    store_relaxed(&ring->blocked_sender, 0);
    struct rank_state *writer = peer_get_rank_state(sender);
    if (writer) /* NULL for a detached dynamic peer */
        doorbell_ring(writer);
}

void shm_reader_add_fastbox(struct shm_reader *reader, uint32_t index)
{
    if (index >= (uint32_t)local_layout.fastbox_count) /* another writer took the last one */
        return;
    int count = load_relaxed(&reader->ring_count);
    local_segment->is_fastbox_open[index] = true;
    struct shm_ring *ring = get_fastbox(local_segment, &local_layout, (int)index);
    ring->data_size = local_layout.ring_data_size;
    store_relaxed(&reader->rings[count], ring);
    atomic_store_explicit(&reader->ring_count, count + 1, memory_order_release);
}

void shm_reader_release_fastbox(struct shm_reader *reader, int peer, int vci)
{
    for (int i = 1, last = load_relaxed(&reader->ring_count) - 1; i <= last; i++) {
        struct shm_ring *ring = load_relaxed(&reader->rings[i]);
        int64_t index = ((char *)ring - (char *)get_fastbox(local_segment, &local_layout, 0)) /
                        get_ring_size(ring->data_size);
        if (load_relaxed(&local_segment->fastbox_writers[index]) != make_writer_id(peer, vci))
            continue;
        store_relaxed(&reader->rings[i], load_relaxed(&reader->rings[last]));
        store_relaxed(&reader->ring_count, last);
        reader->first_ring_index = 0;
        store_relaxed(&ring->reserved, load_relaxed(&ring->consumed));
        store_relaxed(&ring->blocked_sender, 0);
        local_segment->is_fastbox_open[index] = false;
        /* Releases the ring's state to the compare-exchange in the next promote_to_fastbox(). */
        atomic_store(&local_segment->fastbox_writers[index], 0);
        atomic_fetch_sub(&local_segment->fastbox_count, 1);
        return;
    }
}

void shm_reader_open(struct shm_reader *reader, int vci)
{
    struct shm_ring *fifo = get_ring(local_segment, &local_layout, vci);
    fifo->data_size = local_layout.ring_data_size;
    *reader = (struct shm_reader){.ring_count = 1, .rings = {fifo}};
    for (int i = 0; i < MAX_FASTBOXES; i++)
        if (local_segment->is_fastbox_open[i] &&
            (load_relaxed(&local_segment->fastbox_writers[i]) - 1) % VCI_COUNT == vci)
            shm_reader_add_fastbox(reader, i);
}

bool shm_reader_is_drained(struct shm_reader *reader)
{
    /* In the shared FIFO, published packets can be queued behind one that is still being written.
     * Adding 0 orders this check after the caller's earlier reads. */
    struct shm_ring *fifo = load_relaxed(&reader->rings[0]);
    return atomic_fetch_add(&fifo->reserved, 0) == load_relaxed(&fifo->consumed) &&
           !shm_reader_has_packets(reader);
}
