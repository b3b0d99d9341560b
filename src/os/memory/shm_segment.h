/* Anonymous shared-memory segments (memfd on Linux). On failure, functions return -1, false or NULL
 * and set errno. */
#pragma once

#include "util/compiler.h"

/* Creates an empty, unnamed, close-on-exec segment, destroyed when its last user closes it. */
int shm_segment_create(void);
void shm_segment_close(int fd);

/* Return an id that is unique on this host; and open the segment that process `pid` holds as `fd`,
 * verifying `segment_id`. */
uint64_t shm_segment_get_id(int fd);
int shm_segment_open(int pid, int fd, uint64_t segment_id);

/* Extends the segment to at least `size` bytes, sparsely. Processes may call it concurrently. */
bool shm_segment_grow(int fd, int64_t size);

/* For a mapped range: commit its pages now, so that no access can fault; or reset it to zeros. */
bool shm_segment_commit(int fd, int64_t offset, int64_t size);
void shm_segment_zero_range(int fd, int64_t offset, int64_t size);

/* Makes the registration caches of RDMA libraries drop a mapped range, whose content is unchanged.
 * They cannot observe shm_segment_zero_range(), so each user of the range must call this. */
void shm_segment_invalidate(void *address, int64_t size);

/* The smaller of this process's limits on file size and address space; INT64_MAX without any. */
int64_t shm_segment_get_size_limit(void);

/* Bytes that can be committed before a memory limit of this process's cgroups causes an OOM kill;
 * INT64_MAX without a limit. Reclaimable memory is counted only if the result would otherwise be
 * below `required_bytes`. It reads several files, so it is too slow for small allocations. */
int64_t memory_get_available_bytes(int64_t required_bytes);

/* Offsets are multiples of MAP_ALIGNMENT, the largest page size that we support. */
enum { MAP_ALIGNMENT = 64 * KiB };
void *shm_segment_map(int fd, int64_t offset, int64_t size);
void shm_segment_unmap(void *address, int64_t size);

/* shm_segment_remap() maps the start of a segment, replacing the mapping at `address` unless that
 * is NULL. shm_segment_replace_with_zeros() replaces a mapping with private zero pages. Other
 * threads may access the range during either call. */
void *shm_segment_remap(void *address, int fd, int64_t size);
void shm_segment_replace_with_zeros(void *address, int64_t size);
