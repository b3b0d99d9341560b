#include "datatype/dataloop.h"

#include "util/numeric.h"

#include <stdlib.h>
#include <string.h>

struct datatype_storage_block {
    struct datatype_storage_block *next;
    int64_t memory[];
};

void *datatype_storage_add_block(struct datatype_storage *storage, size_t bytes)
{
    struct datatype_storage_block *block = malloc(sizeof *block + bytes);
    if (!block)
        return NULL;
    block->next = storage->blocks;
    storage->blocks = block;
    return block->memory;
}

void datatype_storage_free(struct datatype_storage *storage)
{
    while (storage->blocks) {
        struct datatype_storage_block *block = storage->blocks;
        storage->blocks = block->next;
        free(block);
    }
}

static void *copy_to_storage(struct datatype_storage *storage, const void *source, size_t bytes)
{
    void *copy = datatype_storage_allocate(storage, bytes);
    return copy ? memcpy(copy, source, bytes) : NULL;
}

static bool can_extend_repeat(const struct dataloop *dataloop, int64_t stride)
{
    int64_t next;
    return dataloop->kind == DATALOOP_REPEAT &&
           !multiply_overflows(dataloop->count, dataloop->stride, &next) && next == stride;
}

bool dataloop_repeat(struct dataloop *dataloop, int64_t count, int64_t stride,
                     struct datatype_storage *storage)
{
    if (count == 0 || dataloop->size == 0) {
        *dataloop = dataloop_make_contiguous(0, 0);
    } else if (count == 1 || (dataloop->kind == DATALOOP_CONTIGUOUS && stride == dataloop->size)) {
        dataloop->size *= count;
    } else if (can_extend_repeat(dataloop, stride)) {
        dataloop->size *= count;
        dataloop->max_segment_count *= count;
        dataloop->count *= count;
    } else {
        const struct dataloop *child = dataloop->kind == DATALOOP_CONTIGUOUS
                                           ? dataloop
                                           : copy_to_storage(storage, dataloop, sizeof *dataloop);
        if (!child)
            return false;
        *dataloop = dataloop_make_repeat(child, count, stride);
    }
    return true;
}

/* Unlike ARRAY_RESERVE, fails by returning NULL, since the application controls `count`. */
static void *grow_array(void *array, int64_t count, int64_t *capacity, size_t item_size)
{
    if (count <= *capacity)
        return array;
    int64_t new_capacity = 2 * count + FLATTEN_SEGMENT_LIMIT;
    array = realloc(array, (size_t)new_capacity * item_size);
    if (array)
        *capacity = new_capacity;
    return array;
}

static bool add_segment(struct dataloop_builder *builder, int64_t displacement, int64_t length)
{
    if (builder->entry_count == 0 || displacement != builder->segment_end) {
        /* Reserve one more entry for the sentinel. */
        struct dataloop_entry *entries = grow_array(builder->entries, builder->entry_count + 2,
                                                    &builder->entry_capacity, sizeof *entries);
        if (!entries)
            return false;
        builder->entries = entries;
        entries[builder->entry_count++] = (struct dataloop_entry){displacement, builder->size};
    }
    builder->size += length;
    builder->segment_end = displacement + length;
    return true;
}

/* Converts the one or more pending segments into the simplest dataloop. */
static bool build_from_segments(struct dataloop_builder *builder, struct dataloop *dataloop)
{
    struct dataloop_entry *entries = builder->entries, origin = entries[0];
    int64_t count = builder->entry_count, min_length = INT64_MAX, max_length = 0;
    bool evenly_spaced = true;
    builder->entry_count = 0;
    entries[0] = (struct dataloop_entry){0, 0};
    entries[count] = (struct dataloop_entry){origin.displacement, builder->size};
    for (int64_t i = 1; i <= count; i++) {
        entries[i].displacement -= origin.displacement;
        entries[i].start -= origin.start;
        min_length = min64(min_length, entries[i].start - entries[i - 1].start);
        max_length = max64(max_length, entries[i].start - entries[i - 1].start);
        evenly_spaced &= i == count || entries[i].displacement - entries[i - 1].displacement ==
                                           entries[1].displacement;
    }
    if (min_length == max_length && evenly_spaced) {
        *dataloop = dataloop_make_contiguous(origin.displacement, min_length);
        return dataloop_repeat(dataloop, count, entries[1].displacement, builder->storage);
    }
    *dataloop =
        (struct dataloop){.kind = DATALOOP_LIST,
                          .first_displacement = origin.displacement,
                          .size = entries[count].start,
                          .max_segment_count = count,
                          .count = count,
                          .min_length = min_length,
                          .max_length = max_length,
                          .entries = copy_to_storage(builder->storage, entries,
                                                     (size_t)(count + 1) * sizeof *entries)};
    return dataloop->entries;
}

/* `builder->size` must already include the bytes of `dataloop`. */
static bool add_part(struct dataloop_builder *builder, const struct dataloop *dataloop)
{
    struct dataloop_part *parts =
        grow_array(builder->parts, builder->part_count + 1, &builder->part_capacity, sizeof *parts);
    if (!parts)
        return false;
    builder->parts = parts;
    parts[builder->part_count++] =
        (struct dataloop_part){builder->size - dataloop->size, *dataloop};
    return true;
}

static bool flush_segments(struct dataloop_builder *builder)
{
    struct dataloop list;
    return builder->entry_count == 0 ||
           (build_from_segments(builder, &list) && add_part(builder, &list));
}

