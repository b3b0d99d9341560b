/* Flushing the application's buffered output before an exit that runs no exit handlers. */
#pragma once

#include "util/compiler.h"

/* Flushes all C streams and gfortran units. It returns after a timeout if one is locked, as during
 * a Fortran I/O statement. Fortran I/O may be unusable afterwards; only the first call has an
 * effect. */
void flush_application_output(void);

/* Flushes the C streams that have pending output. */
void flush_c_streams(void);

/* A loaded copy of libgfortran. The rest of this file is for os/io/flush.c. */
struct fortran_runtime {
    void (*flush_unit)(const int32_t *unit); /* NULL selects all units from 0 up */
    void (*const *destructors)(void);
    size_t destructor_count; /* 0 if the runtime is linked statically */
};

/* Returns how many entries of `runtimes` it filled. Python wheels each bundle their own copy. */
enum { MAX_FORTRAN_RUNTIMES = 8 };
int find_fortran_runtimes(struct fortran_runtime runtimes[MAX_FORTRAN_RUNTIMES]);
