#include "coll/schedule/scratch_cache.h"

#include "core/cvar.h"
#include "os/thread/lock.h"
#include "util/list.h"

#include <stdlib.h>

enum { MIN_CACHED_BYTES = 4 * KiB }; /* malloc() itself reuses smaller blocks */

struct scratch_block {
    struct list node;
    int64_t capacity;
    alignas(max_align_t) char data[];
};

static struct lock lock;
static struct list free_blocks = {&free_blocks, &free_blocks}; /* the most recently used first */
static int64_t cached_bytes;

static struct scratch_block *remove_block(struct list *node)
{
    struct scratch_block *block = CONTAINER_OF(node, struct scratch_block, node);
    list_remove(node);
    cached_bytes -= block->capacity;
    return block;
}

static struct scratch_block *take_cached_block(int64_t bytes)
{
    struct scratch_block *block = NULL;
    lock_acquire(&lock);
    for (struct list *node = free_blocks.next; !block && node != &free_blocks; node = node->next) {
        int64_t capacity = CONTAINER_OF(node, struct scratch_block, node)->capacity;
        if (capacity >= bytes && capacity / 2 <= bytes)
            block = remove_block(node);
    }
    lock_release(&lock);
    return block;
}

char *scratch_allocate(int64_t bytes)
{
    struct scratch_block *block = bytes >= MIN_CACHED_BYTES ? take_cached_block(bytes) : NULL;
    if (block)
        return block->data;
    if (!(block = malloc(sizeof *block + bytes))) {
        scratch_cache_trim(0);
        if (!(block = malloc(sizeof *block + bytes)))
            return NULL;
    }
    block->capacity = bytes;
    return block->data;
}

void scratch_free(char *memory)
{
    struct scratch_block *block = memory ? CONTAINER_OF(memory, struct scratch_block, data) : NULL;
    if (!block || block->capacity < MIN_CACHED_BYTES ||
        block->capacity > CVAR_VALUE(coll_scratch_cache_bytes)) {
        free(block);
        return;
    }
    lock_acquire(&lock);
    list_append(free_blocks.next, &block->node);
    cached_bytes += block->capacity;
    lock_release(&lock);
    scratch_cache_trim(CVAR_VALUE(coll_scratch_cache_bytes));
}

void scratch_cache_trim(int64_t max_bytes)
{
    lock_acquire(&lock);
    while (cached_bytes > max_bytes)
        free(remove_block(free_blocks.previous));
    lock_release(&lock);
}
