/* The standard ABI, as the Fortran library sees it. That library is built once per ABI, with
 * ABI_HEADER naming a header that defines the same names as this one. In every ABI a Fortran
 * status has the layout of a C status, and the integer constants are equal in both languages. */
#pragma once

#include "tutti.h"

/* This ABI's MPI_<name> as a function (with the last argument as in tutti.h), a type and a
 * constant. */
#define ABI_CALL(name) tutti_##name
#define ABI_TYPE(name) MPI_##name
#define ABI_VALUE(name) MPI_##name

/* Convert between a Fortran handle and this ABI's C handle, or the core's. `Kind` is as in
 * MPI_Kind. */
#define HANDLE_TO_C(Kind, integer) ((MPI_##Kind)(intptr_t)(integer))
#define HANDLE_FROM_C(Kind, handle) ((int)(intptr_t)(handle))
#define HANDLE_TO_CORE HANDLE_TO_C
#define HANDLE_FROM_CORE HANDLE_FROM_C

static inline int error_to_core(int code) { return code; }
static inline int error_from_core(int code) { return code; }
static inline void status_to_core(const MPI_Status *status, MPI_Status *core) { *core = *status; }
static inline void status_from_core(const MPI_Status *core, MPI_Status *status) { *status = *core; }

/* The common blocks of mpif.h and of both modules. */
EXPORTED extern struct sentinels {
    MPI_Status status_ignore, statuses_ignore;
    int bottom, in_place, buffer_automatic, errcodes_ignore, unweighted, weights_empty;
} tutti_sentinels_;
EXPORTED extern struct text_sentinels {
    char argv_null, argvs_null;
} tutti_text_sentinels_;

/* Whether an argument's address is that of a sentinel, in any of the three bindings. */
#define IS_SENTINEL(name, address) ((const void *)(address) == &tutti_sentinels_.name)
#define IS_STRING_SENTINEL(name, address) ((const void *)(address) == &tutti_text_sentinels_.name)

/* The value of C_LOC(MPI_BUFFER_AUTOMATIC). */
#define BUFFER_AUTOMATIC_ADDRESS (&tutti_sentinels_.buffer_automatic)
