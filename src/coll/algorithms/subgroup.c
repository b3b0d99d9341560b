#include "coll/algorithms/subgroup.h"

enum { NO_RANK = -1 };

/* A high radix trades rounds for transfers, which are cheap only in shared memory. */
static int select_radix(int size, bool shares_memory)
{
    if (shares_memory)
        return size <= MAX_RADIX ? MAX_RADIX : 8;
    return size <= 4 ? 4 : 2;
}

struct subgroup subgroup_make_all(struct builder *builder, int root)
{
    const struct node_map *node_map = builder->node_map;
    int radix = select_radix(node_map->size, node_map->host_count == 1);
    return (struct subgroup){
        builder, SUBGROUP_ALL, node_map->size, radix, .index = node_map->rank, .root = root};
}

struct subgroup subgroup_make_host(struct builder *builder, int root)
{
    const struct node_map *node_map = builder->node_map;
    int size = node_map->local_size;
    return (struct subgroup){builder,
                             SUBGROUP_HOST,
                             size,
                             select_radix(size, true),
                             .index = node_map_get_local_index(node_map, node_map->rank),
                             .root = (int)max64(node_map_get_local_index(node_map, root), 0)};
}

struct subgroup subgroup_make_leaders(struct builder *builder, int root)
{
    const struct node_map *node_map = builder->node_map;
    int size = node_map->host_count;
    return (struct subgroup){builder,
                             SUBGROUP_LEADERS,
                             size,
                             select_radix(size, false),
                             .index = node_map_get_host(node_map, node_map->rank),
                             .root = node_map_get_host(node_map, root),
                             .root_rank = root};
}

static int get_member_rank(const struct subgroup *subgroup, int member)
{
    const struct node_map *node_map = subgroup->builder->node_map;
    if (subgroup->kind == SUBGROUP_ALL)
        return member;
    if (subgroup->kind == SUBGROUP_HOST)
        return node_map_get_rank(node_map, node_map->local_first + member);
    return member == subgroup->root ? subgroup->root_rank
                                    : node_map_get_rank(node_map, node_map->host_starts[member]);
}

/* Leaders share no memory, and their slot counter must stay equal to that of their hosts' ranks. */
static int reserve_slots(const struct subgroup *subgroup, int count)
{
    return subgroup->kind == SUBGROUP_LEADERS ? COLL_SLOT_COUNT
                                              : builder_reserve_slots(subgroup->builder, count);
}

/* One level of the recursion, on the path from the whole subgroup to this member. */
struct tree_level {
    int first, size, part_count;
    int local_part; /* the part that this member is in */
    int root;
};

struct tree_path {
    int count;
    int max_depth; /* the largest `count` of any member */
    struct tree_level levels[32];
};

static int get_part_start(const struct tree_level *level, int part)
{
    return level->first + part * (level->size / level->part_count) +
           (int)min64(part, level->size % level->part_count);
}

static int get_part_size(const struct tree_level *level, int part)
{
    return level->size / level->part_count + (part < level->size % level->part_count);
}

static int get_part_root(const struct tree_level *level, int part)
{
    int start = get_part_start(level, part);
    return level->root >= start && level->root < start + get_part_size(level, part) ? level->root
                                                                                    : start;
}

static struct tree_path compute_tree_path(const struct subgroup *subgroup)
{
    struct tree_path path; /* zeroing the unused levels would dominate a small group's cost */
    path.count = path.max_depth = 0;
    for (int size = subgroup->size; size > 1; size = (size + subgroup->radix - 1) / subgroup->radix)
        path.max_depth++;
    struct tree_level level = {.size = subgroup->size, .root = subgroup->root};
    while (level.size > 1) {
        level.part_count = (int)min64(level.size, subgroup->radix);
        while (get_part_start(&level, level.local_part + 1) <= subgroup->index)
            level.local_part++;
        path.levels[path.count++] = level;
        level = (struct tree_level){.first = get_part_start(&level, level.local_part),
                                    .size = get_part_size(&level, level.local_part),
                                    .root = get_part_root(&level, level.local_part)};
    }
    return path;
}

