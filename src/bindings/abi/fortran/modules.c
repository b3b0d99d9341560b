/* The procedures that other MPI libraries' Fortran modules contain. Each ABI's description lists
 * their aliases. */
#include "util/compiler.h"

EXPORTED int tutti_fortran_equal(const int *left, const int *right) { return *left == *right; }
EXPORTED int tutti_fortran_unequal(const int *left, const int *right) { return *left != *right; }

#define SIZE_OF(bytes)                                                                  \
    EXPORTED void tutti_fortran_size_##bytes(const void *value, int *size, int *ierror) \
    {                                                                                   \
        *size = bytes;                                                                  \
        if (ierror)                                                                     \
            *ierror = 0;                                                                \
    }

/* NOLINTBEGIN(misc-unused-parameters): only the type of `value` matters */
SIZE_OF(1)
SIZE_OF(2)
SIZE_OF(4)
SIZE_OF(8)
SIZE_OF(16)
SIZE_OF(32)
/* NOLINTEND(misc-unused-parameters) */
