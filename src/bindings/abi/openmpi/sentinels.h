/* The common blocks whose addresses Open MPI's Fortran programs pass as constants. */
#pragma once

#include "bindings/abi/abi.h"

#pragma GCC visibility push(default)
extern int mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_errcodes_ignore_,
    mpi_fortran_unweighted_, mpi_fortran_weights_empty_, mpi_fortran_buffer_automatic_;
extern abi_status mpi_fortran_status_ignore_, mpi_fortran_statuses_ignore_;
extern char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;
#pragma GCC visibility pop

#define IS_SENTINEL(name, address) ((const void *)(address) == &mpi_fortran_##name##_)
#define IS_STRING_SENTINEL IS_SENTINEL
#define BUFFER_AUTOMATIC_ADDRESS (&mpi_fortran_buffer_automatic_)
