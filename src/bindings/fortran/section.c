/* Converts an array section into a derived datatype. */
#include "bindings/fortran/section.h"

#include "datatype/constructors.h"

#include <inttypes.h>
#include <stdlib.h>

struct array_section section_from_descriptor(const struct gfortran_descriptor *array)
{
    int64_t element = (int64_t)array->element_size;
    struct array_section section = {array->base, element, 1, {{element, 1}}};
    for (int i = 0; i < array->rank; i++) {
        struct section_stride next = {max64(descriptor_get_extent(array, i), 0),
                                      array->dimensions[i].stride * array->span};
        struct section_stride *last = &section.strides[section.depth - 1];
        if (next.count == 1 || next.bytes == last->count * last->bytes)
            last->count *= next.count;
        else
            section.strides[section.depth++] = next;
        section.bytes *= next.count;
    }
    return section;
}

static int make_out_of_bounds_error(const struct array_section *section)
{
    return error_new(MPI_ERR_COUNT,
                     "the count and datatype reach outside the array section of %" PRId64 " bytes",
                     section->bytes);
}

/* Returns the number of items in one step of stride `level`. */
static int64_t count_items_per_step(const struct section_stride *strides, int level)
{
    return level ? strides[level - 1].count * count_items_per_step(strides, level - 1) : 1;
}

/* Creates the type of the first `count` items of the strides up to `level`: some whole steps and
 * part of the next. */
static int create_prefix_type(const struct section_stride *strides, int level, int64_t count,
                              struct datatype *item, struct datatype **new_type)
{
    if (level == 0)
        return datatype_create_contiguous(true, count, item, new_type);
    int64_t per_step = count_items_per_step(strides, level), steps = count / per_step;
    struct datatype *step = NULL, *parts[2] = {NULL, NULL};
    int error = create_prefix_type(strides, level - 1, per_step, item, &step);
    if (!error)
        error = datatype_create_vector(MPI_COMBINER_HVECTOR, true, steps, 1, strides[level].bytes,
                                       step, count % per_step ? &parts[0] : new_type);
    if (!error && parts[0])
        error = create_prefix_type(strides, level - 1, count % per_step, item, &parts[1]);
    if (!error && parts[0])
        error =
            datatype_create_struct(true, 2, (int64_t[]){1, 1},
                                   (int64_t[]){0, steps * strides[level].bytes}, parts, new_type);
    object_release(step);
    object_release(parts[0]);
    object_release(parts[1]);
    return error;
}

static int make_uneven_partitions_error(void)
{
    return error_new(MPI_ERR_BUFFER, "the partitions of an array section must have one shape and "
                                     "be evenly spaced: pass a contiguous array");
}

/* Creates the type of one of `blocks` blocks, with the distance to the next as its extent. */
static int create_block_type(const struct array_section *section, int64_t blocks, int64_t count,
                             struct datatype *item, struct datatype **new_type)
{
    int level = 0;
    while (level + 1 < section->depth &&
           count_items_per_step(section->strides, level + 1) < blocks * count)
        level++;
    if (blocks == 1)
        return create_prefix_type(section->strides, level, count, item, new_type);
    int64_t per_step = count_items_per_step(section->strides, level);
    if (count % per_step)
        return make_uneven_partitions_error();
    struct datatype *block;
    TRY(create_prefix_type(section->strides, level, count, item, &block));
    int error = datatype_create_resized(true, block, 0,
                                        count / per_step * section->strides[level].bytes, new_type);
    object_release(block);
    return error;
}

/* Returns the displacement in `section` of offset `byte` of the equivalent contiguous array. */
static int64_t get_section_displacement(const struct array_section *section, int64_t byte)
{
    int64_t displacement = 0;
    for (int i = 0; i < section->depth; i++) {
        displacement += byte % section->strides[i].count * section->strides[i].bytes;
        byte /= section->strides[i].count;
    }
    return displacement;
}

struct section_blocks {
    int64_t count, *lengths, *displacements;
    int length_capacity, displacement_capacity;
};

static void append_blocks(struct section_blocks *block_list, const struct array_section *section,
                          struct datatype_segment segment)
{
    int64_t width = section->strides[0].count;
    for (int64_t offset = segment.displacement, end = offset + segment.length; offset < end;) {
        ARRAY_RESERVE(block_list->lengths, block_list->length_capacity, block_list->count + 1);
        ARRAY_RESERVE(block_list->displacements, block_list->displacement_capacity,
                      block_list->count + 1);
        block_list->displacements[block_list->count] = get_section_displacement(section, offset);
        offset += block_list->lengths[block_list->count++] =
            min64(end - offset, width - offset % width);
    }
}

