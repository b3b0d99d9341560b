/* Packing and unpacking of buffers in GPU memory. Data is staged through two chunks of pinned host
 * memory, double-buffered, so that the driver copies one while the host processes the other. */
#pragma once

#include "datatype/buffer.h"
#include "datatype/pack_kernels.h"

/* Returns a GPU that holds one of the `segments`, relative to `base`, or NULL. */
struct gpu *gpu_find_in_segments(const void *base, const struct datatype_segment *segments,
                                 int count);

/* Reads or writes a range of a packed stream sequentially. After a failure it does nothing. */
struct gpu_pipeline {
    struct buffer buffer;
    int64_t end;
    bool is_write;
    int error;
    struct gpu_pipeline_chunk {
        struct gpu_stream *gpu_stream; /* acquired on first use */
        int64_t offset, bytes;
        bool is_busy;
    } current, next; /* the host processes `current` */
};

static inline struct gpu_pipeline gpu_pipeline_make(const struct buffer *buffer, int64_t end,
                                                    bool is_write)
{
    return (struct gpu_pipeline){.buffer = *buffer, .end = end, .is_write = is_write};
}

/* Returns the data at `offset`, valid until the next call, or NULL after a failure. Reduces
 * `*bytes` to the amount available, which for the first offset requested is GPU_CHUNK_BYTES. */
char *gpu_pipeline_read(struct gpu_pipeline *pipeline, int64_t offset, int64_t *bytes);
void gpu_pipeline_write(struct gpu_pipeline *pipeline, int64_t offset, int64_t bytes,
                        const char *source);

/* Completes all writes, releases the streams, and returns the first error. */
int gpu_pipeline_close(struct gpu_pipeline *pipeline);

/* The GPU implementations of the pack, unpack and copy functions in buffer.h. */
int gpu_buffer_pack(const struct buffer *buffer, int64_t offset, int64_t bytes, char *destination);
int gpu_buffer_unpack(const struct buffer *buffer, int64_t offset, int64_t bytes,
                      const char *source);
int gpu_buffer_copy(const struct buffer *destination, const struct buffer *source, int64_t bytes);

/* Enqueues on `gpu_stream` a copy of a range of the packed stream to or from `packed`, which is
 * pinned or on the same GPU. */
void gpu_buffer_enqueue_copy(const struct buffer *buffer, int64_t offset, int64_t bytes,
                             char *packed, bool is_pack, struct gpu_stream *gpu_stream);

/* Enqueues one grid of such a copy. `grid` describes the pack direction. */
void gpu_copy_grid(struct gpu_stream *gpu_stream, const struct segment_grid *grid, char *memory,
                   char *packed, bool is_pack);
