/* A nonblocking access updates the shared pointer before it returns, so a barrier orders it before
 * another rank's access.
 * test: ranks=2
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 */
#include "io/fixture.h"

enum { REQUEST_COUNT = 100 };

int main(void)
{
    MPI_Init(NULL, NULL);
    enter_test_directory("/tmp");
    MPI_File file = open_scratch_file();
    MPI_Request requests[REQUEST_COUNT];
    char values[REQUEST_COUNT + 1] = {0};
    for (int i = 0; i < REQUEST_COUNT && rank == 1; i++)
        CHECK_SUCCESS(MPI_File_iwrite_shared(file, &values[i], 1, MPI_CHAR, &requests[i]));
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        CHECK_SUCCESS(MPI_File_write_shared(file, &(char){1}, 1, MPI_CHAR, MPI_STATUS_IGNORE));
    else
        MPI_Waitall(REQUEST_COUNT, requests, MPI_STATUSES_IGNORE);
    CHECK_SUCCESS(MPI_File_sync(file));
    CHECK_EQUAL(read_without_mpi("scratch", values, sizeof values), sizeof values);
    CHECK_EQUAL((char *)memchr(values, 1, sizeof values) - values, REQUEST_COUNT);
    CHECK_SUCCESS(MPI_File_close(&file));
    leave_test_directory();
    MPI_Finalize();
    return 0;
}
