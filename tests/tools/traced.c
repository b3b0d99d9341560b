/* The application that tracer.c intercepts.
 * helper: program */
#include <mpi.h>

int main(void)
{
    int rank;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Init(0, 0);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Isend(0, 0, MPI_INT, !rank, 0, comm, &request);
    MPI_Recv(0, 0, MPI_INT, !rank, 0, comm, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_INT, MPI_SUM, comm);
    PMPI_Barrier(comm);
    MPI_Finalize();
}
