#include "io/two_phase/aggregator_request.h"

enum { MAX_BATCH_SEGMENTS = 256 };

struct request_builder {
    struct aggregator_request request;
    struct extent_list *list;
    const struct file_view *view;
    int64_t position, max_bytes;
    int64_t block_offset, block_size;
};

static void add_extent(struct request_builder *builder, struct strided_extent extent)
{
    struct extent_list *list = builder->list;
    ARRAY_RESERVE(list->items, list->capacity, list->count + 1);
    list->items[list->count++] = extent;
    builder->request.extent_count++;
    builder->request.bytes += (int64_t)extent.length * extent.count;
}

static void add_segment(struct request_builder *builder, int32_t offset, int32_t length)
{
    if (builder->request.extent_count > 0) {
        struct strided_extent *last = &builder->list->items[builder->list->count - 1];
        if (last->count == 1)
            last->stride = offset - last->offset;
        if (last->length == length && offset == last->offset + last->count * last->stride) {
            last->count++;
            builder->request.bytes += length;
            return;
        }
    }
    add_extent(builder, (struct strided_extent){offset, length, length, 1});
}

/* Adds many segments as one extent, or returns false if the view has no regular stride here. */
static bool try_add_strided(struct request_builder *builder)
{
    int64_t position = builder->position + builder->request.bytes;
    struct strided_segments pattern =
        datatype_get_strided_segments(builder->view->layout.filetype, position);
    if (pattern.count < FLATTEN_SEGMENT_LIMIT || pattern.stride < pattern.length)
        return false;
    int64_t start = view_get_file_offset(builder->view, position) - builder->block_offset;
    int64_t count = min64(min64(pattern.count, (builder->block_size - start) / pattern.stride),
                          (builder->max_bytes - builder->request.bytes) / pattern.length);
    if (count < FLATTEN_SEGMENT_LIMIT)
        return false;
    add_extent(builder, (struct strided_extent){(int32_t)start, (int32_t)pattern.length,
                                                (int32_t)pattern.stride, (int32_t)count});
    return true;
}

/* Returns false at the end of the block. */
static bool add_segments(struct request_builder *builder, int max_segments)
{
    struct datatype_segment segments[MAX_BATCH_SEGMENTS];
    int count =
        view_list_segments(builder->view, builder->position + builder->request.bytes,
                           builder->max_bytes - builder->request.bytes, segments, max_segments);
    for (int i = 0; i < count; i++) {
        int64_t start = segments[i].displacement - builder->block_offset;
        int64_t capacity = builder->block_size - start;
        if (capacity > 0)
            add_segment(builder, (int32_t)start, (int32_t)min64(segments[i].length, capacity));
        if (capacity <= segments[i].length)
            return false;
    }
    return true;
}

struct aggregator_request aggregator_request_build(struct extent_list *list,
                                                   const struct file_view *view, int64_t position,
                                                   int64_t bytes, int64_t block_offset,
                                                   int64_t block_size)
{
    struct request_builder builder = {
        {0}, list, view, position, min64(bytes, block_size), block_offset, block_size};
    /* A strided pattern often starts within a segment or two, so the batches start small. */
    for (int batch_size = 1; builder.request.bytes < builder.max_bytes;) {
        if (try_add_strided(&builder))
            batch_size = 1;
        else if (add_segments(&builder, batch_size))
            batch_size = (int)min64(4 * (int64_t)batch_size, MAX_BATCH_SEGMENTS);
        else
            break;
    }
    return builder.request;
}

bool aggregator_request_is_valid(const struct aggregator_request *request, int64_t block_size)
{
    int64_t bytes = 0, end = 0;
    for (int i = 0; i < request->extent_count; i++) {
        const struct strided_extent *extent = &request->extents[i];
        if (extent->offset < end || extent->count <= 0 || extent->length <= 0 ||
            extent->stride < extent->length || (end = extent_get_end(extent)) > block_size)
            return false;
        bytes += (int64_t)extent->count * extent->length;
    }
    return bytes > 0 && bytes == request->bytes;
}
