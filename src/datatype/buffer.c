/* The dataloop interpreter, which packs or unpacks any range of a packed stream. */
#include "datatype/buffer.h"

#include "datatype/gpu/gpu_pack.h"

/* The direction of a copy, and the GPU stream that performs it; NULL means the calling thread. */
struct pack_mode {
    bool is_pack;
    struct gpu_stream *gpu_stream;
};

static const struct pack_mode host_pack = {true, NULL}, host_unpack = {false, NULL};

/* In these functions `memory` is the address of the dataloop's first byte. */
static void copy_dataloop(const struct dataloop *dataloop, char *memory, int64_t offset,
                          int64_t bytes, char *stream, const struct pack_mode *mode);

static void copy_segment(char *memory, int64_t bytes, char *stream, const struct pack_mode *mode)
{
    char *destination = mode->is_pack ? stream : memory, *source = mode->is_pack ? memory : stream;
    if (unlikely(mode->gpu_stream))
        gpu_copy(mode->gpu_stream, destination, source, bytes);
    else
        copy_bytes(destination, source, (size_t)bytes);
}

/* `grid` describes the pack direction, and is reversed for unpacking. */
ALWAYS_INLINE void copy_grid(struct segment_grid grid, char *memory, char *stream,
                             const struct pack_mode *mode)
{
    bool is_pack = mode->is_pack;
    if (unlikely(mode->gpu_stream)) {
        gpu_copy_grid(mode->gpu_stream, &grid, memory, stream, is_pack);
        return;
    }
    if (!is_pack)
        grid = (struct segment_grid){grid.rows, grid.columns, grid.length, grid.source,
                                     grid.destination};
    pack_kernel_select(grid.length, grid.length)
        ->copy_grid(is_pack ? stream : memory, is_pack ? memory : stream, &grid);
}

/* Many small structs are copied fastest one member at a time, in tiles that fit the L1 cache. */
NOINLINE static void copy_by_member(const struct dataloop *repeat, char *memory, int64_t count,
                                    char *stream, const struct pack_mode *mode)
{
    struct datatype_segment segments[FLATTEN_SEGMENT_LIMIT];
    int segment_count = dataloop_get_segments(repeat->child, 0, repeat->block_bytes, segments,
                                              FLATTEN_SEGMENT_LIMIT);
    int64_t tile = max64(16, 16 * KiB / max64(repeat->block_bytes, min64(repeat->stride, 256)));
    if (unlikely(mode->gpu_stream))
        tile = count;
    for (int64_t done = 0; done < count; done += tile) {
        char *member = stream + done * repeat->block_bytes;
        for (int i = 0; i < segment_count; member += segments[i++].length) {
            struct segment_grid grid = {1, min64(tile, count - done), segments[i].length,
                                        .destination.column = repeat->block_bytes,
                                        .source.column = repeat->stride};
            int64_t displacement = done * repeat->stride +
                                   (segments[i].displacement - repeat->child->first_displacement);
            copy_grid(grid, memory + displacement, member, mode);
        }
    }
}

/* Copies repetitions of a strided dataloop. If they interleave, like matrix columns, each cache
 * line serves several, so one strip of lines is finished before the next is fetched. */
static void copy_nested_vector(const struct dataloop *repeat, char *memory, int64_t count,
                               char *stream, const struct pack_mode *mode)
{
    const struct dataloop *row = repeat->child;
    bool is_interleaved = count > 1 && repeat->stride >= 0 && repeat->stride < CACHE_LINE;
    int64_t strip = is_interleaved && !mode->gpu_stream ? 16 : row->count;
    for (int64_t done = 0; done < row->count; done += strip) {
        struct segment_grid grid = {count,
                                    min64(strip, row->count - done),
                                    row->block_bytes,
                                    {repeat->block_bytes, row->block_bytes},
                                    {repeat->stride, row->stride}};
        copy_grid(grid, memory + done * row->stride, stream + done * row->block_bytes, mode);
    }
}

