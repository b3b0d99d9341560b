/* Datatypes that are unusable because compiler flags changed the size of a Fortran type.
 *
 * mpif.h, and the modules that mpifort selects, adapt to such flags. A build system that runs the
 * compiler itself gets the modules for the default sizes, but also -frecord-gcc-switches. */
#pragma once

#include "core/object.h"

/* Invalidates the handles of the datatypes that the flags recorded in the executable affect. */
void fortran_kinds_disable_datatypes(void);

/* Makes those handles valid again, for a program that declares the sizes itself. */
void fortran_kinds_restore_datatypes(void);

/* Returns an error that names the flag if the invalid `handle`, passed as `parameter`, is such a
 * datatype; otherwise MPI_SUCCESS. */
int fortran_kinds_check_handle(const char *parameter, const void *handle);
