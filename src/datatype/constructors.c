#include "datatype/constructors.h"

#include "core/attribute.h"
#include "datatype/description.h"

static int create_simple(int combiner, bool is_large_count, int64_t *values, int64_t count,
                         struct datatype *old_type, struct datatype **new_type)
{
    struct datatype_description description = {combiner, is_large_count, count,
                                               1,        values,         &old_type};
    return datatype_create_from_description(&description, new_type);
}

int datatype_dup(struct datatype *old_type, struct datatype **new_type)
{
    struct datatype *type;
    TRY(create_simple(MPI_COMBINER_DUP, false, NULL, 0, old_type, &type));
    type->is_committed = old_type->is_committed;
    int error = attributes_copy(&old_type->attributes, old_type, &type->attributes);
    if (!error) {
        *new_type = type;
        return MPI_SUCCESS;
    }
    /* The delete callbacks of the copies made so far need a valid handle. */
    object_publish(type);
    attributes_delete(&type->attributes, type);
    object_free_handle(type);
    return error;
}

int datatype_create_contiguous(bool is_large_count, int64_t count, struct datatype *old_type,
                               struct datatype **new_type)
{
    return create_simple(MPI_COMBINER_CONTIGUOUS, is_large_count, &count, 1, old_type, new_type);
}

int datatype_create_resized(bool is_large_count, struct datatype *old_type, int64_t lower_bound,
                            int64_t extent, struct datatype **new_type)
{
    return create_simple(MPI_COMBINER_RESIZED, is_large_count, (int64_t[]){lower_bound, extent}, 2,
                         old_type, new_type);
}

int datatype_create_vector(int combiner, bool is_large_count, int64_t count, int64_t length,
                           int64_t stride, struct datatype *old_type, struct datatype **new_type)
{
    return create_simple(combiner, is_large_count, (int64_t[]){count, length, stride}, 3, old_type,
                         new_type);
}

static int64_t *append_values(int64_t *next, const int64_t *values, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        *next++ = values[i];
    return next;
}

static int64_t *append_integers(int64_t *next, const int *values, int count)
{
    for (int i = 0; i < count; i++)
        *next++ = values[i];
    return next;
}

static int create_from_blocks(int combiner, bool is_large_count, int64_t count,
                              const int64_t *lengths, const int64_t *displacements,
                              struct datatype *const *types, struct datatype **new_type)
{
    struct datatype *type;
    TRY(datatype_begin_create(combiner, is_large_count, count, &type));
    struct datatype_description *description = &type->description;
    int64_t *next = append_values(description->values, &count, 1);
    next = append_values(next, lengths, description->value_count - 1 - count);
    append_values(next, displacements, count);
    for (int64_t i = 0; i < description->type_count; i++)
        description->types[i] = types[i];
    return datatype_end_create(type, new_type);
}

int datatype_create_indexed(int combiner, bool is_large_count, int64_t count,
                            const int64_t *lengths, const int64_t *displacements,
                            struct datatype *old_type, struct datatype **new_type)
{
    return create_from_blocks(combiner, is_large_count, count, lengths, displacements, &old_type,
                              new_type);
}

int datatype_create_struct(bool is_large_count, int64_t count, const int64_t *lengths,
                           const int64_t *displacements, struct datatype *const *types,
                           struct datatype **new_type)
{
    return create_from_blocks(MPI_COMBINER_STRUCT, is_large_count, count, lengths, displacements,
                              types, new_type);
}

int datatype_create_subarray(bool is_large_count, int dimensions, const int64_t *sizes,
                             const int64_t *subsizes, const int64_t *starts, int order,
                             struct datatype *old_type, struct datatype **new_type)
{
    struct datatype *type;
    TRY(datatype_begin_create(MPI_COMBINER_SUBARRAY, is_large_count, dimensions, &type));
    int64_t *next = type->description.values;
    *next++ = dimensions;
    next = append_values(next, sizes, dimensions);
    next = append_values(next, subsizes, dimensions);
    next = append_values(next, starts, dimensions);
    *next = order;
    type->description.types[0] = old_type;
    return datatype_end_create(type, new_type);
}

