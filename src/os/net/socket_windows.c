#include "os/net/socket_internal.h"

#include <errno.h>
#include <iphlpapi.h>
#include <mstcpip.h>
#include <stdio.h>
#include <stdlib.h>

#undef interface /* which iphlpapi.h defines again */

enum { TCP_MAXRT = 5 }; /* mingw-w64 lacks it */

int winsock_open(int family, int type)
{
    static atomic_bool has_started; /* a second start does no harm */
    if (!has_started)
        has_started = WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}) == 0;
    SOCKET new_fd =
        WSASocketW(family, type, 0, NULL, 0, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
    if (!win32_check(new_fd != INVALID_SOCKET))
        return NO_SOCKET;
    ioctlsocket(new_fd, FIONBIO, &(u_long){true});
    return (int)new_fd;
}

int socket_open(int family) { return winsock_open(family, SOCK_STREAM); }

int socket_accept_raw(int listener)
{
    SOCKET accepted = accept(listener, NULL, NULL);
    if (!win32_check(accepted != INVALID_SOCKET))
        return NO_SOCKET;
    SetHandleInformation((HANDLE)accepted, HANDLE_FLAG_INHERIT, 0);
    return (int)accepted;
}

/* One backlog holds 65,535 connections, and Windows cannot distribute a port among sockets. */
int socket_get_listener_count(int listener, int64_t connection_count)
{
    (void)listener, (void)connection_count;
    return 1;
}

int socket_clone_listener(int listener)
{
    (void)listener;
    errno = ENOTSUP;
    return NO_SOCKET;
}

bool socket_check_result(int result)
{
    return win32_check(result == 0 || WSAGetLastError() == WSAEWOULDBLOCK);
}

void socket_close(int socket)
{
    if (socket == NO_SOCKET)
        return;
    socket_set_destroy(socket);
    closesocket(socket);
}

static IP_ADAPTER_ADDRESSES *list_adapters(void)
{
    const ULONG flags = GAA_FLAG_SKIP_ANYCAST | GAA_FLAG_SKIP_MULTICAST | GAA_FLAG_SKIP_DNS_SERVER;
    for (ULONG size = 16 * KiB;;) {
        IP_ADAPTER_ADDRESSES *adapters = allocate(size, 1);
        ULONG error = GetAdaptersAddresses(AF_UNSPEC, flags, NULL, adapters, &size);
        if (!error)
            return adapters;
        free(adapters);
        errno = win32_error_to_errno(error);
        if (error != ERROR_BUFFER_OVERFLOW)
            return NULL;
    }
}

/* Names the loopback interface "lo" instead of its localized name. */
static struct net_interface make_interface(const IP_ADAPTER_ADDRESSES *adapter,
                                           const IP_ADAPTER_UNICAST_ADDRESS *entry)
{
    const struct sockaddr *address = entry->Address.lpSockaddr;
    struct net_interface interface = {
        .ip = ip_from_sockaddr(address),
        .prefix_bits = entry->OnLinkPrefixLength +
                       (address->sa_family == AF_INET ? 8 * IPV4_MAPPED_PREFIX_SIZE : 0),
        .is_loopback = adapter->IfType == IF_TYPE_SOFTWARE_LOOPBACK};
    char *name = win32_wide_to_utf8(adapter->FriendlyName);
    snprintf(interface.name, sizeof interface.name, "%s", interface.is_loopback ? "lo" : name);
    free(name);
    return interface;
}

/* IPv4 addresses come first, as on Linux. */
struct net_interface *net_list_interfaces(int *count)
{
    IP_ADAPTER_ADDRESSES *adapters = list_adapters();
    int capacity = 1;
    struct net_interface *interfaces = adapters ? allocate(1, sizeof *interfaces) : NULL;
    *count = 0;
    for (int pass = 0; pass < 2; pass++)
        for (const IP_ADAPTER_ADDRESSES *adapter = adapters; adapter; adapter = adapter->Next)
            for (const IP_ADAPTER_UNICAST_ADDRESS *entry = adapter->FirstUnicastAddress; entry;
                 entry = entry->Next) {
                const struct sockaddr *address = entry->Address.lpSockaddr;
                if (adapter->OperStatus != IfOperStatusUp || !sockaddr_is_connectable(address) ||
                    address->sa_family != (pass ? AF_INET6 : AF_INET))
                    continue;
                ARRAY_RESERVE(interfaces, capacity, *count + 1);
                interfaces[(*count)++] = make_interface(adapter, entry);
            }
    free(adapters);
    return interfaces;
}

