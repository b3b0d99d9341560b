#include "datatype/gpu/gpu_pack.h"

#include <stdio.h>

static struct gpu *find_gpu_at_displacement(const void *base, int64_t displacement)
{
    return gpu_find_by_address((const void *)((uintptr_t)base + (uintptr_t)displacement));
}

/* Consecutive segments in one page need only one driver query. */
struct gpu *gpu_find_in_segments(const void *base, const struct datatype_segment *segments,
                                 int count)
{
    enum { PAGE_BITS = 12 };
    struct gpu *gpu = NULL;
    uintptr_t last_page = 0;
    for (int i = 0; i < count && !gpu; i++) {
        uintptr_t address = (uintptr_t)base + (uintptr_t)segments[i].displacement;
        gpu = address >> PAGE_BITS == last_page ? NULL : gpu_find_by_address((const void *)address);
        last_page = address >> PAGE_BITS;
    }
    return gpu;
}

/* An irregular type may combine host and device arrays. Types with absolute addresses are searched
 * completely; for others that would cost as much as packing them. */
static struct gpu *find_gpu_in_datatype(const void *base, const struct datatype *type)
{
    struct datatype_segment segments[64];
    struct gpu *gpu = NULL;
    int64_t offset = 0;
    do {
        int count = datatype_get_segments(type, offset, type->size - offset, segments,
                                          ARRAY_LENGTH(segments));
        gpu = gpu_find_in_segments(base, segments, count);
        for (int i = 0; i < count; i++)
            offset += segments[i].length;
    } while (!gpu && base == MPI_BOTTOM && offset < type->size);
    return gpu;
}

struct buffer buffer_make_with_gpu_lookup(const void *base, int64_t count, struct datatype *type)
{
    struct buffer buffer = buffer_make_host(base, count, type);
    if (buffer.bytes == 0)
        return buffer;
    if (buffer_is_host_contiguous(&buffer)) {
        buffer.gpu = gpu_find_by_address(buffer.base);
        buffer.layout =
            buffer.gpu || sanitizer_is_present() ? datatype_get_predefined(MPI_BYTE) : NULL;
        return buffer;
    }
    int64_t span = (count - 1) * type->extent, low = type->true_lower_bound;
    buffer.gpu = find_gpu_at_displacement(base, low + min64(span, 0));
    if (!buffer.gpu)
        buffer.gpu = find_gpu_at_displacement(base, low + type->true_extent - 1 + max64(span, 0));
    if (!buffer.gpu && gpu_may_be_in_use() && (type->dataloop.kind != DATALOOP_REPEAT || !base))
        buffer.gpu = find_gpu_in_datatype(base, type);
    return buffer;
}

/* Copies one word per item. The arguments are the two base addresses, the words per segment, the
 * segments per row, and the column and row strides in user memory and then in the packed stream. */
static const char grid_kernel[] = ".reg .u64 segment, row, column, word, memory, packed;\n"
                                  ".reg .u64 value;\n"
                                  "div.u64 segment, item, arg2;\n"
                                  "rem.u64 word, item, arg2;\n"
                                  "div.u64 row, segment, arg3;\n"
                                  "rem.u64 column, segment, arg3;\n"
                                  "mad.lo.u64 memory, word, %d, arg0;\n"
                                  "mad.lo.u64 memory, column, arg4, memory;\n"
                                  "mad.lo.u64 memory, row, arg5, memory;\n"
                                  "mad.lo.u64 packed, word, %d, arg1;\n"
                                  "mad.lo.u64 packed, column, arg6, packed;\n"
                                  "mad.lo.u64 packed, row, arg7, packed;\n"
                                  "ld.global.u%d value, [%s];\n"
                                  "st.global.u%d [%s], value;\n";

static bool launch_grid_kernel(struct gpu_stream *gpu_stream, const struct segment_grid *grid,
                               char *memory, char *packed, bool is_pack)
{
    uint64_t bits = (uintptr_t)memory | (uintptr_t)packed | grid->length | grid->source.column |
                    grid->source.row | grid->destination.column | grid->destination.row |
                    sizeof(uint64_t);
    int word = (int)(bits & -bits);
    char body[MAX_KERNEL_SOURCE];
    snprintf(body, sizeof body, grid_kernel, word, word, 8 * word, is_pack ? "memory" : "packed",
             8 * word, is_pack ? "packed" : "memory");
    void *kernel = gpu_get_kernel(gpu_stream, body);
    if (kernel)
        gpu_launch_kernel(gpu_stream, kernel, grid->rows * grid->columns * (grid->length / word),
                          (uint64_t[]){(uintptr_t)memory, (uintptr_t)packed, grid->length / word,
                                       grid->columns, grid->source.column, grid->source.row,
                                       grid->destination.column, grid->destination.row});
    return kernel != NULL;
}

