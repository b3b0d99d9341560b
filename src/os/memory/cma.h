/* Cross-memory attach (CMA): copies from and to process `pid`. Containers often forbid them. */
#pragma once

#include "util/compiler.h"

struct cma_iovec {
    void *base;
    size_t length;
};

/* `count` is at most 1,024, and the `remote` lengths must sum to that of `local_range`. Returns
 * false if the kernel rejects the copy. */
bool cma_copy_iovecs(int pid, bool is_write, const struct cma_iovec *remote, int count,
                     struct cma_iovec local_range);

static inline bool cma_copy(int pid, bool is_write, uint64_t remote, char *local, int64_t bytes)
{
    enum { CHUNK_BYTES = 16 * MiB }; /* Linux limits a call to 2 GiB, and Wine buffers it */
    for (int64_t offset = 0; offset < bytes; offset += CHUNK_BYTES) {
        struct cma_iovec range = {(char *)(uintptr_t)(remote + offset),
                                  min64(CHUNK_BYTES, bytes - offset)};
        if (!cma_copy_iovecs(pid, is_write, &range, 1,
                             (struct cma_iovec){local + offset, range.length}))
            return false;
    }
    return true;
}

static inline bool cma_read(int pid, uint64_t source, void *destination, int64_t bytes)
{
    return cma_copy(pid, false, source, destination, bytes);
}

static inline bool cma_write(int pid, uint64_t destination, const void *source, int64_t bytes)
{
    return cma_copy(pid, true, destination, (char *)source, bytes);
}
