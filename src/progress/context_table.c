#include "progress/context_table.h"

#include "progress/context_set.h"

#include <inttypes.h>

static struct context_table {
    struct hash_table comms; /* keyed by the context whose revocation applies */
    struct context_set destroyed, revoked;
} tables[VCI_COUNT];

static struct context_table *get_table(uint64_t context)
{
    return &tables[context_get_vci(context) - vcis];
}

static struct comm *entry_to_comm(struct hash_entry *entry)
{
    return CONTAINER_OF(entry, struct comm, table_entry);
}

struct comm *context_find_comm(uint64_t context)
{
    struct hash_entry *entry = hash_table_find(&get_table(context)->comms, context);
    while (entry && entry_to_comm(entry)->context != context)
        entry = hash_table_find_next(entry);
    return entry ? entry_to_comm(entry) : NULL;
}

bool context_is_destroyed(uint64_t context)
{
    return context_set_contains(&get_table(context)->destroyed, context);
}

bool context_is_revoked(uint64_t context)
{
    return context_set_contains(&get_table(context)->revoked, context);
}

bool vci_has_revoked_contexts(const struct vci *vci)
{
    return tables[vci - vcis].revoked.nodes.count > 0;
}

void context_mark_revoked(uint64_t context)
{
    struct context_table *table = get_table(context);
    context_set_insert(&table->revoked, context);
    for (struct hash_entry *entry = hash_table_find(&table->comms, context); entry;
         entry = hash_table_find_next(entry)) {
        struct comm *comm = entry_to_comm(entry);
        store_relaxed(&comm->is_revoked, true);
        if (comm_is_inter(comm))
            context_mark_revoked(comm->local_comm->context);
    }
}

/* The other members cannot see a collision, so it cannot be returned as a collective error. */
void context_table_add(struct comm *comm, uint64_t revoke_context)
{
    if (context_find_comm(comm->context) || context_is_destroyed(comm->context))
        error_fatal("context id collision: the id 0x%016" PRIx64
                    " of a new communicator has already been used in this process",
                    comm->context);
    comm->table_entry.key = revoke_context;
    hash_table_add(&get_table(comm->context)->comms, &comm->table_entry);
    if (context_is_revoked(revoke_context))
        context_mark_revoked(revoke_context);
}

void context_table_remove(struct comm *comm)
{
    struct context_table *table = get_table(comm->context);
    hash_table_remove(&table->comms, &comm->table_entry);
    if (comm->table_entry.key == comm->context)
        context_set_insert(&table->destroyed, comm->context);
}

void context_table_for_each(struct vci *vci, void (*visit)(struct comm *comm, void *argument),
                            void *argument)
{
    struct hash_table *comms = &tables[vci - vcis].comms;
    for (struct hash_entry *entry = NULL; (entry = hash_table_get_next(comms, entry));)
        visit(entry_to_comm(entry), argument);
}

void context_table_unload(void)
{
    for (struct context_table *table = tables; table < tables + VCI_COUNT; table++) {
        context_set_clear(&table->destroyed);
        context_set_clear(&table->revoked);
    }
}
