/* An 8-byte ping-pong through C and through each Fortran binding; those are in pingpong.f90. */
#include "harness.h"

#include <stdint.h>

/* Each is one round trip, which brings rank 0's value to both ranks. */
typedef void round_trip(int rank, int64_t *value);
round_trip through_mpif_h, through_mpi, through_mpi_f08;

static void through_c(int rank, int64_t *value)
{
    if (rank == 0)
        MPI_Send(value, 1, MPI_INT64_T, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(value, 1, MPI_INT64_T, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(value, 1, MPI_INT64_T, 0, 0, MPI_COMM_WORLD);
}

static round_trip *binding;

static void pingpong(void)
{
    static int64_t round_number;
    int64_t value = ++round_number * (rank == 0);
    binding(rank, &value);
    check_result(value == round_number, "pingpong");
}

static void measure_binding(const char *name, round_trip *chosen)
{
    binding = chosen;
    measure_step(name, 2, pingpong);
}

void run_group_fortran(void)
{
    measure_binding("pingpong-8B-c", through_c);
    measure_binding("pingpong-8B-mpif.h", through_mpif_h);
    measure_binding("pingpong-8B-mpi", through_mpi);
    measure_binding("pingpong-8B-mpi_f08", through_mpi_f08);
}
