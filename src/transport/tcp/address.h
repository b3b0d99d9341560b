/* The addresses at which a process listens, and the order in which a client tries them, for the TCP
 * transport and for ports. `interfaces` is the result of net_list_interfaces(). */
#pragma once

#include "os/net/socket.h"

enum { MAX_TCP_IPS = 32 };

struct tcp_address {
    uint16_t port, ip_count;
    struct ip_address ips[MAX_TCP_IPS];
};

/* Listens on TUTTI_INTERFACE, on loopback if hosts are simulated, and otherwise on all interfaces.
 * The last of `address->ips` is the one for clients in this network namespace. Returns an error of
 * `error_class`, also if `interfaces` is NULL. */
int tcp_address_listen(const struct net_interface *interfaces, int interface_count, int error_class,
                       struct tcp_address *address, int *listener);

/* Orders a server's `address->ips` by how likely each is to reach it from this host. */
void tcp_address_sort(const struct net_interface *interfaces, int interface_count,
                      struct tcp_address *address);
