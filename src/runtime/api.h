/* The functions behind the MPI calls that initialize, finalize and query the library. */
#pragma once

#include "core/info.h"
#include "runtime/runtime.h"

/* world.c: the world model. MPI_Init is reference counted: the first call opens the world session,
 * and the last matching MPI_Finalize closes it permanently. */

/* `provided` may be NULL. */
int world_init(int required, int *provided);
int world_finalize(void);

/* These work from any thread at any time. */
int world_is_initialized(int *flag);
int world_is_finalized(int *flag);

int world_query_thread(int *provided);
int world_is_thread_main(int *flag);

_Noreturn int world_abort(int status);

/* session.c: the MPI_Session_ calls. The process sets (psets) are mpi://WORLD and
 * mpi://SELF. */

int session_init(struct info *hints, struct errhandler *handler, struct session **session);
int session_finalize(struct session *session);
int session_get_info(struct session *session, struct info **info_used);

int session_get_pset_count(int *count);
int session_get_pset_name(int index, int *capacity, char *name);
int session_get_pset_info(const char *name, struct info **info);
int session_create_pset_group(struct session *session, const char *name, struct group **group);

/* environment.c: the environmental inquiries: versions, processor name, timers, MPI_INFO_ENV
 * and the predefined attributes. */

/* Fills MPI_INFO_ENV and sets the predefined attributes. */
void environment_init(void);

/* MPI_Info_create_env, which describes the process's own command line. */
int environment_create_info(struct info **info);

int environment_get_version(int *major, int *minor);
int environment_get_library_version(char *string, int *length);
int environment_get_processor_name(char *name, int *length);

/* Seconds. */
double environment_get_wtime(void);
double environment_get_wtick(void);

/* alloc_mem.c: MPI_Alloc_mem and MPI_Free_mem. The blocks belong to the process and outlive every
 * session. Thread-safe. */

/* `base` is the address of the user's pointer. */
int alloc_mem_allocate(int64_t size, struct info *hints, void *base);
int alloc_mem_free(void *base);

int64_t alloc_mem_get_block_count(void);

/* At exit: frees the remaining blocks, unless another thread could still use them. */
void alloc_mem_reclaim(void);

/* abi_query.c: the MPI_Abi_ calls. The Fortran configuration is process-wide, can be set
 * once, and has its own lock. */

int abi_get_version(int *major, int *minor);
int abi_get_info(struct info **info);
int abi_get_fortran_info(struct info **info);
int abi_set_fortran_info(struct info *info);
int abi_get_fortran_booleans(int size, void *true_value, void *false_value, int *is_set);
int abi_set_fortran_booleans(int size, const void *true_value, const void *false_value);

/* Frees the Fortran info that the application set. */
void abi_unload(void);
