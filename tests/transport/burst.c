/* A burst of sends is flushed by the next wait, even one whose request is complete already.
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_NETWORK=tcp quick */
#include "system.h"

enum { SEND_COUNT = 20 };

static void send_burst(int waits_for_all)
{
    MPI_Request requests[SEND_COUNT];
    int pid = getpid();
    for (int i = 0; i < SEND_COUNT; i++)
        MPI_Isend(&pid, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &requests[i]);
    if (waits_for_all)
        MPI_Waitall(1, requests, MPI_STATUSES_IGNORE);
    else
        MPI_Wait(requests, MPI_STATUS_IGNORE);
    wait_for_notification();
    MPI_Waitall(SEND_COUNT, requests, MPI_STATUSES_IGNORE);
}

static void receive_burst(void)
{
    int pid;
    for (int i = 0; i < SEND_COUNT; i++)
        MPI_Recv(&pid, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    notify_process(pid);
}

int main(void)
{
    int rank;
    init_notifications();
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int waits_for_all = 0; waits_for_all < 2; waits_for_all++) {
        MPI_Barrier(MPI_COMM_WORLD);
        rank == 0 ? send_burst(waits_for_all) : receive_burst();
    }
    return MPI_Finalize();
}
