/* The callback ABIs through which the core calls Fortran procedures. */
#include "bindings/fortran/library/arguments.h"

#include <limits.h>

/* `extra_state` and the values are address-sized integers, or default ones for
 * MPI_KEYVAL_CREATE. */
typedef void copy_procedure(int *owner, int *keyval, void *extra_state, void *value, void *copy,
                            int *flag, int *ierror);
typedef void delete_procedure(int *owner, int *keyval, void *value, void *extra_state, int *ierror);
typedef void conversion_procedure(void *user_buffer, int *type, void *count, void *file_buffer,
                                  int64_t *position, void **extra_state, int *ierror);

static int get_fortran_handle(enum object_kind kind, void *handle)
{
    switch (kind) { /* NOLINTBEGIN(bugprone-branch-clone): in some ABIs they are equal */
    case OBJECT_DATATYPE:
        return HANDLE_FROM_CORE(Datatype, handle);
    case OBJECT_FILE:
        return HANDLE_FROM_CORE(File, handle);
    case OBJECT_SESSION:
        return HANDLE_FROM_CORE(Session, handle);
    case OBJECT_WIN:
        return HANDLE_FROM_CORE(Win, handle);
    default:
        return HANDLE_FROM_CORE(Comm, handle);
    } /* NOLINTEND(bugprone-branch-clone) */
}

static struct attribute_value convert_attribute(enum attribute_form form,
                                                struct attribute_value *value)
{
    return attribute_from_form(form, attribute_to_form(form, value));
}

static int call_copy_procedure(enum attribute_form form, callback_function *function,
                               struct object *owner, int keyval, void *extra_state,
                               struct attribute_value *value, struct attribute_value *copy,
                               int *flag)
{
    int handle = get_fortran_handle(owner->kind, object_get_handle(owner)), ierror = MPI_SUCCESS;
    struct attribute_value old_value = convert_attribute(form, value),
                           extra = attribute_from_form(form, extra_state);
    *copy = attribute_from_form(form, NULL);
    ((copy_procedure *)function)(&handle, &keyval, &extra.aint, &old_value.aint, &copy->aint, flag,
                                 &ierror);
    /* A duplicate of an attribute that was set from C is still a pointer. */
    if (attribute_to_form(form, copy) == attribute_to_form(form, &old_value))
        *copy = *value;
    return error_to_core(ierror);
}

static int call_delete_procedure(enum attribute_form form, callback_function *function,
                                 struct object *owner, int keyval, struct attribute_value *value,
                                 void *extra_state)
{
    int handle = get_fortran_handle(owner->kind, object_get_handle(owner)), ierror = MPI_SUCCESS;
    struct attribute_value old_value = convert_attribute(form, value),
                           extra = attribute_from_form(form, extra_state);
    ((delete_procedure *)function)(&handle, &keyval, &old_value.aint, &extra.aint, &ierror);
    return error_to_core(ierror);
}

static int copy_attribute(callback_function *function, struct object *owner, int keyval,
                          void *extra_state, struct attribute_value *value,
                          struct attribute_value *copy, int *flag)
{
    return call_copy_procedure(ATTRIBUTE_AINT, function, owner, keyval, extra_state, value, copy,
                               flag);
}

static int copy_old_attribute(callback_function *function, struct object *owner, int keyval,
                              void *extra_state, struct attribute_value *value,
                              struct attribute_value *copy, int *flag)
{
    return call_copy_procedure(ATTRIBUTE_INT, function, owner, keyval, extra_state, value, copy,
                               flag);
}

static int delete_attribute(callback_function *function, struct object *owner, int keyval,
                            struct attribute_value *value, void *extra_state)
{
    return call_delete_procedure(ATTRIBUTE_AINT, function, owner, keyval, value, extra_state);
}

