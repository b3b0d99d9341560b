/* A port is a TCP listener and a random key, and its name is
 * "tutti:KEY:KEY:NAMESPACE:PORT:IP,IP...", with the key in two halves. In the handshake the server
 * selects one client and closes the others, which retry. */
#include "dpm/port.h"

#include "coll/coll.h"
#include "comm/comm_internal.h"
#include "core/cvar.h"
#include "core/info.h"
#include "dpm/socket_rendezvous.h"
#include "os/process/process.h"
#include "os/process/self.h"
#include "progress/engine.h"
#include "progress/wait.h"
#include "transport/stream/handshake.h"
#include "transport/tcp/address.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PORT_NAME_SIZE = 256, /* the smallest MPI_MAX_PORT_NAME of the supported ABIs */
    MAX_CONNECTIONS = MAX_POLL_ENTRIES - 1
};

union port_key {
    uint64_t words[2];
    uint8_t bytes[SIPHASH_KEY_SIZE];
};

struct port {
    struct list node;
    char name[PORT_NAME_SIZE];
    union port_key key;
    int listener;
    int reference_count; /* the list and each accepting thread */
    atomic_bool is_closed;
};

struct port_connection {
    int socket;
    bool is_unreachable; /* a client does not retry this address */
    struct handshake handshake;
};

/* The root's state in one call of MPI_Comm_accept or MPI_Comm_connect. */
struct port_attempt {
    enum port_role role;
    union port_key key;
    int64_t timeout_seconds, start_ns; /* a timeout of 0 means none */
    int sleep_interval_ms, connection_count;
    struct port_connection connections[MAX_CONNECTIONS], *selected;
};

static struct lock lock;
static struct list ports = {&ports, &ports};

/* The first address is for clients in this network namespace. The others follow if they fit. */
static void format_port_name(struct port *port, const struct tcp_address *address)
{
    int length =
        snprintf(port->name, PORT_NAME_SIZE, "tutti:%" PRIx64 ":%" PRIx64 ":%" PRIx64 ":%x",
                 port->key.words[0], port->key.words[1], self_get_namespace_id(), address->port);
    for (int i = 0; i < address->ip_count; i++) {
        char ip[IP_STRING_SIZE];
        ip_format(address->ips[(i > 0 ? i : address->ip_count) - 1], ip);
        if (length + strlen(ip) + 1 < PORT_NAME_SIZE)
            length +=
                snprintf(port->name + length, PORT_NAME_SIZE - length, "%c%s", i ? ',' : ':', ip);
    }
}

static bool parse_port_name(const char *name, union port_key *key, struct tcp_address *address)
{
    static const char prefix[] = "tutti:";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return false;
    uint64_t namespace_id, tcp_port;
    uint64_t *fields[] = {&key->words[0], &key->words[1], &namespace_id, &tcp_port};
    char *cursor = (char *)name + strlen(prefix);
    for (size_t i = 0; i < ARRAY_LENGTH(fields); i++) {
        *fields[i] = strtoull(cursor, &cursor, 16);
        if (*cursor++ != ':')
            return false;
    }
    *address = (struct tcp_address){.port = (uint16_t)tcp_port};
    for (size_t length; *cursor && address->ip_count < min64(MAX_CONNECTIONS, MAX_TCP_IPS);
         cursor += length + (cursor[length] == ',')) {
        char ip[IP_STRING_SIZE];
        length = strcspn(cursor, ",");
        snprintf(ip, sizeof ip, "%.*s", (int)length, cursor);
        if (!ip_parse(ip, &address->ips[address->ip_count++]))
            return false;
    }
    if (address->ip_count > 0 && namespace_id && namespace_id == self_get_namespace_id())
        address->ip_count = 1;
    return address->ip_count > 0 && tcp_port <= UINT16_MAX;
}

int port_open(char *name)
{
    struct tcp_address address;
    int listener, interface_count = 0;
    struct net_interface *interfaces = net_list_interfaces(&interface_count);
    int error = tcp_address_listen(interfaces, interface_count, MPI_ERR_PORT, &address, &listener);
    free(interfaces);
    TRY(error);
    struct port *port = allocate(1, sizeof *port);
    *port = (struct port){.listener = listener, .reference_count = 1};
    random_fill(&port->key, sizeof port->key);
    format_port_name(port, &address);
    memcpy(name, port->name, strlen(port->name) + 1);
    lock_acquire(&lock);
    list_append(&ports, &port->node);
    lock_release(&lock);
    return MPI_SUCCESS;
}

static int acquire_port(const char *name, struct port **port)
{
    *port = NULL;
    lock_acquire(&lock);
    list_for_each_entry (struct port, entry, &ports)
        if (!strcmp(entry->name, name)) {
            *port = entry;
            entry->reference_count++;
        }
    lock_release(&lock);
    return *port ? MPI_SUCCESS
                 : error_new(MPI_ERR_PORT, "port_name matches no open port of this process");
}