/* A stride can cross from one allocation into another. */
static bool is_in_one_allocation(struct gpu *gpu, const struct segment_grid *grid,
                                 const char *memory)
{
    int64_t row_span = (grid->rows - 1) * grid->source.row;
    int64_t column_span = (grid->columns - 1) * grid->source.column;
    return gpu_is_one_allocation(gpu, memory + min64(row_span, 0) + min64(column_span, 0),
                                 memory + max64(row_span, 0) + max64(column_span, 0) +
                                     grid->length);
}

/* Never accesses the gaps between segments, since other operations may be using them. */
void gpu_copy_grid(struct gpu_stream *gpu_stream, const struct segment_grid *grid, char *memory,
                   char *packed, bool is_pack)
{
    bool is_one_allocation = is_in_one_allocation(gpu_stream->gpu, grid, memory);
    if (is_one_allocation && gpu_should_use_direct(grid->rows * grid->columns * grid->length) &&
        launch_grid_kernel(gpu_stream, grid, memory, packed, is_pack))
        return;
    int64_t length = grid->length, step = grid->source.column,
            packed_step = grid->destination.column;
    /* For device-to-device copies the driver may reject pitches that it did not choose. */
    bool use_2d_copy = is_one_allocation && step >= length &&
                       max64(step, packed_step) < INT32_MAX && !gpu_find_by_address(packed);
    for (int64_t row = 0; row < grid->rows; row++) {
        char *user_row = memory + row * grid->source.row,
             *packed_row = packed + row * grid->destination.row;
        char *to = is_pack ? packed_row : user_row, *from = is_pack ? user_row : packed_row;
        int64_t to_step = is_pack ? packed_step : step, from_step = is_pack ? step : packed_step;
        if (use_2d_copy)
            gpu_copy_2d(gpu_stream, to, to_step, from, from_step, length, grid->columns);
        for (int64_t i = 0; !use_2d_copy && i < grid->columns; i++)
            gpu_copy(gpu_stream, to + i * to_step, from + i * from_step, length);
    }
}

static void record_error(struct gpu_pipeline *pipeline, int error)
{
    if (!pipeline->error)
        pipeline->error = error;
}

/* Returns true if the host may now use the chunk's pinned memory; false after an error. */
static bool wait_for_chunk(struct gpu_pipeline *pipeline, struct gpu_pipeline_chunk *chunk)
{
    if (!chunk->gpu_stream && !pipeline->error)
        record_error(pipeline, gpu_stream_acquire(pipeline->buffer.gpu, &chunk->gpu_stream));
    else if (chunk->is_busy)
        record_error(pipeline, gpu_stream_synchronize(chunk->gpu_stream));
    chunk->is_busy = false;
    return !pipeline->error;
}

static void start_chunk_copy(struct gpu_pipeline *pipeline, struct gpu_pipeline_chunk *chunk)
{
    gpu_buffer_enqueue_copy(&pipeline->buffer, chunk->offset, chunk->bytes,
                            chunk->gpu_stream->pinned, !pipeline->is_write, chunk->gpu_stream);
    chunk->is_busy = true;
}

static void swap_chunks(struct gpu_pipeline *pipeline)
{
    struct gpu_pipeline_chunk current = pipeline->current;
    pipeline->current = pipeline->next;
    pipeline->next = current;
}

static bool chunk_contains(const struct gpu_pipeline_chunk *chunk, int64_t offset)
{
    return offset >= chunk->offset && offset < chunk->offset + chunk->bytes;
}

static void prefetch_chunk(struct gpu_pipeline *pipeline, struct gpu_pipeline_chunk *chunk,
                           int64_t offset)
{
    if (offset >= pipeline->end || chunk_contains(chunk, offset) ||
        !wait_for_chunk(pipeline, chunk))
        return;
    chunk->offset = offset;
    chunk->bytes = min64(GPU_CHUNK_BYTES, pipeline->end - offset);
    start_chunk_copy(pipeline, chunk);
}

char *gpu_pipeline_read(struct gpu_pipeline *pipeline, int64_t offset, int64_t *bytes)
{
    struct gpu_pipeline_chunk *current = &pipeline->current;
    if (chunk_contains(&pipeline->next, offset))
        swap_chunks(pipeline);
    prefetch_chunk(pipeline, current, offset);
    prefetch_chunk(pipeline, &pipeline->next, current->offset + current->bytes);
    if (!wait_for_chunk(pipeline, current))
        return NULL;
    *bytes = min64(*bytes, current->offset + current->bytes - offset);
    return current->gpu_stream->pinned + (offset - current->offset);
}

