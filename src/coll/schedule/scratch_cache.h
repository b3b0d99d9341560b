/* Scratch and staging memory for collectives. Freed blocks are cached, up to
 * TUTTI_COLL_SCRATCH_CACHE_BYTES, because free() would return them to the kernel and the next call
 * would fault their pages in again. Thread-safe; the lock is a leaf. */
#pragma once

#include <stdint.h>

/* Returns uninitialized memory, aligned as by malloc(), or NULL. */
char *scratch_allocate(int64_t bytes);
void scratch_free(char *memory);

/* Frees the least recently used blocks until at most `max_bytes` are cached. */
void scratch_cache_trim(int64_t max_bytes);
