/* MPIX_Query_cuda_support, which GPU applications call before they pass device memory. */
#include "bindings/c/argument_checks.h"
#include "bindings/fortran/support.h"

EXPORTED int PMPIX_Query_cuda_support(void) { return tutti_supports_cuda(); }
DEFINE_MPI_ALIAS(MPIX_Query_cuda_support);