static int delete_old_attribute(callback_function *function, struct object *owner, int keyval,
                                struct attribute_value *value, void *extra_state)
{
    return call_delete_procedure(ATTRIBUTE_INT, function, owner, keyval, value, extra_state);
}

static void handle_error(callback_function *function, enum object_kind kind, void *handle,
                         int *code)
{
    int errhandler_owner = get_fortran_handle(kind, handle), error = error_from_core(*code);
    ((void (*)(int *, int *))function)(&errhandler_owner, &error);
    *code = error_to_core(error);
}

static void call_reduce(callback_function *function, const void *in, void *inout, void *count,
                        MPI_Datatype type)
{
    ((void (*)(const void *, void *, void *, int *))function)(
        in, inout, count, &(int){HANDLE_FROM_CORE(Datatype, type)});
}

static void reduce(callback_function *function, const void *in, void *inout, int64_t count,
                   MPI_Datatype type)
{
    call_reduce(function, in, inout, &(int){(int)count}, type);
}

static void reduce_large(callback_function *function, const void *in, void *inout, int64_t count,
                         MPI_Datatype type)
{
    call_reduce(function, in, inout, &count, type);
}

/* A generalized request's `extra_state` is the address of the application's variable. */
static int query_request(callback_function *function, void *extra_state, MPI_Status *status)
{
    int ierror = MPI_SUCCESS;
    ABI_TYPE(Status) fortran_status;
    status_from_core(status, &fortran_status);
    ((void (*)(void *, void *, int *))function)(extra_state, &fortran_status, &ierror);
    status_to_core(&fortran_status, status);
    return error_to_core(ierror);
}

static int free_request(callback_function *function, void *extra_state)
{
    int ierror = MPI_SUCCESS;
    ((void (*)(void *, int *))function)(extra_state, &ierror);
    return error_to_core(ierror);
}

static int cancel_request(callback_function *function, void *extra_state, bool is_complete)
{
    int ierror = MPI_SUCCESS;
    ((void (*)(void *, int *, int *))function)(extra_state, &(int){is_complete}, &ierror);
    return error_to_core(ierror);
}

static int call_convert(callback_function *function, void *user_buffer, MPI_Datatype type,
                        void *count, void *file_buffer, int64_t position, void *extra_state)
{
    int ierror = MPI_SUCCESS;
    ((conversion_procedure *)function)(user_buffer, &(int){HANDLE_FROM_CORE(Datatype, type)}, count,
                                       file_buffer, &position, &extra_state, &ierror);
    return error_to_core(ierror);
}

static int convert(callback_function *function, void *user_buffer, MPI_Datatype type, int64_t count,
                   void *file_buffer, int64_t position, void *extra_state)
{
    return call_convert(function, user_buffer, type, &(int){(int)count}, file_buffer, position,
                        extra_state);
}

static int convert_large(callback_function *function, void *user_buffer, MPI_Datatype type,
                         int64_t count, void *file_buffer, int64_t position, void *extra_state)
{
    return call_convert(function, user_buffer, type, &count, file_buffer, position, extra_state);
}

static int get_file_extent(callback_function *function, MPI_Datatype type, MPI_Aint *extent,
                           void *extra_state)
{
    int ierror = MPI_SUCCESS;
    ((void (*)(int *, MPI_Aint *, void **, int *))function)(
        &(int){HANDLE_FROM_CORE(Datatype, type)}, extent, &extra_state, &ierror);
    return error_to_core(ierror);
}

const struct callback_abi callback_abi_fortran = {
    .attribute_form = ATTRIBUTE_AINT,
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

const struct callback_abi callback_abi_fortran_old = {
    .attribute_form = ATTRIBUTE_INT,
    .copy_attribute = copy_old_attribute,
    .delete_attribute = delete_old_attribute,
};

const struct callback_abi callback_abi_fortran_large = {
    .max_count = INT64_MAX,
    .reduce = reduce_large,
    .convert = convert_large,
    .get_file_extent = get_file_extent,
};
