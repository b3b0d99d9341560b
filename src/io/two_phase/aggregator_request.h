/* An aggregator request: the parts of one file block that a rank reads or writes, encoded as
 * strided extents that can be sent to the block's aggregator. */
#pragma once

#include "io/view.h"

/* `count` segments of `length` bytes, `stride` apart, from `offset` within a block. */
struct strided_extent {
    int32_t offset, length, stride, count;
};

static inline int64_t extent_array_get_bytes(int64_t count)
{
    return count * (int64_t)sizeof(struct strided_extent);
}

static inline int64_t extent_get_end(const struct strided_extent *extent)
{
    return extent->offset + (int64_t)(extent->count - 1) * extent->stride + extent->length;
}

/* Extents in ascending order, and their packed data. */
struct aggregator_request {
    int rank; /* the aggregator or, at the aggregator, the client */
    int extent_count;
    struct strided_extent *extents;
    char *data;
    int64_t bytes;
    struct request *receive; /* at the client, of the data of a read */
};

/* Whether the extents of a received request ascend within `block_size` and total its `bytes`. */
bool aggregator_request_is_valid(const struct aggregator_request *request, int64_t block_size);

struct extent_list {
    struct strided_extent *items;
    int count, capacity;
};

/* Builds the request for the leading part of a monotonic range of `view` that lies in the block.
 * The extents are appended to `list`, which may be reallocated, so only the request's counts are
 * set. */
struct aggregator_request aggregator_request_build(struct extent_list *list,
                                                   const struct file_view *view, int64_t position,
                                                   int64_t bytes, int64_t block_offset,
                                                   int64_t block_size);
