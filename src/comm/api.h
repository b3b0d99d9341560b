/* Implementations of the MPI_Comm_ and MPI_Intercomm_ calls. The bindings have validated the
 * handles; no VCI lock need be held. A constructor returns a reference in `*new_comm`, or NULL on a
 * process that is not a member. */
#pragma once

#include "comm/comm_internal.h"
#include "progress/request.h"

int comm_compare(struct comm *first, struct comm *second, int *result);
int comm_get_remote_size(struct comm *comm, int *size);
int comm_get_remote_group(struct comm *comm, struct group **group);
int comm_set_info(struct comm *comm, struct info *info);
int comm_get_info(struct comm *comm, struct info **info_used);

/* With `request` it is MPI_Comm_idup. */
int comm_dup(struct comm *comm, struct info *info, struct comm **new_comm,
             struct request **request);
int comm_create(struct comm *comm, struct group *group, struct comm **new_comm);
int comm_create_group(struct comm *comm, struct group *group, int tag, struct comm **new_comm);
int comm_create_from_group(struct group *group, const char *tag, struct info *info,
                           struct errhandler *errhandler, struct comm **new_comm);
int comm_split(struct comm *comm, int color, int key, struct comm **new_comm);
int comm_split_type(struct comm *comm, int type, int key, struct info *info,
                    struct comm **new_comm);
int comm_get_hardware_resource_info(struct info **info);

/* With a non-NULL `request`, these are the nonblocking forms. */
int comm_shrink(struct comm *comm, struct comm **new_comm, struct request **request);
int comm_agree(struct comm *comm, int *flag, struct request **request);

/* `peer_comm` and `remote` are significant only at the leader, so only it resolves the handles. */
int intercomm_create(struct comm *local, int leader, MPI_Comm peer_comm, int remote_leader, int tag,
                     struct comm **new_comm);
int intercomm_create_from_groups(struct group *local, int leader, MPI_Group remote,
                                 int remote_leader, const char *tag, struct info *info,
                                 struct errhandler *errhandler, struct comm **new_comm);
int intercomm_merge(struct comm *comm, int high, struct comm **new_comm);
