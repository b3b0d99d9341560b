/* Communicator queries and info hints. */
#include "comm/api.h"
#include "comm/group_api.h"
#include "core/memory_kinds.h"

int comm_require_intra(const struct comm *comm)
{
    return comm_is_inter(comm)
               ? error_new(MPI_ERR_COMM,
                           "comm is an intercommunicator, expected an intracommunicator")
               : MPI_SUCCESS;
}

int comm_require_inter(const struct comm *comm)
{
    return comm_is_inter(comm)
               ? MPI_SUCCESS
               : error_new(MPI_ERR_COMM,
                           "comm is an intracommunicator, expected an intercommunicator");
}

int comm_get_remote_size(struct comm *comm, int *size)
{
    TRY(comm_require_inter(comm));
    *size = comm->remote_size;
    return MPI_SUCCESS;
}

int comm_get_remote_group(struct comm *comm, struct group **group)
{
    TRY(comm_require_inter(comm));
    *group = object_retain(comm->remote_group);
    return MPI_SUCCESS;
}

int comm_compare(struct comm *first, struct comm *second, int *result)
{
    int local = group_compare(first->local_group, second->local_group);
    int remote = group_compare(first->remote_group, second->remote_group);
    if (local == MPI_UNEQUAL || remote == MPI_UNEQUAL)
        *result = MPI_UNEQUAL;
    else if (local == MPI_SIMILAR || remote == MPI_SIMILAR)
        *result = MPI_SIMILAR;
    else
        *result = first == second ? MPI_IDENT : MPI_CONGRUENT;
    return MPI_SUCCESS;
}

static struct info *get_hints(struct comm *comm)
{
    vci_lock(comm->vci);
    if (!comm->details->hints)
        comm->details->hints = info_new();
    vci_unlock(comm->vci);
    return comm->details->hints;
}

static const char *const assertion_keys[] = {
    "mpi_assert_no_any_tag", "mpi_assert_no_any_source", "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking", "mpi_assert_strict_persistent_collective_ordering"};

static void set_boolean_hint(struct info *info, const char *key, bool value)
{
    info_set_format(info, key, value ? "true" : "false");
}

/* A value that is not a boolean is ignored and leaves the hint unchanged. */
int comm_set_info(struct comm *comm, struct info *info)
{
    if (!comm || !info)
        return MPI_SUCCESS;
    struct info *hints = get_hints(comm);
    for (size_t i = 0; i < ARRAY_LENGTH(assertion_keys); i++)
        set_boolean_hint(
            hints, assertion_keys[i],
            info_get_bool(info, assertion_keys[i], info_get_bool(hints, assertion_keys[i], false)));
    char kinds[MPI_MAX_INFO_VAL + 1];
    if (info_lookup(info, "mpi_assert_memory_alloc_kinds", kinds))
        info_set_format(hints, "mpi_assert_memory_alloc_kinds", "%s", kinds);
    return MPI_SUCCESS;
}

int comm_get_info(struct comm *comm, struct info **info_used)
{
    struct info *hints = get_hints(comm);
    *info_used = info_new();
    for (size_t i = 0; i < ARRAY_LENGTH(assertion_keys); i++)
        set_boolean_hint(*info_used, assertion_keys[i],
                         info_get_bool(hints, assertion_keys[i], false));
    memory_kinds_fill_info(*info_used, comm->errhandler_owner.session, hints);
    return MPI_SUCCESS;
}
