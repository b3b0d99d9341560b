#include "bindings/abi/mpich/sentinels.h"

/* The executable's own definition of any of these takes precedence. */
int MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
abi_status MPIR_F08_MPI_STATUS_IGNORE_OBJ, MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
int f08_errcodes_ignore, f08_buffer_automatic, f08_unweighted, f08_weights_empty;
char f08_argv_null, f08_argvs_null;

STATUS_SENTINEL(MPI_F08_STATUS_IGNORE, MPIR_F08_MPI_STATUS_IGNORE_OBJ);
STATUS_SENTINEL(MPI_F08_STATUSES_IGNORE, MPIR_F08_MPI_STATUSES_IGNORE_OBJ);
