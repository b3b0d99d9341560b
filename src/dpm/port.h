/* Ports: MPI_Open_port, MPI_Close_port, MPI_Comm_accept and MPI_Comm_connect. Ports belong to the
 * process. Thread-safe; no VCI lock may be held. */
#pragma once

#include "comm/comm.h"

int port_open(char *name);
int port_close(const char *name);

enum port_role { PORT_ACCEPT, PORT_CONNECT };
int port_accept_or_connect(enum port_role role, const char *name, struct info *info, int root,
                           struct comm *comm, struct comm **new_comm);

/* Closes the remaining ports when the runtime is finalized. */
void port_finalize(void);
