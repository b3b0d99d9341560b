/* A partitioned receive fails unless its send has the same size.
 * test: ranks=2 timeout=20 */
#include "check.h"

enum { RECEIVE_PARTITION_COUNT = 4, PARTITION_LENGTH = 4 };

static void test_transfer(int rank, int send_partition_count, int expected_class)
{
    int buffer[2 * RECEIVE_PARTITION_COUNT * PARTITION_LENGTH] = {0}, has_arrived = 0, error;
    MPI_Request request;
    if (rank == 0)
        MPI_Psend_init(buffer, send_partition_count, PARTITION_LENGTH, MPI_INT, 1, 0,
                       MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    else
        MPI_Precv_init(buffer, RECEIVE_PARTITION_COUNT, PARTITION_LENGTH, MPI_INT, 0, 0,
                       MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < 2; round++) {
        MPI_Start(&request);
        if (rank == 0)
            MPI_Pready_range(0, send_partition_count - 1, request);
        if (rank == 1 && expected_class == MPI_ERR_COUNT) {
            do
                error = MPI_Parrived(request, RECEIVE_PARTITION_COUNT - 1, &has_arrived);
            while (!has_arrived);
            CHECK_ERROR(error, MPI_ERR_COUNT);
        }
        CHECK_ERROR(MPI_Wait(&request, MPI_STATUS_IGNORE), (rank ? expected_class : MPI_SUCCESS));
    }
    MPI_Request_free(&request);
}

int main(void)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    test_transfer(rank, 0, MPI_ERR_COUNT);
    test_transfer(rank, RECEIVE_PARTITION_COUNT - 1, MPI_ERR_COUNT);
    test_transfer(rank, RECEIVE_PARTITION_COUNT, MPI_SUCCESS);
    test_transfer(rank, RECEIVE_PARTITION_COUNT + 1, MPI_ERR_TRUNCATE);
    return MPI_Finalize();
}
