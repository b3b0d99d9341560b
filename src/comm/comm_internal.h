/* Private state of a communicator, and the helpers that its constructors share. For this directory,
 * dynamic processes and diagnostics. */
#pragma once

#include "comm/comm.h"
#include "core/name.h"
#include "pt2pt/protocol/revoke.h"

struct comm_internal {
    uint64_t child_count;    /* constructor calls on this communicator */
    uint64_t shrink_count;   /* MPIX_Comm_shrink calls on it */
    struct comm *agree_comm; /* for MPIX_Comm_agree; created on first use */
    char *name;
    struct attributes *attributes;
    struct info *hints;
    struct topology *topology; /* a reference */
};

/* Creates a communicator with the session and error handler of `parent`, taking over the caller's
 * references to the groups. A NULL `remote` makes an intracommunicator. */
struct comm *comm_new(struct errhandler_owner *parent, uint64_t context, struct group *local,
                      struct group *remote);

/* Creates an intracommunicator for the messages of a constructor whose members have no common call
 * count, taking over the reference to `group`. Calls with equal `group` and `tag` share a context,
 * and match in order. It is revoked with `parent_context`, which is 0 if there is no parent. */
struct comm *comm_new_temporary(struct errhandler_owner *parent, uint64_t parent_context,
                                struct group *group, uint64_t tag);

/* Counts a constructor call that every member of `parent` makes, and creates the child as
 * comm_new() does. Returns NULL if this process is not in `local` or `remote` is empty. A
 * constructor that sends no message must first check for revocation, after which the members'
 * counts may differ. */
struct comm *comm_new_child(struct comm *parent, struct group *local, struct group *remote);

/* Returns a context id that no other process or call generates. */
uint64_t context_create_unique(void);

/* Blocking sendrecv in the context reserved for constructors. Either rank may be MPI_PROC_NULL. */
int comm_send_receive(struct comm *comm, struct buffer send_buffer, int destination,
                      struct buffer receive_buffer, int source);

/* Collective over an intercommunicator: each group receives the `send_buffer` of the other's rank
 * 0. */
int intercomm_exchange(struct comm *comm, struct buffer send_buffer, struct buffer receive_buffer);

/* Collective: gathers a record of `bytes` from each member of the local group and then, in an
 * intercommunicator, of the remote group. Free `*all_records` even after an error. */
int comm_allgather_records(struct comm *comm, const void *local_record, int64_t bytes,
                           void **all_records);

/* One member's arguments to MPI_Comm_split. */
struct split_args {
    int color, key;
};

/* Creates this rank's child from `split_args`, laid out as by comm_allgather_records(). */
struct comm *comm_create_from_split_args(struct comm *comm, const struct split_args *split_args);

static inline int comm_get_total_size(const struct comm *comm)
{
    return comm->size + (comm_is_inter(comm) ? comm->remote_size : 0);
}

/* For the non-blocking form of a constructor that sends no message. */
struct request *comm_create_completed_request(struct comm *comm);

int comm_require_intra(const struct comm *comm);
int comm_require_inter(const struct comm *comm);

/* Attaching retains `topology` for a new communicator. Both ignore a NULL `topology`. */
void topology_attach(struct comm *comm, struct topology *topology);
void topology_release(struct topology *topology);
