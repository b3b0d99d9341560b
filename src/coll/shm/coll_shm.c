#include "coll/shm/coll_shm.h"

#include "core/cvar.h"

#include <stdlib.h>

enum { MIN_WRAP_BYTES = 32 * KiB };

struct coll_shm_segment {
    atomic_int detached_count;
    struct coll_shm_rank_region regions[];
};

/* The segments that this process allocated and has not freed. */
static struct lock owned_lock;
static struct owned_segment {
    struct coll_shm_segment *segment;
    shm_offset_t shm_offset;
    int size;
} * owned_segments;
static int owned_count, owned_capacity;

static int64_t get_segment_bytes(int size)
{
    return (int64_t)(sizeof(struct coll_shm_segment) + size * sizeof(struct coll_shm_rank_region));
}

/* The acquire pairs with the release in coll_shm_detach(). */
static void free_detached_segments(void)
{
    lock_acquire(&owned_lock);
    for (int i = owned_count - 1; i >= 0; i--) {
        struct owned_segment *entry = &owned_segments[i];
        if (atomic_load_explicit(&entry->segment->detached_count, memory_order_acquire) ==
            entry->size) {
            shm_heap_free(entry->shm_offset, get_segment_bytes(entry->size));
            *entry = owned_segments[--owned_count];
        }
    }
    lock_release(&owned_lock);
}

shm_offset_t coll_shm_create(int size)
{
    struct owned_segment entry = {.size = size};
    free_detached_segments();
    lock_acquire(&owned_lock);
    if (owned_count < CVAR_VALUE(coll_shm_segment_count))
        entry.segment = shm_heap_allocate(get_segment_bytes(size), false, &entry.shm_offset);
    if (entry.segment) {
        ARRAY_RESERVE(owned_segments, owned_capacity, owned_count + 1);
        owned_segments[owned_count++] = entry;
    }
    lock_release(&owned_lock);
    return entry.segment ? entry.shm_offset : 0;
}

static int get_local_peer(const struct comm *comm, const struct node_map *node_map, int index)
{
    return group_get_peer(comm->local_group,
                          node_map_get_rank(node_map, node_map->local_first + index));
}

struct coll_shm *coll_shm_attach(shm_offset_t shm_offset, const struct comm *comm,
                                 const struct node_map *node_map)
{
    struct coll_shm_segment *segment = shm_heap_map(get_local_peer(comm, node_map, 0), shm_offset);
    if (!segment)
        error_fatal(
            "cannot map shared memory for collectives; is the address space limited (ulimit -v)?");
    /* The lock taken here also orders this thread after any that used the same memory for an
     * earlier segment. Otherwise that ordering passes only through the owner's process, which race
     * detectors cannot see. */
    free_detached_segments();
    int size = node_map->local_size;
    struct coll_shm *shm = allocate(1, sizeof *shm + size * sizeof *shm->ranks);
    shm->segment = segment;
    shm->shm_offset = shm_offset;
    shm->vci = comm->vci;
    shm->regions = segment->regions;
    shm->local_region = &segment->regions[node_map_get_local_index(node_map, node_map->rank)];
    shm->iteration = 1;
    shm->size = size;
    for (int index = 0; index < size; index++) {
        shm->ranks[index].peer = get_local_peer(comm, node_map, index);
        shm->ranks[index].doorbell = peer_get_rank_state(shm->ranks[index].peer);
    }
    return shm;
}

/* Both accesses are sequentially consistent, so of any two ranks the later sees the earlier. */
void coll_shm_compare_history(struct coll_shm *shm, const struct coll_history *history)
{
    shm->local_region->history = *history;
    atomic_store(&shm->local_region->has_history, true);
    for (int index = 0; index < shm->size; index++)
        if (atomic_load(&shm->regions[index].has_history))
            mismatch_compare_histories(history, shm->ranks[index].peer,
                                       &shm->regions[index].history);
}

