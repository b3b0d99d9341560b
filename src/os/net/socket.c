#include "os/net/socket_internal.h"

#include <string.h>

static const struct ip_address any_ipv6, any_ipv4 = {{[10] = 0xff, [11] = 0xff}};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

bool ip_shares_prefix(struct ip_address first, struct ip_address second, int bits)
{
    for (int bit = 0; bit < bits; bit++)
        if ((first.bytes[bit / 8] ^ second.bytes[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return true;
}

static bool is_ipv4(struct ip_address ip)
{
    return ip_shares_prefix(ip, any_ipv4, 8 * IPV4_MAPPED_PREFIX_SIZE);
}

void ip_format(struct ip_address ip, char string[IP_STRING_SIZE])
{
    if (is_ipv4(ip))
        inet_ntop(AF_INET, ip.bytes + IPV4_MAPPED_PREFIX_SIZE, string, IP_STRING_SIZE);
    else
        inet_ntop(AF_INET6, ip.bytes, string, IP_STRING_SIZE);
}

bool ip_parse(const char *string, struct ip_address *ip)
{
    *ip = any_ipv4;
    return inet_pton(AF_INET, string, ip->bytes + IPV4_MAPPED_PREFIX_SIZE) == 1 ||
           inet_pton(AF_INET6, string, ip->bytes) == 1;
}

struct ip_address ip_from_sockaddr(const struct sockaddr *address)
{
    struct ip_address ip = any_ipv4;
    if (address->sa_family == AF_INET)
        memcpy(ip.bytes + IPV4_MAPPED_PREFIX_SIZE, &((const struct sockaddr_in *)address)->sin_addr,
               4);
    else
        memcpy(ip.bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof ip);
    return ip;
}

static union socket_address make_sockaddr(struct ip_address ip, uint16_t port)
{
    union socket_address address = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    if (is_ipv4(ip)) {
        address.ipv4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&address.ipv4.sin_addr, ip.bytes + IPV4_MAPPED_PREFIX_SIZE, 4);
    } else {
        memcpy(&address.ipv6.sin6_addr, ip.bytes, sizeof ip);
    }
    return address;
}

bool sockaddr_is_connectable(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ||
           (address->sa_family == AF_INET6 &&
            !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr));
}

static int open_socket(const union socket_address *address)
{
    int new_fd = socket_open(address->any.sa_family);
    if (new_fd >= 0)
        socket_set_option(new_fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return new_fd;
}

static bool get_local_address(int socket, struct ip_address *ip, uint16_t *port)
{
    union socket_address address = {.ipv6 = {0}};
    if (getsockname(socket, &address.any, &(socklen_t){sizeof address}))
        return false;
    *ip = ip_from_sockaddr(&address.any);
    *port = ntohs(address.ipv4.sin_port); /* same offset in both address families */
    return true;
}

static int listen_on_address(struct ip_address ip, uint16_t *port)
{
    union socket_address address = make_sockaddr(ip, 0);
    int listener = open_socket(&address);
    if (listener < 0)
        return NO_SOCKET;
    if (!is_ipv4(ip))
        socket_set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (!socket_check_result(bind(listener, &address.any, sizeof address)) ||
        !socket_check_result(listen(listener, MAX_LISTEN_BACKLOG)) ||
        !get_local_address(listener, &ip, port)) {
        socket_close(listener);
        return NO_SOCKET;
    }
    return listener;
}

int socket_listen(const struct ip_address *ip, uint16_t *port)
{
    int listener = listen_on_address(ip ? *ip : any_ipv6, port);
    return listener == NO_SOCKET && !ip ? listen_on_address(any_ipv4, port) : listener;
}

int socket_accept(int listener, struct ip_address *local_ip, uint16_t *port)
{
    int accepted = socket_accept_raw(listener);
    if (accepted < 0 || get_local_address(accepted, local_ip, port))
        return accepted;
    socket_close(accepted);
    return NO_SOCKET;
}

struct ip_address socket_get_peer_ip(int socket)
{
    union socket_address address = {.ipv6 = {0}};
    return getpeername(socket, &address.any, &(socklen_t){sizeof address})
               ? any_ipv6
               : ip_from_sockaddr(&address.any);
}

void socket_reset_on_close(int socket)
{
    struct linger linger = {.l_onoff = 1, .l_linger = 0};
    setsockopt(socket, SOL_SOCKET, SO_LINGER, (const char *)&linger, sizeof linger);
}

int socket_connect(struct ip_address ip, uint16_t port)
{
    union socket_address address = make_sockaddr(ip, port);
    int client = open_socket(&address);
    if (client >= 0 && !socket_check_result(connect(client, &address.any, sizeof address))) {
        socket_close(client);
        return NO_SOCKET;
    }
    return client;
}
