/* Schedule builder: the operations with which algorithms append steps, reserve scratch memory and
 * slots, and choose the segmentation. It only computes: it neither communicates nor locks. */
#pragma once

#include "coll/schedule/schedule.h"

struct builder {
    struct schedule *schedule;
    const struct schedule_key *key;
    const struct node_map *node_map;
    int step_capacity;
    uint32_t choice_bits;
    int next_slot; /* equal on ranks that exchange data */
    int send_counts[COLL_SLOT_COUNT];
};

/* A range of a buffer in the first iteration. The byte counts are as in struct step. */
struct range {
    struct buffer_ref start;
    int64_t bytes, remaining_bytes;
    bool is_overwritten;
};

static inline struct range make_range(int buffer_index, int64_t offset, int64_t bytes)
{
    return (struct range){{offset, buffer_index}, bytes, bytes, false};
}

static inline struct range make_whole_range(int buffer_index)
{
    return make_range(buffer_index, 0, WHOLE_BUFFER);
}

static inline struct range slice_range(struct range range, int64_t offset, int64_t bytes)
{
    range.start.offset += offset;
    range.remaining_bytes -= offset;
    range.bytes = bytes;
    return range;
}

/* builder_finish() returns the schedule, with one reference. */
struct builder builder_create(const struct schedule_key *key, const struct node_map *node_map);
struct schedule *builder_finish(struct builder *builder);

/* Returns the offsets of the ranks' packed blocks, in node-map order if `by_position` and else in
 * rank order, followed by the total. The caller frees the array. */
int64_t *compute_block_offsets(const struct builder *builder, bool by_position);

/* Splits each rank's block into nearly equal segments, one per iteration, each a multiple of the
 * key's `unit_bytes` and at most about `limit` bytes. */
void builder_set_segment_limit(struct builder *builder, int64_t limit);

/* The first segment of a range. */
struct range builder_get_segment(const struct builder *builder, int buffer_index, int64_t offset,
                                 int64_t bytes);

/* Preferred alignment for splitting data: whole elements, about one cache line. */
int64_t builder_get_granularity(const struct builder *builder);

/* Reserves a new scratch range with the size of `shape`. */
struct range builder_add_scratch(struct builder *builder, struct range shape);

/* Reserves consecutive slots and returns the first. */
int builder_reserve_slots(struct builder *builder, int count);

/* A `slot` of COLL_SLOT_COUNT or more forces a message. So does REMOTE_GROUP, with which
 * `peer` is a rank of the remote group. */
void builder_add_send(struct builder *builder, struct range source, int peer, int slot);
void builder_add_receive(struct builder *builder, struct range destination, int peer, int slot);

/* Adds no step if `destination` and `source` are the same range. */
void builder_add_copy(struct builder *builder, struct range destination, struct range source);

/* A reduction operand: `local` if that is not NULL, otherwise received from `peer`. */
struct operand {
    const struct range *local;
    int peer, slot;
};

/* Reduces `operands` from left to right. `out` is written last, so it may alias one of them. If the
 * first two are both local, the first must be scratch. */
void builder_add_reduce(struct builder *builder, struct range out, const struct operand *operands,
                        int count);
