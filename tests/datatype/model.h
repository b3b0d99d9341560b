/* Random nested datatypes, each beside the type map that the standard defines for it. */
#pragma once

#include "check.h"

#include <stdbool.h>

enum { MAX_ITEMS = 6000, MOST_BLOCKS = 40, FARTHEST = 1 << 19 };

static const struct basic {
    MPI_Datatype type;
    int size, alignment;
} basics[] = {{MPI_CHAR, 1, 1},   {MPI_SHORT, 2, 2},    {MPI_INT, 4, 4},
              {MPI_DOUBLE, 8, 8}, {MPI_REAL16, 16, 16}, {MPI_FLOAT, 4, 4}};

struct model {
    MPI_Datatype type;
    struct item {
        int64_t at;
        const struct basic *basic;
    } * items;
    int count;
    bool marked, too_large;
    int64_t size, lower, upper, low, high;
    int64_t members_end;
};

static uint64_t state;

static int random_between(int low, int high) { return low + random_below(&state, high - low + 1); }
static int64_t get_extent(const struct model *model) { return model->upper - model->lower; }
static struct model empty_model(void)
{
    return (struct model){.items = malloc(MAX_ITEMS * sizeof(struct item))};
}

static void free_model(struct model *model)
{
    int integers, addresses, types, combiner;
    MPI_Type_get_envelope(model->type, &integers, &addresses, &types, &combiner);
    if (combiner != MPI_COMBINER_NAMED)
        MPI_Type_free(&model->type);
    free(model->items);
}

static void set_bound_markers(struct model *model, int64_t lower, int64_t upper)
{
    model->marked = true;
    model->lower = lower;
    model->upper = upper;
}

/* Appends `length` consecutive copies of `old`. */
static void append_copies(struct model *model, const struct model *old, int64_t at, int length)
{
    for (; length > 0 && !model->too_large; length--, at += get_extent(old)) {
        model->too_large = model->count + old->count > MAX_ITEMS;
        if (old->count && (!model->count || at + old->upper > model->members_end))
            model->members_end = at + old->upper;
        for (int i = 0; i < old->count && !model->too_large; i++)
            model->items[model->count++] =
                (struct item){at + old->items[i].at, old->items[i].basic};
        int64_t lower = at + old->lower, upper = at + old->upper;
        if (old->marked)
            set_bound_markers(model, model->marked && model->lower < lower ? model->lower : lower,
                              model->marked && model->upper > upper ? model->upper : upper);
    }
}

static void find_bounds(struct model *model)
{
    int alignment = 1;
    for (int i = 0; i < model->count; i++) {
        struct item item = model->items[i];
        if (i == 0 || item.at < model->low)
            model->low = item.at;
        if (i == 0 || item.at + item.basic->size > model->high)
            model->high = item.at + item.basic->size;
        if (item.basic->alignment > alignment)
            alignment = item.basic->alignment;
        model->size += item.basic->size;
    }
    if (!model->marked) {
        model->lower = model->low;
        model->upper =
            model->members_end > model->high && model->count ? model->members_end : model->high;
        while (get_extent(model) % alignment != 0)
            model->upper++;
    }
    model->too_large |=
        llabs(model->low) + llabs(model->high) + llabs(get_extent(model)) > FARTHEST;
}

/* Mostly small, and now and then zero or large. */
static int random_length(void)
{
    int kind = random_between(0, 29);
    return kind == 0 ? 0 : kind < 6 ? random_between(5, MOST_BLOCKS) : random_between(1, 4);
}

static struct model random_model(int depth);

static void make_vector(struct model *model, const struct model *old)
{
    int count = random_length(), length = random_length();
    int stride = (length + random_between(0, 3)) * (random_between(0, 4) ? 1 : -1);
    int64_t step = stride * get_extent(old);
    int kind = random_between(0, 4);
    count = kind == 0 ? 1 : count;
    if (kind == 0)
        MPI_Type_contiguous(length, old->type, &model->type);
    else if (kind == 1)
        MPI_Type_create_hvector(count, length, step += random_between(0, 9), old->type,
                                &model->type);
    else
        MPI_Type_vector(count, length, stride, old->type, &model->type);
    for (int i = 0; i < count; i++)
        append_copies(model, old, i * step, length);
}

static void make_indexed(struct model *model, const struct model *old)
{
    int count = random_length(), length = random_length(), gap = random_between(0, 3);
    int lengths[MOST_BLOCKS], indices[MOST_BLOCKS], next = random_between(-9, 9);
    bool alike = random_between(0, 1), in_bytes = random_between(0, 1),
         regular = random_between(0, 3) == 0;
    bool backwards = random_between(0, 4) == 0;
    MPI_Aint bytes[MOST_BLOCKS];
    for (int step = 0; step < count; step++) {
        int i = backwards ? count - 1 - step : step;
        lengths[i] = alike || regular ? length : random_between(0, length);
        indices[i] = next;
        bytes[i] = next * get_extent(old) + (in_bytes ? gap * step : 0);
        next += lengths[i] + (regular ? gap : random_between(0, gap));
    }
    for (int i = 0; i < count; i++)
        append_copies(model, old, bytes[i], lengths[i]);
    if (alike && in_bytes)
        MPI_Type_create_hindexed_block(count, length, bytes, old->type, &model->type);
    else if (alike)
        MPI_Type_create_indexed_block(count, length, indices, old->type, &model->type);
    else if (in_bytes)
        MPI_Type_create_hindexed(count, lengths, bytes, old->type, &model->type);
    else
        MPI_Type_indexed(count, lengths, indices, old->type, &model->type);
}