static void copy_repetitions(const struct dataloop *repeat, char *memory, int64_t count,
                             char *stream, const struct pack_mode *mode)
{
    const struct dataloop *child = repeat->child;
    int64_t block = repeat->block_bytes, stride = repeat->stride;
    int64_t done =
        mode->gpu_stream ? 0 : pack_copy_shuffled(repeat, memory, count, stream, mode->is_pack);
    if ((count -= done) == 0)
        return;
    memory += done * stride;
    stream += done * block;
    if (!child) {
        struct segment_grid grid = {1, count, block, {0, block}, {0, stride}};
        copy_grid(grid, memory, stream, mode);
    } else if (child->max_segment_count <= FLATTEN_SEGMENT_LIMIT && count > FLATTEN_SEGMENT_LIMIT) {
        copy_by_member(repeat, memory, count, stream, mode);
    } else if (child->kind == DATALOOP_REPEAT && !child->child) {
        copy_nested_vector(repeat, memory, count, stream, mode);
    } else {
        for (int64_t i = 0; i < count; i++)
            copy_dataloop(child, memory + i * stride, 0, block, stream + i * block, mode);
    }
}

static void copy_repeat_range(const struct dataloop *repeat, char *memory, int64_t offset,
                              int64_t bytes, char *stream, const struct pack_mode *mode)
{
    int64_t block = repeat->block_bytes, index = offset / block, skipped = offset % block;
    int64_t head = skipped ? min64(block - skipped, bytes) : 0;
    int64_t count = (bytes - head) / block, tail = (bytes - head) % block;
    if (head)
        copy_dataloop(repeat->child, memory + index++ * repeat->stride, skipped, head, stream,
                      mode);
    if (count)
        copy_repetitions(repeat, memory + index * repeat->stride, count, stream + head, mode);
    if (tail)
        copy_dataloop(repeat->child, memory + (index + count) * repeat->stride, 0, tail,
                      stream + bytes - tail, mode);
}

static void copy_list_range(const struct dataloop *list, char *memory, int64_t offset,
                            int64_t bytes, char *stream, const struct pack_mode *mode)
{
    int64_t end = offset + bytes;
    const struct dataloop_entry *entry = dataloop_find_entry(list, offset);
    const struct dataloop_entry *last =
        end == list->size ? list->entries + list->count : dataloop_find_entry(list, end);
    int64_t skipped = offset - entry->start, head = 0;
    if (skipped) {
        head = min64(entry[1].start - offset, bytes);
        copy_segment(memory + entry->displacement + skipped, head, stream, mode);
        if (entry++ == last)
            return;
    }
    if (likely(!mode->gpu_stream))
        pack_kernel_select(list->min_length, list->max_length)
            ->copy_entries(entry, last, memory, stream + head, mode->is_pack);
    for (; unlikely(mode->gpu_stream) && entry < last; entry++)
        copy_segment(memory + entry->displacement, entry[1].start - entry->start,
                     stream + (entry->start - offset), mode);
    if (last->start < end)
        copy_segment(memory + last->displacement, end - last->start,
                     stream + (last->start - offset), mode);
}

static void copy_sequence_range(const struct dataloop *sequence, char *memory, int64_t offset,
                                int64_t bytes, char *stream, const struct pack_mode *mode)
{
    const struct dataloop_part *part = dataloop_find_part(sequence, offset);
    for (int64_t skipped = offset - part->start; bytes > 0; part++, skipped = 0) {
        int64_t length = min64(part->dataloop.size - skipped, bytes);
        copy_dataloop(&part->dataloop, memory + part->dataloop.first_displacement, skipped, length,
                      stream, mode);
        stream += length;
        bytes -= length;
    }
}

