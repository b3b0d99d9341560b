#include "bindings/fortran/support.h"
#include "comm/comm.h"

#include "coll/api.h"
#include "core/memory_kinds.h"
#include "dpm/spawn.h"
#include "runtime/fortran_kinds.h"

struct comm_properties tutti_comm_facts(MPI_Comm handle)
{
    const struct comm *comm = object_find(&comm_pool, handle);
    if (!comm)
        return (struct comm_properties){.rank = MPI_UNDEFINED};
    return (struct comm_properties){comm->rank, comm->remote_size,
                                    coll_get_neighbor_source_count(comm),
                                    coll_get_neighbor_destination_count(comm), comm_is_inter(comm)};
}

void *tutti_allocate(size_t size) { return allocate(1, size); }

int tutti_raise(MPI_Comm comm, int class, const char *function_name, const char *message)
{
    return error_raise(object_find(&comm_pool, comm), error_new(class, "%s", message),
                       function_name);
}

void tutti_disable_mismatched_datatypes(void) { fortran_kinds_disable_datatypes(); }

int tutti_supports_cuda(void) { return memory_kinds_include_cuda(); }

int tutti_error_class(int code) { return error_get_class(code); }

int tutti_take_spawn_code_count(void)
{
    int count = spawn_errcode_count;
    spawn_errcode_count = 0;
    return count;
}
