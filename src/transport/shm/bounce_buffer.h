/* Bounce buffers whose ownership alternates between two ranks of a host.
 *
 * A core that has read a cache line can write it without another transfer, while a ring's line must
 * first be taken back from its reader. So a sender uses bounce buffers when it owns enough, and the
 * receiver keeps them for its next payload to that peer. One-way traffic exhausts them and falls
 * back to the ring. A pair of ranks has one pool per VCI, which the lower rank gets with its
 * fastbox. */
#pragma once

#include "util/compiler.h"

enum { BOUNCE_BUFFER_BYTES = 8 * KiB, BOUNCE_POOL_SIZE = 64 };

typedef char bounce_buffer[BOUNCE_BUFFER_BYTES];

/* Consecutive bounce buffers; empty if `count` is 0. */
struct bounce_range {
    uint8_t first, count;
};

/* One rank's view of a pool. */
struct bounce_pool {
    uint64_t owned_mask;
    bounce_buffer *buffers; /* NULL until this rank has owned one */
};

static inline uint64_t bounce_range_get_mask(struct bounce_range range)
{
    return UINT64_MAX >> (BOUNCE_POOL_SIZE - range.count) << range.first;
}

/* Returns the lowest range of owned buffers that holds `bytes`, or an empty range. That keeps the
 * working set small and puts a message's fragments in prefetch order. Prefetchers run past the end
 * of a message, so `is_last` adds a page to keep them off lines that the peer is using. */
static inline struct bounce_range bounce_pool_find_range(const struct bounce_pool *pool,
                                                         uint32_t bytes, bool is_last)
{
    unsigned count =
        (bytes + (is_last ? 4 * KiB : 0) + BOUNCE_BUFFER_BYTES - 1) / BOUNCE_BUFFER_BYTES;
    uint64_t starts = pool->owned_mask;
    for (unsigned run_length = 1; starts && run_length < count; run_length++)
        starts &= starts >> 1;
    return starts ? (struct bounce_range){__builtin_ctzll(starts), count}
                  : (struct bounce_range){0};
}

/* Gives up ownership of `range`, and returns the address at which to write the payload. */
static inline char *bounce_pool_take_range(struct bounce_pool *pool, struct bounce_range range)
{
    pool->owned_mask &= ~bounce_range_get_mask(range);
    return pool->buffers[range.first];
}

/* Takes ownership of `range` once its payload has been read. */
static inline void bounce_pool_add_range(struct bounce_pool *pool, struct bounce_range range)
{
    pool->owned_mask |= bounce_range_get_mask(range);
}
