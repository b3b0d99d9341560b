/* The shared-memory heap: blocks that other processes on this host can map, used by collectives,
 * windows and files. Blocks are allocated from regions of the job's shared-memory segment, so a
 * small allocation needs no system call. All functions are thread-safe. */
#pragma once

#include "util/compiler.h"

/* Identifies a block to its owner's peers. Never 0. */
typedef uint64_t shm_offset_t;

/* Returns a zeroed block aligned to CACHE_LINE_PAIR and sets `*offset`, or returns NULL if the
 * kernel provides no memory. With `should_commit` the pages are committed now; otherwise a large
 * block's pages are committed on first touch. */
void *shm_heap_allocate(int64_t bytes, bool should_commit, shm_offset_t *offset);

/* Frees a block once no peer will access it again. Only the owner may call this; `bytes` is the
 * size that it allocated. */
void shm_heap_free(shm_offset_t offset, int64_t bytes);

/* Freeing a large block replaces its pages. So each peer that may have passed the block to a
 * network library calls this after its last access, with the size that the owner allocated. */
void shm_heap_invalidate(int peer, shm_offset_t offset, int64_t bytes);

/* Returns the pages of a block of `peer` that no process will touch again, ahead of its free. */
void shm_heap_discard(int peer, shm_offset_t offset, int64_t bytes);

/* Blocks that peers may still use, and the condition for freeing them. */
struct shm_heap_deferred_free {
    shm_offset_t counter; /* of an atomic_int, which may be in one of the blocks */
    int final_count;
    struct shm_heap_block {
        shm_offset_t offset; /* 0 if unused */
        int64_t bytes;
    } blocks[3];
};

/* The owner frees the blocks once the counter equals `final_count`. It checks whenever it allocates
 * or finalizes, also in a later session. Peers must update the counter with release ordering. */
void shm_heap_defer_free(const struct shm_heap_deferred_free *deferred);

/* Returns the local address of the block that `peer` owns at `offset`, or NULL if it cannot be
 * mapped. The address is valid until this process finalizes MPI or detaches `peer`, even if the
 * owner finalizes first without freeing the block. */
void *shm_heap_map(int peer, shm_offset_t offset);

/* Unmaps and frees a dynamic peer's list of `regions`. */
struct shm_heap_region;
void shm_heap_unmap_regions(struct shm_heap_region **regions);

/* Unmaps everything. The free lists last until shm_heap_unload(), for a later session. */
void shm_heap_finalize(void);
void shm_heap_unload(void);
