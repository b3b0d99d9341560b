/* The part of a session that the layers below `runtime` use. That layer opens and closes sessions.
 */
#pragma once

#include "core/error.h"

/* The world model is a session too, one with no handle and no error handler. */
struct session {
    struct errhandler_owner errhandler_owner;
    struct bsend_buffer *bsend_buffer;
    int thread_level;
    char *memory_kinds; /* the granted value of mpi_memory_alloc_kinds */
};

/* Blocks the initialization and finalization of the runtime until sessions_unlock(). Returns the
 * number of open sessions; the runtime is initialized unless that is 0. */
int sessions_lock(void);
void sessions_unlock(void);

/* Adds `delta` to that number and returns the sum. Requires the lock. */
int sessions_add_open(int delta);

/* The MPI_THREAD_ constants in ascending order. */
extern const struct thread_level {
    int value;
    const char *name;
} thread_levels[4];

/* Returns NULL if `level` is not one of them. */
const char *thread_level_get_name(int level);
