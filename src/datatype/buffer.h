/* A buffer describes user memory as the byte stream that packing it would produce. An offset into
 * that packed stream is the only state that a transfer needs in order to resume. A buffer owns
 * neither its memory nor its datatype. */
#pragma once

#include "cpu/copy.h"
#include "datatype/datatype.h"
#include "gpu/gpu.h"
#include "os/memory/sanitizer.h"

/* The size of a staging buffer that fits on the stack and in the L1 cache. */
enum { STAGING_BYTES = 8 * KiB };

struct buffer {
    char *base;
    int64_t bytes;
    struct datatype *layout; /* NULL for contiguous host memory, which any layer may copy */
    struct gpu *gpu;         /* NULL if all the data is in host memory */
};

static inline bool buffer_is_host_contiguous(const struct buffer *buffer)
{
    return !buffer->layout;
}

/* Returns true if the data is contiguous from `base`, in host or GPU memory. */
static inline bool buffer_is_contiguous(const struct buffer *buffer)
{
    return !buffer->layout || buffer->layout->is_contiguous;
}

/* For the library's own host memory. */
static inline struct buffer buffer_from_bytes(const void *base, int64_t bytes)
{
    return (struct buffer){(char *)base, bytes, NULL, NULL};
}

/* Like buffer_make(), for memory that is known to be host memory or belongs to another process. */
ALWAYS_INLINE struct buffer buffer_make_host(const void *base, int64_t count, struct datatype *type)
{
    if (likely(type->is_contiguous) || (count == 1 && type->dataloop.kind == DATALOOP_CONTIGUOUS))
        return buffer_from_bytes((char *)((uintptr_t)base + type->true_lower_bound),
                                 count * type->size);
    return (struct buffer){(char *)base, count * type->size, type, NULL};
}

/* Whether user memory must be accessed through buffer_pack_slow_path and buffer_unpack_slow_path
 * only, because it may be on a GPU or because AddressSanitizer must see each access. */
ALWAYS_INLINE bool buffers_need_inspection(void)
{
    return gpu_may_be_in_use() || sanitizer_is_present();
}

COLD struct buffer buffer_make_with_gpu_lookup(const void *base, int64_t count,
                                               struct datatype *type);

/* The bindings have checked that the size does not overflow. The buffer does not retain `type`. */
ALWAYS_INLINE struct buffer buffer_make(const void *base, int64_t count, struct datatype *type)
{
    return buffers_need_inspection() ? buffer_make_with_gpu_lookup(base, count, type)
                                     : buffer_make_host(base, count, type);
}

/* Prefetches the start of some packed data in one burst. It is often in another core's cache, from
 * which a loop with work between its loads would fetch only a few lines at a time. */
static inline void prefetch_packed_data(const char *stream, int64_t bytes)
{
    for (int64_t remaining = min64(bytes, 16 * KiB); remaining > 0;
         remaining -= CACHE_LINE, stream += CACHE_LINE)
        __builtin_prefetch(stream);
}

/* Has AddressSanitizer check an access to `bytes` of the stream of `buffer` from `offset` on. */
COLD void buffer_check_access(const struct buffer *buffer, int64_t offset, int64_t bytes,
                              bool is_write);

/* The copies below can fail only for a buffer with a `gpu`. The packed side is in host memory. */
int buffer_pack_slow_path(const struct buffer *buffer, int64_t offset, int64_t bytes,
                          void *destination);
int buffer_unpack_slow_path(const struct buffer *buffer, int64_t offset, int64_t bytes,
                            const void *source);

/* Copies `bytes` of the packed stream from `offset`, which need not be an element boundary. */
ALWAYS_INLINE int buffer_pack(const struct buffer *buffer, int64_t offset, int64_t bytes,
                              void *destination)
{
    if (unlikely(!buffer_is_host_contiguous(buffer)))
        return buffer_pack_slow_path(buffer, offset, bytes, destination);
    copy_bytes(destination, buffer->base + offset, bytes);
    return MPI_SUCCESS;
}

ALWAYS_INLINE int buffer_unpack(const struct buffer *buffer, int64_t offset, int64_t bytes,
                                const void *source)
{
    if (unlikely(!buffer_is_host_contiguous(buffer)))
        return buffer_unpack_slow_path(buffer, offset, bytes, source);
    copy_bytes(buffer->base + offset, source, bytes);
    return MPI_SUCCESS;
}

/* Copies the first `bytes` of the packed stream of `source` into `destination`. */
int buffer_copy(const struct buffer *destination, const struct buffer *source, int64_t bytes);
