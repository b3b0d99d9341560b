#include "bindings/abi/mpich/common_blocks.h"

/* On Linux the executable's own definition of any of these takes precedence. */
struct mpipriv1_block mpipriv1_;
struct mpipriv2_block mpipriv2_;
struct mpiprivc_block mpiprivc_;
int mpifcmb5_, mpifcmb9_, mpifcmba_;

STATUS_SENTINEL(MPI_F_STATUS_IGNORE, mpipriv1_.status_ignore);
STATUS_SENTINEL(MPI_F_STATUSES_IGNORE, mpipriv2_.statuses_ignore);
