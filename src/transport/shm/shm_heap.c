/* Blocks and regions have power-of-two sizes and are aligned to their size in the segment. An
 * shm_offset is the block's offset with its region's order in the top bits, which is all that a
 * peer needs to map the region. Regions double in size as the heap grows, so a process has few. */
#include "transport/shm/shm_heap.h"

#include "core/cvar.h"
#include "os/memory/shm_segment.h"
#include "transport/dynamic/dynamic_peer.h"
#include "transport/shm/receive_segment.h"

#include <errno.h>
#include <stdlib.h>

enum {
    MIN_ORDER = 7,
    SLAB_ORDER = 16, /* smaller blocks come from slabs and stay committed when freed */
    FIRST_REGION_ORDER = 24,
    MAX_ORDER = 46,
    ORDER_SHIFT = 56
};

struct shm_heap_region {
    struct shm_heap_region *next;
    shm_offset_t offset;
    char *address;
};

struct shm_free_list {
    shm_offset_t *offsets;
    int count, capacity;
};

struct deferred_entry {
    struct deferred_entry *next;
    struct shm_heap_deferred_free deferred;
};

static struct {
    struct shm_heap_region *mapped_regions; /* of this job's segment */
    struct shm_free_list free_lists[MAX_ORDER + 1];
    struct deferred_entry *deferred;
    int region_order;
} heap;

/* Bytes that this process may commit before it reads its memory limits again. */
static _Atomic int64_t unchecked_commit_bytes;

static struct lock heap_lock;

static int64_t order_to_bytes(int order) { return (int64_t)1 << order; }
static int64_t get_segment_offset(shm_offset_t offset)
{
    return (int64_t)(offset % order_to_bytes(ORDER_SHIFT));
}
static int64_t get_region_size(shm_offset_t offset)
{
    return order_to_bytes((int)(offset >> ORDER_SHIFT));
}

static int bytes_to_order(int64_t bytes)
{
    return bytes <= order_to_bytes(MIN_ORDER) ? MIN_ORDER : 64 - __builtin_clzll(bytes - 1);
}

static void push_free_block(int order, shm_offset_t offset)
{
    struct shm_free_list *free_list = &heap.free_lists[order];
    ARRAY_RESERVE(free_list->offsets, free_list->capacity, free_list->count + 1);
    free_list->offsets[free_list->count++] = offset;
}

/* The order up to which regions double: one rank's share of a sixteenth of the size limit. */
static int get_max_growth_order(void)
{
    int64_t share = load_relaxed(&job.node_state->size_limit) / 16 / job.local_size;
    return 63 - __builtin_clzll(max64(share, order_to_bytes(SLAB_ORDER)));
}

static int get_first_region_order(void)
{
    return (int)min64(FIRST_REGION_ORDER, get_max_growth_order());
}

/* Waits until `bytes` fit under the cgroup limits together with the commits that the host's other
 * ranks have in progress, and adds them to those. Returns false if they do not fit by themselves.
 */
static bool reserve_commit(int64_t bytes)
{
    struct node_state *node_state = job.node_state;
    for (;;) {
        /* Read before the usage, so that a concurrent commit is counted at least once. */
        int64_t finished = atomic_load(&node_state->commit_finished_bytes);
        int64_t started = atomic_load(&node_state->commit_started_bytes);
        int64_t available = memory_get_available_bytes(started - finished + bytes);
        store_relaxed(&unchecked_commit_bytes, min64((available - bytes) / 16 / job.local_size,
                                                     CVAR_VALUE(shm_unchecked_commit_bytes)));
        if (available < bytes)
            return false;
        while (started - finished + bytes <= available)
            if (atomic_compare_exchange_weak(&node_state->commit_started_bytes, &started,
                                             started + bytes))
                return true;
        atomic_int never_signaled = 0;
        futex_wait(&never_signaled, 0, MILLISECOND);
    }
}

/* Past a cgroup's limit the kernel kills a process instead of failing the call. */
static bool commit_pages(shm_offset_t offset, int64_t bytes)
{
    bool needs_check = atomic_fetch_sub(&unchecked_commit_bytes, bytes) < bytes;
    if (needs_check && !reserve_commit(bytes)) {
        errno = ENOMEM;
        return false;
    }
    bool is_committed = shm_segment_commit(job.shm_fd, get_segment_offset(offset), bytes);
    if (needs_check)
        atomic_fetch_add(&job.node_state->commit_finished_bytes, bytes);
    return is_committed;
}

