/* The name service: MPI_Publish_name, MPI_Lookup_name and MPI_Unpublish_name. A name is visible to
 * the same user's jobs for as long as its publisher runs. MPI must be initialized. */
#pragma once

int name_service_publish(const char *service, const char *port);
int name_service_lookup(const char *service, char *port);
int name_service_unpublish(const char *service, const char *port);

/* Unpublishes this process's names when the runtime is finalized. */
void name_service_finalize(void);