static void make_struct(struct model *model, int depth)
{
    int count = random_between(0, 5), lengths[5];
    MPI_Aint bytes[5], next = random_between(-20, 20);
    MPI_Datatype types[5];
    struct model members[5];
    for (int i = 0; i < count; i++) {
        members[i] = random_model(random_between(0, depth));
        types[i] = members[i].type;
        lengths[i] = random_length();
        bytes[i] = next - members[i].low;
        next += lengths[i] * (members[i].high - members[i].low) +
                random_between(0, 1) * random_between(0, 20);
        append_copies(model, &members[i], bytes[i], lengths[i]);
    }
    MPI_Type_create_struct(count, lengths, bytes, types, &model->type);
    for (int i = 0; i < count; i++)
        free_model(&members[i]);
}

enum { MAX_SIDE = 11 };

struct array {
    int dimensions, order, sizes[3];
    bool chosen[3][MAX_SIDE];
};

static void choose_subarray(struct array *array, MPI_Datatype old, MPI_Datatype *made)
{
    int subsizes[3], starts[3];
    for (int d = 0; d < array->dimensions; d++) {
        subsizes[d] = random_between(1, array->sizes[d]);
        starts[d] = random_between(0, array->sizes[d] - subsizes[d]);
        memset(&array->chosen[d][starts[d]], true, (size_t)subsizes[d]);
    }
    MPI_Type_create_subarray(array->dimensions, array->sizes, subsizes, starts, array->order, old,
                             made);
}

static void choose_darray(struct array *array, MPI_Datatype old, MPI_Datatype *made)
{
    int distributions[3], arguments[3], processes[3], ranks = 1, rank = 0;
    for (int d = 0; d < array->dimensions; d++) {
        int kind = distributions[d] = random_between(MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC);
        processes[d] = kind == MPI_DISTRIBUTE_NONE ? 1 : random_between(1, 3);
        int extra = random_between(0, 2), coordinate = random_between(0, processes[d] - 1);
        int share = (array->sizes[d] + processes[d] - 1) / processes[d];
        int length = (kind == MPI_DISTRIBUTE_CYCLIC ? 1 : share) + extra;
        arguments[d] = extra ? length : MPI_DISTRIBUTE_DFLT_DARG;
        for (int i = 0; i < array->sizes[d]; i++)
            array->chosen[d][i] = i / length % processes[d] == coordinate;
        ranks *= processes[d];
        rank = rank * processes[d] + coordinate;
    }
    MPI_Type_create_darray(ranks, rank, array->dimensions, array->sizes, distributions, arguments,
                           processes, array->order, old, made);
}

static void make_array(struct model *model, const struct model *old)
{
    struct array array = {.dimensions = random_between(1, 3)};
    array.order = random_between(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    int cells = 1;
    for (int d = 0; d < array.dimensions; d++)
        cells *= array.sizes[d] = random_between(1, MAX_SIDE);
    (random_between(0, 1) ? choose_subarray : choose_darray)(&array, old->type, &model->type);
    for (int cell = 0; cell < cells; cell++) {
        bool chosen = true;
        for (int step = 0, rest = cell; step < array.dimensions; step++) {
            int d = array.order == MPI_ORDER_C ? array.dimensions - 1 - step : step;
            chosen &= array.chosen[d][rest % array.sizes[d]];
            rest /= array.sizes[d];
        }
        append_copies(model, old, cell * get_extent(old), chosen);
    }
    set_bound_markers(model, 0, cells * get_extent(old));
}

static void make_resized(struct model *model, const struct model *old)
{
    append_copies(model, old, 0, 1);
    if (random_between(0, 3) == 0) {
        MPI_Type_dup(old->type, &model->type);
        return;
    }
    int64_t lower = old->low + random_between(-8, 8),
            extent = old->high - old->low + random_between(-2, 24);
    set_bound_markers(model, lower, lower + (random_between(0, 5) ? extent : -extent));
    MPI_Type_create_resized(old->type, lower, get_extent(model), &model->type);
}

static void make_predefined(struct model *model)
{
    const struct basic *basic = &basics[random_between(0, 5)];
    model->type = basic->type;
    model->items[model->count++] = (struct item){0, basic};
    if (basic->type == MPI_SHORT && random_between(0, 1)) {
        model->type = MPI_SHORT_INT;
        model->items[model->count++] = (struct item){4, &basics[2]};
    }
}

static struct model random_model(int depth)
{
    static void (*const makers[])(struct model *, const struct model *) = {
        make_vector, make_indexed, make_array, make_resized};
    for (;;) {
        struct model model = empty_model();
        if (depth == 0) {
            make_predefined(&model);
        } else if (random_between(0, 3) == 0) {
            make_struct(&model, depth - 1);
        } else {
            struct model old = random_model(depth - 1);
            makers[random_between(0, 3)](&model, &old);
            free_model(&old);
        }
        find_bounds(&model);
        if (!model.too_large)
            return model;
        free_model(&model);
    }
}
