/* Handles SIGTERM in the way that each rank's argument names, and prints "ready PID" beforehand.
 * Usage: checkpoint RELEASE_FILE ROLE...
 * helper: program linux */
#include "check.h"

#include <signal.h>
#include <unistd.h>

static volatile sig_atomic_t received_signal;

static void handle_signal(int signal_number) { received_signal = signal_number; }

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(rank + 2 < argc);
    const char *role = argv[rank + 2];
    if (strcmp(role, "default") != 0)
        signal(SIGTERM, handle_signal);
    printf("ready %d\n", getpid());
    while (!received_signal)
        usleep(10000);
    if (!strcmp(role, "exit"))
        return 3;
    if (!strcmp(role, "abort"))
        MPI_Abort(MPI_COMM_WORLD, 4);
    if (!strcmp(role, "receive"))
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!strcmp(role, "receive_any"))
        MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    puts("writing");
    while (access(argv[1], F_OK) != 0)
        usleep(10000);
    if (!strcmp(role, "barrier"))
        MPI_Barrier(MPI_COMM_WORLD);
    puts("saved");
    return MPI_Finalize();
}