static void flush_chunk(struct gpu_pipeline *pipeline)
{
    if (pipeline->current.bytes > 0 && !pipeline->error)
        start_chunk_copy(pipeline, &pipeline->current);
    pipeline->current.bytes = 0;
    swap_chunks(pipeline);
}

void gpu_pipeline_write(struct gpu_pipeline *pipeline, int64_t offset, int64_t bytes,
                        const char *source)
{
    struct gpu_pipeline_chunk *current = &pipeline->current;
    for (int64_t done = 0, length; done < bytes && wait_for_chunk(pipeline, current);
         done += length) {
        length = min64(bytes - done, GPU_CHUNK_BYTES - current->bytes);
        current->offset = offset + done - current->bytes;
        copy_bytes(current->gpu_stream->pinned + current->bytes, source + done, (size_t)length);
        if ((current->bytes += length) == GPU_CHUNK_BYTES)
            flush_chunk(pipeline);
    }
}

int gpu_pipeline_close(struct gpu_pipeline *pipeline)
{
    if (pipeline->is_write)
        flush_chunk(pipeline);
    if (pipeline->current.gpu_stream)
        record_error(pipeline, gpu_stream_release(pipeline->current.gpu_stream));
    if (pipeline->next.gpu_stream)
        record_error(pipeline, gpu_stream_release(pipeline->next.gpu_stream));
    return pipeline->error;
}

/* Copies a range of `source`, which is on a GPU, to the start of `destination`, in any memory. */
static int copy_from_gpu(const struct buffer *source, int64_t offset, int64_t bytes,
                         const struct buffer *destination)
{
    struct gpu_pipeline pipeline = gpu_pipeline_make(source, offset + bytes, false);
    for (int64_t done = 0, length; done < bytes && !pipeline.error; done += length) {
        length = bytes - done;
        const char *data = gpu_pipeline_read(&pipeline, offset + done, &length);
        if (data)
            record_error(&pipeline, buffer_unpack(destination, done, length, data));
    }
    return gpu_pipeline_close(&pipeline);
}

int gpu_buffer_pack(const struct buffer *buffer, int64_t offset, int64_t bytes, char *destination)
{
    struct buffer host_buffer = buffer_from_bytes(destination, bytes);
    return copy_from_gpu(buffer, offset, bytes, &host_buffer);
}

int gpu_buffer_unpack(const struct buffer *buffer, int64_t offset, int64_t bytes,
                      const char *source)
{
    struct gpu_pipeline pipeline = gpu_pipeline_make(buffer, offset + bytes, true);
    gpu_pipeline_write(&pipeline, offset, bytes, source);
    return gpu_pipeline_close(&pipeline);
}

/* Copies from host memory with any layout. */
static int copy_to_gpu(const struct buffer *destination, const struct buffer *source, int64_t bytes)
{
    struct gpu_pipeline pipeline = gpu_pipeline_make(destination, bytes, true);
    struct gpu_pipeline_chunk *current = &pipeline.current;
    for (int64_t done = 0; done < bytes && wait_for_chunk(&pipeline, current);
         done += GPU_CHUNK_BYTES) {
        current->offset = done;
        current->bytes = min64(GPU_CHUNK_BYTES, bytes - done);
        buffer_pack(source, done, current->bytes, current->gpu_stream->pinned);
        flush_chunk(&pipeline);
    }
    return gpu_pipeline_close(&pipeline);
}

int gpu_buffer_copy(const struct buffer *destination, const struct buffer *source, int64_t bytes)
{
    if (!source->gpu)
        return copy_to_gpu(destination, source, bytes);
    bool is_pack = buffer_is_contiguous(destination);
    bool is_same_gpu = destination->gpu == source->gpu && (is_pack || buffer_is_contiguous(source));
    if (!is_same_gpu || !gpu_should_use_direct(bytes))
        return copy_from_gpu(source, 0, bytes, destination);
    struct gpu_stream *gpu_stream;
    TRY(gpu_stream_acquire(destination->gpu, &gpu_stream));
    gpu_buffer_enqueue_copy(is_pack ? source : destination, 0, bytes,
                            (is_pack ? destination : source)->base, is_pack, gpu_stream);
    return gpu_stream_release(gpu_stream);
}
