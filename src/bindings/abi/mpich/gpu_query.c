/* MPICH's MPIX_GPU_query_support, which reports whether buffers may be in GPU memory. */
#include "bindings/abi/wrapper_support.h"

static int query_support(int kind, int *supported)
{
    enum { SUPPORT_CUDA = 0 };
    *supported = kind == SUPPORT_CUDA && tutti_supports_cuda();
    return MPI_SUCCESS;
}

EXPORT_WITH_PMPI(MPIX_GPU_query_support, query_support);
