/* The ULFM calls that work on a revoked communicator. A process failure aborts the job, so no
 * member has failed while these run. */
#include "coll/api.h"
#include "comm/api.h"

#include <stdlib.h>

/* Members may have different child counts when they learn of a revocation, so these communicators
 * are numbered separately. */
static struct comm *create_unrevoked_comm(struct comm *comm, uint64_t number)
{
    return comm_new(&comm->errhandler_owner,
                    context_derive(comm->context, number, hash_string("shrink")),
                    object_retain(comm->local_group),
                    comm_is_inter(comm) ? object_retain(comm->remote_group) : NULL);
}

int comm_shrink(struct comm *comm, struct comm **new_comm, struct request **request)
{
    *new_comm = create_unrevoked_comm(comm, ++comm->details->shrink_count);
    if (request)
        *request = comm_create_completed_request(comm);
    return MPI_SUCCESS;
}

static void free_agree_operand(struct request *request) { free(request->agree_operand); }

int comm_agree(struct comm *comm, int *flag, struct request **request)
{
    if (!comm->details->agree_comm)
        comm->details->agree_comm = create_unrevoked_comm(comm, 0);
    comm = comm->details->agree_comm;
    int *operand = allocate(1, sizeof *operand);
    *operand = *flag;
    vci_lock(comm->vci);
    int error = coll_api_reduce(COLL_ALLREDUCE, operand,
                                EQUAL_BLOCKS(flag, 1, datatype_get_predefined(MPI_INT)),
                                object_find(&op_pool, MPI_BAND), 0, comm,
                                request ? FORM_NONBLOCKING : FORM_BLOCKING, request);
    if (!error && request && !request_is_complete(*request)) {
        (*request)->agree_operand = operand;
        (*request)->on_complete = free_agree_operand;
    } else {
        free(operand);
    }
    vci_unlock(comm->vci);
    return error;
}
