/* Nonblocking, close-on-exec TCP sockets that never raise SIGPIPE, and readiness sets. On failure,
 * functions return NO_SOCKET or false and set errno. */
#pragma once

#include "util/compiler.h"

enum { NO_SOCKET = -1 };

/* Returned by socket_read() and socket_write() instead of a byte count. */
enum { SOCKET_CLOSED = -1, SOCKET_WOULD_BLOCK = 0 };

/* An IPv6 address, or an IPv4 address in its mapped form. */
struct ip_address {
    uint8_t bytes[16];
};

enum { IP_STRING_SIZE = 46 };
void ip_format(struct ip_address ip, char string[IP_STRING_SIZE]);
bool ip_parse(const char *string, struct ip_address *ip);

/* Returns true if the first `bits` bits of both addresses are equal. */
bool ip_shares_prefix(struct ip_address first, struct ip_address second, int bits);

struct net_interface {
    char name[64];
    struct ip_address ip;
    int prefix_bits;
    bool is_loopback;
};

/* Returns an array, which the caller frees, with one entry per connectable local address. */
struct net_interface *net_list_interfaces(int *count);

/* Listens on an ephemeral port of `ip`, or of all addresses if `ip` is NULL. */
int socket_listen(const struct ip_address *ip, uint16_t *port);

/* How many sockets must listen on the port of `listener` so that their backlogs hold
 * `connection_count` connections that the process has not accepted. */
int socket_get_listener_count(int listener, int64_t connection_count);

/* Opens another listening socket on the address and port of `listener`. The kernel distributes
 * incoming connections among such sockets. */
int socket_clone_listener(int listener);

/* Also stores the connection's local address. errno is EAGAIN if no connection is pending. */
int socket_accept(int listener, struct ip_address *local_ip, uint16_t *port);

/* Starts a nonblocking connect. Reads and writes return SOCKET_WOULD_BLOCK until it completes. */
int socket_connect(struct ip_address ip, uint16_t port);

/* The remote address of a connected socket; all zeros if the connection has been reset. */
struct ip_address socket_get_peer_ip(int socket);

void socket_close(int socket);

/* Makes socket_close discard unsent data and send RST. A FIN would queue behind that data. */
void socket_reset_on_close(int socket);

/* Returns true if a read would not block, even on an application's blocking socket. */
bool socket_is_readable(int socket);

struct socket_iovec {
    const char *bytes;
    int64_t size;
};

enum { MAX_SOCKET_IOVECS = 64 };
int64_t socket_write(int socket, const struct socket_iovec *iovecs, int count);
int64_t socket_read(int socket, void *destination, int64_t size);

/* Returns true if the peer has acknowledged all written data. Do not write after calling this. */
bool socket_is_fully_acked(int socket);

/* Whether written data awaits the other host's acknowledgment; false if the system cannot tell. */
bool socket_has_unacknowledged_data(int socket);

/* What socket_has_timed_out keeps between calls for one socket. It starts as zeros. */
struct socket_progress {
    uint64_t acknowledged_bytes;
    int64_t wait_start_ns;       /* 0 unless data was waiting for the network */
    int zero_window_retransmits; /* not counted towards a timeout */
    bool was_unresponsive;
};

/* The peer's kernel responds even while its process is busy, so these distinguish a network failure
 * from a slow peer. The first enables keepalive probes. The second returns true if several probes
 * or retransmissions are unacknowledged and nothing was received for `timeout_s`. */
void socket_enable_keepalive(int socket, int timeout_s);
bool socket_has_timed_out(int socket, int timeout_s, struct socket_progress *progress);

/* Creates a socket set. The returned fd is readable while any member is ready. */
int socket_set_open(void);

/* Makes the set report `owner` when `socket` is readable, or writable if `poll_writable`. A NULL
 * `owner` removes the socket; remove it before closing it. */
bool socket_set_watch(int socket_set, int socket, void *owner, bool poll_writable);

enum { MAX_READY_SOCKETS = 64 };
int socket_set_poll(int set, void *owners[MAX_READY_SOCKETS]);
