/* ULFM revocation: one member makes a communicator's pending and future operations fail on all
 * members. PACKET_REVOKE goes to every member, which records it in its context table and fails the
 * communicator's unmatched requests. Every later operation tests `comm->is_revoked`. */
#pragma once

#include "progress/communicator.h"

/* MPIX_Comm_revoke and MPIX_Comm_is_revoked. No VCI may be locked. */
int comm_revoke(struct comm *comm);
int comm_is_revoked(struct comm *comm, int *flag);

/* Returns MPIX_ERR_REVOKED if this process knows that `comm` is revoked, otherwise MPI_SUCCESS. */
static inline int comm_check_revoked(const struct comm *comm)
{
    return unlikely(load_relaxed(&comm->is_revoked)) ? MPIX_ERR_REVOKED : MPI_SUCCESS;
}

/* Handles PACKET_REVOKE. Requires the VCI lock. */
COLD void revoke_handle_packet(struct vci *vci, const struct packet *packet);
