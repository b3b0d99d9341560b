/* Two ranks that exchange messages as rank 0's stdin commands, one letter per line:
 *   x  exchange          s  exchange, but rank 1 first stays outside MPI for three seconds
 *   c  rank 1 has its connections shut down
 * helper: program linux */
#include "check.h"

#include <netinet/in.h>
#include <stdbool.h>
#include <unistd.h>

enum { TOTAL_BYTES = 16 << 20, MESSAGE_COUNT = 64, MAX_FDS = 1024 };

static int get_tcp_port(int fd, bool listening)
{
    struct sockaddr_in address = {0};
    int is_listening = 0;
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &(socklen_t){sizeof is_listening});
    bool is_tcp = address.sin_family == AF_INET || address.sin_family == AF_INET6;
    return is_tcp && is_listening == listening ? ntohs(address.sin_port) : 0;
}

/* More than the sockets hold, so a peer that does not read closes its window. */
static void exchange_messages(int rank, char *data)
{
    memset(data, rank == 0, TOTAL_BYTES);
    for (char *part = data; part < data + TOTAL_BYTES; part += TOTAL_BYTES / MESSAGE_COUNT) {
        if (rank == 0)
            MPI_Send(part, TOTAL_BYTES / MESSAGE_COUNT, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(part, TOTAL_BYTES / MESSAGE_COUNT, MPI_BYTE, 0, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    }
    CHECK(!memchr(data, 0, TOTAL_BYTES));
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void)
{
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int fd = 0; fd < MAX_FDS; fd++)
        if (get_tcp_port(fd, true))
            printf("%d\n", get_tcp_port(fd, true));
    char *data = malloc(TOTAL_BYTES), line[8];
    do {
        if (rank == 0 && !fgets(line, sizeof line, stdin))
            line[0] = 0;
        MPI_Bcast(line, 1, MPI_CHAR, 0, MPI_COMM_WORLD);
        if (line[0] == 's' && rank == 1)
            sleep(3);
        for (int fd = 0; line[0] == 'c' && rank == 1 && fd < MAX_FDS; fd++)
            if (get_tcp_port(fd, false))
                shutdown(fd, SHUT_RDWR);
        exchange_messages(rank, data);
        if (rank == 0)
            printf("done\n");
    } while (line[0]);
    free(data);
    MPI_Finalize();
}
