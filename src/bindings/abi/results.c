/* Translation of results whose meaning depends on other arguments. */
#include "bindings/abi/wrapper_support.h"
#include "tutti.h"

void string_from_native(const char *string, char *destination, int capacity, int *length)
{
    int copied_length = (int)min64((int64_t)strlen(string), capacity - 1);
    memcpy(destination, string, (size_t)copied_length);
    destination[copied_length] = '\0';
    if (length)
        *length = copied_length;
}

/* Translates `*value`, and returns static storage from which C applications may keep reading it.
 * Each value of a window attribute has its own storage. */
static atomic_int *translate_attribute(int keyval, int *value)
{
    static atomic_int host, io, last_code, flavors[4], models[2];
    int native = *value;
    switch (keyval) {
    case MPI_HOST:
    case MPI_IO:
        *value = rank_from_native(native);
        return keyval == MPI_HOST ? &host : &io;
    case MPI_LASTUSEDCODE:
        *value = error_from_native(native);
        return &last_code;
    case MPI_WIN_CREATE_FLAVOR:
        *value = flavor_from_native(native);
        return &flavors[native - MPI_WIN_FLAVOR_CREATE];
    default:
        *value = model_from_native(native);
        return &models[native - MPI_WIN_UNIFIED];
    }
}

void attribute_from_native(int keyval, const struct callback_abi *callback_abi, void **value)
{
    if (keyval != MPI_HOST && keyval != MPI_IO && keyval != MPI_LASTUSEDCODE &&
        keyval != MPI_WIN_CREATE_FLAVOR && keyval != MPI_WIN_MODEL)
        return;
    bool by_pointer = callback_abi->attribute_form == ATTRIBUTE_POINTER;
    int number = by_pointer ? *(const int *)*value : (int)(intptr_t)*value;
    atomic_int *storage = translate_attribute(keyval, &number);
    if (load_relaxed(storage) != number)
        store_relaxed(storage, number);
    *value = by_pointer ? (void *)storage : (void *)(intptr_t)number;
}

int contents_from_native(int result, MPI_Datatype type, int *integers)
{
    MPI_Count count = 0, other;
    int combiner = MPI_COMBINER_NAMED;
    if (!result)
        tutti_Type_get_envelope_c(type, &count, &other, &other, &other, &combiner);
    if (combiner != MPI_COMBINER_SUBARRAY && combiner != MPI_COMBINER_DARRAY)
        return result;
    /* Both end with the order. In a darray, the distributions, their arguments and the process grid
     * precede it. */
    int *order = &integers[count - 1];
    *order = order_from_native(*order);
    ptrdiff_t dimensions = combiner == MPI_COMBINER_DARRAY ? integers[2] : 0;
    int *distributions = order - 3 * dimensions, *arguments = order - 2 * dimensions;
    for (int i = 0; i < dimensions; i++) {
        distributions[i] = distribution_from_native(distributions[i]);
        arguments[i] = block_size_from_native(arguments[i]);
    }
    return result;
}

int detached_from_native(int result, void **buffer)
{
    if (!result)
        *buffer = buffer_from_native(*buffer);
    return result;
}

int spawn_codes_from_native(int result, int *codes)
{
    int count = tutti_take_spawn_code_count();
    for (int i = 0; codes && i < count; i++)
        codes[i] = error_from_native(codes[i]);
    return result;
}

int set_version(int result, int *major, int major_value, int *minor, int minor_value)
{
    if (!result) {
        *major = major_value;
        *minor = minor_value;
    }
    return result;
}

int status_copy(const abi_status *source, abi_status *destination, const char *call)
{
    if (!status_is_requested(source) || !status_is_requested(destination))
        return tutti_raise(MPI_COMM_NULL, MPI_ERR_ARG, call,
                           "a status argument is a null pointer or MPI_STATUS_IGNORE");
    *destination = *source;
    return MPI_SUCCESS;
}

int get_upper_bound(MPI_Datatype type, MPI_Aint *bound)
{
    MPI_Aint lower;
    int result = tutti_Type_get_extent(type, &lower, bound);
    if (!result)
        *bound += lower;
    return result;
}
