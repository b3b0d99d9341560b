#include "bindings/abi/openmpi/sentinels.h"

/* The executable's own definition of any of these takes precedence. */
int mpi_fortran_bottom_, mpi_fortran_in_place_, mpi_fortran_errcodes_ignore_,
    mpi_fortran_unweighted_, mpi_fortran_weights_empty_, mpi_fortran_buffer_automatic_;
abi_status mpi_fortran_status_ignore_, mpi_fortran_statuses_ignore_;
char mpi_fortran_argv_null_, mpi_fortran_argvs_null_;

STATUS_SENTINEL(MPI_F_STATUS_IGNORE, mpi_fortran_status_ignore_);
STATUS_SENTINEL(MPI_F_STATUSES_IGNORE, mpi_fortran_statuses_ignore_);
STATUS_SENTINEL(MPI_F08_STATUS_IGNORE, mpi_fortran_status_ignore_);
STATUS_SENTINEL(MPI_F08_STATUSES_IGNORE, mpi_fortran_statuses_ignore_);
