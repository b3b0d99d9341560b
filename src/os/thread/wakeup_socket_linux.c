#include "os/thread/wakeup_socket.h"

#include "os/io/descriptor_posix.h"
#include "os/thread/clock.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Autobind gives an unnamed Unix socket an abstract name of five hexadecimal digits. */
enum { NAME_DIGITS = 5, SOCKET_TYPE = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK };

int wakeup_socket_open(int *wakeup_id)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int wakeup_fd = descriptor_avoid_standard(socket(AF_UNIX, SOCKET_TYPE, 0));
    if (wakeup_fd < 0 || bind(wakeup_fd, (struct sockaddr *)&name, sizeof name.sun_family) ||
        getsockname(wakeup_fd, (struct sockaddr *)&name, &(socklen_t){sizeof name}))
        return descriptor_close(wakeup_fd);
    *wakeup_id = (int)strtol(name.sun_path + 1, NULL, 16);
    return wakeup_fd;
}

void wakeup_socket_drain(int wakeup_fd)
{
    enum { MAX_DRAINED_WAKEUPS = 64 };
    for (int i = 0; i < MAX_DRAINED_WAKEUPS && recv(wakeup_fd, NULL, 0, 0) == 0; i++) {
    }
}

void wakeup_socket_signal(int wakeup_id)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%0*x", NAME_DIGITS, (unsigned)wakeup_id);
    int sender_fd = descriptor_avoid_standard(socket(AF_UNIX, SOCKET_TYPE, 0));
    if (sender_fd < 0) /* the waiter's sleep will time out */
        return;
    sendto(sender_fd, "", 0, MSG_NOSIGNAL, (struct sockaddr *)&name,
           offsetof(struct sockaddr_un, sun_path) + 1 + NAME_DIGITS);
    close(sender_fd);
}

void wakeup_socket_wait(int wakeup_fd, int fd, int other_fd, int64_t timeout_ns)
{
    struct pollfd watched[] = {{.fd = wakeup_fd, .events = POLLIN},
                               {.fd = fd, .events = POLLIN},
                               {.fd = other_fd, .events = POLLIN}};
    struct timespec timeout = {timeout_ns / SECOND, timeout_ns % SECOND};
    ppoll(watched, ARRAY_LENGTH(watched), &timeout, NULL);
}
