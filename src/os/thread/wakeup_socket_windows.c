/* A wakeup socket is a loopback UDP socket, so that select() can wait on it with other sockets. */
#include "os/thread/wakeup_socket.h"

#include "os/net/socket_internal.h"

static struct sockaddr_in make_loopback_address(int port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

int wakeup_socket_open(int *wakeup_id)
{
    int wakeup_fd = winsock_open(AF_INET, SOCK_DGRAM);
    struct sockaddr_in address = make_loopback_address(0);
    if (wakeup_fd == NO_SOCKET ||
        !socket_check_result(bind(wakeup_fd, (struct sockaddr *)&address, sizeof address))) {
        socket_close(wakeup_fd);
        return NO_SOCKET;
    }
    getsockname(wakeup_fd, (struct sockaddr *)&address, &(int){sizeof address});
    *wakeup_id = ntohs(address.sin_port);
    return wakeup_fd;
}

void wakeup_socket_drain(int wakeup_fd)
{
    enum { MAX_DRAINED_WAKEUPS = 64 };
    for (int i = 0; i < MAX_DRAINED_WAKEUPS && recv(wakeup_fd, &(char){0}, 1, 0) >= 0; i++) {
    }
}

/* If the sender socket cannot be created, the waiter's sleep times out. */
void wakeup_socket_signal(int wakeup_id)
{
    static atomic_int sender_fd = NO_SOCKET;
    int new_fd = sender_fd == NO_SOCKET ? winsock_open(AF_INET, SOCK_DGRAM) : NO_SOCKET;
    if (new_fd != NO_SOCKET &&
        !atomic_compare_exchange_strong(&sender_fd, &(int){NO_SOCKET}, new_fd))
        closesocket(new_fd);
    struct sockaddr_in address = make_loopback_address(wakeup_id);
    sendto(sender_fd, "", 1, 0, (struct sockaddr *)&address, sizeof address);
}
