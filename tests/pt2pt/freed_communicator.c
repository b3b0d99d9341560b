/* Messages for a freed communicator are discarded and do not block their sender, while pending
 * receives, cancels and messages for a communicator that does not exist yet keep working.
 * test: ranks=2 timeout=40
 * test: ranks=2 timeout=40 env=TUTTI_PRETEND_HOSTS=2 */
#include "check.h"

enum { EAGER_BYTES = 16 << 10, LARGE_BYTES = 1 << 20, OVER_LIMIT_COUNT = 4500 };
static char buffer[LARGE_BYTES];
static int rank;

static MPI_Comm duplicate_comm(MPI_Comm parent)
{
    MPI_Comm comm;
    MPI_Comm_dup(parent, &comm);
    return comm;
}

static void test_sends_after_free(int later_free_count)
{
    MPI_Comm comm = duplicate_comm(MPI_COMM_WORLD);
    if (rank == 1)
        MPI_Comm_free(&comm);
    for (int index = 0; index < later_free_count; index++) {
        MPI_Comm parent = duplicate_comm(MPI_COMM_WORLD), child = duplicate_comm(parent);
        MPI_Comm_free(&parent);
        MPI_Comm_free(&child);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        for (int index = 0; index < OVER_LIMIT_COUNT; index++)
            MPI_Send(buffer, EAGER_BYTES, MPI_BYTE, 1, 0, comm);
        MPI_Send(buffer, LARGE_BYTES, MPI_BYTE, 1, 0, comm);
        MPI_Comm_free(&comm);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void test_pending_receives(void)
{
    MPI_Comm comm = duplicate_comm(MPI_COMM_WORLD);
    MPI_Request posted, persistent;
    int values[2] = {0};
    if (rank == 0) {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Send(&(int){11}, 1, MPI_INT, 1, 1, comm);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Send(buffer, LARGE_BYTES, MPI_BYTE, 1, 2, comm);
        MPI_Send(&(int){10}, 1, MPI_INT, 1, 0, comm);
        MPI_Comm_free(&comm);
        return;
    }
    MPI_Irecv(&values[0], 1, MPI_INT, 0, 0, comm, &posted);
    MPI_Recv_init(&values[1], 1, MPI_INT, 0, 1, comm, &persistent);
    MPI_Comm_free(&comm);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Start(&persistent);
    MPI_Wait(&persistent, MPI_STATUS_IGNORE);
    MPI_Request_free(&persistent);
    MPI_Wait(&posted, MPI_STATUS_IGNORE);
    CHECK_EQUAL(values[0], 10);
    CHECK_EQUAL(values[1], 11);
}

static void test_cancel_after_discard(int bytes, int is_synchronous)
{
    MPI_Comm comm = duplicate_comm(MPI_COMM_WORLD);
    MPI_Request request;
    if (rank == 0)
        (is_synchronous ? MPI_Issend : MPI_Isend)(buffer, bytes, MPI_BYTE, 1, 0, comm, &request);
    else
        MPI_Probe(0, 0, comm, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Status status;
        int is_complete, is_cancelled;
        MPI_Request_get_status(request, &is_complete, MPI_STATUS_IGNORE);
        CHECK(!(is_synchronous && is_complete));
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
    }
}

static void test_messages_before_creation(void)
{
    enum { COMM_COUNT = 200 };
    if (rank == 1)
        MPI_Barrier(MPI_COMM_WORLD);
    for (int index = 0; index < COMM_COUNT; index++) {
        MPI_Comm comm = duplicate_comm(MPI_COMM_WORLD);
        int value = index;
        if (rank == 0)
            MPI_Send(&value, 1, MPI_INT, 1, 0, comm);
        else
            MPI_Recv(&value, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQUAL(value, index);
        MPI_Comm_free(&comm);
    }
    if (rank == 0)
        MPI_Barrier(MPI_COMM_WORLD);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    test_sends_after_free(0);
    test_sends_after_free(20000);
    test_pending_receives();
    for (int is_synchronous = 0; is_synchronous < 2; is_synchronous++) {
        test_cancel_after_discard(4, is_synchronous);
        test_cancel_after_discard(LARGE_BYTES, is_synchronous);
    }
    test_messages_before_creation();
    if (rank == 0) { /* discarded when MPI_COMM_WORLD ends */
        MPI_Request request;
        MPI_Isend(buffer, 4, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
