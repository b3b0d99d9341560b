/* Growable FIFO byte buffers: append at the end, consume from the front. Appending may move the
 * data and invalidates pointers into it. Not thread-safe. */
#pragma once

#include "util/compiler.h"

#include <stdarg.h>

/* A zeroed buffer is empty. */
struct byte_buffer {
    char *data;
    size_t start, end, capacity;
};

static inline size_t byte_buffer_size(const struct byte_buffer *buffer)
{
    return buffer->end - buffer->start;
}

static inline char *byte_buffer_front(const struct byte_buffer *buffer)
{
    return buffer->data ? buffer->data + buffer->start : NULL;
}

/* Returns space for `size` more bytes. The caller adds the number of bytes written to `end`. */
char *byte_buffer_reserve(struct byte_buffer *buffer, size_t size);

/* For a buffer that is only scratch space: returns `size` bytes at a cache-line boundary, with
 * unspecified contents. Some processors run the kernel's copy ten times slower at the offset within
 * a page that malloc() gives to large blocks. */
static inline char *byte_buffer_reserve_aligned(struct byte_buffer *buffer, size_t size)
{
    char *memory = byte_buffer_reserve(buffer, size + CACHE_LINE);
    return memory + -(uintptr_t)memory % CACHE_LINE;
}

void byte_buffer_append(struct byte_buffer *buffer, const void *data, size_t size);
void byte_buffer_consume(struct byte_buffer *buffer, size_t size);
void byte_buffer_free(struct byte_buffer *buffer);

/* Appends formatted text, followed by a NUL that is not counted in the size. */
void byte_buffer_append_vformat(struct byte_buffer *buffer, const char *format, va_list arguments);
