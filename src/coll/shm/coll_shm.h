/* Shared-memory segment for the collectives of one communicator's ranks on one host. Used by the
 * executor with the VCI lock held.
 *
 * All ranks run the same iterations in the same order. Each publishes data in its own region: one
 * flag per slot for the last FLAG_DEPTH iterations, and a ring for data too large to be inline. Any
 * number of ranks may read a slot. Readers send no acknowledgement: each rank publishes its last
 * completed iteration, which a writer reads only when it runs out of space. */
#pragma once

#include "coll/check/mismatch.h"
#include "progress/endpoint.h"
#include "transport/shm/shm_heap.h"

enum {
    FLAG_DEPTH = 16,                                /* iterations whose flags coexist */
    COLL_RING_BYTES = 2 * SLOT_BYTES_PER_ITERATION, /* one iteration fits even if it wraps */

    /* The low bits of a flag's `sequence` hold a ring cache line index or one of these values; the
     * high bits hold the iteration. */
    DATA_IN_FLAG = 0xffff,
    DATA_IN_MESSAGE = 0xfffe,
    DATA_IN_BOUNCE_BUFFERS = 0xfffd, /* described by the flag's `bounce_range` */
    FLAG_ITERATION_SHIFT = 16
};

struct coll_shm_flag {
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t sequence;
    uint32_t signature, bytes;
    union {
        char data[FLAG_INLINE_BYTES];
        struct {
            struct bounce_range bounce_range;
            int reader;
        };
    };
};

struct coll_shm_rank_region {
    alignas(CACHE_LINE_PAIR) _Atomic uint64_t completed_iteration; /* written only by the owner */
    /* Set by a rank that waits for `completed_iteration` to advance. */
    alignas(CACHE_LINE_PAIR) atomic_bool has_blocked_writer;
    atomic_bool has_history;
    struct coll_history history; /* at detach */
    struct coll_shm_flag flags[COLL_SLOT_COUNT][FLAG_DEPTH];
    char ring[COLL_RING_BYTES];
};

/* One rank's private state. Iterations are numbered from 1; ring positions increase
 * monotonically. */
struct coll_shm {
    struct coll_shm_rank_region *regions, *local_region;
    uint64_t iteration;
    uint64_t min_completed_iteration;        /* known lower bound over all ranks */
    uint32_t published_slots, message_slots; /* slot bit masks for this iteration */
    int64_t ring_head;
    int64_t iteration_bytes;             /* ring bytes used by this iteration */
    int64_t ring_starts[2 * FLAG_DEPTH]; /* of recent iterations */
    struct copy_tuner copy_tuner;
    int slowest_index; /* limits `min_completed_iteration`; awaited after PUBLISH_BLOCKED */
    int size;
    struct coll_shm_segment *segment;
    shm_offset_t shm_offset; /* of `segment`, which ranks[0] owns */
    struct vci *vci;
    struct {
        int peer;
        struct rank_state *doorbell;
    } ranks[];
};

/* Called by the host's first rank, which broadcasts the returned offset. Returns 0 if it already
 * owns TUTTI_COLL_SHM_SEGMENT_COUNT segments or allocation fails. */
shm_offset_t coll_shm_create(int size);

/* Every rank on the host attaches. The owner frees the segment lazily after the last detach. */
struct coll_shm *coll_shm_attach(shm_offset_t shm_offset, const struct comm *comm,
                                 const struct node_map *node_map);
void coll_shm_detach(struct coll_shm *shm);
void coll_shm_finalize(void);

/* Publishes `history` and compares it with those already published. Call it before detaching. */
void coll_shm_compare_history(struct coll_shm *shm, const struct coll_history *history);

static inline struct coll_shm_flag *coll_shm_get_flag(const struct coll_shm *shm,
                                                      struct coll_shm_rank_region *region, int slot)
{
    return &region->flags[slot][shm->iteration % FLAG_DEPTH];
}

enum publish_result { PUBLISH_DONE, PUBLISH_BLOCKED, PUBLISH_NEEDS_MESSAGE };

/* False unless all ranks are known to have read the previous contents of this iteration's flags. */
static inline bool coll_shm_has_free_flags(const struct coll_shm *shm)
{
    return shm->iteration - shm->min_completed_iteration <= FLAG_DEPTH;
}

/* The release pairs with the acquire in coll_shm_poll_flag(). */
static inline void coll_shm_set_flag(struct coll_shm *shm, int slot, uint32_t signature,
                                     int64_t bytes, uint64_t location)
{
    struct coll_shm_flag *flag = coll_shm_get_flag(shm, shm->local_region, slot);
    flag->signature = signature;
    flag->bytes = (uint32_t)bytes;
    atomic_store_explicit(&flag->sequence, shm->iteration << FLAG_ITERATION_SHIFT | location,
                          memory_order_release);
    shm->published_slots |= (uint32_t)1 << slot;
}