/* A window maps every rank's region. To avoid one mapping per pair of ranks on a large host,
 * adjacent regions share a mapping that covers up to an eighth of the ranks' first regions. */
static shm_offset_t widen_to_mapping(shm_offset_t offset)
{
    int order = bytes_to_order(order_to_bytes(get_first_region_order()) * job.local_size / 16);
    return order_to_bytes(order) > get_region_size(offset)
               ? (shm_offset_t)order << ORDER_SHIFT | get_segment_offset(offset)
               : offset;
}

static char *map_offset(int peer, shm_offset_t offset)
{
    struct dynamic_peer *dynamic_peer = peer_is_dynamic(peer) ? dynamic_peer_get(peer) : NULL;
    struct shm_heap_region **regions = dynamic_peer ? &dynamic_peer->regions : &heap.mapped_regions;
    offset = dynamic_peer ? offset : widen_to_mapping(offset);
    shm_offset_t start = offset & -(uint64_t)get_region_size(offset);
    for (struct shm_heap_region *region = *regions; region; region = region->next)
        if (region->offset == start)
            return region->address + (offset - start);

    char *address = shm_segment_map(dynamic_peer ? dynamic_peer->segment_fd : job.shm_fd,
                                    get_segment_offset(start), get_region_size(start));
    if (!address)
        return NULL;
    struct shm_heap_region *region = allocate(1, sizeof *region);
    *region = (struct shm_heap_region){*regions, start, address};
    *regions = region;
    return address + (offset - start);
}

static bool add_region(int order)
{
    int64_t end = atomic_load(&job.node_state->shm_heap_end), start;
    do
        start = round_up(max64(end, shm_receive_segments_get_end()), order_to_bytes(order));
    while (!atomic_compare_exchange_weak(&job.node_state->shm_heap_end, &end,
                                         start + order_to_bytes(order)));

    shm_offset_t offset = (shm_offset_t)order << ORDER_SHIFT | start;
    if (order > MAX_ORDER || !shm_segment_grow(job.shm_fd, start + order_to_bytes(order)) ||
        !map_offset(peer_self(), offset)) {
        /* The segment's size may be limited, so roll back the reservation on failure. */
        atomic_compare_exchange_strong(&job.node_state->shm_heap_end,
                                       &(int64_t){start + order_to_bytes(order)}, end);
        return false;
    }
    heap.region_order = order;
    push_free_block(order, offset);
    return true;
}

/* Adds a region of at least `min_order`. Those for optional blocks get an eighth of the size limit
 * on each host, which leaves the rest to required blocks. */
static bool grow_heap(int min_order, bool is_optional)
{
    int64_t doubled_order = max64(get_first_region_order(), heap.region_order + 1);
    int order = (int)max64(min_order, min64(doubled_order, get_max_growth_order()));
    int64_t charge = is_optional ? order_to_bytes(order) : 0;
    int64_t total = atomic_fetch_add(&job.node_state->optional_bytes, charge) + charge;
    errno = ENOMEM;
    if ((!is_optional || total <= load_relaxed(&job.node_state->size_limit) / 8) &&
        add_region(order))
        return true;
    atomic_fetch_sub(&job.node_state->optional_bytes, charge);
    return !is_optional && order > min_order && add_region(min_order);
}

/* Splits the smallest sufficient free block down to `order`. Returns 0 if out of memory. */
static shm_offset_t take_free_block(int order, bool is_optional)
{
    int free_order = order;
    while (free_order <= MAX_ORDER && heap.free_lists[free_order].count == 0)
        free_order++;
    if (order < SLAB_ORDER && free_order >= SLAB_ORDER) {
        shm_offset_t slab = take_free_block(SLAB_ORDER, is_optional);
        if (!slab)
            return 0;
        free_order = SLAB_ORDER;
        push_free_block(free_order, slab);
        if (!commit_pages(slab, order_to_bytes(SLAB_ORDER)))
            return 0;
    } else if (free_order > MAX_ORDER) {
        if (!grow_heap(order, is_optional))
            return 0;
        free_order = heap.region_order;
    }
    shm_offset_t offset = heap.free_lists[free_order].offsets[--heap.free_lists[free_order].count];
    while (free_order-- > order)
        push_free_block(free_order, offset + order_to_bytes(free_order));
    return offset;
}

/* A singleton has a new segment at each initialization, and so has a forked child. Requires
 * `heap_lock`. */
