/* Open MPI 4's mpi.h includes its C++ bindings in every C++ application, whose inline code then
 * imports these symbols. An object of those classes is a vtable pointer and a handle. */
#include "abi/functions.h"
#include "bindings/abi/extensions.h"

struct cxx_object {
    const void *methods;
    void *handle;
};

void cxx_comm_construct(struct cxx_object *comm) __asm__("_ZN3MPI4CommC2Ev");
void cxx_datatype_free(struct cxx_object *datatype) __asm__("_ZN3MPI8Datatype4FreeEv");
void cxx_win_free(struct cxx_object *win) __asm__("_ZN3MPI3Win4FreeEv");

void cxx_comm_construct(struct cxx_object *comm) { comm->handle = comm_from_native(MPI_COMM_NULL); }
void cxx_datatype_free(struct cxx_object *datatype) { ABI_SYMBOL(Type_free)(&datatype->handle); }
void cxx_win_free(struct cxx_object *win) { ABI_SYMBOL(Win_free)(&win->handle); }

void ompi_op_set_cxx_callback(void) { raise_unsupported(MPI_COMM_NULL, "MPI::Op::Init"); }
void ompi_mpi_cxx_op_intercept(void) { raise_unsupported(MPI_COMM_NULL, "MPI::Op::Init"); }
