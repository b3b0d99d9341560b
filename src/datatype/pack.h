/* The bodies of MPI_Pack, MPI_Unpack, MPI_Pack_size and their _external forms, and the external32
 * conversions. The native representation is the packed stream itself. */
#pragma once

#include "datatype/buffer.h"

/* `datarep` is NULL for the native representation. */
int datatype_get_pack_size(const char *datarep, int64_t count, const struct datatype *type,
                           int64_t *size);
int datatype_pack(const char *datarep, const void *source, int64_t count, struct datatype *type,
                  void *packed, int64_t size, int64_t *position);
int datatype_unpack(const char *datarep, const void *packed, int64_t size, int64_t *position,
                    void *destination, int64_t count, struct datatype *type);

/* Convert a range of a buffer's packed stream, aligned to basic elements, to and from external32.
 * `type` is the datatype that `buffer` was made with. */
int external32_write(const struct buffer *buffer, const struct datatype *type, int64_t offset,
                     int64_t bytes, void *external);
int external32_read(const struct buffer *buffer, const struct datatype *type, int64_t offset,
                    int64_t bytes, const void *external);
