/* MPI_Comm_join on the application's blocking Winsock socket, and connecting through a port.
 * test: windows ranks=2 env=TUTTI_INTERFACE=lo
 * test: windows ranks=2 env=TUTTI_INTERFACE=lo env=TUTTI_PRETEND_HOSTS=2 quick */
#include "check.h"

#include <winsock2.h>

static int rank;

static void exchange_and_disconnect(MPI_Comm intercomm)
{
    int received = -1;
    MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &received, 1, MPI_INT, 0, 0, intercomm,
                 MPI_STATUS_IGNORE);
    CHECK_EQUAL(received, !rank);
    CHECK_SUCCESS(MPI_Comm_disconnect(&intercomm));
}

/* Rank 0 is in MPI_Comm_join when it must match the send that keeps rank 1 from joining. */
static void test_join(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *generic_address = (struct sockaddr *)&address;
    SOCKET handle = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(rank || !(bind(handle, generic_address, sizeof address) || listen(handle, 1) ||
                    getsockname(handle, generic_address, &(int){sizeof address})));
    MPI_Bcast(&address, sizeof address, MPI_BYTE, 0, MPI_COMM_WORLD);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) {
        handle = accept(handle, NULL, NULL);
        MPI_Irecv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    } else {
        CHECK_EQUAL(connect(handle, generic_address, sizeof address), 0);
        Sleep(100);
        MPI_Ssend(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
    MPI_Comm intercomm;
    CHECK_SUCCESS(MPI_Comm_join((int)handle, &intercomm));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    exchange_and_disconnect(intercomm);
    CHECK_EQUAL(closesocket(handle), 0);
}

static void test_port(void)
{
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm intercomm;
    CHECK(rank || MPI_Open_port(MPI_INFO_NULL, port) == MPI_SUCCESS);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    CHECK_SUCCESS((rank ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, MPI_COMM_SELF,
                                                              &intercomm));
    exchange_and_disconnect(intercomm);
    CHECK(rank || MPI_Close_port(port) == MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_ERROR(MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &intercomm), MPI_ERR_PORT);
}

int main(void)
{
    CHECK_EQUAL(WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}), 0);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    test_join();
    test_port();
    return MPI_Finalize();
}
