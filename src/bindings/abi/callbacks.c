/* Calls the C callbacks of applications built for another ABI. Its handles are all passed alike,
 * except possibly file handles, so the communicator form of a callback serves for the rest. */
#include "bindings/abi/wrapper_support.h"

static abi_comm get_owner_handle(const struct object *owner)
{
    return comm_from_native(object_get_handle(owner));
}

static int copy_attribute(callback_function *function, struct object *owner, int keyval,
                          void *state, struct attribute_value *value, struct attribute_value *copy,
                          int *flag)
{
    typedef int copy_function(abi_comm, int, void *, void *, void *, int *);
    *copy = attribute_from_c(NULL);
    return error_to_native(
        ((copy_function *)function)(get_owner_handle(owner), keyval_from_native(keyval), state,
                                    attribute_to_c(value), (void *)&copy->pointer, flag));
}

static int delete_attribute(callback_function *function, struct object *owner, int keyval,
                            struct attribute_value *value, void *state)
{
    typedef int delete_function(abi_comm, int, void *, void *);
    return error_to_native(((delete_function *)function)(
        get_owner_handle(owner), keyval_from_native(keyval), attribute_to_c(value), state));
}

/* Open MPI's error handlers may read a string and a null pointer after the code. */
static void handle_error(callback_function *function, enum object_kind kind, void *handle,
                         int *code)
{
    typedef void handler(void *, int *, ...);
    abi_comm comm = comm_from_native(handle);
    abi_file file = file_from_native(handle);
    int passed_code = error_from_native(*code), returned_code = passed_code;
    ((handler *)function)(kind == OBJECT_FILE ? (void *)&file : (void *)&comm, &returned_code, "",
                          NULL);
    if (returned_code != passed_code)
        *code = error_to_native(returned_code);
}

static void reduce_large(callback_function *function, const void *in, void *inout, int64_t count,
                         MPI_Datatype type)
{
    abi_datatype handle = datatype_from_native(type);
    ((void (*)(const void *, void *, int64_t *, abi_datatype *))function)(in, inout, &count,
                                                                          &handle);
}

static void reduce(callback_function *function, const void *in, void *inout, int64_t count,
                   MPI_Datatype type)
{
    typedef void reduce_function(const void *, void *, int *, abi_datatype *);
    abi_datatype handle = datatype_from_native(type);
    ((reduce_function *)function)(in, inout, &(int){(int)count}, &handle);
}

static int query_request(callback_function *function, void *state, MPI_Status *status)
{
    abi_status converted;
    status_before_query(status, &converted);
    int code = ((int (*)(void *, abi_status *))function)(state, &converted);
    status_after_query(&converted, status);
    return error_to_native(code);
}

static int free_request(callback_function *function, void *state)
{
    return error_to_native(((MPI_Grequest_free_function *)function)(state));
}

static int cancel_request(callback_function *function, void *state, bool is_complete)
{
    return error_to_native(((MPI_Grequest_cancel_function *)function)(state, is_complete));
}

#define CONVERTER(name, count_type)                                                            \
    static int name(callback_function *function, void *user, MPI_Datatype type, int64_t count, \
                    void *file, int64_t position, void *state)                                 \
    {                                                                                          \
        typedef int conversion_function(void *, abi_datatype, count_type, void *, int64_t,     \
                                        void *);                                               \
        return error_to_native(((conversion_function *)function)(                              \
            user, datatype_from_native(type), (count_type)count, file, position, state));      \
    }

CONVERTER(convert, int)
CONVERTER(convert_large, int64_t)

static int get_file_extent(callback_function *function, MPI_Datatype type, MPI_Aint *extent,
                           void *state)
{
    typedef int extent_function(abi_datatype, MPI_Aint *, void *);
    return error_to_native(
        ((extent_function *)function)(datatype_from_native(type), extent, state));
}

const struct callback_abi abi_callbacks = {
    ATTRIBUTE_POINTER, INT_MAX,      copy_attribute, delete_attribute, handle_error,   reduce,
    query_request,     free_request, cancel_request, convert,          get_file_extent};

const struct callback_abi abi_callbacks_large = {.max_count = INT64_MAX,
                                                 .reduce = reduce_large,
                                                 .convert = convert_large,
                                                 .get_file_extent = get_file_extent};
