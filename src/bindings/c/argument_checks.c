/* The out-of-line parts of the C bindings: error messages for invalid arguments, and array
 * conversions. */
#include "bindings/c/argument_checks.h"

#include "runtime/fortran_kinds.h"

#include <stdio.h>
#include <string.h>

#define HANDLE_KIND(class, null) \
    {                            \
        class, null, #null       \
    }

static const struct {
    int class;
    const void *null;
    const char *null_name;
} handle_kinds[OBJECT_KIND_COUNT] = {
    [OBJECT_COMM] = HANDLE_KIND(MPI_ERR_COMM, MPI_COMM_NULL),
    [OBJECT_DATATYPE] = HANDLE_KIND(MPI_ERR_TYPE, MPI_DATATYPE_NULL),
    [OBJECT_ERRHANDLER] = HANDLE_KIND(MPI_ERR_ERRHANDLER, MPI_ERRHANDLER_NULL),
    [OBJECT_FILE] = HANDLE_KIND(MPI_ERR_FILE, MPI_FILE_NULL),
    [OBJECT_GROUP] = HANDLE_KIND(MPI_ERR_GROUP, MPI_GROUP_NULL),
    [OBJECT_INFO] = HANDLE_KIND(MPI_ERR_INFO, MPI_INFO_NULL),
    [OBJECT_MESSAGE] = HANDLE_KIND(MPI_ERR_REQUEST, MPI_MESSAGE_NULL),
    [OBJECT_OP] = HANDLE_KIND(MPI_ERR_OP, MPI_OP_NULL),
    [OBJECT_REQUEST] = HANDLE_KIND(MPI_ERR_REQUEST, MPI_REQUEST_NULL),
    [OBJECT_SESSION] = HANDLE_KIND(MPI_ERR_SESSION, MPI_SESSION_NULL),
    [OBJECT_WIN] = HANDLE_KIND(MPI_ERR_WIN, MPI_WIN_NULL),
};

/* Predefined communicators and datatypes exist only while MPI is initialized. So a call before
 * MPI_Init or after MPI_Finalize fails on a handle, and valid calls need no separate check. */
int arg_make_handle_error(const char *name, enum object_kind kind, const void *handle)
{
    int class = handle_kinds[kind].class, is_initialized = 0, is_finalized = 0;
    if (handle == handle_kinds[kind].null)
        return error_new(class, "%s is %s", name, handle_kinds[kind].null_name);
    if (kind == OBJECT_DATATYPE)
        TRY(fortran_kinds_check_handle(name, handle));

    bool is_running = datatype_get_predefined(MPI_BYTE) != NULL;
    if (!is_running || handle == MPI_COMM_WORLD || handle == MPI_COMM_SELF) {
        PMPI_Initialized(&is_initialized);
        PMPI_Finalized(&is_finalized);
        if (is_finalized)
            return error_new(class, "%s cannot be used: MPI_Finalize has been called", name);
        if (!is_initialized)
            return error_new(class, "%s cannot be used: MPI_Init has not been called", name);
    }
    return error_new(class, "%s is 0x%" PRIxPTR ", not a valid %s: freed or never created", name,
                     handle_to_bits(handle), object_get_kind_name(kind));
}

int arg_make_rank_error(const char *name, int rank, const struct comm *comm, int class)
{
    return error_new(class, "%s is %d, but the %s has ranks 0 to %d", name, rank,
                     comm_is_inter(comm) ? "remote group" : "communicator", comm->remote_size - 1);
}

int arg_check_buffer_slow_path(const char *name, const void *buffer, int64_t count,
                               const struct datatype *type)
{
    if (!type->is_committed)
        return error_new(MPI_ERR_TYPE,
                         "the datatype of %s is not committed: call MPI_Type_commit on it first",
                         name);
    if (arg_size_overflows(count, type))
        return error_new(MPI_ERR_COUNT, "%" PRId64 " elements of %s would span over 2^63 bytes",
                         count, name);
    if (buffer == MPI_IN_PLACE && count > 0)
        return error_new(MPI_ERR_BUFFER, "%s cannot be MPI_IN_PLACE here", name);
    /* A null pointer is also MPI_BOTTOM, which is valid with a type built from absolute
     * addresses. */
    if (!buffer && count > 0 && type->size > 0 && type->true_lower_bound == 0)
        return error_new(MPI_ERR_BUFFER, "%s is a null pointer, but its count is %" PRId64, name,
                         count);
    return MPI_SUCCESS;
}