static void release_port(struct port *port, bool should_close)
{
    lock_acquire(&lock);
    if (should_close && !atomic_exchange(&port->is_closed, true)) {
        list_remove(&port->node);
        port->reference_count--;
    }
    bool is_last = --port->reference_count == 0;
    lock_release(&lock);
    if (is_last) {
        socket_close(port->listener);
        free(port);
    }
}

int port_close(const char *name)
{
    struct port *port;
    TRY(acquire_port(name, &port));
    release_port(port, true);
    return MPI_SUCCESS;
}

void port_finalize(void)
{
    list_for_each_entry (struct port, port, &ports)
        port_close(port->name);
}

static void close_connection(struct port_connection *connection)
{
    socket_close(connection->socket);
    connection->socket = NO_SOCKET;
    connection->handshake = (struct handshake){0};
}

static void close_connections_except(struct port_attempt *attempt, struct port_connection *kept)
{
    for (int i = 0; i < attempt->connection_count; i++)
        if (&attempt->connections[i] != kept)
            close_connection(&attempt->connections[i]);
}

static int64_t write_message(int socket, const struct handshake_message *message)
{
    return socket_write(socket, &(struct socket_iovec){(const char *)message, sizeof *message}, 1);
}

enum port_status { PORT_PENDING, PORT_SELECTED, PORT_DISCONNECTED, PORT_BAD_SIGNATURE };

/* Exchanges handshake messages until the socket would block. */
static enum port_status progress_handshake(struct port_attempt *attempt,
                                           struct port_connection *connection)
{
    struct handshake *handshake = &connection->handshake;
    while (handshake->step <= HANDSHAKE_SELECT_STEP) {
        struct handshake_message message = {0};
        if (handshake->step % 2 == (attempt->role == PORT_ACCEPT)) {
            handshake_sign(handshake, attempt->key.bytes, &message);
            int64_t written = write_message(connection->socket, &message);
            if (written != sizeof message)
                return written == SOCKET_WOULD_BLOCK ? PORT_PENDING : PORT_DISCONNECTED;
        } else {
            int64_t read_bytes =
                socket_read(connection->socket, handshake_get_read_buffer(handshake),
                            handshake_get_missing_bytes(handshake));
            handshake->received_bytes += max64(read_bytes, 0);
            if (handshake_get_missing_bytes(handshake) > 0)
                return read_bytes == SOCKET_CLOSED ? PORT_DISCONNECTED : PORT_PENDING;
            if (!handshake_verify(handshake, attempt->key.bytes))
                return PORT_BAD_SIGNATURE;
            message = handshake->received;
        }
        handshake_advance(handshake, &message);
    }
    attempt->selected = connection;
    return PORT_SELECTED;
}

static bool has_timed_out(const struct port_attempt *attempt)
{
    return attempt->timeout_seconds &&
           clock_now_ns() - attempt->start_ns > attempt->timeout_seconds * SECOND;
}

static void wait_for_sockets(struct port_attempt *attempt, int listener)
{
    struct poll_entry entries[MAX_POLL_ENTRIES] = {{.fd = listener}};
    for (int i = 0; i < attempt->connection_count; i++) {
        struct port_connection *connection = &attempt->connections[i];
        bool is_connecting = attempt->role == PORT_CONNECT && connection->handshake.step == 0;
        entries[1 + i] = (struct poll_entry){connection->socket, is_connecting};
    }
    rendezvous_poll_and_sleep(entries, 1 + attempt->connection_count, &attempt->sleep_interval_ms);
}

/* When the table is full, a new connection replaces the oldest. */
static int select_client(struct port_attempt *attempt, struct port *port)
{
    attempt->key = port->key;
    for (int next_index = 0; !atomic_load(&port->is_closed);
         wait_for_sockets(attempt, port->listener)) {
        for (int i = 0; i < attempt->connection_count; i++) {
            struct port_connection *connection = &attempt->connections[i];
            enum port_status status = connection->socket == NO_SOCKET
                                          ? PORT_PENDING
                                          : progress_handshake(attempt, connection);
            if (status == PORT_SELECTED)
                return MPI_SUCCESS;
            if (status == PORT_BAD_SIGNATURE) /* to distinguish this from not being selected */
                write_message(connection->socket, &(struct handshake_message){0});
            if (status != PORT_PENDING)
                close_connection(connection);
        }
        if (has_timed_out(attempt))
            return error_new(MPI_ERR_PORT,
                             "no client connected within %" PRId64 " s (info key \"timeout\")",
                             attempt->timeout_seconds);
        int socket = socket_accept(port->listener, &(struct ip_address){0}, &(uint16_t){0});
        if (socket == NO_SOCKET && (errno == EMFILE || errno == ENFILE))
            return error_new(MPI_ERR_PORT, "cannot accept a connection: %s", strerror(errno));
        if (socket == NO_SOCKET)
            continue;
        if (attempt->connection_count == MAX_CONNECTIONS)
            close_connection(&attempt->connections[next_index]);
        else
            attempt->connection_count++;
        attempt->connections[next_index].socket = socket;
        next_index = (next_index + 1) % MAX_CONNECTIONS;
    }
    return error_new(MPI_ERR_PORT, "the port has been closed");
}

