/* Waiting for, and connecting to, processes that are not peers yet. Used by ports, spawn and
 * MPI_Comm_join. No VCI lock may be held. */
#pragma once

#include "comm/comm.h"
#include "os/io/ipc_stream.h"

/* One iteration of a wait: drives all progress, then sleeps until one of `entries` is ready or the
 * backoff interval `*sleep_interval_ms`, initially 0, expires. */
void rendezvous_poll_and_sleep(const struct poll_entry *entries, int count, int *sleep_interval_ms);

/* Returns an error of `error_class` if TUTTI_HOST_TIMEOUT has elapsed since `start_ns`. */
int rendezvous_check_timeout(int64_t start_ns, int error_class);

/* intercomm_connect() over a connected `socket` between the leaders. `error_class` is for
 * failures; MPI_ERR_PORT also means that the remote leader has already responded. */
int rendezvous_connect_groups(int error, struct comm *local, int leader, int socket,
                              int error_class, struct comm **new_comm);

/* MPI_Comm_join. */
int rendezvous_join(int socket, struct comm **new_comm);