/* Returns NULL if out of memory. */
static void *allocate_scratch(struct arg_scratch *scratch, int64_t length)
{
    if (length <= (int64_t)ARRAY_LENGTH(scratch->local))
        return scratch->local;
    return scratch->heap = calloc((size_t)length, sizeof *scratch->local);
}

static int make_no_memory_error(const char *name, int64_t length)
{
    return error_new(MPI_ERR_NO_MEM, "out of memory for the %" PRId64 " elements of %s", length,
                     name);
}

int arg_widen_array(const char *name, const int *values, int64_t length,
                    struct arg_scratch *scratch, const int64_t **wide)
{
    int64_t *copy = allocate_scratch(scratch, length);
    if (!copy)
        return make_no_memory_error(name, length);
    for (int64_t i = 0; i < length; i++)
        copy[i] = values[i];
    *wide = copy;
    return MPI_SUCCESS;
}

int arg_check_none_negative(const char *name, const int64_t *values, int64_t length, int class)
{
    for (int64_t i = 0; i < length; i++)
        if (unlikely(values[i] < 0))
            return error_new(class, "%s[%" PRId64 "] is %" PRId64 ", but cannot be negative", name,
                             i, values[i]);
    return MPI_SUCCESS;
}

static COLD int make_element_error(const char *name, int64_t index, enum object_kind kind,
                                   const void *handle)
{
    char element[64];
    snprintf(element, sizeof element, "%s[%" PRId64 "]", name, index);
    return arg_make_handle_error(element, kind, handle);
}

int arg_find_objects(const char *name, const void *handles, int64_t length,
                     const struct object_pool *pool, const void *null, struct arg_scratch *scratch,
                     void ***objects)
{
    void **object_array = *objects = allocate_scratch(scratch, length);
    if (!object_array)
        return make_no_memory_error(name, length);
    for (int64_t i = 0; i < length; i++) {
        const void *handle = ((void *const *)handles)[i];
        object_array[i] = object_find(pool, handle);
        if (unlikely(!object_array[i] && (!null || handle != null)))
            return make_element_error(name, i, pool->kind, handle);
    }
    return MPI_SUCCESS;
}

int arg_allocate_objects(const char *name, int64_t length, struct arg_scratch *scratch,
                         void ***objects)
{
    memset(scratch->local, 0, sizeof scratch->local);
    *objects = allocate_scratch(scratch, length);
    return *objects ? MPI_SUCCESS : make_no_memory_error(name, length);
}

void arg_publish_all(const void *objects, int64_t length, void *handles)
{
    void *const *stored = objects;
    for (int64_t i = 0; i < length && stored[i]; i++)
        ((void **)handles)[i] = object_publish(stored[i]);
}

int arg_find_block_types(const char *name, const MPI_Datatype *handles, const int64_t *counts,
                         int64_t length, struct arg_scratch *scratch, struct datatype ***types)
{
    struct datatype **type_array = *types = allocate_scratch(scratch, length);
    if (!type_array)
        return make_no_memory_error(name, length);
    for (int64_t i = 0; i < length; i++) {
        type_array[i] = object_find(&datatype_pool, counts[i] ? handles[i] : MPI_BYTE);
        if (unlikely(!type_array[i]))
            return make_element_error(name, i, OBJECT_DATATYPE, handles[i]);
    }
    return MPI_SUCCESS;
}

int arg_make_overflow_error(const char *name)
{
    return error_new(MPI_ERR_COUNT, "the blocks of %s would span over 2^63 bytes", name);
}

int arg_check_blocks(const char *name, const void *buffer, const int64_t *counts,
                     const int64_t *displacements, int64_t length, struct datatype *const *types,
                     int type_step)
{
    /* With a type for each block, a null buffer may be MPI_BOTTOM under absolute displacements. */
    if (type_step && buffer == MPI_BOTTOM)
        buffer = counts;
    int64_t elements = 0, bytes = 0;
    for (int64_t i = 0; i < length; i++) {
        const struct datatype *type = types[i * type_step];
        TRY(arg_check_buffer(name, buffer, counts[i], type));
        if (__builtin_add_overflow(elements, counts[i], &elements) ||
            __builtin_add_overflow(bytes, counts[i] * type->size, &bytes) ||
            (!type_step && counts[i] > 0 &&
             arg_size_overflows(displacements ? displacements[i] : elements, type)))
            return arg_make_overflow_error(name);
    }
    return MPI_SUCCESS;
}
