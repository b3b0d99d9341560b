/* The predefined procedures that exist only in Fortran. */
#include "bindings/fortran/library/arguments.h"

#define PROCEDURE(name, function) \
    EXPORTED extern __typeof__(function) name __attribute__((alias(#function)))

/* NOLINTBEGIN(misc-unused-parameters): the standard fixes them */
static void copy_nothing(int *owner, int *keyval, void *extra_state, void *value, void *copy,
                         int *flag, int *ierror)
{
    *flag = false;
    *ierror = MPI_SUCCESS;
}

static void copy_value(int *owner, int *keyval, void *extra_state, const MPI_Aint *value,
                       MPI_Aint *copy, int *flag, int *ierror)
{
    *copy = *value;
    *flag = true;
    *ierror = MPI_SUCCESS;
}

static void copy_int_value(int *owner, int *keyval, void *extra_state, const int *value, int *copy,
                           int *flag, int *ierror)
{
    *copy = *value;
    *flag = true;
    *ierror = MPI_SUCCESS;
}

static void delete_nothing(int *owner, int *keyval, void *value, void *extra_state, int *ierror)
{
    *ierror = MPI_SUCCESS;
}

/* The compiler must assume that a procedure which it cannot see changes its argument. */
static void do_nothing(void *argument) {}
/* NOLINTEND(misc-unused-parameters) */

PROCEDURE(mpi_null_copy_fn_, copy_nothing);
PROCEDURE(mpi_comm_null_copy_fn_, copy_nothing);
PROCEDURE(mpi_type_null_copy_fn_, copy_nothing);
PROCEDURE(mpi_win_null_copy_fn_, copy_nothing);
PROCEDURE(mpi_dup_fn_, copy_int_value);
PROCEDURE(mpi_comm_dup_fn_, copy_value);
PROCEDURE(mpi_type_dup_fn_, copy_value);
PROCEDURE(mpi_win_dup_fn_, copy_value);
PROCEDURE(mpi_null_delete_fn_, delete_nothing);
PROCEDURE(mpi_comm_null_delete_fn_, delete_nothing);
PROCEDURE(mpi_type_null_delete_fn_, delete_nothing);
PROCEDURE(mpi_win_null_delete_fn_, delete_nothing);
PROCEDURE(mpi_conversion_fn_null_, do_nothing);
PROCEDURE(mpi_conversion_fn_null_c_, do_nothing);
FORTRAN_NAMES(do_nothing, mpi_f_sync_reg_, pmpi_f_sync_reg_);
FORTRAN_NAMES(do_nothing, mpi_f_sync_reg_f08ts_, pmpi_f_sync_reg_f08ts_);
FORTRAN_NAMES(do_nothing, mpi_f_sync_reg_f08_, pmpi_f_sync_reg_f08_);