/* WSAENOTCONN is returned both during a connect and after it has failed; SO_ERROR tells which. */
static int64_t convert_io_result(int socket, int result, DWORD bytes)
{
    if (result == 0 && bytes > 0)
        return bytes;
    int error = result ? WSAGetLastError() : WSAECONNRESET;
    if (error == WSAENOTCONN)
        getsockopt(socket, SOL_SOCKET, SO_ERROR, (char *)&error, &(int){sizeof error});
    errno = error ? win32_error_to_errno(error) : EAGAIN;
    return errno == EAGAIN ? SOCKET_WOULD_BLOCK : SOCKET_CLOSED;
}

/* Winsock accepts all of a write or none of it, whatever its size, and buffers a copy. */
enum { MAX_WRITE_BYTES = MiB };

int64_t socket_write(int socket, const struct socket_iovec *iovecs, int count)
{
    WSABUF buffers[MAX_SOCKET_IOVECS];
    DWORD used = 0, bytes = 0;
    for (int64_t capacity = MAX_WRITE_BYTES; (int)used < count && capacity > 0;
         capacity -= buffers[used++].len)
        buffers[used] = (WSABUF){min64(iovecs[used].size, capacity), (char *)iovecs[used].bytes};
    int result = WSASend(socket, buffers, used, &bytes, 0, NULL, NULL);
    return convert_io_result(socket, result, bytes);
}

int64_t socket_read(int socket, void *destination, int64_t size)
{
    int bytes = recv(socket, destination, (int)min64(size, INT_MAX), 0);
    return convert_io_result(socket, bytes < 0, bytes);
}

bool socket_is_readable(int socket)
{
    return select(0, &(fd_set){1, {socket}}, NULL, NULL, &(struct timeval){0}) != 0;
}

/* TCP_INFO_v0, which mingw-w64 lacks, as it does SIO_TCP_INFO. */
struct tcp_info {
    ULONG state, segment_size;
    ULONG64 age;
    ULONG has_timestamps, round_trip, min_round_trip, bytes_in_flight, congestion_window,
        send_window;
    ULONG64 rest[6];
};

static bool get_tcp_info(int socket, struct tcp_info *info)
{
    return !WSAIoctl(socket, _WSAIORW(IOC_VENDOR, 39), &(DWORD){0}, sizeof(DWORD), info,
                     sizeof *info, &(DWORD){0}, NULL, NULL);
}

bool socket_has_unacknowledged_data(int socket)
{
    struct tcp_info info;
    return get_tcp_info(socket, &info) && info.bytes_in_flight > 0;
}

/* With an open send window and no bytes in flight, no data can be queued locally. */
bool socket_is_fully_acked(int socket)
{
    enum { ESTABLISHED = 4 };
    struct tcp_info info;
    /* Wine lacks SIO_TCP_INFO. Send EOF instead, which the peer answers by closing. */
    if (!get_tcp_info(socket, &info))
        return shutdown(socket, SD_SEND) != 0;
    return info.state != ESTABLISHED || (info.bytes_in_flight == 0 && info.send_window > 0);
}

/* Windows closes the connection itself, after ten unanswered probes or `timeout_s` of
 * retransmissions. */
void socket_enable_keepalive(int socket, int timeout_s)
{
    enum { PROBE_COUNT = 10, MAX_INTERVAL_MS = 3600 * 1000 };
    ULONG interval = min64(1000 * (int64_t)timeout_s / (1 + PROBE_COUNT) + 1, MAX_INTERVAL_MS);
    struct tcp_keepalive keepalive = {true, interval, interval};
    WSAIoctl(socket, SIO_KEEPALIVE_VALS, &keepalive, sizeof keepalive, NULL, 0, &(DWORD){0}, NULL,
             NULL);
    socket_set_option(socket, IPPROTO_TCP, TCP_MAXRT, timeout_s);
}

bool socket_has_timed_out(int socket, int timeout_s, struct socket_progress *progress)
{
    (void)socket, (void)timeout_s, (void)progress;
    return false;
}
