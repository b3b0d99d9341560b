/* Derives a datatype's bounds and dataloop from its description, using three operations on type
 * maps: repeat, shift and append. */
#include "datatype/description.h"
#include "util/numeric.h"

struct typemap {
    struct dataloop dataloop;
    int64_t low, high;                /* the bounds of the data, if there is any */
    int64_t padded_high;              /* `high` including the members' padding */
    int64_t lower_bound, upper_bound; /* valid as `explicit_bounds` says */
    uint8_t explicit_bounds;
};

/* A failure is recorded here and reported at the end. It stops all changes to dataloops. */
struct typemap_builder {
    struct datatype_storage *storage;
    enum { NO_FAILURE, OVERFLOWED, OUT_OF_MEMORY } failure;
};

/* Defines add_checked() and so on, which return the wrapped result and record an overflow. */
#define DEFINE_CHECKED(operation)                                                             \
    static int64_t operation##_checked(struct typemap_builder *builder, int64_t a, int64_t b) \
    {                                                                                         \
        if (unlikely(operation##_overflows(a, b, &a)))                                        \
            builder->failure = OVERFLOWED;                                                    \
        return a;                                                                             \
    }
DEFINE_CHECKED(add)
DEFINE_CHECKED(subtract)
DEFINE_CHECKED(multiply)

static void load_typemap(struct typemap *map, const struct datatype *type)
{
    map->dataloop = type->dataloop;
    map->low = type->true_lower_bound;
    map->high = type->true_lower_bound + type->true_extent;
    map->padded_high = type->explicit_bounds ? map->high : type->lower_bound + type->extent;
    map->lower_bound = type->lower_bound;
    map->upper_bound = type->lower_bound + type->extent;
    map->explicit_bounds = type->explicit_bounds;
}

static void set_explicit_bounds(struct typemap_builder *builder, struct typemap *map,
                                int64_t lower_bound, int64_t extent)
{
    map->explicit_bounds = EXPLICIT_LOWER_BOUND | EXPLICIT_UPPER_BOUND;
    map->lower_bound = lower_bound;
    map->upper_bound = add_checked(builder, lower_bound, extent);
}

ALWAYS_INLINE void move_bounds(struct typemap_builder *builder, struct typemap *map,
                               int64_t lower_delta, int64_t upper_delta)
{
    if (map->dataloop.size) {
        map->low = add_checked(builder, map->low, lower_delta);
        map->high = add_checked(builder, map->high, upper_delta);
        map->padded_high = add_checked(builder, map->padded_high, upper_delta);
    }
    if (map->explicit_bounds) {
        map->lower_bound = add_checked(builder, map->lower_bound, lower_delta);
        map->upper_bound = add_checked(builder, map->upper_bound, upper_delta);
    }
}

static void shift_typemap(struct typemap_builder *builder, struct typemap *map, int64_t distance)
{
    move_bounds(builder, map, distance, distance);
    if (map->dataloop.size)
        map->dataloop.first_displacement =
            add_checked(builder, map->dataloop.first_displacement, distance);
}

static void repeat_typemap(struct typemap_builder *builder, struct typemap *map, int64_t count,
                           int64_t stride)
{
    if (count == 0) {
        *map = (struct typemap){0};
        return;
    }
    int64_t span = multiply_checked(builder, count - 1, stride);
    move_bounds(builder, map, min64(span, 0), max64(span, 0));
    subtract_checked(builder, map->high, map->low);
    multiply_checked(builder, count, map->dataloop.size);
    if (!builder->failure && !dataloop_repeat(&map->dataloop, count, stride, builder->storage))
        builder->failure = OUT_OF_MEMORY;
}

/* `result` starts zeroed, and has its dataloop only after finish_appending(). */
static void append_typemap(struct typemap_builder *builder, struct typemap *result,
                           struct dataloop_builder *loops, const struct typemap *map)
{
    if (map->explicit_bounds & EXPLICIT_LOWER_BOUND)
        result->lower_bound =
            min64(map->lower_bound,
                  result->explicit_bounds & EXPLICIT_LOWER_BOUND ? result->lower_bound : INT64_MAX);
    if (map->explicit_bounds & EXPLICIT_UPPER_BOUND)
        result->upper_bound =
            max64(map->upper_bound,
                  result->explicit_bounds & EXPLICIT_UPPER_BOUND ? result->upper_bound : INT64_MIN);
    result->explicit_bounds |= map->explicit_bounds;
    if (map->dataloop.size == 0)
        return;
    result->low = min64(map->low, loops->size ? result->low : INT64_MAX);
    result->high = max64(map->high, loops->size ? result->high : INT64_MIN);
    result->padded_high = max64(map->padded_high, loops->size ? result->padded_high : INT64_MIN);
    subtract_checked(builder, result->high, result->low);
    add_checked(builder, loops->size, map->dataloop.size);
    if (!builder->failure && !dataloop_builder_add(loops, &map->dataloop))
        builder->failure = OUT_OF_MEMORY;
}

static void finish_appending(struct typemap_builder *builder, struct typemap *result,
                             struct dataloop_builder *loops)
{
    if (!dataloop_builder_finish(loops, &result->dataloop))
        builder->failure = OUT_OF_MEMORY;
}

static void concatenate_typemaps(struct typemap_builder *builder, struct typemap *first,
                                 const struct typemap *second)
{
    struct dataloop_builder loops = {.storage = builder->storage};
    struct typemap result = {0};
    append_typemap(builder, &result, &loops, first);
    append_typemap(builder, &result, &loops, second);
    finish_appending(builder, &result, &loops);
    *first = result;
}

static int check_counts(const int64_t *counts, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        if (counts[i] < 0)
            return error_new(MPI_ERR_COUNT, "a count or block length is %lld, expected at least 0",
                             (long long)counts[i]);
    return MPI_SUCCESS;
}

static int build_vector(struct typemap_builder *builder,
                        const struct datatype_description *description, struct typemap *map)
{
    const int64_t *values = description->values;
    int64_t extent = description->types[0]->extent;
    int64_t unit = description->combiner == MPI_COMBINER_VECTOR ? extent : 1;
    TRY(check_counts(values, 2));
    repeat_typemap(builder, map, values[1], extent);
    repeat_typemap(builder, map, values[0],
                   values[0] > 1 ? multiply_checked(builder, values[2], unit) : 0);
    return MPI_SUCCESS;
}

/* Builds the indexed and struct types, which differ only in which arguments are arrays. */
static int build_blocks(struct typemap_builder *builder,
                        const struct datatype_description *description, struct typemap *result)
{
    int64_t count = description->values[0], length_count = description->value_count - 1 - count;
    const int64_t *lengths = description->values + 1, *displacements = lengths + length_count;
    bool in_elements = description->combiner == MPI_COMBINER_INDEXED ||
                       description->combiner == MPI_COMBINER_INDEXED_BLOCK;
    TRY(check_counts(lengths, length_count));
    struct dataloop_builder loops = {.storage = builder->storage};
    *result = (struct typemap){0};
    for (int64_t i = 0; i < count && !builder->failure; i++) {
        const struct datatype *member = description->types[description->type_count > 1 ? i : 0];
        int64_t length = lengths[length_count > 1 ? i : 0];
        if (length == 0)
            continue;
        struct typemap block;
        load_typemap(&block, member);
        repeat_typemap(builder, &block, length, member->extent);
        shift_typemap(
            builder, &block,
            multiply_checked(builder, displacements[i], in_elements ? member->extent : 1));
        append_typemap(builder, result, &loops, &block);
    }
    finish_appending(builder, result, &loops);
    return MPI_SUCCESS;
}

static int check_array(int64_t dimensions, int64_t order)
{
    if (dimensions < 1)
        return error_new(MPI_ERR_ARG, "ndims is %lld, expected at least 1", (long long)dimensions);
    if (order != MPI_ORDER_C && order != MPI_ORDER_FORTRAN)
        return error_new(MPI_ERR_ARG, "order is %lld, not MPI_ORDER_C or MPI_ORDER_FORTRAN",
                         (long long)order);
    return MPI_SUCCESS;
}

/* Returns the index of the dimension that varies `step`th fastest in memory. */
static int64_t get_dimension_index(int64_t step, int64_t dimensions, int64_t order)
{
    return order == MPI_ORDER_FORTRAN ? step : dimensions - 1 - step;
}

static int build_subarray(struct typemap_builder *builder,
                          const struct datatype_description *description, struct typemap *map)
{
    int64_t dimensions = description->values[0], stride = description->types[0]->extent;
    const int64_t *sizes = description->values + 1, *subsizes = sizes + dimensions;
    const int64_t *starts = subsizes + dimensions, order = starts[dimensions];
    int64_t start = 0;
    TRY(check_array(dimensions, order));
    for (int64_t step = 0; step < dimensions; step++) {
        int64_t i = get_dimension_index(step, dimensions, order);
        if (subsizes[i] < 0 || subsizes[i] > sizes[i] || starts[i] < 0 ||
            starts[i] > sizes[i] - subsizes[i])
            return error_new(
                MPI_ERR_ARG, "in dimension %lld, subsize %lld at start %lld exceeds size %lld",
                (long long)i, (long long)subsizes[i], (long long)starts[i], (long long)sizes[i]);
        repeat_typemap(builder, map, subsizes[i], stride);
        start = add_checked(builder, start, multiply_checked(builder, starts[i], stride));
        stride = multiply_checked(builder, stride, sizes[i]);
    }
    shift_typemap(builder, map, start);
    set_explicit_bounds(builder, map, 0, stride);
    return MPI_SUCCESS;
}

/* Every distribution is block-cyclic; this computes its block length. */
static int get_block_length(int64_t size, int64_t distribution, int64_t argument, int64_t processes,
                            int64_t *length)
{
    bool is_default = argument == MPI_DISTRIBUTE_DFLT_DARG;
    /* The default is also a valid block size, which the other ABIs pass negated. */
    if (argument == -MPI_DISTRIBUTE_DFLT_DARG)
        argument = MPI_DISTRIBUTE_DFLT_DARG;
    int64_t min_block_length = size / processes + (size % processes != 0);
    if (distribution == MPI_DISTRIBUTE_NONE)
        *length = size;
    else if (distribution == MPI_DISTRIBUTE_BLOCK)
        *length = is_default ? min_block_length : argument;
    else if (distribution == MPI_DISTRIBUTE_CYCLIC)
        *length = is_default ? 1 : argument;
    else
        return error_new(MPI_ERR_ARG, "%lld is not an MPI_DISTRIBUTE_ constant",
                         (long long)distribution);
    if (*length < (distribution == MPI_DISTRIBUTE_CYCLIC ? 1 : min_block_length))
        return error_new(MPI_ERR_ARG, "darg %lld is too small for gsize %lld and psize %lld",
                         (long long)*length, (long long)size, (long long)processes);
    return MPI_SUCCESS;
}

/* Of `size` copies of `map`, keeps every `processes`th block of `length` from `coordinate` on. */
static void select_cyclic_blocks(struct typemap_builder *builder, struct typemap *map,
                                 int64_t stride, int64_t size, int64_t length, int64_t processes,
                                 int64_t coordinate)
{
    int64_t whole_blocks = size / length;
    int64_t block_count = whole_blocks / processes + (coordinate < whole_blocks % processes);
    struct typemap remainder = *map;
    repeat_typemap(builder, map, block_count ? length : 0, stride);
    repeat_typemap(builder, map, block_count,
                   block_count > 1 ? multiply_checked(builder, processes * length, stride) : 0);
    shift_typemap(builder, map,
                  block_count ? multiply_checked(builder, coordinate * length, stride) : 0);
    if (size % length == 0 || whole_blocks % processes != coordinate)
        return;
    repeat_typemap(builder, &remainder, size % length, stride);
    shift_typemap(builder, &remainder, multiply_checked(builder, whole_blocks * length, stride));
    concatenate_typemaps(builder, map, &remainder);
}

static int check_grid(int64_t size, int64_t rank, const int64_t *processes, int64_t dimensions)
{
    if (rank < 0 || rank >= size)
        return error_new(MPI_ERR_RANK, "rank is %lld, expected 0 to %lld", (long long)rank,
                         (long long)size - 1);
    int64_t quotient = size;
    for (int64_t i = 0; i < dimensions; i++)
        quotient = processes[i] > 0 && quotient % processes[i] == 0 ? quotient / processes[i] : 0;
    if (quotient != 1)
        return error_new(MPI_ERR_ARG, "the product of array_of_psizes differs from size, %lld",
                         (long long)size);
    return MPI_SUCCESS;
}

static int build_darray(struct typemap_builder *builder,
                        const struct datatype_description *description, struct typemap *map)
{
    const int64_t *values = description->values;
    int64_t ranks = values[0], rank = values[1], dimensions = values[2];
    const int64_t *sizes = values + 3, *distributions = sizes + dimensions;
    const int64_t *arguments = distributions + dimensions, *processes = arguments + dimensions;
    int64_t order = processes[dimensions], stride = description->types[0]->extent;
    TRY(check_array(dimensions, order));
    TRY(check_counts(sizes, dimensions));
    TRY(check_grid(ranks, rank, processes, dimensions));
    /* Ranks fill the grid in row-major order, whatever the order of the array. */
    for (int64_t step = 0, traversed_size = 1; step < dimensions; step++) {
        int64_t i = get_dimension_index(step, dimensions, order), length = 0;
        int64_t rank_stride =
            order == MPI_ORDER_C ? traversed_size : ranks / traversed_size / processes[i];
        TRY(get_block_length(sizes[i], distributions[i], arguments[i], processes[i], &length));
        select_cyclic_blocks(builder, map, stride, sizes[i], max64(length, 1), processes[i],
                             rank / rank_stride % processes[i]);
        stride = multiply_checked(builder, stride, sizes[i]);
        traversed_size *= processes[i];
    }
    set_explicit_bounds(builder, map, 0, stride);
    return MPI_SUCCESS;
}

static int build_pair(struct typemap_builder *builder,
                      const struct datatype_description *description, struct typemap *map)
{
    const struct datatype *value = description->types[0], *index = description->types[1];
    struct typemap second;
    load_typemap(&second, index);
    shift_typemap(builder, &second, round_up(value->size, index->alignment));
    concatenate_typemaps(builder, map, &second);
    return MPI_SUCCESS;
}

/* On entry `map` is the type map of the first member. */
static int build_typemap(struct typemap_builder *builder,
                         const struct datatype_description *description, struct typemap *map)
{
    switch (description->combiner) {
    case MPI_COMBINER_DUP:
        return MPI_SUCCESS;
    case MPI_COMBINER_CONTIGUOUS:
        TRY(check_counts(description->values, 1));
        repeat_typemap(builder, map, description->values[0], description->types[0]->extent);
        return MPI_SUCCESS;
    case MPI_COMBINER_RESIZED:
        set_explicit_bounds(builder, map, description->values[0], description->values[1]);
        return MPI_SUCCESS;
    case MPI_COMBINER_VECTOR:
    case MPI_COMBINER_HVECTOR:
        return build_vector(builder, description, map);
    case MPI_COMBINER_SUBARRAY:
        return build_subarray(builder, description, map);
    case MPI_COMBINER_DARRAY:
        return build_darray(builder, description, map);
    case MPI_COMBINER_VALUE_INDEX:
        return build_pair(builder, description, map);
    default:
        return build_blocks(builder, description, map);
    }
}

/* Sets the properties that depend on the members but not on their displacements. No sum exceeds the
 * size, so none overflows. */
static void accumulate_member_properties(struct datatype *type)
{
    type->alignment = 1;
    for (int64_t i = 0; i < type->description.type_count; i++) {
        const struct datatype *member = type->description.types[i];
        type->depth = (uint16_t)max64(type->depth, member->depth + 1);
        int64_t copies = member->size ? datatype_count_member_copies(type, i) : 0;
        if (copies == 0)
            continue;
        bool is_homogeneous = type->basic_count == 0 || type->element_type == member->element_type;
        type->element_type = is_homogeneous ? member->element_type : NULL;
        type->alignment = (uint8_t)max64(type->alignment, member->alignment);
        type->basic_count += copies * member->basic_count;
        type->external_size += copies * member->external_size;
    }
    if (type->description.combiner == MPI_COMBINER_VALUE_INDEX) {
        type->element_type = type;
        type->category = CATEGORY_PAIR;
    }
}

static void set_bounds(struct typemap_builder *builder, struct datatype *type,
                       const struct typemap *map)
{
    type->true_lower_bound = map->low;
    type->true_extent = map->high - map->low;
    type->explicit_bounds = map->explicit_bounds;
    type->lower_bound = map->explicit_bounds & EXPLICIT_LOWER_BOUND ? map->lower_bound : map->low;
    if (map->explicit_bounds & EXPLICIT_UPPER_BOUND) {
        type->extent = subtract_checked(builder, map->upper_bound, type->lower_bound);
    } else {
        int64_t span =
            type->size ? subtract_checked(builder, map->padded_high, type->lower_bound) : 0;
        type->extent = add_checked(builder, span, type->alignment - 1) & -type->alignment;
        add_checked(builder, type->lower_bound, type->extent);
    }
    type->is_contiguous = type->size == 0 || (type->dataloop.kind == DATALOOP_CONTIGUOUS &&
                                              type->extent == type->size);
}

/* An F90 type is a named type with a different description. */
static int compute_f90_layout(struct datatype *type)
{
    struct datatype *named = NULL;
    TRY(datatype_select_f90(&type->description, &named));
    type->size = type->extent = type->true_extent = named->size;
    type->dataloop = named->dataloop;
    type->is_contiguous = true;
    type->alignment = named->alignment;
    type->element_type = named;
    type->basic_count = 1;
    type->external_size = named->external_size;
    return MPI_SUCCESS;
}

int datatype_compute_layout(struct datatype *type)
{
    const struct datatype_description *description = &type->description;
    if (description->combiner >= MPI_COMBINER_F90_REAL &&
        description->combiner <= MPI_COMBINER_F90_INTEGER)
        return compute_f90_layout(type);
    struct typemap_builder builder = {.storage = &type->storage};
    struct typemap map;
    if (description->type_count > 0)
        load_typemap(&map, description->types[0]);
    TRY(build_typemap(&builder, description, &map));
    if (!builder.failure) {
        type->dataloop = map.dataloop;
        type->size = map.dataloop.size;
        accumulate_member_properties(type);
        set_bounds(&builder, type, &map);
    }
    if (builder.failure == OVERFLOWED)
        return error_new(MPI_ERR_VALUE_TOO_LARGE,
                         "the size or the bounds of the new datatype overflow 64 bits");
    if (builder.failure == OUT_OF_MEMORY)
        return error_new(MPI_ERR_NO_MEM, "out of memory for the layout of a datatype");
    if (type->depth > MAX_NESTING_DEPTH)
        return error_new(MPI_ERR_TYPE,
                         "the nesting depth of the datatype is %d, expected at most %d",
                         type->depth, MAX_NESTING_DEPTH);
    return MPI_SUCCESS;
}
