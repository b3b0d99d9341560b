#include "io/data_stream.h"

#include "datatype/pack.h"
#include "datatype/signature.h"
#include "util/numeric.h"

#include <stdlib.h>

enum { CHUNK_BASIC_COUNT = 32 * 1024 };

static struct callback get_conversion_callback(const struct datarep *datarep, bool is_write)
{
    return is_write ? datarep->write : datarep->read;
}

/* Callbacks receive the datatype's handle, which must stay valid if the application frees it. */
static bool needs_type_handle(const struct io_stream *stream)
{
    return stream->converter && stream->converter->kind == DATAREP_USER &&
           !stream->type->is_permanent;
}

int io_stream_open(struct io_stream *stream, const struct datarep *datarep, bool is_write,
                   const void *base, int64_t count, struct datatype *type)
{
    stream->buffer = buffer_make(base, count, type);
    stream->size = stream->buffer.bytes;
    stream->is_write = is_write;
    stream->base = (void *)base;
    stream->type = object_retain(type);
    bool needs_conversion =
        datarep->kind == DATAREP_EXTERNAL32 || get_conversion_callback(datarep, is_write).function;
    if (!needs_conversion || stream->size == 0)
        return MPI_SUCCESS;

    struct datarep_size element;
    TRY(datarep_measure(datarep, type, 0, type->size, INT64_MAX, &element));
    if (multiply_overflows(count, element.file_bytes, &stream->size))
        return error_new(MPI_ERR_COUNT, "the size of %lld elements in the file overflows 64 bits",
                         (long long)count);
    stream->converter = datarep;
    stream->element_size = element.file_bytes;
    if (needs_type_handle(stream))
        object_publish(type);
    return MPI_SUCCESS;
}

/* Converts the start of the current chunk, to or from the staging buffer. */
static int convert_chunk(struct io_stream *stream, const struct datarep_size *part)
{
    const struct datarep *converter = stream->converter;
    int64_t offset = stream->chunk_start.native_bytes;
    void *staging = stream->staging.data;
    if (converter->kind == DATAREP_EXTERNAL32)
        return stream->is_write ? external32_write(&stream->buffer, stream->type, offset,
                                                   part->native_bytes, staging)
                                : external32_read(&stream->buffer, stream->type, offset,
                                                  part->native_bytes, staging);
    struct callback callback = get_conversion_callback(converter, stream->is_write);
    int code = callback.abi->convert(callback.function, stream->base,
                                     object_get_handle(stream->type), part->basic_count, staging,
                                     stream->chunk_start.basic_count, converter->state);
    if (code == MPI_SUCCESS)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_CONVERSION, "the %s function of \"%s\" returned %d",
                     stream->is_write ? "write" : "read", converter->name, code);
}

static int begin_chunk(struct io_stream *stream)
{
    const struct datatype *type = stream->type;
    struct datarep_size *chunk_start = &stream->chunk_start, *chunk = &stream->chunk;
    chunk_start->basic_count += chunk->basic_count;
    chunk_start->native_bytes += chunk->native_bytes;
    chunk_start->file_bytes += chunk->file_bytes;
    int64_t total_basic_count = stream->buffer.bytes / type->size * type->basic_count;
    int64_t end = signature_convert(
        type, min64(chunk_start->basic_count + CHUNK_BASIC_COUNT, total_basic_count),
        UNIT_BASIC_ELEMENTS, UNIT_BYTES);
    TRY(datarep_measure(stream->converter, type, chunk_start->native_bytes,
                        end - chunk_start->native_bytes, INT64_MAX, chunk));
    byte_buffer_reserve(&stream->staging, chunk->file_bytes);
    return stream->is_write ? convert_chunk(stream, chunk) : MPI_SUCCESS;
}

static int copy_converted(struct io_stream *stream, int64_t position, int64_t bytes, char *memory)
{
    while (bytes > 0) {
        if (position == stream->chunk_start.file_bytes + stream->chunk.file_bytes)
            TRY(begin_chunk(stream));
        int64_t chunk_offset = position - stream->chunk_start.file_bytes;
        int64_t length = min64(bytes, stream->chunk.file_bytes - chunk_offset);
        char *staged = stream->staging.data + chunk_offset;
        copy_bytes(stream->is_write ? memory : staged, stream->is_write ? staged : memory,
                   (size_t)length);
        if (!stream->is_write && chunk_offset + length == stream->chunk.file_bytes)
            TRY(convert_chunk(stream, &stream->chunk));
        position += length;
        memory += length;
        bytes -= length;
    }
    return MPI_SUCCESS;
}

int io_stream_copy(struct io_stream *stream, int64_t position, int64_t bytes, char *memory)
{
    if (stream->converter)
        return copy_converted(stream, position, bytes, memory);
    return stream->is_write ? buffer_pack(&stream->buffer, position, bytes, memory)
                            : buffer_unpack(&stream->buffer, position, bytes, memory);
}

/* A read that ended inside a chunk still converts the complete basic types. */
static int convert_partial_chunk(struct io_stream *stream, int64_t transferred_bytes)
{
    int64_t partial_bytes = transferred_bytes - stream->chunk_start.file_bytes;
    if (stream->is_write || partial_bytes <= 0 || partial_bytes == stream->chunk.file_bytes)
        return MPI_SUCCESS;
    struct datarep_size part;
    TRY(datarep_measure(stream->converter, stream->type, stream->chunk_start.native_bytes,
                        stream->chunk.native_bytes, partial_bytes, &part));
    return part.basic_count > 0 ? convert_chunk(stream, &part) : MPI_SUCCESS;
}

static int finish_converting(struct io_stream *stream, int64_t transferred_bytes,
                             int64_t *native_bytes)
{
    struct datarep_size last;
    *native_bytes = 0;
    TRY(convert_partial_chunk(stream, transferred_bytes));
    TRY(datarep_measure(stream->converter, stream->type, 0, stream->type->size,
                        transferred_bytes % stream->element_size, &last));
    *native_bytes =
        transferred_bytes / stream->element_size * stream->type->size + last.native_bytes;
    return MPI_SUCCESS;
}

int io_stream_close(struct io_stream *stream, int64_t transferred_bytes, int64_t *native_bytes)
{
    *native_bytes = transferred_bytes;
    int error = stream->converter ? finish_converting(stream, transferred_bytes, native_bytes)
                                  : MPI_SUCCESS;
    free(stream->staging.data);
    if (needs_type_handle(stream))
        datatype_free(stream->type);
    else
        object_release(stream->type);
    return error;
}
