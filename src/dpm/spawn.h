/* MPI_Comm_spawn, MPI_Comm_spawn_multiple and MPI_Comm_get_parent. The root asks mpiexec to start
 * the job, and mpiexec relays the group handshake between the two leaders. */
#pragma once

#include "comm/comm.h"

/* `arguments`, any of its lists, and `errcodes` may be NULL. */
int spawn_processes(int count, char *const *commands, char **const *arguments, const int *sizes,
                    struct info *const *infos, int root, struct comm *comm, struct comm **new_comm,
                    int *errcodes);

/* Collective over MPI_COMM_WORLD during MPI_Init: connects a spawned job to its parents. */
int spawn_connect_to_parent(void);

int spawn_get_parent(MPI_Comm *handle);

/* Frees the parent intercommunicator, unless the application has. */
void spawn_free_parent_comm(void);

/* The number of `errcodes` that this thread's last spawn stored. Only the root's arguments imply
 * it. */
extern _Thread_local int spawn_errcode_count;
