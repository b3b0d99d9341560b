/* Callback adapters for the standard C ABI. All its handle types are pointers, so the communicator
 * signature of a callback serves every object kind. */
#include "core/callback.h"

#include <limits.h>

static int copy_attribute(callback_function *function, struct object *owner, int keyval,
                          void *extra_state, struct attribute_value *value,
                          struct attribute_value *copy, int *flag)
{
    *copy = attribute_from_c(NULL);
    return ((MPI_Comm_copy_attr_function *)function)(object_get_handle(owner), keyval, extra_state,
                                                     attribute_to_c(value), (void *)&copy->pointer,
                                                     flag);
}

static int delete_attribute(callback_function *function, struct object *owner, int keyval,
                            struct attribute_value *value, void *extra_state)
{
    return ((MPI_Comm_delete_attr_function *)function)(object_get_handle(owner), keyval,
                                                       attribute_to_c(value), extra_state);
}

static void handle_error(callback_function *function, enum object_kind kind, void *handle,
                         int *code)
{
    (void)kind;
    MPI_Comm comm = handle;
    ((MPI_Comm_errhandler_function *)function)(&comm, code);
}

static void reduce(callback_function *function, const void *in, void *inout, int64_t count,
                   MPI_Datatype type)
{
    int length = (int)count;
    ((MPI_User_function *)function)((void *)in, inout, &length, &type);
}

static void reduce_large(callback_function *function, const void *in, void *inout, int64_t count,
                         MPI_Datatype type)
{
    ((MPI_User_function_c *)function)((void *)in, inout, &count, &type);
}

static int query_request(callback_function *function, void *extra_state, MPI_Status *status)
{
    return ((MPI_Grequest_query_function *)function)(extra_state, status);
}

static int free_request(callback_function *function, void *extra_state)
{
    return ((MPI_Grequest_free_function *)function)(extra_state);
}

static int cancel_request(callback_function *function, void *extra_state, bool complete)
{
    return ((MPI_Grequest_cancel_function *)function)(extra_state, complete);
}

static int convert(callback_function *function, void *user_buffer, MPI_Datatype type, int64_t count,
                   void *file_buffer, int64_t position, void *extra_state)
{
    return ((MPI_Datarep_conversion_function *)function)(user_buffer, type, (int)count, file_buffer,
                                                         position, extra_state);
}

static int convert_large(callback_function *function, void *user_buffer, MPI_Datatype type,
                         int64_t count, void *file_buffer, int64_t position, void *extra_state)
{
    return ((MPI_Datarep_conversion_function_c *)function)(user_buffer, type, count, file_buffer,
                                                           position, extra_state);
}

static int get_file_extent(callback_function *function, MPI_Datatype type, MPI_Aint *extent,
                           void *extra_state)
{
    return ((MPI_Datarep_extent_function *)function)(type, extent, extra_state);
}

const struct callback_abi callback_abi_c = {
    .max_count = INT_MAX,
    .copy_attribute = copy_attribute,
    .delete_attribute = delete_attribute,
    .handle_error = handle_error,
    .reduce = reduce,
    .query_request = query_request,
    .free_request = free_request,
    .cancel_request = cancel_request,
    .convert = convert,
    .get_file_extent = get_file_extent,
};

const struct callback_abi callback_abi_c_large = {
    .max_count = INT64_MAX,
    .reduce = reduce_large,
    .convert = convert_large,
    .get_file_extent = get_file_extent,
};
