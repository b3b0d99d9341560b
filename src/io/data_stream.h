/* The user's buffer as the byte stream that the file stores, with packing and datarep conversion.
 * These functions may run user callbacks, so no VCI lock may be held. */
#pragma once

#include "datatype/buffer.h"
#include "io/datarep.h"
#include "util/byte_buffer.h"

struct io_stream {
    struct buffer buffer;
    int64_t size;
    bool is_write;
    void *base;
    struct datatype *type; /* a reference */

    /* Data is converted a chunk of whole basic types at a time. */
    const struct datarep *converter; /* NULL if no conversion is needed */
    int64_t element_size;            /* in the file */
    struct datarep_size chunk_start, chunk;
    struct byte_buffer staging;
};

/* `stream` must be zeroed, which makes it empty. Call io_stream_close() even after a failure. */
int io_stream_open(struct io_stream *stream, const struct datarep *datarep, bool is_write,
                   const void *base, int64_t count, struct datatype *type);

/* Closes a stream after `transferred_bytes` of file data, and stores the corresponding size in the
 * user's buffer in `*native_bytes`. */
int io_stream_close(struct io_stream *stream, int64_t transferred_bytes, int64_t *native_bytes);

/* The address of `position` in the user's buffer, or NULL if packing or conversion is needed. */
static inline char *io_stream_get_direct_address(const struct io_stream *stream, int64_t position)
{
    bool is_direct = !stream->converter && buffer_is_host_contiguous(&stream->buffer);
    return is_direct ? stream->buffer.base + position : NULL;
}

/* Copies `bytes` at `position` to `memory` for a write, or from it for a read. Successive ranges
 * must be consecutive. */
int io_stream_copy(struct io_stream *stream, int64_t position, int64_t bytes, char *memory);