int datatype_create_darray(bool is_large_count, int size, int rank, int dimensions,
                           const int64_t *sizes, const int *distributions, const int *arguments,
                           const int *processes, int order, struct datatype *old_type,
                           struct datatype **new_type)
{
    struct datatype *type;
    TRY(datatype_begin_create(MPI_COMBINER_DARRAY, is_large_count, dimensions, &type));
    int64_t *next = append_integers(type->description.values, (int[]){size, rank, dimensions}, 3);
    next = append_values(next, sizes, dimensions);
    next = append_integers(next, distributions, dimensions);
    next = append_integers(next, arguments, dimensions);
    next = append_integers(next, processes, dimensions);
    *next = order;
    type->description.types[0] = old_type;
    return datatype_end_create(type, new_type);
}

static int get_array_lengths(const struct datatype_description *description, bool is_large_count,
                             struct contents_size *lengths, struct argument_counts *arguments)
{
    *arguments = combiner_get_argument_counts(description->combiner,
                                              description_get_item_count(description));
    int64_t integers = arguments->leading_integers + arguments->trailing_integers;
    if (description->is_large_count)
        *lengths = (struct contents_size){integers, 0, arguments->counts + arguments->addresses,
                                          arguments->types};
    else
        *lengths = (struct contents_size){integers + arguments->counts, arguments->addresses, 0,
                                          arguments->types};
    if (description->is_large_count && !is_large_count)
        return error_new(MPI_ERR_TYPE, "datatype was created with large counts; use the _c form");
    return MPI_SUCCESS;
}

int datatype_get_envelope(const struct datatype *type, bool is_large_count, int64_t *integers,
                          int64_t *addresses, int64_t *large_counts, int64_t *types, int *combiner)
{
    struct contents_size lengths;
    TRY(get_array_lengths(&type->description, is_large_count, &lengths,
                          &(struct argument_counts){0}));
    *integers = lengths.integers;
    *addresses = lengths.addresses;
    if (is_large_count)
        *large_counts = lengths.large_counts;
    *types = lengths.types;
    *combiner = type->description.combiner;
    return MPI_SUCCESS;
}

int datatype_get_contents(const struct datatype *type, bool is_large_count,
                          struct contents_size capacity, int *integers, MPI_Aint *addresses,
                          MPI_Count *large_counts, struct datatype **types)
{
    const struct datatype_description *description = &type->description;
    struct contents_size needed;
    struct argument_counts arguments;
    if (description->combiner == MPI_COMBINER_NAMED)
        return error_new(MPI_ERR_TYPE, "datatype is predefined, expected a derived datatype");
    TRY(get_array_lengths(description, is_large_count, &needed, &arguments));
    if (capacity.integers < needed.integers || capacity.addresses < needed.addresses ||
        capacity.large_counts < needed.large_counts || capacity.types < needed.types)
        return error_new(MPI_ERR_ARG,
                         "the arrays hold fewer than the required %lld integers, %lld addresses, "
                         "%lld large counts and %lld datatypes",
                         (long long)needed.integers, (long long)needed.addresses,
                         (long long)needed.large_counts, (long long)needed.types);
    int64_t first_count = arguments.leading_integers;
    int64_t first_address = first_count + arguments.counts;
    int64_t end = first_address + arguments.addresses;
    for (int64_t i = 0; i < description->value_count; i++) {
        if (description->is_large_count && i >= first_count && i < end)
            *large_counts++ = description->values[i];
        else if (i >= first_address && i < end)
            *addresses++ = description->values[i];
        else
            *integers++ = (int)description->values[i];
    }
    for (int64_t i = 0; i < description->type_count; i++)
        types[i] = object_retain(description->types[i]);
    return MPI_SUCCESS;
}