void coll_shm_detach(struct coll_shm *shm)
{
    shm_heap_invalidate(shm->ranks[0].peer, shm->shm_offset, get_segment_bytes(shm->size));
    atomic_fetch_add_explicit(&shm->segment->detached_count, 1, memory_order_release);
    free(shm);
    free_detached_segments();
}

/* The heap frees a segment that is still attached after the last rank detaches. */
void coll_shm_finalize(void)
{
    while (owned_count > 0) {
        const struct owned_segment *entry = &owned_segments[--owned_count];
        shm_heap_defer_free(&(struct shm_heap_deferred_free){
            .counter = entry->shm_offset + offsetof(struct coll_shm_segment, detached_count),
            .final_count = entry->size,
            .blocks = {{entry->shm_offset, get_segment_bytes(entry->size)}}});
    }
    free(owned_segments);
    owned_segments = NULL;
    owned_capacity = 0;
}

void coll_shm_wake_writers(struct coll_shm *shm)
{
    store_relaxed(&shm->local_region->has_blocked_writer, false);
    for (int index = 0; index < shm->size; index++)
        doorbell_ring(shm->ranks[index].doorbell);
}

/* Returns whether every rank has completed `iteration`. If one has not, sets its
 * `has_blocked_writer`, so that it rings the doorbells after its next iteration. */
static bool poll_iteration_completed(struct coll_shm *shm, uint64_t iteration)
{
    uint64_t minimum = shm->iteration - 1;
    for (int i = 0; i < shm->size; i++) {
        int index = (shm->slowest_index + i) % shm->size;
        /* The acquire pairs with the release in coll_shm_end_iteration(). */
        uint64_t completed =
            atomic_load_explicit(&shm->regions[index].completed_iteration, memory_order_acquire);
        if (completed < iteration) {
            if (!load_relaxed(&shm->regions[index].has_blocked_writer))
                store_relaxed(&shm->regions[index].has_blocked_writer, true);
            shm->slowest_index = index;
            return false;
        }
        minimum = completed < minimum ? completed : minimum;
    }
    shm->min_completed_iteration = minimum;
    return true;
}

/* Returns whether this iteration's flags, and the ring up to `end`, hold no unread data. */
static bool has_space(struct coll_shm *shm, int64_t end)
{
    uint64_t required_iteration = shm->iteration - shm->min_completed_iteration > FLAG_DEPTH
                                      ? shm->iteration - FLAG_DEPTH
                                      : shm->min_completed_iteration;
    while (end - shm->ring_starts[(required_iteration + 1) % ARRAY_LENGTH(shm->ring_starts)] >
           COLL_RING_BYTES)
        required_iteration++;
    return required_iteration == shm->min_completed_iteration ||
           poll_iteration_completed(shm, required_iteration);
}

/* Confines small messages to the start of the ring, so that its other pages are never touched. */
static void wrap_ring_early(struct coll_shm *shm, int64_t padded_bytes)
{
    if (shm->iteration_bytes > 0 ||
        shm->ring_head % COLL_RING_BYTES < max64(MIN_WRAP_BYTES, FLAG_DEPTH * padded_bytes))
        return;
    shm->ring_head = round_up(shm->ring_head, COLL_RING_BYTES);
    shm->ring_starts[shm->iteration % ARRAY_LENGTH(shm->ring_starts)] = shm->ring_head;
}

static struct endpoint *get_endpoint(const struct coll_shm *shm, int local_peer)
{
    return endpoint_get(shm->vci, shm->ranks[local_peer].peer);
}

static bool publish_in_bounce_buffers(struct coll_shm *shm, int slot, int reader,
                                      const struct buffer *data, int64_t offset, int64_t bytes)
{
    struct bounce_pool *bounce_pool = &get_endpoint(shm, reader)->writer.bounce_pool;
    struct bounce_range bounce_range = bounce_pool_find_range(bounce_pool, bytes, true);
    if (bounce_range.count) {
        buffer_pack(data, offset, bytes, bounce_pool_take_range(bounce_pool, bounce_range));
        coll_shm_get_flag(shm, shm->local_region, slot)->bounce_range = bounce_range;
        coll_shm_get_flag(shm, shm->local_region, slot)->reader = reader;
    }
    return bounce_range.count;
}

