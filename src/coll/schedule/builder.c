#include "coll/schedule/builder.h"

#include <stdlib.h>

struct builder builder_create(const struct schedule_key *key, const struct node_map *node_map)
{
    int size_count = key->sizes ? node_map->size : 0;
    size_t sizes_bytes = size_count * sizeof *key->sizes;
    struct schedule *schedule = reallocate(NULL, 1, sizeof *schedule + sizes_bytes);
    *schedule = (struct schedule){
        .key = *key, .reference_count = 1, .iteration_count = 1, .size_count = size_count};
    if (key->sizes)
        schedule->key.sizes = memcpy(schedule->sizes, key->sizes, sizes_bytes);
    return (struct builder){.schedule = schedule, .key = key, .node_map = node_map};
}

int64_t *compute_block_offsets(const struct builder *builder, bool by_position)
{
    const struct node_map *node_map = builder->node_map;
    int64_t *starts = allocate((size_t)node_map->size + 1, sizeof *starts);
    for (int i = 0; i < node_map->size; i++)
        starts[i + 1] =
            starts[i] +
            get_block_bytes(builder->key, by_position ? node_map_get_rank(node_map, i) : i);
    return starts;
}

int64_t builder_get_granularity(const struct builder *builder)
{
    int64_t unit = max64(builder->key->unit_bytes, 1);
    return unit * max64(CACHE_LINE / unit, 1);
}

void builder_set_segment_limit(struct builder *builder, int64_t limit)
{
    struct schedule *schedule = builder->schedule;
    int64_t bytes = builder->key->bytes;
    for (int rank = 0; rank < schedule->size_count; rank++)
        bytes = max64(bytes, schedule->sizes[rank]);
    if (bytes <= limit)
        return;
    int64_t iteration_count = (bytes + limit - 1) / limit;
    schedule->segment_bytes =
        round_up((bytes + iteration_count - 1) / iteration_count, builder_get_granularity(builder));
    schedule->iteration_count = (bytes + schedule->segment_bytes - 1) / schedule->segment_bytes;
}

struct range builder_get_segment(const struct builder *builder, int buffer_index, int64_t offset,
                                 int64_t bytes)
{
    struct range range = make_range(buffer_index, offset, bytes);
    if (builder->schedule->iteration_count > 1)
        range.bytes = min64(bytes, builder->schedule->segment_bytes);
    return range;
}

struct range builder_add_scratch(struct builder *builder, struct range shape)
{
    int64_t offset = round_up(builder->schedule->scratch_bytes, alignof(max_align_t));
    builder->schedule->scratch_bytes = offset + shape.bytes;
    return (struct range){{offset, BUFFER_SCRATCH}, shape.bytes, shape.remaining_bytes, false};
}

int builder_reserve_slots(struct builder *builder, int count)
{
    builder->next_slot += count;
    return builder->next_slot - count;
}

static struct step *add_step(struct builder *builder, enum step_kind kind, struct range extent)
{
    struct schedule *schedule = builder->schedule;
    ARRAY_RESERVE(schedule->steps, builder->step_capacity, schedule->step_count + 1);
    struct step *step = &schedule->steps[schedule->step_count++];
    *step = (struct step){.kind = kind,
                          .local_peer = -1,
                          .bytes = extent.bytes,
                          .remaining_bytes = extent.remaining_bytes};
    return step;
}

static struct step *add_transfer(struct builder *builder, enum step_kind kind, struct range data,
                                 int peer, int slot)
{
    struct step *step = add_step(builder, kind, data);
    step->source = step->destination = data.start;
    step->is_overwritten = data.is_overwritten;
    step->peer = peer;
    step->slot = slot;
    if (slot != REMOTE_GROUP && slot < COLL_SLOT_COUNT)
        step->local_peer = node_map_get_local_index(builder->node_map, peer);
    return step;
}

void builder_add_send(struct builder *builder, struct range source, int peer, int slot)
{
    if (add_transfer(builder, STEP_SEND, source, peer, slot)->local_peer >= 0)
        builder->send_counts[slot]++;
}

void builder_add_receive(struct builder *builder, struct range destination, int peer, int slot)
{
    add_transfer(builder, STEP_RECEIVE, destination, peer, slot);
}

static struct step *add_operand(struct builder *builder, struct range destination,
                                struct operand operand)
{
    if (!operand.local)
        return add_transfer(builder, STEP_RECEIVE, destination, operand.peer, operand.slot);
    struct step *step = add_step(builder, STEP_COPY, destination);
    step->source = operand.local->start;
    step->destination = destination.start;
    return step;
}

void builder_add_copy(struct builder *builder, struct range destination, struct range source)
{
    if (destination.start.buffer_index != source.start.buffer_index ||
        destination.start.offset != source.start.offset)
        add_operand(builder, destination, (struct operand){.local = &source});
}

static void add_reduction_step(struct builder *builder, struct range destination,
                               struct operand left, struct operand right)
{
    bool right_is_remote = !right.local;
    struct step *step = add_operand(builder, destination, right_is_remote ? right : left);
    step->reduce_mode = right_is_remote ? REDUCE_DATA_ON_RIGHT : REDUCE_DATA_ON_LEFT;
    step->operand = (right_is_remote ? left : right).local->start;
}

void builder_add_reduce(struct builder *builder, struct range out, const struct operand *operands,
                        int count)
{
    struct operand left = operands[0];
    if (count == 1) {
        add_operand(builder, out, left);
        return;
    }
    bool both_are_remote = !left.local && !operands[1].local;
    struct range partial = count > 2 || both_are_remote ? builder_add_scratch(builder, out) : out;
    if (both_are_remote) {
        add_operand(builder, partial, left);
        left.local = &partial;
    }
    for (int i = 1; i < count; i++) {
        add_reduction_step(builder, i == count - 1 ? out : partial, left, operands[i]);
        left.local = &partial;
    }
}

static bool step_allows_fast_path(const struct step *step)
{
    return step->bytes != WHOLE_BUFFER &&
           step->bytes <= min64(step->remaining_bytes, FLAG_INLINE_BYTES) &&
           (step->kind == STEP_COPY || step->local_peer >= 0) &&
           max64(step->source.buffer_index, step->destination.buffer_index) < BUFFER_FIRST_BLOCK;
}

struct schedule *builder_finish(struct builder *builder)
{
    struct schedule *schedule = builder->schedule;
    schedule->allows_fast_path = schedule->iteration_count == 1 && schedule->step_count > 0;
    for (int i = 0; i < schedule->step_count; i++) {
        struct step *step = &schedule->steps[i];
        step->has_single_reader = step->local_peer >= 0 && builder->send_counts[step->slot] == 1;
        schedule->allows_fast_path &= step_allows_fast_path(step);
    }
    return schedule;
}

void schedule_release(struct schedule *schedule)
{
    if (!schedule || --schedule->reference_count > 0)
        return;
    free(schedule->steps);
    free(schedule);
}