/* Publishes `bytes` of `data` from `offset` in the slot of `step`, unless this iteration already
 * has. On PUBLISH_NEEDS_MESSAGE the flag announces a message, which the caller must send. If
 * packing fails it sets `*error` and publishes zero bytes, so that the readers fail too. The caller
 * then rings the reader's doorbell. */
enum publish_result coll_shm_publish(struct coll_shm *shm, const struct step *step,
                                     uint32_t signature, const struct buffer *data, int64_t offset,
                                     int64_t bytes, int *error);

/* coll_shm_publish() for at most FLAG_INLINE_BYTES, given free flags and no `message_slots`. */
ALWAYS_INLINE void coll_shm_publish_inline(struct coll_shm *shm, int slot, uint32_t signature,
                                           const char *data, int64_t bytes)
{
    if (shm->published_slots >> slot & 1)
        return;
    copy_bytes(coll_shm_get_flag(shm, shm->local_region, slot)->data, data, bytes);
    coll_shm_set_flag(shm, slot, signature, bytes, DATA_IN_FLAG);
}

/* Returns `local_peer`'s flag for this iteration, or NULL if it is not set after `spin_count` more
 * polls. Prefetches the cache lines of the expected `bytes` so that their misses overlap the
 * flag's.
 *
 * Also prefetches this rank's next flag for writing, because a rank that is ahead polls it: on
 * every poll if `is_synchronizing`, otherwise once. A flag of several lines is not prefetched,
 * since the lines would bounce between the ranks. */
ALWAYS_INLINE const struct coll_shm_flag *coll_shm_poll_flag(struct coll_shm *shm, int local_peer,
                                                             int slot, int64_t bytes,
                                                             int spin_count, bool is_synchronizing)
{
    const struct coll_shm_flag *flag = coll_shm_get_flag(shm, &shm->regions[local_peer], slot);
    const struct coll_shm_flag *next =
        &shm->local_region->flags[slot][(shm->iteration + 1) % FLAG_DEPTH];
    int64_t end =
        (int64_t)offsetof(struct coll_shm_flag, data) + (bytes <= FLAG_INLINE_BYTES ? bytes : 0);
    for (;; cpu_relax()) {
        if (is_synchronizing && end <= CACHE_LINE)
            prefetch_for_writing(next);
        for (int64_t line = CACHE_LINE; line < end; line += CACHE_LINE)
            __builtin_prefetch((const char *)flag + line);
        if (atomic_load_explicit(&flag->sequence, memory_order_acquire) >> FLAG_ITERATION_SHIFT ==
            shm->iteration)
            break;
        if (spin_count-- == 0)
            return NULL;
    }
    if (end <= CACHE_LINE && bytes <= FLAG_INLINE_BYTES)
        prefetch_for_writing(next);
    return flag;
}

static inline uint16_t coll_shm_get_location(const struct coll_shm_flag *flag)
{
    return (uint16_t)load_relaxed(&flag->sequence);
}

/* Returns the data of `local_peer`'s flag in its ring or in bounce buffers, valid until
 * coll_shm_release_data(); NULL if those bounce buffers belong to another reader. */
const char *coll_shm_get_data(const struct coll_shm *shm, int local_peer,
                              const struct coll_shm_flag *flag);
void coll_shm_release_data(const struct coll_shm *shm, int local_peer,
                           const struct coll_shm_flag *flag);

void coll_shm_wake_writers(struct coll_shm *shm);

/* `is_synchronizing` means that every rank is known to have started this iteration. */
static inline void coll_shm_end_iteration(struct coll_shm *shm, bool is_synchronizing)
{
    /* The release pairs with the acquire of a writer that is about to reuse what we have read. */
    atomic_store_explicit(&shm->local_region->completed_iteration, shm->iteration,
                          memory_order_release);
    if (unlikely(load_relaxed(&shm->local_region->has_blocked_writer)))
        coll_shm_wake_writers(shm);
    if (is_synchronizing && shm->min_completed_iteration < shm->iteration)
        shm->min_completed_iteration = shm->iteration - 1;
    shm->iteration++;
    shm->published_slots = shm->message_slots = 0;
    shm->iteration_bytes = 0;
    shm->ring_starts[shm->iteration % ARRAY_LENGTH(shm->ring_starts)] = shm->ring_head;
}
