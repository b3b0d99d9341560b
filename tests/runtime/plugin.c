/* A library that initializes MPI on first use and finalizes it in its destructor.
 * helper: library threaded quick */
#include "check.h"

static int is_initialized;
static MPI_Win window; /* starts the progress thread under TUTTI_PROGRESS_THREAD */

int plugin_sum_of_ones(void)
{
    int provided, one = 1, sum, size;
    CHECK_SUCCESS(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided));
    is_initialized = 1;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQUAL(sum, size);
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    return sum;
}

__attribute__((destructor)) static void finalize_mpi(void)
{
    CHECK(is_initialized);
    CHECK_SUCCESS(MPI_Win_free(&window));
    CHECK_SUCCESS(MPI_Barrier(MPI_COMM_WORLD));
    CHECK_SUCCESS(MPI_Finalize());
    int finalized;
    MPI_Finalized(&finalized);
    printf("finalized %d\n", finalized);
}
