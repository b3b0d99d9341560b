/* Measures this process's MPI calls for mpiexec --profile and --trace, in bounded memory. Called
 * from call tracking; thread-safe. */
#pragma once

#include "progress/trace.h"

extern atomic_bool profile_enabled_flag;
static inline bool profile_is_enabled(void) { return atomic_load(&profile_enabled_flag); }

/* Does nothing unless mpiexec requested a profile. Once enabled, profiling stays enabled. */
void profile_init(void);

/* Called before and after a thread's outermost MPI call. profile_leave() does nothing without a
 * matching profile_enter(). */
void profile_enter(void);
void profile_leave(int call, int thread_index);

/* Sends all measurements so far to the mpiexec controller. */
void profile_send(void);
