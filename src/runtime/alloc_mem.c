#include "core/cvar.h"
#include "os/memory/shm_segment.h"
#include "os/process/self.h"
#include "os/thread/lock_guard.h"
#include "runtime/api.h"
#include "util/hash_table.h"

#include <inttypes.h>
#include <stdlib.h>

/* Blocks are in a hash table, so that freeing any other address returns an error instead of
 * crashing. */
struct alloc_mem_block {
    struct hash_entry entry; /* keyed by the user's address */
    void *allocation;
};

static struct lock lock;
static struct hash_table blocks;

static void free_block(struct hash_entry *entry)
{
    free(((struct alloc_mem_block *)entry)->allocation);
    free(entry);
}

int alloc_mem_allocate(int64_t size, struct info *hints, void *base)
{
    if (size < 0)
        return error_new(MPI_ERR_ARG, "size is %" PRId64 ", expected at least 0", size);
    int64_t alignment = info_get_int64(hints, "mpi_minimum_memory_alignment", 1);
    if (alignment <= 0 || (alignment & (alignment - 1)))
        return error_new(MPI_ERR_INFO_VALUE,
                         "mpi_minimum_memory_alignment is %" PRId64 ", expected a power of two",
                         alignment);
    if (size >= CVAR_VALUE(alloc_mem_check_bytes) && memory_get_available_bytes(size) < size)
        return error_no_memory(size, "the block, which exceeds the cgroup's memory limit");
    size_t effective_alignment = (size_t)max64(alignment, CACHE_LINE);
    char *allocation = malloc((size_t)size + effective_alignment);
    if (!allocation)
        return error_no_memory(size, "the block");
    *(void **)base = allocation + (-(uintptr_t)allocation & (effective_alignment - 1));
    struct alloc_mem_block *block = allocate(1, sizeof *block);
    *block = (struct alloc_mem_block){{.key = (uintptr_t) * (void **)base}, allocation};
    LOCK_GUARD(&lock);
    hash_table_add(&blocks, &block->entry);
    return MPI_SUCCESS;
}

int alloc_mem_free(void *base)
{
    if (!base)
        return MPI_SUCCESS;
    lock_acquire(&lock);
    struct hash_entry *entry = hash_table_find(&blocks, (uintptr_t)base);
    if (entry)
        hash_table_remove(&blocks, entry);
    lock_release(&lock);
    if (!entry)
        return error_new(MPI_ERR_BASE, "base is %p, expected a live block from MPI_Alloc_mem",
                         base);
    free_block(entry);
    return MPI_SUCCESS;
}

int64_t alloc_mem_get_block_count(void)
{
    LOCK_GUARD(&lock);
    return (int64_t)blocks.count;
}

void alloc_mem_reclaim(void)
{
    if (self_is_single_threaded())
        hash_table_clear(&blocks, free_block);
}
