#include "os/io/descriptor_posix.h"
#include "os/net/socket_internal.h"
#include "os/thread/clock.h"

#include <ifaddrs.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { SOCKET_FLAGS = SOCK_CLOEXEC | SOCK_NONBLOCK };

static int count_prefix_bits(const struct sockaddr *mask)
{
    struct ip_address netmask = ip_from_sockaddr(mask);
    int bits = mask->sa_family == AF_INET ? 8 * IPV4_MAPPED_PREFIX_SIZE : 0;
    while (bits < 128 && netmask.bytes[bits / 8] & 0x80 >> bits % 8)
        bits++;
    return bits;
}

struct net_interface *net_list_interfaces(int *count)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries))
        return NULL;
    size_t capacity = 1;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        capacity++;
    struct net_interface *interfaces = calloc(capacity, sizeof *interfaces);
    *count = 0;
    for (const struct ifaddrs *entry = entries; interfaces && entry; entry = entry->ifa_next) {
        if (!entry->ifa_addr || !entry->ifa_netmask || !(entry->ifa_flags & IFF_UP) ||
            !sockaddr_is_connectable(entry->ifa_addr))
            continue;
        struct net_interface *interface = &interfaces[(*count)++];
        snprintf(interface->name, sizeof interface->name, "%s", entry->ifa_name);
        interface->ip = ip_from_sockaddr(entry->ifa_addr);
        interface->prefix_bits = count_prefix_bits(entry->ifa_netmask);
        interface->is_loopback = entry->ifa_flags & IFF_LOOPBACK;
    }
    freeifaddrs(entries);
    return interfaces;
}

void socket_close(int socket) { descriptor_close(socket); }

/* The usual soft limit of 1,024 files is below the number of peers in a large job. */
static bool try_raise_file_limit(void)
{
    struct rlimit limit;
    if (errno != EMFILE || getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur == limit.rlim_max)
        return false;
    limit.rlim_cur = limit.rlim_max;
    return !setrlimit(RLIMIT_NOFILE, &limit);
}

static bool set_congestion_control(int socket, const char *name)
{
    return !setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name, strlen(name));
}

/* BBR paces a sender to its recent rate, which makes a large message after an idle period up to
 * three times slower. Other configured algorithms are kept. Reno needs no privilege. */
static void avoid_bbr_pacing(int socket)
{
    char name[16] = "";
    getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name});
    if (strncmp(name, "bbr", 3) == 0 && !set_congestion_control(socket, "cubic"))
        set_congestion_control(socket, "reno");
}

int socket_open(int family)
{
    int new_fd;
    do
        new_fd = descriptor_avoid_standard(socket(family, SOCK_STREAM | SOCKET_FLAGS, 0));
    while (new_fd < 0 && try_raise_file_limit());
    if (new_fd >= 0)
        avoid_bbr_pacing(new_fd);
    return new_fd;
}

int socket_accept_raw(int listener)
{
    int accepted;
    do
        accepted = descriptor_avoid_standard(accept4(listener, NULL, NULL, SOCKET_FLAGS));
    while (accepted < 0 && try_raise_file_limit());
    return accepted;
}

/* The kernel selects a listener by a hash of the source address, so the backlogs fill unevenly.
 * A large one is planned to be half full, and a small one less. */
int socket_get_listener_count(int listener, int64_t connection_count)
{
    struct tcp_info info = {0};
    getsockopt(listener, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    int64_t backlog = info.tcpi_sacked ? info.tcpi_sacked : 128; /* a listener's backlog */
    if (connection_count <= backlog)
        return 1;
    return (int)min64(1 + connection_count * (2 * backlog + 32) / (backlog * backlog),
                      4 * connection_count);
}

/* SO_REUSEPORT is set only after the first bind(), which could otherwise select a port that another
 * rank is listening on. */
int socket_clone_listener(int listener)
{
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    if (getsockname(listener, (struct sockaddr *)&address, &size))
        return NO_SOCKET;
    int clone = socket_open(address.ss_family);
    if (clone < 0)
        return NO_SOCKET;
    socket_set_option(listener, SOL_SOCKET, SO_REUSEPORT, 1);
    socket_set_option(clone, SOL_SOCKET, SO_REUSEPORT, 1);
    socket_set_option(clone, IPPROTO_TCP, TCP_NODELAY, 1);
    if (address.ss_family == AF_INET6)
        socket_set_option(clone, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(clone, (struct sockaddr *)&address, size) || listen(clone, MAX_LISTEN_BACKLOG))
        return descriptor_close(clone);
    return clone;
}

bool socket_check_result(int result) { return result == 0 || errno == EINPROGRESS; }

int64_t socket_write(int socket, const struct socket_iovec *iovecs, int count)
{
    const int flags = MSG_NOSIGNAL | MSG_DONTWAIT;
    if (count == 1)
        return convert_io_result(send(socket, iovecs->bytes, iovecs->size, flags));
    struct iovec native_iovecs[MAX_SOCKET_IOVECS];
    for (int i = 0; i < count; i++)
        native_iovecs[i] = (struct iovec){(void *)iovecs[i].bytes, iovecs[i].size};
    struct msghdr message = {.msg_iov = native_iovecs, .msg_iovlen = count};
    return convert_io_result(sendmsg(socket, &message, flags));
}

int64_t socket_read(int socket, void *destination, int64_t size)
{
    return convert_io_result(recv(socket, destination, size, MSG_DONTWAIT));
}

bool socket_is_readable(int socket)
{
    return socket < 0 || poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, 0) != 0;
}