/* Enumerates the other parts starting after this member's, to spread the load. */
static int get_other_part(const struct tree_level *level, int distance)
{
    return (level->local_part + distance) % level->part_count;
}

/* The rank of the member of `part` that has the same index in its part as this member. */
static int get_partner_rank(const struct subgroup *subgroup, const struct tree_level *level,
                            int part)
{
    int index_in_part = subgroup->index - get_part_start(level, level->local_part);
    return get_member_rank(subgroup, get_part_start(level, part) +
                                         index_in_part % get_part_size(level, part));
}

/* Lists the ranks of `part` whose partner is this member and returns their count: at most two,
 * since part sizes differ by at most one. */
static int list_reverse_partners(const struct subgroup *subgroup, const struct tree_level *level,
                                 int part, int ranks[2])
{
    int count = 0;
    for (int index_in_part = subgroup->index - get_part_start(level, level->local_part);
         index_in_part < get_part_size(level, part);
         index_in_part += get_part_size(level, level->local_part))
        ranks[count++] = get_member_rank(subgroup, get_part_start(level, part) + index_in_part);
    return count;
}

static void send_to_reverse_partners(const struct subgroup *subgroup,
                                     const struct tree_level *level, int first_part,
                                     int skipped_rank, struct range data, int slot)
{
    for (int distance = 1; distance < level->part_count; distance++) {
        int part = get_other_part(level, distance), ranks[2];
        int count = part >= first_part ? list_reverse_partners(subgroup, level, part, ranks) : 0;
        for (int i = 0; i < count; i++)
            if (ranks[i] != skipped_rank)
                builder_add_send(subgroup->builder, data, ranks[i], slot);
    }
}

static int64_t get_chunk_offset(const struct subgroup *subgroup, const struct chunk_layout *chunks,
                                int member)
{
    if (chunks->starts)
        return chunks->starts[chunks->start_indices ? chunks->start_indices[member] : member];
    int64_t bytes = chunks->range.bytes;
    return min64(
        round_up(bytes * member / subgroup->size, builder_get_granularity(subgroup->builder)),
        bytes);
}

/* The chunks of the members in [`first`, `end`). */
static struct range get_chunks(const struct subgroup *subgroup, const struct chunk_layout *chunks,
                               int first, int end)
{
    int64_t start = get_chunk_offset(subgroup, chunks, first);
    struct range chunk =
        slice_range(chunks->range, start, get_chunk_offset(subgroup, chunks, end) - start);
    if (chunks->starts) {
        chunk = builder_get_segment(subgroup->builder, chunk.start.buffer_index, chunk.start.offset,
                                    chunk.bytes);
        chunk.is_overwritten = chunks->range.is_overwritten;
    }
    return chunk;
}

struct range subgroup_get_local_chunk(const struct subgroup *subgroup,
                                      const struct chunk_layout *chunks)
{
    return get_chunks(subgroup, chunks, subgroup->index, subgroup->index + 1);
}

static struct range get_part_chunks(const struct subgroup *subgroup,
                                    const struct chunk_layout *chunks,
                                    const struct tree_level *level, int part)
{
    return get_chunks(subgroup, chunks, get_part_start(level, part),
                      get_part_start(level, part + 1));
}

/* Whether this member is the root of its part but not of the level. */
static bool is_child_of_level_root(const struct subgroup *subgroup, const struct tree_level *level)
{
    return subgroup->index != level->root &&
           subgroup->index == get_part_root(level, level->local_part);
}

enum tree_pattern { TREE_BROADCAST, TREE_SCATTER, TREE_GATHER };

/* At each level, the root transfers to or from the root of each other part. Only a scatter needs
 * several slots, since a member sends different data in each transfer. */
