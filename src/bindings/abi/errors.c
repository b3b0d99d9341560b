/* Error code translation. Standard classes use a table, and user-defined codes keep their offset
 * from MPI_ERR_LASTCODE. Core codes that carry a message pass unchanged, unless the ABI's
 * applications expect bare classes. */
#include "bindings/abi/wrapper_support.h"
#include "core/error.h"
#include "tutti.h"

/* The full code for the class last returned to this thread, so that its message stays available. */
static _Thread_local int last_code, last_class;

int ABI_SYMBOL(code_to_native)(int code)
{
    if (code > ABI_ERR_LASTCODE)
        return (int)min64((int64_t)code - ABI_ERR_LASTCODE + MPI_ERR_LASTCODE, INT_MAX);
    return code == ABI_ERR_LASTCODE ? MPI_ERR_LASTCODE : standard_error_to_native(code);
}

int ABI_SYMBOL(code_from_native)(int code)
{
    if (code >= MPI_ERR_LASTCODE)
        return (int)min64((int64_t)code - MPI_ERR_LASTCODE + ABI_ERR_LASTCODE, INT_MAX);
    if (ABI_DETAILED_ERRORS || code <= MPI_T_ERR_PVAR_NO_ATOMIC)
        return standard_error_from_native(code);
    last_code = code;
    return last_class = standard_error_from_native(tutti_error_class(code));
}

/* Returns true for an extension class of this ABI that the core does not have. */
static bool is_extension_class(int code)
{
    return code >= ABI_FIRST_EXTRA_ERROR && code <= ABI_LAST_EXTRA_ERROR &&
           error_to_native(code) != MPIX_ERR_REVOKED;
}

int abi_get_error_class(int code, int *class)
{
    int native = MPI_SUCCESS;
    int result = tutti_Error_class(is_extension_class(code) ? MPI_SUCCESS : error_to_native(code),
                                   class ? &native : NULL);
    if (!result && class)
        *class = is_extension_class(code) ? code : error_from_native(native);
    return result;
}

int abi_get_error_string(int code, char *string, int *length)
{
    if (is_extension_class(code))
        return tutti_Error_string(MPI_ERR_OTHER, string, length);
    return tutti_Error_string(code == last_class ? last_code : error_to_native(code), string,
                              length);
}

int raise_no_memory(const char *call)
{
    return tutti_raise(MPI_COMM_NULL, MPI_ERR_NO_MEM, call,
                       "out of memory for the conversion of an array argument");
}
