/* Sends to a child that has freed its parent communicator complete, whether they start before or
 * after the free. The child runs until the parent connects to its port, after which messages are
 * delivered again. Each rank has a child; with two simulated hosts one child is remote.
 * test: ranks=1 timeout=20 env=TUTTI_INTERFACE=lo env=TUTTI_PRETEND_HOSTS=0 linux
 * test: ranks=2 timeout=20 env=TUTTI_INTERFACE=lo env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_NETWORK=tcp linux
 * test: ranks=2 timeout=20 env=TUTTI_INTERFACE=lo env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_NETWORK=ucx env=UCX_TLS=tcp env=UCX_NET_DEVICES=lo linux */
#include "check.h"

#include <unistd.h>

enum { MESSAGE_BYTES = 1 << 20, SEND_COUNT = 100, FREE_DELAY_US = 100000 };

static char buffer[MESSAGE_BYTES], port[MPI_MAX_PORT_NAME];

static void run_parent(char *program, int message_bytes)
{
    MPI_Comm comm;
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &comm,
                   MPI_ERRCODES_IGNORE);
    MPI_Recv(port, sizeof port, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
    if (message_bytes < MESSAGE_BYTES) /* short sends would all complete before the free */
        usleep(2 * FREE_DELAY_US);
    for (int index = 0; index < SEND_COUNT; index++)
        MPI_Send(buffer, message_bytes, MPI_BYTE, 0, 0, comm);
    MPI_Comm old_comm = comm; /* keeps the child's peer id, and the record of its refusal */
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &comm);
    MPI_Send(&(int){SEND_COUNT}, 1, MPI_INT, 0, 0, comm);
    MPI_Comm_free(&old_comm);
    MPI_Comm_disconnect(&comm);
}

static void run_child(MPI_Comm comm)
{
    int value = 0;
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Send(port, sizeof port, MPI_CHAR, 0, 0, comm);
    usleep(FREE_DELAY_US);
    MPI_Comm_free(&comm);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_SELF, &comm);
    MPI_Close_port(port);
    MPI_Recv(&value, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    CHECK_EQUAL(value, SEND_COUNT);
    MPI_Comm_disconnect(&comm);
}

int main(int argc, char **argv)
{
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        run_parent(argv[0], MESSAGE_BYTES);
        run_parent(argv[0], 1);
    } else {
        run_child(parent);
    }
    return MPI_Finalize();
}