bool dataloop_builder_add(struct dataloop_builder *builder, const struct dataloop *dataloop)
{
    if (dataloop->kind == DATALOOP_CONTIGUOUS)
        return dataloop->size == 0 ||
               add_segment(builder, dataloop->first_displacement, dataloop->size);
    if (dataloop->max_segment_count > FLATTEN_SEGMENT_LIMIT) {
        if (!flush_segments(builder))
            return false;
        builder->size += dataloop->size;
        return add_part(builder, dataloop);
    }
    struct datatype_segment segments[FLATTEN_SEGMENT_LIMIT];
    int count = dataloop_get_segments(dataloop, 0, dataloop->size, segments, FLATTEN_SEGMENT_LIMIT);
    for (int i = 0; i < count; i++)
        if (!add_segment(builder, segments[i].displacement, segments[i].length))
            return false;
    return true;
}

static bool build_from_parts(struct dataloop_builder *builder, struct dataloop *dataloop)
{
    struct dataloop_part *parts = builder->parts;
    int64_t count = builder->part_count;
    if (count < 2) {
        *dataloop = count ? parts->dataloop : dataloop_make_contiguous(0, 0);
        return true;
    }
    *dataloop = (struct dataloop){.kind = DATALOOP_SEQUENCE,
                                  .first_displacement = parts->dataloop.first_displacement,
                                  .size = builder->size,
                                  .count = count};
    for (int64_t i = 0; i < count; i++) {
        parts[i].dataloop.first_displacement -= dataloop->first_displacement;
        dataloop->max_segment_count += parts[i].dataloop.max_segment_count;
    }
    dataloop->parts = copy_to_storage(builder->storage, parts, (size_t)count * sizeof *parts);
    return dataloop->parts;
}

bool dataloop_builder_finish(struct dataloop_builder *builder, struct dataloop *result)
{
    bool is_built = builder->entry_count && !builder->part_count
                        ? build_from_segments(builder, result)
                        : flush_segments(builder) && build_from_parts(builder, result);
    free(builder->entries);
    free(builder->parts);
    return is_built;
}

/* Returns the index of the last of `count` ascending `starts`, `step` bytes apart, that is at most
 * `offset`. The binary search is branch-free, so it is never mispredicted. */
ALWAYS_INLINE int64_t find_start(const int64_t *starts, size_t step, int64_t count, int64_t offset)
{
    int64_t index = 0;
    for (int64_t half; offset > 0 && (half = count / 2) > 0; count -= half) {
        int64_t start = *(const int64_t *)((const char *)starts + (size_t)(index + half) * step);
        index += start <= offset ? half : 0;
    }
    return index;
}

const struct dataloop_entry *dataloop_find_entry(const struct dataloop *list, int64_t offset)
{
    const struct dataloop_entry *entries = list->entries;
    return entries + find_start(&entries->start, sizeof *entries, list->count, offset);
}

const struct dataloop_part *dataloop_find_part(const struct dataloop *sequence, int64_t offset)
{
    const struct dataloop_part *parts = sequence->parts;
    return parts + find_start(&parts->start, sizeof *parts, sequence->count, offset);
}

struct segment_list {
    struct datatype_segment *segments;
    int count, capacity;
};

/* These return false once `output` is full. */
static bool append_segment(struct segment_list *output, int64_t displacement, int64_t length)
{
    struct datatype_segment *next = output->segments + output->count;
    if (output->count > 0 && next[-1].displacement + next[-1].length == displacement) {
        next[-1].length += length;
        return true;
    }
    if (output->count == output->capacity)
        return false;
    *next = (struct datatype_segment){displacement, length};
    output->count++;
    return true;
}

static bool append_range(struct segment_list *output, const struct dataloop *dataloop, int64_t base,
                         int64_t offset, int64_t end)
{
    if (!dataloop || dataloop->kind == DATALOOP_CONTIGUOUS)
        return append_segment(output, base + offset, end - offset);
    int64_t index = dataloop->kind == DATALOOP_REPEAT ? offset / dataloop->block_bytes
                    : dataloop->kind == DATALOOP_LIST
                        ? dataloop_find_entry(dataloop, offset) - dataloop->entries
                        : dataloop_find_part(dataloop, offset) - dataloop->parts;
    for (int64_t start, size, displacement; offset < end; offset = start + size, index++) {
        const struct dataloop *inner = NULL;
        if (dataloop->kind == DATALOOP_REPEAT) {
            inner = dataloop->child;
            start = index * dataloop->block_bytes;
            size = dataloop->block_bytes;
            displacement = index * dataloop->stride;
        } else if (dataloop->kind == DATALOOP_LIST) {
            start = dataloop->entries[index].start;
            size = dataloop->entries[index + 1].start - start;
            displacement = dataloop->entries[index].displacement;
        } else {
            inner = &dataloop->parts[index].dataloop;
            start = dataloop->parts[index].start;
            size = inner->size;
            displacement = inner->first_displacement;
        }
        if (!append_range(output, inner, base + displacement, offset - start,
                          min64(size, end - start)))
            return false;
    }
    return true;
}

int dataloop_get_segments(const struct dataloop *dataloop, int64_t offset, int64_t bytes,
                          struct datatype_segment *segments, int capacity)
{
    struct segment_list output = {segments, 0, capacity};
    if (bytes > 0)
        append_range(&output, dataloop, dataloop->first_displacement, offset, offset + bytes);
    return output.count;
}
