/* The common blocks of mpif.h and the mpi module, in MPICH and its derivatives. */
#pragma once

#include "bindings/abi/abi.h"

#pragma GCC visibility push(default)
extern struct mpipriv1_block {
    int bottom, in_place;
    abi_status status_ignore;
} mpipriv1_;
extern struct mpipriv2_block {
    abi_status statuses_ignore;
    int errcodes_ignore;
} mpipriv2_;
extern struct mpiprivc_block {
    char argvs_null, argv_null;
} mpiprivc_;
extern int mpifcmb5_, mpifcmb9_, mpifcmba_;
#pragma GCC visibility pop

#define BLOCK_bottom &mpipriv1_.bottom
#define BLOCK_in_place &mpipriv1_.in_place
#define BLOCK_status_ignore &mpipriv1_.status_ignore
#define BLOCK_statuses_ignore &mpipriv2_.statuses_ignore
#define BLOCK_errcodes_ignore &mpipriv2_.errcodes_ignore
#define BLOCK_unweighted &mpifcmb5_
#define BLOCK_weights_empty &mpifcmb9_
#define BLOCK_buffer_automatic &mpifcmba_
#define BLOCK_argv_null &mpiprivc_.argv_null
#define BLOCK_argvs_null &mpiprivc_.argvs_null
