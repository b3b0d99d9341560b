/* User callbacks. Each language binding and ABI passes handles, statuses and counts differently, so
 * a stored callback records the callback_abi of the function that registered it. The library
 * invokes it only through that table, with native values and no lock held:
 *
 *     op->callback.abi->reduce(op->callback.function, in, inout, count, type); */
#pragma once

#include "core/object.h"

typedef void callback_function(void);

/* An attribute value and the form in which it was set: C reads an integer set by Fortran through a
 * pointer to it, and Fortran reads a pointer set by C as an integer. */
struct attribute_value {
    enum attribute_form { ATTRIBUTE_POINTER, ATTRIBUTE_INT, ATTRIBUTE_AINT } form;
    union {
        void *pointer;
        int integer;
        MPI_Aint aint;
    };
};

static inline struct attribute_value attribute_from_c(void *pointer)
{
    return (struct attribute_value){ATTRIBUTE_POINTER, .pointer = pointer};
}

static inline void *attribute_to_c(struct attribute_value *value)
{
    return value->form == ATTRIBUTE_POINTER ? value->pointer : (void *)&value->pointer;
}

/* Fortran integers are passed in the `void *` argument, in both directions. */
static inline struct attribute_value attribute_from_form(enum attribute_form form, void *raw_value)
{
    if (form == ATTRIBUTE_INT)
        return (struct attribute_value){form, .integer = (int)(intptr_t)raw_value};
    return (struct attribute_value){form, .pointer = raw_value};
}

static inline void *attribute_to_form(enum attribute_form form, struct attribute_value *value)
{
    if (form == ATTRIBUTE_POINTER)
        return attribute_to_c(value);
    return value->form == ATTRIBUTE_INT ? (void *)(intptr_t)value->integer : value->pointer;
}

/* The output location and the form expected by a get_attr call. */
struct attribute_reader {
    enum attribute_form form;
    void **value;
};

struct callback_abi {
    enum attribute_form attribute_form; /* of attributes set and read through this ABI */
    int64_t max_count;                  /* maximum `count` for one `reduce` or `convert` call */

    int (*copy_attribute)(callback_function *function, struct object *owner, int keyval,
                          void *extra_state, struct attribute_value *value,
                          struct attribute_value *copy, int *flag);
    int (*delete_attribute)(callback_function *function, struct object *owner, int keyval,
                            struct attribute_value *value, void *extra_state);
    void (*handle_error)(callback_function *function, enum object_kind kind, void *handle,
                         int *code);
    void (*reduce)(callback_function *function, const void *in, void *inout, int64_t count,
                   MPI_Datatype type);
    int (*query_request)(callback_function *function, void *extra_state, MPI_Status *status);
    int (*free_request)(callback_function *function, void *extra_state);
    int (*cancel_request)(callback_function *function, void *extra_state, bool complete);
    int (*convert)(callback_function *function, void *user_buffer, MPI_Datatype type, int64_t count,
                   void *file_buffer, int64_t position, void *extra_state);
    int (*get_file_extent)(callback_function *function, MPI_Datatype type, MPI_Aint *extent,
                           void *extra_state);
};

/* The standard C ABI. callback_abi_c_large serves the large-count (_c) functions. */
extern const struct callback_abi callback_abi_c, callback_abi_c_large;

struct callback {
    callback_function *function;
    const struct callback_abi *abi;
};