static void copy_dataloop(const struct dataloop *dataloop, char *memory, int64_t offset,
                          int64_t bytes, char *stream, const struct pack_mode *mode)
{
    if (!dataloop || dataloop->kind == DATALOOP_CONTIGUOUS)
        copy_segment(memory + offset, bytes, stream, mode);
    else if (dataloop->kind == DATALOOP_LIST)
        copy_list_range(dataloop, memory, offset, bytes, stream, mode);
    else if (dataloop->kind == DATALOOP_SEQUENCE)
        copy_sequence_range(dataloop, memory, offset, bytes, stream, mode);
    else if (bytes == dataloop->size)
        copy_repetitions(dataloop, memory, dataloop->count, stream, mode);
    else
        copy_repeat_range(dataloop, memory, offset, bytes, stream, mode);
}

static void copy_elements(const struct buffer *buffer, int64_t offset, int64_t bytes, char *stream,
                          const struct pack_mode *mode)
{
    const struct datatype *type = buffer->layout;
    /* The base may be MPI_BOTTOM, a null pointer. */
    char *memory = (char *)((uintptr_t)buffer->base + (uintptr_t)type->dataloop.first_displacement);
    if (bytes == 0)
        return;
    if (offset + bytes <= type->size || type->is_contiguous) {
        copy_dataloop(&type->dataloop, memory, offset, bytes, stream, mode);
    } else {
        struct dataloop elements =
            dataloop_make_repeat(&type->dataloop, buffer->bytes / type->size, type->extent);
        copy_repeat_range(&elements, memory, offset, bytes, stream, mode);
    }
}

void gpu_buffer_enqueue_copy(const struct buffer *buffer, int64_t offset, int64_t bytes,
                             char *packed, bool is_pack, struct gpu_stream *gpu_stream)
{
    copy_elements(buffer, offset, bytes, packed, &(struct pack_mode){is_pack, gpu_stream});
}

void buffer_check_access(const struct buffer *buffer, int64_t offset, int64_t bytes, bool is_write)
{
    struct datatype_segment segments[64];
    for (int64_t end = offset + bytes; offset < end;) {
        int segment_count = datatype_get_segments(buffer->layout, offset, end - offset, segments,
                                                  ARRAY_LENGTH(segments));
        for (int i = 0; i < segment_count; offset += segments[i++].length)
            sanitizer_check_access((uintptr_t)buffer->base + (uintptr_t)segments[i].displacement,
                                   (size_t)segments[i].length, is_write);
    }
}

int buffer_pack_slow_path(const struct buffer *buffer, int64_t offset, int64_t bytes,
                          void *destination)
{
    if (unlikely(buffer->gpu))
        return gpu_buffer_pack(buffer, offset, bytes, destination);
    if (sanitizer_is_present())
        buffer_check_access(buffer, offset, bytes, false);
    copy_elements(buffer, offset, bytes, destination, &host_pack);
    return MPI_SUCCESS;
}

int buffer_unpack_slow_path(const struct buffer *buffer, int64_t offset, int64_t bytes,
                            const void *source)
{
    if (unlikely(buffer->gpu))
        return gpu_buffer_unpack(buffer, offset, bytes, source);
    if (sanitizer_is_present())
        buffer_check_access(buffer, offset, bytes, true);
    prefetch_packed_data(source, bytes);
    copy_elements(buffer, offset, bytes, (char *)source, &host_unpack);
    return MPI_SUCCESS;
}

int buffer_copy(const struct buffer *destination, const struct buffer *source, int64_t bytes)
{
    if (buffer_is_host_contiguous(destination))
        return buffer_pack(source, 0, bytes, destination->base);
    if (buffer_is_host_contiguous(source))
        return buffer_unpack_slow_path(destination, 0, bytes, source->base);
    if (unlikely(destination->gpu || source->gpu))
        return gpu_buffer_copy(destination, source, bytes);
    alignas(CACHE_LINE) char staging[STAGING_BYTES];
    for (int64_t done = 0; done < bytes; done += STAGING_BYTES) {
        int64_t length = min64(STAGING_BYTES, bytes - done);
        buffer_pack_slow_path(source, done, length, staging);
        buffer_unpack_slow_path(destination, done, length, staging);
    }
    return MPI_SUCCESS;
}
