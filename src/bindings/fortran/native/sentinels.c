#include "bindings/fortran/native/abi.h"

/* A nonzero initializer makes the linker prefer these to the common blocks of a library that uses
 * them, so all share one address. gfortran may align a block to the vector size. */
alignas(CACHE_LINE) struct sentinels tutti_sentinels_ = {.bottom = 1};
alignas(CACHE_LINE) struct text_sentinels tutti_text_sentinels_ = {' ', ' '};

EXPORTED MPI_Fint *MPI_F_STATUS_IGNORE = (MPI_Fint *)&tutti_sentinels_.status_ignore;
EXPORTED MPI_Fint *MPI_F_STATUSES_IGNORE = (MPI_Fint *)&tutti_sentinels_.statuses_ignore;
EXPORTED MPI_F08_status *MPI_F08_STATUS_IGNORE = &tutti_sentinels_.status_ignore;
EXPORTED MPI_F08_status *MPI_F08_STATUSES_IGNORE = &tutti_sentinels_.statuses_ignore;