static int accept_client(struct port_attempt *attempt, const char *name)
{
    struct port *port;
    TRY(acquire_port(name, &port));
    int error = select_client(attempt, port);
    release_port(port, false);
    return error;
}

/* Connects to entry `index` of `address`, and advances the handshake without blocking. Returns
 * whether the client has committed on this connection. */
static bool progress_connect(struct port_attempt *attempt, const struct tcp_address *address,
                             int index, const char **failure_reason)
{
    struct port_connection *connection = &attempt->connections[index];
    if (connection->socket == NO_SOCKET)
        connection->socket = socket_connect(address->ips[index], address->port);
    enum port_status status = connection->socket == NO_SOCKET
                                  ? PORT_DISCONNECTED
                                  : progress_handshake(attempt, connection);
    if (status == PORT_PENDING || status == PORT_SELECTED)
        return connection->handshake.step > HANDSHAKE_COMMIT_STEP;
    connection->is_unreachable = status == PORT_BAD_SIGNATURE || connection->handshake.step == 0;
    *failure_reason = status == PORT_BAD_SIGNATURE ? "the server has another key than port_name"
                                                   : strerror(errno);
    close_connection(connection);
    return false;
}

/* Tries all addresses concurrently, but commits on only one at a time and then awaits its reply. */
static int connect_to_port(struct port_attempt *attempt, const char *name)
{
    struct tcp_address address;
    if (!parse_port_name(name, &attempt->key, &address))
        return error_new(MPI_ERR_PORT, "port_name \"%.64s\" is not a name from MPI_Open_port",
                         name);
    int interface_count = 0;
    struct net_interface *interfaces = net_list_interfaces(&interface_count);
    tcp_address_sort(interfaces, interface_count, &address);
    free(interfaces);
    while (attempt->connection_count < address.ip_count)
        attempt->connections[attempt->connection_count++].socket = NO_SOCKET;
    const char *failure_reason = NULL;
    int64_t commit_time_ns = 0;
    for (int committed_index = -1;; wait_for_sockets(attempt, NO_FD)) {
        bool has_reachable_address = false;
        for (int i = 0; i < address.ip_count; i++) {
            if (!attempt->connections[i].is_unreachable &&
                (committed_index < 0 || committed_index == i))
                committed_index = progress_connect(attempt, &address, i, &failure_reason) ? i : -1;
            has_reachable_address |= !attempt->connections[i].is_unreachable;
        }
        if (attempt->selected)
            return MPI_SUCCESS;
        if (committed_index >= 0) {
            close_connections_except(attempt, &attempt->connections[committed_index]);
            commit_time_ns = commit_time_ns ? commit_time_ns : clock_now_ns();
            TRY(rendezvous_check_timeout(commit_time_ns, MPI_ERR_PORT));
            continue;
        }
        commit_time_ns = 0;
        if (!has_reachable_address)
            return error_new(MPI_ERR_PORT, "the port is closed or unreachable: %s", failure_reason);
        if (has_timed_out(attempt))
            return error_new(MPI_ERR_PORT,
                             "the server did not accept within %" PRId64
                             " s; raise the info key \"timeout\" or TUTTI_CONNECT_TIMEOUT",
                             attempt->timeout_seconds);
    }
}

int port_accept_or_connect(enum port_role role, const char *name, struct info *info, int root,
                           struct comm *comm, struct comm **new_comm)
{
    progress_mark_external_peers();
    TRY(comm_require_intra(comm));
    TRY(coll_barrier(comm)); /* so that a late rank cannot cause a timeout */
    int64_t timeout_seconds =
        info_get_int64(info, "timeout", role == PORT_CONNECT ? cvars.connect_timeout : 0);
    struct port_attempt attempt = {.role = role,
                                   .timeout_seconds = max64(0, min64(timeout_seconds, INT_MAX)),
                                   .start_ns = clock_now_ns()};
    int error = MPI_SUCCESS;
    if (comm->rank == root)
        error = (role == PORT_ACCEPT ? accept_client : connect_to_port)(&attempt, name);
    close_connections_except(&attempt, attempt.selected);
    int socket = attempt.selected ? attempt.selected->socket : NO_SOCKET;
    error = rendezvous_connect_groups(error, comm, root, socket, MPI_ERR_PORT, new_comm);
    close_connections_except(&attempt, NULL);
    return error;
}