static void add_tree(const struct subgroup *subgroup, const struct chunk_layout *chunks,
                     enum tree_pattern pattern)
{
    struct tree_path path = compute_tree_path(subgroup);
    int width = (int)min64(subgroup->radix, subgroup->size);
    int first_slot = reserve_slots(subgroup, pattern == TREE_SCATTER ? path.max_depth * width : 1);
    for (int i = 0; i < path.count; i++) {
        const struct tree_level *level =
            &path.levels[pattern == TREE_GATHER ? path.count - 1 - i : i];
        bool is_root = subgroup->index == level->root;
        int end = is_root ? level->part_count : is_child_of_level_root(subgroup, level);
        for (int distance = is_root ? 1 : 0; distance < end; distance++) {
            int part = get_other_part(level, distance);
            int peer =
                get_member_rank(subgroup, is_root ? get_part_root(level, part) : level->root);
            int slot = first_slot + (pattern == TREE_SCATTER ? i * width + part : 0);
            struct range data = pattern == TREE_BROADCAST
                                    ? chunks->range
                                    : get_part_chunks(subgroup, chunks, level, part);
            if (is_root == (pattern == TREE_GATHER))
                builder_add_receive(subgroup->builder, data, peer, slot);
            else
                builder_add_send(subgroup->builder, data, peer, slot);
        }
    }
}

void subgroup_broadcast(const struct subgroup *subgroup, struct range data)
{
    add_tree(subgroup, &(struct chunk_layout){.range = data}, TREE_BROADCAST);
}

void subgroup_scatter(const struct subgroup *subgroup, const struct chunk_layout *chunks)
{
    add_tree(subgroup, chunks, TREE_SCATTER);
}

void subgroup_gather(const struct subgroup *subgroup, const struct chunk_layout *chunks)
{
    add_tree(subgroup, chunks, TREE_GATHER);
}

void subgroup_allgather(const struct subgroup *subgroup, const struct chunk_layout *chunks,
                        bool follows_scatter)
{
    struct tree_path path = compute_tree_path(subgroup);
    int slot = reserve_slots(subgroup, path.max_depth);
    for (int depth = path.count - 1; depth >= 0; depth--) {
        const struct tree_level *level = &path.levels[depth];
        send_to_reverse_partners(
            subgroup, level, 0, follows_scatter ? get_member_rank(subgroup, level->root) : NO_RANK,
            get_part_chunks(subgroup, chunks, level, level->local_part), slot + depth);
        if (follows_scatter && subgroup->index == level->root)
            continue;
        for (int distance = 1; distance < level->part_count; distance++) {
            int part = get_other_part(level, distance);
            builder_add_receive(subgroup->builder, get_part_chunks(subgroup, chunks, level, part),
                                get_partner_rank(subgroup, level, part), slot + depth);
        }
    }
}

void subgroup_reduce(const struct subgroup *subgroup, struct range out, struct range in)
{
    struct tree_path path = compute_tree_path(subgroup);
    int slot = reserve_slots(subgroup, 1);
    if (subgroup->size == 1)
        builder_add_copy(subgroup->builder, out, in);
    for (int depth = path.count - 1; depth >= 0; depth--) {
        const struct tree_level *level = &path.levels[depth];
        if (is_child_of_level_root(subgroup, level))
            builder_add_send(subgroup->builder, in, get_member_rank(subgroup, level->root), slot);
        if (subgroup->index != level->root)
            return;
        struct operand operands[MAX_RADIX];
        for (int part = 0; part < level->part_count; part++)
            operands[part] =
                (struct operand){part == level->local_part ? &in : NULL,
                                 get_member_rank(subgroup, get_part_root(level, part)), slot};
        bool is_first = depth == path.count - 1;
        struct range sum = depth == 0 ? out
                           : is_first ? builder_add_scratch(subgroup->builder, in)
                                      : in;
        builder_add_reduce(subgroup->builder, sum, operands, level->part_count);
        in = sum;
    }
}

/* Lists the partial result of each part: `local_result`, and one from each partner. */
static void list_partial_results(const struct subgroup *subgroup, const struct tree_level *level,
                                 const struct range *local_result, int slot,
                                 struct operand *operands)
{
    for (int part = 0; part < level->part_count; part++)
        operands[part] = (struct operand){part == level->local_part ? local_result : NULL,
                                          get_partner_rank(subgroup, level, part), slot};
}

