/* The variables whose addresses MPICH's Fortran programs pass as constants: common blocks for
 * mpif.h and the mpi module, and others for mpi_f08. */
#pragma once

#include "bindings/abi/mpich/common_blocks.h"

#define F08(name) __asm__("__mpi_f08_link_constants_MOD_mpi_" #name)

#pragma GCC visibility push(default)
extern int MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
extern abi_status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
extern int f08_errcodes_ignore F08(errcodes_ignore), f08_buffer_automatic F08(buffer_automatic);
extern int f08_unweighted F08(unweighted), f08_weights_empty F08(weights_empty);
extern char f08_argv_null F08(argv_null), f08_argvs_null F08(argvs_null);
#pragma GCC visibility pop

#define F08_bottom &MPIR_F08_MPI_BOTTOM
#define F08_in_place &MPIR_F08_MPI_IN_PLACE
#define F08_status_ignore &MPIR_F08_MPI_STATUS_IGNORE_OBJ
#define F08_statuses_ignore &MPIR_F08_MPI_STATUSES_IGNORE_OBJ
#define F08_errcodes_ignore &f08_errcodes_ignore
#define F08_unweighted &f08_unweighted
#define F08_weights_empty &f08_weights_empty
#define F08_buffer_automatic &f08_buffer_automatic
#define F08_argv_null &f08_argv_null
#define F08_argvs_null &f08_argvs_null

ALWAYS_INLINE bool is_either(const void *address, const void *first, const void *second)
{
    return address == first || address == second;
}

#define IS_SENTINEL(name, address) is_either(address, BLOCK_##name, F08_##name)
#define IS_STRING_SENTINEL IS_SENTINEL
#define BUFFER_AUTOMATIC_ADDRESS (&f08_buffer_automatic)
