/* A revocation is state of one communicator, and leaves nothing in the unexpected queue.
 * test: ranks=2 unit timeout=20 */
#include "progress/context_table.h"

#include "check.h"
#include "comm/comm.h"
#include "pt2pt/protocol/revoke.h"

int main(void)
{
    int rank;
    MPI_Comm handles[VCI_COUNT + 1]; /* the first and the last share a VCI */
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int index = 0; index <= VCI_COUNT; index++)
        MPI_Comm_dup(MPI_COMM_WORLD, &handles[index]);
    struct comm *revoked = object_find(&comm_pool, handles[0]);
    struct comm *other = object_find(&comm_pool, handles[VCI_COUNT]);
    uint64_t context = revoked->context;
    CHECK(revoked->vci == other->vci && context_find_comm(context) == revoked);

    MPI_Comm_set_errhandler(handles[0], MPI_ERRORS_RETURN);
    if (rank == 0) {
        MPI_Send(&rank, 1, MPI_INT, 1, 0, handles[0]);
        MPI_Ibarrier(handles[0], &request);
        comm_revoke(revoked);
        CHECK_ERROR(MPI_Wait(&request, MPI_STATUS_IGNORE), MPIX_ERR_REVOKED);
    }
    for (int is_revoked = 0; !is_revoked;)
        comm_is_revoked(revoked, &is_revoked);
    CHECK_SUCCESS(comm_check_revoked(other));

    MPI_Comm_free(&handles[0]);
    CHECK(!context_find_comm(context) && context_is_destroyed(context));
    CHECK(list_is_empty(&other->vci->unexpected.entries));
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_SUCCESS(MPI_Barrier(handles[VCI_COUNT]));
    return MPI_Finalize();
}
