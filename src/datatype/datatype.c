/* Creation, destruction and queries of datatypes. */
#include "core/attribute.h"
#include "core/name.h"
#include "datatype/description.h"

#include <stdlib.h>
#include <string.h>

/* Most descriptions and dataloops fit in `inline_storage`, and need no separate allocation. */
struct derived_datatype {
    struct datatype type;
    int64_t inline_storage[24];
};

static void destroy_datatype(struct object *object)
{
    struct datatype *type = (struct datatype *)object;
    for (int64_t i = 0; i < type->description.type_count; i++)
        object_release(type->description.types[i]);
    if (type->attributes)
        attributes_free(&type->attributes);
    datatype_storage_free(&type->storage);
    free(type->name);
}

struct object_pool datatype_pool = {.kind = OBJECT_DATATYPE,
                                    .object_size = sizeof(struct derived_datatype),
                                    .destroy = destroy_datatype};

struct argument_counts combiner_get_argument_counts(int combiner, int64_t item_count)
{
    const int64_t n = item_count;
#define COUNTS(name, ...)     \
    case MPI_COMBINER_##name: \
        return (struct argument_counts) { __VA_ARGS__ }
    switch (combiner) {
        COUNTS(DUP, 0, 0, 0, 0, 1);
        COUNTS(CONTIGUOUS, 0, 1, 0, 0, 1);
        COUNTS(VECTOR, 0, 3, 0, 0, 1);
        COUNTS(HVECTOR, 0, 2, 1, 0, 1);
        COUNTS(INDEXED, 0, 1 + 2 * n, 0, 0, 1);
        COUNTS(HINDEXED, 0, 1 + n, n, 0, 1);
        COUNTS(INDEXED_BLOCK, 0, 2 + n, 0, 0, 1);
        COUNTS(HINDEXED_BLOCK, 0, 2, n, 0, 1);
        COUNTS(STRUCT, 0, 1 + n, n, 0, n);
        COUNTS(SUBARRAY, 1, 3 * n, 0, 1, 1);
        COUNTS(DARRAY, 3, n, 0, 3 * n + 1, 1);
        COUNTS(F90_REAL, 2, 0, 0, 0, 0);
        COUNTS(F90_COMPLEX, 2, 0, 0, 0, 0);
        COUNTS(F90_INTEGER, 1, 0, 0, 0, 0);
        COUNTS(RESIZED, 0, 0, 2, 0, 1);
    default:
        return (struct argument_counts){0};
    }
}

int64_t description_get_item_count(const struct datatype_description *description)
{
    int combiner = description->combiner, index = combiner == MPI_COMBINER_DARRAY ? 2 : 0;
    bool has_items = combiner >= MPI_COMBINER_INDEXED && combiner <= MPI_COMBINER_DARRAY;
    return has_items ? description->values[index] : 0;
}

int datatype_begin_create(int combiner, bool is_large_count, int64_t item_count,
                          struct datatype **type)
{
    if (item_count < 0 || item_count > INT64_MAX / 64)
        return error_new(MPI_ERR_COUNT, "count or ndims is %lld, expected 0 to 2^57",
                         (long long)item_count);
    struct argument_counts arguments = combiner_get_argument_counts(combiner, item_count);
    int64_t value_count = arguments.leading_integers + arguments.counts + arguments.addresses +
                          arguments.trailing_integers;
    int64_t bytes = (value_count + arguments.types) * (int64_t)sizeof(int64_t);
    struct derived_datatype *derived = object_new(&datatype_pool);
    *type = &derived->type;
    derived->type.storage = (struct datatype_storage){(char *)derived->inline_storage,
                                                      sizeof derived->inline_storage, NULL};
    int64_t *values = datatype_storage_allocate(&derived->type.storage, (size_t)bytes);
    if (!values) {
        object_release(derived);
        return error_no_memory(bytes, "a datatype's description");
    }
    derived->type.description = (struct datatype_description){
        combiner,        is_large_count, value_count,
        arguments.types, values,         (struct datatype **)(values + value_count)};
    return MPI_SUCCESS;
}

int datatype_end_create(struct datatype *type, struct datatype **new_type)
{
    for (int64_t i = 0; i < type->description.type_count; i++)
        object_retain(type->description.types[i]);
    int error = datatype_compute_layout(type);
    if (error)
        object_release(type);
    else
        *new_type = type;
    return error;
}

int datatype_create_from_description(const struct datatype_description *description,
                                     struct datatype **new_type)
{
    struct datatype *type;
    int64_t item_count = description_get_item_count(description);
    TRY(datatype_begin_create(description->combiner, description->is_large_count, item_count,
                              &type));
    for (int64_t i = 0; i < description->value_count; i++)
        type->description.values[i] = description->values[i];
    for (int64_t i = 0; i < description->type_count; i++)
        type->description.types[i] = description->types[i];
    return datatype_end_create(type, new_type);
}

int datatype_get_name(struct datatype *type, char *name, int *length)
{
    static char *const null_name = "MPI_DATATYPE_NULL";
    return name_get(type ? &type->name : &null_name, name, length);
}

int datatype_free(struct datatype *type)
{
    if (type->is_permanent)
        return error_new(MPI_ERR_TYPE, "a predefined datatype cannot be freed");
    /* If several threads free handles concurrently, exactly one must find that it has the last. The
     * compare-exchange makes the attributes set by the others visible to it. */
    int handles = atomic_load(&type->object.user_handle_count);
    while (handles > 1) {
        if (atomic_compare_exchange_weak(&type->object.user_handle_count, &handles, handles - 1)) {
            object_release(type);
            return MPI_SUCCESS;
        }
    }
    if (type->attributes)
        TRY(attributes_delete(&type->attributes, type));
    object_free_handle(type);
    return MPI_SUCCESS;
}

int datatype_get_segments(const struct datatype *type, int64_t offset, int64_t bytes,
                          struct datatype_segment *segments, int capacity)
{
    if (bytes == 0)
        return 0;
    struct dataloop elements =
        type->is_contiguous
            ? dataloop_make_contiguous(type->dataloop.first_displacement, offset + bytes)
            : dataloop_make_repeat(&type->dataloop, (offset + bytes - 1) / type->size + 1,
                                   type->extent);
    return dataloop_get_segments(&elements, offset, bytes, segments, capacity);
}

struct strided_segments datatype_get_strided_segments(const struct datatype *type, int64_t offset)
{
    struct dataloop elements =
        dataloop_make_repeat(&type->dataloop, INT64_MAX / type->size, type->extent);
    const struct dataloop *dataloop = type->is_contiguous ? &type->dataloop : &elements;
    while (dataloop->kind == DATALOOP_SEQUENCE ||
           (dataloop->kind == DATALOOP_REPEAT && dataloop->child)) {
        if (dataloop->kind == DATALOOP_SEQUENCE) {
            const struct dataloop_part *part = dataloop_find_part(dataloop, offset);
            offset -= part->start;
            dataloop = &part->dataloop;
        } else {
            offset %= dataloop->block_bytes;
            dataloop = dataloop->child;
        }
    }
    if (dataloop->kind != DATALOOP_REPEAT || offset % dataloop->block_bytes != 0)
        return (struct strided_segments){0};
    return (struct strided_segments){dataloop->block_bytes, dataloop->stride,
                                     dataloop->count - offset / dataloop->block_bytes};
}
