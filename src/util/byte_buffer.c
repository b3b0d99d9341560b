#include "util/byte_buffer.h"

#include "util/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *byte_buffer_reserve(struct byte_buffer *buffer, size_t size)
{
    size_t buffered_bytes = byte_buffer_size(buffer);
    if (buffer->data && buffer->end + size <= buffer->capacity)
        return buffer->data + buffer->end;
    if (buffer->data && buffer->start >= buffered_bytes) { /* amortized O(1) per byte */
        memcpy(buffer->data, byte_buffer_front(buffer), buffered_bytes);
        buffer->start = 0;
        buffer->end = buffered_bytes;
    }
    if (!buffer->data || buffer->end + size > buffer->capacity) {
        buffer->capacity = 2 * buffer->end + size + 1;
        buffer->data = reallocate(buffer->data, buffer->capacity, 1);
    }
    return buffer->data + buffer->end;
}

void byte_buffer_append(struct byte_buffer *buffer, const void *data, size_t size)
{
    if (size)
        memcpy(byte_buffer_reserve(buffer, size), data, size);
    buffer->end += size;
}

void byte_buffer_consume(struct byte_buffer *buffer, size_t size)
{
    buffer->start += size;
    if (buffer->start == buffer->end)
        buffer->start = buffer->end = 0;
}

void byte_buffer_free(struct byte_buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct byte_buffer){0};
}

void byte_buffer_append_vformat(struct byte_buffer *buffer, const char *format, va_list arguments)
{
    va_list copy;
    va_copy(copy, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    vsnprintf(byte_buffer_reserve(buffer, size + 1), size + 1, format, arguments);
    buffer->end += size;
}
