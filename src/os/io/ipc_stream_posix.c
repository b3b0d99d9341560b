#include "os/io/ipc_stream.h"

#include "os/io/descriptor_posix.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <termios.h>
#include <unistd.h>

static bool avoid_standard_numbers(int fds[2])
{
    fds[0] = descriptor_avoid_standard(fds[0]);
    fds[1] = descriptor_avoid_standard(fds[1]);
    if (fds[0] >= 0 && fds[1] >= 0)
        return true;
    close(fds[0] >= 0 ? fds[0] : fds[1]);
    return false;
}

bool ipc_stream_create_pipe(int fds[2])
{
    return !pipe2(fds, O_CLOEXEC) && avoid_standard_numbers(fds);
}

bool ipc_stream_create_pair(int fds[2])
{
    return !socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) && avoid_standard_numbers(fds);
}

bool ipc_stream_create_pty(int fds[2])
{
    int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
    fds[0] = posix_openpt(flags);
    fds[1] = fds[0] < 0 || unlockpt(fds[0]) ? NO_FD : ioctl(fds[0], TIOCGPTPEER, flags);
    struct termios attributes;
    if (fds[1] < 0 || tcgetattr(fds[1], &attributes)) {
        ipc_stream_close(fds[0]);
        ipc_stream_close(fds[1]);
        return false;
    }
    cfmakeraw(&attributes);
    tcsetattr(fds[1], TCSANOW, &attributes);
    struct winsize size;
    if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
        ioctl(fds[1], TIOCSWINSZ, &size);
    return true;
}

static socklen_t make_abstract_address(struct sockaddr_un *address, const char *name)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "%s", name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1));
}

int ipc_stream_listen(const char *name)
{
    struct sockaddr_un address;
    socklen_t size = make_abstract_address(&address, name);
    int fd =
        descriptor_avoid_standard(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) || listen(fd, SOMAXCONN))
        return descriptor_close(fd);
    return fd;
}

int ipc_stream_connect(const char *name)
{
    struct sockaddr_un address;
    socklen_t size = make_abstract_address(&address, name);
    int fd = descriptor_avoid_standard(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, size)))
        return descriptor_close(fd);
    return fd;
}

int ipc_stream_accept(int listener, int *pid)
{
    int fd;
    while ((fd = descriptor_avoid_standard(
                accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK))) >= 0) {
        struct ucred peer = {.uid = (uid_t)-1};
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
        *pid = peer.pid;
        if (peer.uid == geteuid())
            break;
        close(fd);
    }
    return fd;
}

static bool has_file_type(int fd, mode_t file_type)
{
    struct stat status;
    return !fstat(fd, &status) && (status.st_mode & S_IFMT) == file_type;
}

bool ipc_stream_adopt_socket(int fd)
{
    return has_file_type(fd, S_IFSOCK) && !fcntl(fd, F_SETFD, FD_CLOEXEC);
}

void ipc_stream_set_nonblocking(int fd) { ioctl(fd, FIONBIO, &(int){1}); }

void ipc_stream_close(int fd) { descriptor_close(fd); }

int64_t ipc_stream_read(int fd, void *bytes, size_t size)
{
    return convert_io_result(read(fd, bytes, size));
}

int64_t ipc_stream_write(int fd, const void *bytes, size_t size)
{
    return convert_io_result(write(fd, bytes, size));
}

static bool is_ready(int fd, short events, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = events}, 1, timeout_ms) > 0;
}

bool ipc_stream_is_readable(int fd) { return is_ready(fd, POLLIN, 0); }
void ipc_stream_wait_readable(int fd) { is_ready(fd, POLLIN, -1); }

/* A pipe that polls as writable accepts PIPE_BUF bytes without blocking. */
int64_t ipc_stream_write_stdio(int fd, const void *bytes, size_t size)
{
    static size_t max_write_size[STANDARD_ERROR + 1];
    if (!max_write_size[fd])
        max_write_size[fd] = has_file_type(fd, S_IFREG) ? INT_MAX : PIPE_BUF;
    size = size < max_write_size[fd] ? size : max_write_size[fd];
    return is_ready(fd, POLLOUT, 0) ? ipc_stream_write(fd, bytes, size) : IPC_STREAM_WOULD_BLOCK;
}

void ipc_stream_wait_any(const struct poll_entry *entries, int count, int timeout_ms)
{
    struct pollfd watched[MAX_POLL_ENTRIES];
    for (int i = 0; i < count; i++)
        watched[i] = (struct pollfd){
            .fd = entries[i].fd, .events = entries[i].poll_writable ? POLLIN | POLLOUT : POLLIN};
    poll(watched, (nfds_t)count, timeout_ms);
}

void ipc_stream_wait_drained(int fd)
{
    int unread = has_file_type(fd, S_IFIFO);
    for (int elapsed_ms = 0; unread && elapsed_ms < 200; elapsed_ms++) {
        poll(NULL, 0, 1);
        ioctl(fd, FIONREAD, &unread);
    }
}

union fd_control_buffer {
    char bytes[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
    struct cmsghdr header;
};

/* Transfers the whole single iovec of `message`. Passed fds accompany the first byte. */
static bool transfer_all(int fd, struct msghdr message, short direction)
{
    struct iovec *iov = message.msg_iov;
    while (iov->iov_len) {
        int64_t bytes =
            convert_io_result(direction == POLLOUT ? sendmsg(fd, &message, MSG_NOSIGNAL)
                                                   : recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
        if (bytes == IPC_STREAM_CLOSED)
            return false;
        if (bytes == IPC_STREAM_WOULD_BLOCK) {
            is_ready(fd, direction, -1);
            continue;
        }
        *iov = (struct iovec){(char *)iov->iov_base + bytes, iov->iov_len - (size_t)bytes};
        message = (struct msghdr){.msg_iov = iov, .msg_iovlen = 1};
    }
    return true;
}

bool ipc_stream_send_all(int fd, const void *bytes, size_t size, const int *fds)
{
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size}, .msg_iovlen = 1};
    union fd_control_buffer control = {0};
    size_t count = 0;
    while (fds && count < MAX_PASSED_FDS && fds[count] != NO_FD)
        count++;
    if (count) {
        control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return transfer_all(fd, message, POLLOUT);
}

bool ipc_stream_receive_all(int fd, void *bytes, size_t size, int *fds)
{
    union fd_control_buffer control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = fds ? &control : NULL,
                             .msg_controllen = fds ? sizeof control : 0};
    bool is_received = transfer_all(fd, message, POLLIN);
    for (size_t i = 0; fds && i < MAX_PASSED_FDS; i++)
        fds[i] = NO_FD;
    if (fds && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, control.bytes + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
    for (size_t i = 0; fds && i < MAX_PASSED_FDS; i++)
        fds[i] = descriptor_avoid_standard(fds[i]);
    return is_received;
}

bool ipc_stream_is_terminal(int fd) { return isatty(fd); }

bool ipc_stream_is_background_terminal(int fd)
{
    int foreground = tcgetpgrp(fd);
    return foreground > 0 && foreground != getpgrp();
}

bool ipc_stream_is_same_file(int first, int second)
{
    struct stat a, b;
    return !fstat(first, &a) && !fstat(second, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

void ipc_stream_ensure_stdio(void)
{
    for (int fd = STANDARD_INPUT; fd <= STANDARD_ERROR; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

FILE *stdio_create_file(const char *path) { return fopen(path, "wbe"); }
