#include "transport/tcp/address.h"

#include "core/cvar.h"
#include "core/error.h"

#include <errno.h>
#include <string.h>

int tcp_address_listen(const struct net_interface *interfaces, int interface_count, int error_class,
                       struct tcp_address *address, int *listener)
{
    if (!interfaces)
        return error_new(error_class, "cannot list the network interfaces: %s", strerror(errno));
    const char *name = cvars.interface ? cvar_get_string(cvar_find(&cvars.interface)) : NULL;
    const struct ip_address *local_ip = NULL;
    address->ip_count = 0;
    for (const struct net_interface *entry = interfaces; entry < interfaces + interface_count;
         entry++) {
        if (name ? strcmp(entry->name, name) == 0 : entry->is_loopback)
            local_ip = local_ip ? local_ip : &entry->ip;
        else if (!name && !cvars.simulated_hosts && address->ip_count < MAX_TCP_IPS - 1)
            address->ips[address->ip_count++] = entry->ip;
    }
    if (local_ip) /* loopback serves containers that share a network namespace but no memory */
        address->ips[address->ip_count++] = *local_ip;
    if (address->ip_count == 0 && name)
        return error_new(error_class,
                         "TUTTI_INTERFACE is '%.64s', expected an interface that is up and has an "
                         "address; `ip address` lists them",
                         name);
    if (address->ip_count == 0)
        return error_new(error_class, "this host has no network interface that is up");
    *listener = socket_listen(address->ip_count == 1 ? address->ips : NULL, &address->port);
    if (*listener == NO_SOCKET)
        return error_new(error_class, "cannot listen on a TCP port: %s", strerror(errno));
    return MPI_SUCCESS;
}

/* An address that this host also has, such as a Docker bridge's, rarely leads to another host. */
enum ip_preference { IP_SAME_SUBNET, IP_OTHER_SUBNET, IP_ALSO_LOCAL, IP_PREFERENCE_COUNT };

static enum ip_preference get_ip_preference(const struct net_interface *interfaces,
                                            int interface_count, struct ip_address ip)
{
    enum ip_preference preference = IP_OTHER_SUBNET;
    for (int i = 0; i < interface_count; i++) {
        if (memcmp(&ip, &interfaces[i].ip, sizeof ip) == 0)
            return IP_ALSO_LOCAL;
        if (ip_shares_prefix(ip, interfaces[i].ip, interfaces[i].prefix_bits))
            preference = IP_SAME_SUBNET;
    }
    return preference;
}

void tcp_address_sort(const struct net_interface *interfaces, int interface_count,
                      struct tcp_address *address)
{
    struct tcp_address unsorted = *address;
    struct ip_address *next = address->ips;
    for (enum ip_preference preference = 0; preference < IP_PREFERENCE_COUNT; preference++)
        for (int i = 0; i < unsorted.ip_count; i++)
            if (get_ip_preference(interfaces, interface_count, unsorted.ips[i]) == preference)
                *next++ = unsorted.ips[i];
}