/* Keeps the predefined type, which accumulates and data representations need, unless an element is
 * split. */
static int create_type_from_blocks(struct section_blocks *block_list, struct datatype *element,
                                   struct datatype **new_type)
{
    bool has_whole_elements = element && element->is_contiguous;
    for (int64_t i = 0; has_whole_elements && i < block_list->count; i++)
        has_whole_elements = block_list->lengths[i] % element->size == 0;
    struct datatype *unit = has_whole_elements ? element : datatype_get_predefined(MPI_BYTE);
    for (int64_t i = 0; i < block_list->count; i++)
        block_list->lengths[i] /= unit->size;
    return datatype_create_indexed(MPI_COMBINER_HINDEXED, true, block_list->count,
                                   block_list->lengths, block_list->displacements, unit, new_type);
}

/* For a type whose items straddle the gaps of the section. */
static int create_hindexed_type(const struct array_section *section, int64_t count,
                                struct datatype *type, struct datatype **new_type)
{
    struct section_blocks block_list = {0};
    int error = MPI_SUCCESS;
    for (int64_t done = 0, bytes = count * type->size; done < bytes && !error;) {
        struct datatype_segment segments[64];
        int segment_count =
            datatype_get_segments(type, done, bytes - done, segments, ARRAY_LENGTH(segments));
        for (int i = 0; i < segment_count && !error; done += segments[i++].length)
            if (segments[i].displacement < 0 ||
                segments[i].displacement + segments[i].length > section->bytes)
                error = make_out_of_bounds_error(section);
            else
                append_blocks(&block_list, section, segments[i]);
    }
    if (!error)
        error = create_type_from_blocks(&block_list, type->element_type, new_type);
    free(block_list.lengths);
    free(block_list.displacements);
    return error;
}

static bool fits_segment_width(const struct datatype *type, int64_t width)
{
    return type->extent > 0 && width % type->extent == 0 && type->true_lower_bound >= 0 &&
           type->true_lower_bound + type->true_extent <= type->extent;
}

static int create_section_type(struct array_section *section, int64_t blocks, int64_t count,
                               struct datatype *type, struct datatype **new_type)
{
    int64_t width = section->strides[0].count;
    if (section->bytes == 0 || count > INT64_MAX / blocks / type->size)
        return make_out_of_bounds_error(section);
    if (!fits_segment_width(type, width) && type->is_contiguous && type->true_lower_bound == 0 &&
        type->element_type) {
        count *= type->size / type->element_type->size;
        type = type->element_type;
    }
    if (!fits_segment_width(type, width))
        return blocks == 1 ? create_hindexed_type(section, count, type, new_type)
                           : make_uneven_partitions_error();
    if (blocks * count > section->bytes / type->extent)
        return make_out_of_bounds_error(section);
    section->strides[0] = (struct section_stride){width / type->extent, type->extent};
    return create_block_type(section, blocks, count, type, new_type);
}

MPI_Datatype tutti_section_type(struct sections *sections, const struct gfortran_descriptor *array,
                                int64_t blocks, int64_t count, MPI_Datatype handle)
{
    struct datatype *type = object_find(&datatype_pool, handle), *new_type = NULL;
    if (sections->error || descriptor_is_contiguous(array) || blocks <= 0 || count <= 0 || !type ||
        !type->is_committed || type->size == 0)
        return handle;
    struct array_section section = section_from_descriptor(array);
    sections->error = create_section_type(&section, blocks, count, type, &new_type);
    if (sections->error)
        return handle;
    datatype_commit(new_type);
    sections->types[sections->type_count++] = new_type;
    return object_publish(new_type);
}

void *tutti_section_whole(struct sections *sections, const struct gfortran_descriptor *array)
{
    if (!sections->error && !descriptor_is_contiguous(array))
        sections->error =
            error_new(MPI_ERR_BUFFER,
                      "the buffer is a noncontiguous array section, expected a contiguous array");
    return array->base;
}

void tutti_section_check_size(struct sections *sections, const struct gfortran_descriptor *array,
                              MPI_Datatype handle)
{
    const struct datatype *type = object_find(&datatype_pool, handle);
    if (type && !sections->error && (int64_t)array->element_size > type->size)
        sections->error = error_new(
            MPI_ERR_TYPE,
            "the buffer's elements have %zu bytes, but %s has %d; if the program is compiled with "
            "-fdefault-real-8, -fdefault-real-10, -fdefault-real-16, -freal-4-real-8 or a similar "
            "flag, pass it to mpifort",
            array->element_size, type->name, (int)type->size);
}
