/* Internal to os/net: the Berkeley sockets headers, helpers shared by all platforms, and the
 * primitives that each platform implements for socket.c. */
#pragma once

#if defined(_WIN32)
#include "os/win32_windows.h"

#include <ws2tcpip.h>

enum { MAX_LISTEN_BACKLOG = -65535 }; /* SOMAXCONN_HINT(65535); plain SOMAXCONN gives about 200 */

/* Returns a nonblocking, non-inheritable socket; or NO_SOCKET with errno set. */
int winsock_open(int family, int type);

/* Frees the socket set identified by `socket`, if there is one. */
void socket_set_destroy(int socket);
#else
#include <arpa/inet.h>
#include <netinet/tcp.h>

enum { MAX_LISTEN_BACKLOG = INT32_MAX }; /* the kernel reduces it to net.core.somaxconn */
#endif

#include "os/net/socket.h"

/* The length of the prefix of an IPv4-mapped IPv6 address. */
enum { IPV4_MAPPED_PREFIX_SIZE = 12 };

struct ip_address ip_from_sockaddr(const struct sockaddr *address);

/* False for link-local addresses, which are unusable without the client's own interface index. */
bool sockaddr_is_connectable(const struct sockaddr *address);

static inline void socket_set_option(int socket, int level, int option, int value)
{
    setsockopt(socket, level, option, (const char *)&value, sizeof value);
}

/* Create a TCP socket; and accept a connection, which inherits the listener's options. */
int socket_open(int family);
int socket_accept_raw(int listener);

/* Returns true if `result` means success or a connect in progress; otherwise errno is set. */
bool socket_check_result(int result);