static void reset_if_segment_changed(void)
{
    struct rank_state *rank_state = &job.node_state->ranks[job.local_rank];
    if (rank_state->has_shm_heap)
        return;
    shm_heap_unload();
    rank_state->has_shm_heap = true;
}

/* Requires `heap_lock`. The acquire orders the peers' last accesses before any reuse. */
static void free_deferred_blocks(void)
{
    for (struct deferred_entry **link = &heap.deferred, *entry; (entry = *link);) {
        const struct shm_heap_deferred_free *deferred = &entry->deferred;
        atomic_int *counter = (atomic_int *)map_offset(peer_self(), deferred->counter);
        if (!counter ||
            atomic_load_explicit(counter, memory_order_acquire) != deferred->final_count) {
            link = &entry->next;
            continue;
        }
        for (size_t i = 0; i < ARRAY_LENGTH(deferred->blocks); i++)
            if (deferred->blocks[i].offset)
                shm_heap_free(deferred->blocks[i].offset, deferred->blocks[i].bytes);
        *link = entry->next;
        free(entry);
    }
}

void *shm_heap_allocate(int64_t bytes, bool should_commit, shm_offset_t *offset)
{
    int order = bytes_to_order(bytes);
    if (order > MAX_ORDER) {
        errno = ENOMEM;
        return NULL;
    }
    lock_acquire(&heap_lock);
    reset_if_segment_changed();
    free_deferred_blocks();
    *offset = take_free_block(order, !should_commit);
    char *block = *offset ? map_offset(peer_self(), *offset) : NULL;
    if (*offset && !block)
        push_free_block(order, *offset);
    lock_release(&heap_lock);

    if (block && order < SLAB_ORDER)
        return memset(block, 0, bytes);
    if (block && should_commit && !commit_pages(*offset, bytes)) {
        shm_heap_free(*offset, bytes);
        errno = ENOMEM;
        return NULL;
    }
    return block;
}

void shm_heap_invalidate(int peer, shm_offset_t offset, int64_t bytes)
{
    void *address = bytes_to_order(bytes) >= SLAB_ORDER ? shm_heap_map(peer, offset) : NULL;
    if (address)
        shm_segment_invalidate(address, round_up(bytes, MAP_ALIGNMENT));
}

void shm_heap_discard(int peer, shm_offset_t offset, int64_t bytes)
{
    int file = peer_is_dynamic(peer) ? dynamic_peer_get(peer)->segment_fd : job.shm_fd;
    if (bytes_to_order(bytes) >= SLAB_ORDER)
        shm_segment_zero_range(file, get_segment_offset(offset), round_up(bytes, MAP_ALIGNMENT));
}

void shm_heap_free(shm_offset_t offset, int64_t bytes)
{
    shm_heap_invalidate(peer_self(), offset, bytes);
    shm_heap_discard(peer_self(), offset, bytes);
    lock_acquire(&heap_lock);
    push_free_block(bytes_to_order(bytes), offset);
    lock_release(&heap_lock);
}

void shm_heap_defer_free(const struct shm_heap_deferred_free *deferred)
{
    struct deferred_entry *entry = allocate(1, sizeof *entry);
    lock_acquire(&heap_lock);
    *entry = (struct deferred_entry){heap.deferred, *deferred};
    heap.deferred = entry;
    lock_release(&heap_lock);
}

void *shm_heap_map(int peer, shm_offset_t offset)
{
    lock_acquire(&heap_lock);
    void *address = map_offset(peer, offset);
    lock_release(&heap_lock);
    return address;
}

void shm_heap_unmap_regions(struct shm_heap_region **regions)
{
    for (struct shm_heap_region *region; (region = *regions); free(region)) {
        *regions = region->next;
        shm_segment_unmap(region->address, get_region_size(region->offset));
    }
}

void shm_heap_finalize(void)
{
    lock_acquire(&heap_lock);
    reset_if_segment_changed();
    free_deferred_blocks();
    shm_heap_unmap_regions(&heap.mapped_regions);
    lock_release(&heap_lock);
}

void shm_heap_unload(void)
{
    for (int order = 0; order <= MAX_ORDER; order++) {
        free(heap.free_lists[order].offsets);
        heap.free_lists[order] = (struct shm_free_list){0};
    }
    for (struct deferred_entry *entry; (entry = heap.deferred); free(entry))
        heap.deferred = entry->next;
    heap.region_order = 0;
    store_relaxed(&unchecked_commit_bytes, 0);
}
