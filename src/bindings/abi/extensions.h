/* Macros that define the symbols which a compatibility ABI exports in addition to the standard
 * functions: constants, predefined callbacks and stubs for unsupported extensions. */
#pragma once

#include "bindings/abi/wrapper_support.h"

/* A constant that applications read from the library at run time, so it can keep its native
 * value. */
#define VARIABLE(name) const void *const variable_##name __asm__("MPI_" #name) = MPI_##name

#define COPY_FUNCTION(name) ATTRIBUTE_COPIER(name, (*out = in, true))
#define NULL_COPY_FUNCTION(name) ATTRIBUTE_COPIER(name, false)
#define ATTRIBUTE_COPIER(name, copied)                                                 \
    int name(abi_comm owner, int keyval, void *state, void *in, void **out, int *flag) \
    {                                                                                  \
        *flag = (copied);                                                              \
        return MPI_SUCCESS;                                                            \
    }

#define DEFINE_STUB(name, parameters, value)            \
    static int stub_##name parameters { return value; } \
    EXPORT_WITH_PMPI(name, stub_##name);

#define NULL_DELETE_FUNCTION(name) \
    int name(abi_comm owner, int keyval, void *value, void *state) { return MPI_SUCCESS; }

#define ALWAYS_FALSE(name) DEFINE_STUB(name, (void), false)
#define UNSUPPORTED(name) DEFINE_STUB(name, (void), raise_unsupported(MPI_COMM_NULL, #name))
#define UNSUPPORTED_ON_COMM(name) \
    DEFINE_STUB(name, (abi_comm comm), raise_unsupported(comm_to_native(comm), #name))

static inline int raise_unsupported(MPI_Comm comm, const char *call)
{
    return error_from_native(tutti_raise(comm, MPI_ERR_UNSUPPORTED_OPERATION, call,
                                         "Tutti does not implement this extension of another MPI"));
}
