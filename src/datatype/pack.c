#include "datatype/pack.h"

#include "util/numeric.h"

#include <stdlib.h>

int datatype_get_pack_size(const char *datarep, int64_t count, const struct datatype *type,
                           int64_t *size)
{
    if (datarep && strcmp(datarep, "external32") != 0)
        return error_new(MPI_ERR_UNSUPPORTED_DATAREP, "datarep is \"%s\", expected \"external32\"",
                         datarep);
    if (multiply_overflows(count, datarep ? type->external_size : type->size, size))
        return error_new(MPI_ERR_VALUE_TOO_LARGE, "the size of %lld elements overflows 64 bits",
                         (long long)count);
    return MPI_SUCCESS;
}

ALWAYS_INLINE int copy_packed(const char *datarep, const struct buffer *buffer,
                              struct datatype *type, char *packed_address, bool is_pack)
{
    if (datarep)
        return is_pack ? external32_write(buffer, type, 0, buffer->bytes, packed_address)
                       : external32_read(buffer, type, 0, buffer->bytes, packed_address);
    return is_pack ? buffer_pack(buffer, 0, buffer->bytes, packed_address)
                   : buffer_unpack(buffer, 0, buffer->bytes, packed_address);
}

/* For a packed buffer in GPU memory. external32 conversions run on the host. */
static COLD int copy_packed_on_gpu(const char *datarep, const struct buffer *buffer,
                                   struct datatype *type, char *packed_address, int64_t bytes,
                                   bool is_pack)
{
    struct buffer packed = buffer_make(packed_address, bytes, datatype_get_predefined(MPI_BYTE));
    if (!datarep)
        return buffer_copy(is_pack ? &packed : buffer, is_pack ? buffer : &packed, bytes);
    char *copy = malloc(bytes);
    int error = !copy     ? error_no_memory(bytes, "a copy of the packed data")
                : is_pack ? MPI_SUCCESS
                          : buffer_pack(&packed, 0, bytes, copy);
    if (!error)
        error = copy_packed(datarep, buffer, type, copy, is_pack);
    if (!error && is_pack)
        error = buffer_unpack(&packed, 0, bytes, copy);
    free(copy);
    return error;
}

/* Copies the elements to or from `*position` in `packed`, and advances `*position`. */
ALWAYS_INLINE int pack_or_unpack(const char *datarep, const void *base, int64_t count,
                                 struct datatype *type, const void *packed, int64_t size,
                                 int64_t *position, bool is_pack)
{
    int64_t bytes = 0;
    TRY(datatype_get_pack_size(datarep, count, type, &bytes));
    if (*position < 0 || *position > size)
        return error_new(MPI_ERR_ARG, "position %lld is outside the packed buffer of %lld bytes",
                         (long long)*position, (long long)size);
    if (bytes > size - *position)
        return error_new(MPI_ERR_TRUNCATE,
                         "the data needs %lld bytes, but the packed buffer has %lld after position",
                         (long long)bytes, (long long)(size - *position));
    if (bytes == 0)
        return MPI_SUCCESS;
    if (!packed)
        return error_new(MPI_ERR_BUFFER, "the packed buffer is a null pointer");
    char *packed_address = (char *)packed + *position;
    if (sanitizer_is_present())
        sanitizer_check_access((uintptr_t)packed_address, (size_t)bytes, is_pack);
    struct buffer buffer = buffer_make(base, count, type);
    TRY(gpu_may_be_in_use() && gpu_find_by_address(packed_address)
            ? copy_packed_on_gpu(datarep, &buffer, type, packed_address, bytes, is_pack)
            : copy_packed(datarep, &buffer, type, packed_address, is_pack));
    *position += bytes;
    return MPI_SUCCESS;
}

int datatype_pack(const char *datarep, const void *source, int64_t count, struct datatype *type,
                  void *packed, int64_t size, int64_t *position)
{
    return pack_or_unpack(datarep, source, count, type, packed, size, position, true);
}

int datatype_unpack(const char *datarep, const void *packed, int64_t size, int64_t *position,
                    void *destination, int64_t count, struct datatype *type)
{
    return pack_or_unpack(datarep, destination, count, type, packed, size, position, false);
}
