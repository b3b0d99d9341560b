/* Dataloops describe where the bytes of a packed stream lie in memory, with contiguous and regular
 * parts merged. They are immutable once built and share their children, so their size is
 * proportional to the type's description. */
#pragma once

#include "util/compiler.h"

enum dataloop_kind { DATALOOP_CONTIGUOUS, DATALOOP_REPEAT, DATALOOP_LIST, DATALOOP_SEQUENCE };

/* A dataloop with at most this many segments is cheaper to flatten than to interpret. */
enum { FLATTEN_SEGMENT_LIMIT = 8 };

/* A segment of a list. It ends at the next entry's `start`; the last entry is only a sentinel. */
struct dataloop_entry {
    int64_t displacement, start;
};

/* Displacements within a dataloop are relative to its first packed byte, at
 * `first_displacement`. */
struct dataloop {
    enum dataloop_kind kind;
    int64_t first_displacement, size;
    int64_t max_segment_count;
    int64_t count; /* of repetitions, entries or parts */
    union {
        struct {
            int64_t stride, block_bytes;  /* of a repetition: in memory, and packed */
            const struct dataloop *child; /* NULL if a repetition is one segment */
        };
        struct {
            int64_t min_length, max_length;
            const struct dataloop_entry *entries;
        };
        const struct dataloop_part *parts;
    };
};

struct dataloop_part {
    int64_t start; /* offset in the packed stream */
    struct dataloop dataloop;
};

struct datatype_segment {
    int64_t displacement, length;
};

/* A region allocator: all its memory is freed at once. */
struct datatype_storage {
    char *inline_bytes; /* provided by the owner, and used first */
    size_t inline_bytes_left;
    struct datatype_storage_block *blocks;
};

void *datatype_storage_add_block(struct datatype_storage *storage, size_t bytes);
void datatype_storage_free(struct datatype_storage *storage);

/* `bytes` is a multiple of 8. Returns NULL if there is no memory. */
static inline void *datatype_storage_allocate(struct datatype_storage *storage, size_t bytes)
{
    if (!storage->inline_bytes || bytes > storage->inline_bytes_left)
        return datatype_storage_add_block(storage, bytes);
    storage->inline_bytes_left -= bytes;
    return storage->inline_bytes + storage->inline_bytes_left;
}

static inline struct dataloop dataloop_make_contiguous(int64_t first, int64_t size)
{
    return (struct dataloop){.kind = DATALOOP_CONTIGUOUS,
                             .first_displacement = first,
                             .size = size,
                             .max_segment_count = size > 0};
}

/* Returns `count` repetitions of `child`, which must outlive the result. */
static inline struct dataloop dataloop_make_repeat(const struct dataloop *child, int64_t count,
                                                   int64_t stride)
{
    return (struct dataloop){.kind = DATALOOP_REPEAT,
                             .first_displacement = child->first_displacement,
                             .size = count * child->size,
                             .max_segment_count = count * child->max_segment_count,
                             .count = count,
                             .stride = stride,
                             .block_bytes = child->size,
                             .child = child->kind == DATALOOP_CONTIGUOUS ? NULL : child};
}

/* The functions that build dataloops return false if out of memory. The caller has checked that
 * sizes and displacements do not overflow. */
bool dataloop_repeat(struct dataloop *dataloop, int64_t count, int64_t stride,
                     struct datatype_storage *storage);

/* Concatenates dataloops in packed order. Initialize `storage` and zero the other fields. */
struct dataloop_builder {
    struct datatype_storage *storage;
    struct dataloop_entry *entries; /* the segments added since the last part */
    struct dataloop_part *parts;
    int64_t entry_count, entry_capacity, part_count, part_capacity;
    int64_t size, segment_end;
};

bool dataloop_builder_add(struct dataloop_builder *builder, const struct dataloop *dataloop);

/* Must be called even after a failure. */
bool dataloop_builder_finish(struct dataloop_builder *builder, struct dataloop *result);

/* Return the entry of a list, or the part of a sequence, that contains packed byte `offset`. */
const struct dataloop_entry *dataloop_find_entry(const struct dataloop *list, int64_t offset);
const struct dataloop_part *dataloop_find_part(const struct dataloop *sequence, int64_t offset);

/* Flattens `bytes` of the packed stream, starting at `offset`, into at most `capacity` segments.
 * Returns the segment count. */
int dataloop_get_segments(const struct dataloop *dataloop, int64_t offset, int64_t bytes,
                          struct datatype_segment *segments, int capacity);
