/* The symbols of MS-MPI's import library other than the standard functions. */
#include "bindings/abi/extensions.h"

enum { MSMPI_VERSION = 0xA01 };

DEFINE_STUB(MSMPI_Get_version, (void), MSMPI_VERSION)
DEFINE_STUB(MSMPI_Get_bsend_overhead, (void), ABI_BSEND_OVERHEAD)
void msmpi_get_version_(int *version) { *version = MSMPI_VERSION; }
void msmpi_get_bsend_overhead_(int *size) { *size = ABI_BSEND_OVERHEAD; }

/* MS-MPI's static Fortran libraries register a proxy for their compiler's calling convention after
 * each new callback. 64-bit Windows has only one convention, so the proxy is unnecessary. */
void ignore_proxy(void) {}

void *MPIR_Malloc(size_t size) { return malloc(size); }
void MPIR_Free(void *memory) { free(memory); }

int MPIR_Error(int code, const char *call)
{
    int class = tutti_error_class(error_to_native(code));
    return error_from_native(tutti_raise(MPI_COMM_NULL, class, "MPIR_Error", call));
}

/* A debugger would load the library that is named here to read the message queues. */
char MPIR_dll_name[1];
int MPIR_debug_gate;
int reject_debugger(void) { return raise_unsupported(MPI_COMM_NULL, "mqs"); }