enum publish_result coll_shm_publish(struct coll_shm *shm, const struct step *step,
                                     uint32_t signature, const struct buffer *data, int64_t offset,
                                     int64_t bytes, int *error)
{
    int slot = step->slot;
    if (shm->published_slots >> slot & 1)
        return shm->message_slots >> slot & 1 ? PUBLISH_NEEDS_MESSAGE : PUBLISH_DONE;
    int64_t padded_bytes = round_up(bytes, CACHE_LINE_PAIR);
    bool uses_ring = bytes > FLAG_INLINE_BYTES &&
                     shm->iteration_bytes + padded_bytes <= SLOT_BYTES_PER_ITERATION &&
                     !(data->gpu && gpu_should_use_direct(bytes));
    if (uses_ring)
        wrap_ring_early(shm, padded_bytes);
    int64_t start = shm->ring_head;
    if (uses_ring && start % COLL_RING_BYTES + padded_bytes > COLL_RING_BYTES)
        start = round_up(start, COLL_RING_BYTES);
    if (!has_space(shm, uses_ring ? start + padded_bytes : start))
        return PUBLISH_BLOCKED;
    if (!uses_ring && bytes > FLAG_INLINE_BYTES) {
        coll_shm_set_flag(shm, slot, signature, 0, DATA_IN_MESSAGE);
        shm->message_slots |= (uint32_t)1 << slot;
        return PUBLISH_NEEDS_MESSAGE;
    }
    if (uses_ring && step->has_single_reader && !data->gpu &&
        publish_in_bounce_buffers(shm, slot, step->local_peer, data, offset, bytes)) {
        coll_shm_set_flag(shm, slot, signature, bytes, DATA_IN_BOUNCE_BUFFERS);
        return PUBLISH_DONE;
    }
    char *destination = uses_ring ? shm->local_region->ring + start % COLL_RING_BYTES
                                  : coll_shm_get_flag(shm, shm->local_region, slot)->data;
    if (uses_ring && buffer_is_host_contiguous(data)) {
        copy_tuner_copy(&shm->copy_tuner, destination, data->base + offset, bytes);
    } else if (bytes > 0 && unlikely(*error = buffer_pack(data, offset, bytes, destination))) {
        coll_shm_set_flag(shm, slot, signature, 0, DATA_IN_FLAG);
        return PUBLISH_DONE;
    }
    coll_shm_set_flag(shm, slot, signature, bytes,
                      uses_ring ? start % COLL_RING_BYTES / CACHE_LINE : DATA_IN_FLAG);
    if (uses_ring) {
        shm->ring_head = start + padded_bytes;
        shm->iteration_bytes += padded_bytes;
    }
    return PUBLISH_DONE;
}

const char *coll_shm_get_data(const struct coll_shm *shm, int local_peer,
                              const struct coll_shm_flag *flag)
{
    if (coll_shm_get_location(flag) != DATA_IN_BOUNCE_BUFFERS)
        return shm->regions[local_peer].ring + (size_t)coll_shm_get_location(flag) * CACHE_LINE;
    if (&shm->regions[flag->reader] != shm->local_region)
        return NULL;
    return endpoint_get_bounce_data(get_endpoint(shm, local_peer), flag->bounce_range);
}

void coll_shm_release_data(const struct coll_shm *shm, int local_peer,
                           const struct coll_shm_flag *flag)
{
    if (coll_shm_get_location(flag) == DATA_IN_BOUNCE_BUFFERS)
        bounce_pool_add_range(&get_endpoint(shm, local_peer)->writer.bounce_pool,
                              flag->bounce_range);
}
