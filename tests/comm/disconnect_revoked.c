/* MPI_Comm_disconnect frees a revoked communicator.
 * test: ranks=3 unit timeout=20 */
#include "check.h"
#include "comm/comm.h"
#include "pt2pt/protocol/revoke.h"

static void revoke_and_disconnect(MPI_Comm comm, int rank)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        comm_revoke(object_find(&comm_pool, comm));
    CHECK_SUCCESS(MPI_Comm_disconnect(&comm));
    CHECK(comm == MPI_COMM_NULL);
}

int main(void)
{
    int rank;
    MPI_Comm half, intercomm, duplicate;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_dup(MPI_COMM_WORLD, &duplicate);
    revoke_and_disconnect(duplicate, rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &intercomm);
    revoke_and_disconnect(intercomm, rank);
    return MPI_Finalize();
}
