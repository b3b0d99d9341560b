/* All ranks connect to rank 0 while it stays outside MPI for argv[1] seconds.
 * helper: program linux */
#include "check.h"

#include <unistd.h>

int main(int argc, char **argv)
{
    int rank, size, sum = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0)
        sleep((unsigned)strtol(argv[1], NULL, 10));
    else
        MPI_Send(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    for (int source = 1, value; rank == 0 && source < size; source++) {
        MPI_Recv(&value, 1, MPI_INT, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        sum += value;
    }
    if (rank == 0)
        printf("%d\n", sum);
    MPI_Finalize();
}