bool socket_has_unacknowledged_data(int socket)
{
    int unacknowledged;
    return !ioctl(socket, SIOCOUTQ, &unacknowledged) && unacknowledged > 0;
}

bool socket_is_fully_acked(int socket) { return !socket_has_unacknowledged_data(socket); }

/* TCP_USER_TIMEOUT is unsuitable: it also closes a connection whose reader is only slow. */
void socket_enable_keepalive(int socket, int timeout_s)
{
    enum { MAX_INTERVAL_S = 3600 };
    int interval = (int)min64(timeout_s / 4 + 1, MAX_INTERVAL_S);
    socket_set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, interval);
    socket_set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval);
    socket_set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

/* glibc's struct tcp_info lacks the later fields of the kernel's. */
union extended_tcp_info {
    struct tcp_info base;
    struct {
        char unused_1[120];
        uint64_t acknowledged_bytes; /* tcpi_bytes_acked */
        char unused_2[16];
        uint32_t unsent_bytes; /* tcpi_notsent_bytes */
        char unused_3[80];
        uint32_t send_window; /* tcpi_snd_wnd, from Linux 5.4 */
    };
};

/* Whether queued data has made no progress for `timeout_s` while the peer had space for it. ACKs
 * and data from the peer do not count as progress: a filter or an MTU black hole can pass those and
 * drop this socket's segments. */
static bool has_send_timed_out(const union extended_tcp_info *info, bool is_window_closed,
                               int timeout_s, struct socket_progress *progress)
{
    if (info->acknowledged_bytes != progress->acknowledged_bytes)
        *progress = (struct socket_progress){.acknowledged_bytes = info->acknowledged_bytes};
    if (is_window_closed)
        progress->zero_window_retransmits = info->base.tcpi_retransmits;
    /* A segment that this host's own filter drops stays unsent and is never retransmitted. */
    bool is_in_flight = info->base.tcpi_unacked > 0;
    bool is_sendable = info->unsent_bytes > 0 && info->send_window >= info->base.tcpi_snd_mss;
    if (is_window_closed || !(is_in_flight || is_sendable)) {
        progress->wait_start_ns = 0;
        return false;
    }
    int64_t now = clock_now_ns();
    if (!progress->wait_start_ns)
        progress->wait_start_ns = now;
    return now - progress->wait_start_ns > timeout_s * (int64_t)SECOND &&
           (!is_in_flight || info->base.tcpi_retransmits > progress->zero_window_retransmits + 1);
}

bool socket_has_timed_out(int socket, int timeout_s, struct socket_progress *progress)
{
    enum { MAX_SYN_RETRANSMITS = 3 };
    union extended_tcp_info info;
    memset(&info, 0, sizeof info);
    socklen_t size = sizeof info;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size))
        return false;
    /* The source port selects among a peer's listeners, and this one's backlog may be full. */
    if (info.base.tcpi_state == TCP_SYN_SENT)
        return info.base.tcpi_retransmits > MAX_SYN_RETRANSMITS;
    if (info.base.tcpi_state != TCP_ESTABLISHED)
        return false;
    bool has_send_window = size > offsetof(union extended_tcp_info, send_window);
    bool is_window_closed = has_send_window && info.send_window == 0;
    if (has_send_timed_out(&info, is_window_closed, timeout_s, progress))
        return true;
    /* Zero-window probes are up to 120 s apart, and the latest may still be in flight, so the
     * condition must hold in two consecutive calls. */
    int unacked_count = info.base.tcpi_probes + (is_window_closed ? 0 : info.base.tcpi_retransmits);
    int64_t idle_ms = min64(info.base.tcpi_last_ack_recv, info.base.tcpi_last_data_recv);
    bool was_unresponsive = progress->was_unresponsive;
    progress->was_unresponsive = unacked_count > 1 && idle_ms > 1000 * (int64_t)timeout_s;
    return was_unresponsive && progress->was_unresponsive;
}

int socket_set_open(void) { return descriptor_avoid_standard(epoll_create1(EPOLL_CLOEXEC)); }

bool socket_set_watch(int socket_set, int socket, void *owner, bool poll_writable)
{
    struct epoll_event event = {.events = EPOLLIN | (poll_writable ? EPOLLOUT : 0),
                                .data.ptr = owner};
    if (!owner)
        return !epoll_ctl(socket_set, EPOLL_CTL_DEL, socket, &event);
    return !epoll_ctl(socket_set, EPOLL_CTL_ADD, socket, &event) ||
           (errno == EEXIST && !epoll_ctl(socket_set, EPOLL_CTL_MOD, socket, &event));
}

int socket_set_poll(int set, void *owners[MAX_READY_SOCKETS])
{
    struct epoll_event events[MAX_READY_SOCKETS];
    int count = epoll_wait(set, events, MAX_READY_SOCKETS, 0);
    for (int i = 0; i < count; i++)
        owners[i] = events[i].data.ptr;
    return count > 0 ? count : 0;
}
