/* The state of each context id in this process. A context is unknown until its communicator is
 * created, although packets for it may already arrive; then live; and finally destroyed. Each VCI
 * has a hash table of its live communicators, and a context_set each of the destroyed and the
 * revoked contexts. Every `context` has offset 0. Every function requires the lock of the context's
 * VCI. */
#pragma once

#include "progress/communicator.h"

/* Adds a new communicator, and aborts the job if its context is live or destroyed. The revocation
 * of `revoke_context` applies to it, even an earlier one. If that is not `comm->context`, the
 * communicator is temporary: later temporary ones may reuse its context. */
void context_table_add(struct comm *comm, uint64_t revoke_context);
void context_table_remove(struct comm *comm);

/* Calls `visit` for each live communicator of `vci`. It must not create or destroy one. */
void context_table_for_each(struct vci *vci, void (*visit)(struct comm *comm, void *argument),
                            void *argument);

/* Needs no lock. */
void context_table_unload(void);

/* Returns the live communicator, unless it is temporary; otherwise NULL. */
struct comm *context_find_comm(uint64_t context);
bool context_is_destroyed(uint64_t context);

/* Sets `is_revoked` in the communicators to which it applies, now or when they are created. */
void context_mark_revoked(uint64_t context);
bool context_is_revoked(uint64_t context);
bool vci_has_revoked_contexts(const struct vci *vci);