void subgroup_allreduce(const struct subgroup *subgroup, struct range out, struct range in)
{
    struct tree_path path = compute_tree_path(subgroup);
    int slot = reserve_slots(subgroup, path.max_depth);
    if (subgroup->size == 1)
        builder_add_copy(subgroup->builder, out, in);
    for (int depth = path.count - 1; depth >= 0; depth--) {
        const struct tree_level *level = &path.levels[depth];
        struct operand operands[MAX_RADIX];
        list_partial_results(subgroup, level, &in, slot + depth, operands);
        send_to_reverse_partners(subgroup, level, 0, NO_RANK, in, slot + depth);
        struct range sum = depth == 0 ? out : builder_add_scratch(subgroup->builder, in);
        builder_add_reduce(subgroup->builder, sum, operands, level->part_count);
        in = sum;
    }
}

void subgroup_scan(const struct subgroup *subgroup, struct range out, struct range in,
                   bool is_inclusive)
{
    struct builder *builder = subgroup->builder;
    struct tree_path path = compute_tree_path(subgroup);
    int slot = reserve_slots(subgroup, path.max_depth);
    struct range total = in, prefix = in;
    bool has_prefix = is_inclusive;
    for (int depth = path.count - 1; depth >= 0; depth--) {
        const struct tree_level *level = &path.levels[depth];
        int local_part = level->local_part;
        struct operand operands[MAX_RADIX];
        list_partial_results(subgroup, level, &total, slot + depth, operands);
        /* No member needs the overall total, so the last round sends only to higher parts. */
        send_to_reverse_partners(subgroup, level, depth == 0 ? local_part : 0, NO_RANK, total,
                                 slot + depth);

        struct range lower_parts = local_part > 0 ? builder_add_scratch(builder, in) : in;
        if (local_part > 0) {
            builder_add_reduce(builder, lower_parts, operands, local_part);
            operands[local_part - 1].local = &lower_parts;
        }
        if (depth > 0) {
            int first = local_part > 0 ? local_part - 1 : 0;
            struct range sum = builder_add_scratch(builder, in);
            builder_add_reduce(builder, sum, operands + first, level->part_count - first);
            total = sum;
        }
        if (local_part > 0) {
            struct operand pair[] = {{.local = &lower_parts}, {.local = &prefix}};
            builder_add_reduce(builder, out, pair, has_prefix ? 2 : 1);
            prefix = out;
            has_prefix = true;
        }
    }
    if (has_prefix)
        builder_add_copy(builder, out, prefix);
}

void subgroup_reduce_scatter(const struct subgroup *subgroup, struct range out,
                             const struct chunk_layout *in)
{
    struct tree_path path = compute_tree_path(subgroup);
    int width = (int)min64(subgroup->radix, subgroup->size);
    int slot = reserve_slots(subgroup, path.max_depth * width);
    struct chunk_layout current = *in;
    if (subgroup->size == 1)
        builder_add_copy(subgroup->builder, out, get_chunks(subgroup, in, 0, 1));
    for (int depth = 0; depth < path.count; depth++, slot += width) {
        const struct tree_level *level = &path.levels[depth];
        for (int distance = 1; distance < level->part_count; distance++) {
            int part = get_other_part(level, distance);
            builder_add_send(subgroup->builder, get_part_chunks(subgroup, &current, level, part),
                             get_partner_rank(subgroup, level, part), slot + part);
        }
        struct range local_chunks = get_part_chunks(subgroup, &current, level, level->local_part);
        struct operand operands[2 * MAX_RADIX];
        int count = 0;
        for (int part = 0; part < level->part_count; part++) {
            int ranks[2], sender_count = list_reverse_partners(subgroup, level, part, ranks);
            for (int i = 0; i < sender_count; i++)
                operands[count++] =
                    (struct operand){part == level->local_part ? &local_chunks : NULL, ranks[i],
                                     slot + level->local_part};
        }
        struct range sum =
            depth == path.count - 1 ? out : builder_add_scratch(subgroup->builder, local_chunks);
        builder_add_reduce(subgroup->builder, sum, operands, count);

        /* From here on, this part's chunks are in `sum`. */
        current.range.start = sum.start;
        current.range.start.offset -=
            get_chunk_offset(subgroup, &current, get_part_start(level, level->local_part));
        current.range.is_overwritten = false;
    }
}
