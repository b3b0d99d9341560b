/* Services that the core library exports to the Fortran and compatibility ABI libraries, in
 * addition to the MPI calls and array sections. All handles are native. */
#pragma once

#include "core/object.h"

/* The communicator properties that determine the lengths of some array arguments. */
struct comm_properties {
    int rank, remote_size, sources, destinations;
    bool is_inter;
};

/* Raises no error: for an invalid handle the sizes are 0, and the MPI call itself will reject
 * it. */
EXPORTED struct comm_properties tutti_comm_facts(MPI_Comm handle);

/* Returns zeroed memory, to be released with free(). Aborts the job cleanly if out of memory. */
EXPORTED void *tutti_allocate(size_t size);

/* Raises an error as if `function_name` had failed, on `comm` if it is valid and otherwise on the
 * default error handler. Returns the error code. `function_name` must never be freed. */
EXPORTED int tutti_raise(MPI_Comm comm, int class, const char *function_name, const char *message);

/* Called once MPI is initialized; see runtime/fortran_kinds.h. */
EXPORTED void tutti_disable_mismatched_datatypes(void);

/* MPIX_Query_cuda_support. */
EXPORTED int tutti_supports_cuda(void);

/* MPI_Error_class without raising errors: returns MPI_ERR_UNKNOWN for an invalid `code`. */
EXPORTED int tutti_error_class(int code);

/* Returns and resets the number of error codes that a spawn has stored for this thread. */
EXPORTED int tutti_take_spawn_code_count(void);
