#include "dpm/socket_rendezvous.h"

#include "comm/comm_internal.h"
#include "core/cvar.h"
#include "os/net/socket.h"
#include "progress/engine.h"
#include "progress/wait.h"
#include "transport/dynamic/dynamic_peer.h"

#include <errno.h>

void rendezvous_poll_and_sleep(const struct poll_entry *entries, int count, int *sleep_interval_ms)
{
    dynamic_peers_check_liveness();
    *sleep_interval_ms =
        progress_poll_all() ? 0 : (int)min64(*sleep_interval_ms + 1, CVAR_VALUE(dpm_max_sleep_ms));
    ipc_stream_wait_any(entries, count, *sleep_interval_ms);
}

int rendezvous_check_timeout(int64_t start_ns, int error_class)
{
    if (clock_now_ns() - start_ns <= cvars.host_timeout * (int64_t)SECOND)
        return MPI_SUCCESS;
    return error_new(error_class,
                     "the remote leader stopped responding for %d s (TUTTI_HOST_TIMEOUT)",
                     cvars.host_timeout);
}

struct socket_leader_channel {
    struct leader_channel channel;
    int socket, error_class;
    bool peer_has_responded; /* so the timeout applies */
};

/* Both ends write at once, so each must keep reading while its write is blocked. Reads no more than
 * `expected_bytes`, since the socket may be the application's. */
static int send_and_receive(const struct socket_leader_channel *channel, struct socket_iovec out,
                            char *in, int64_t expected_bytes)
{
    int64_t last_progress_ns = clock_now_ns();
    for (int sleep_interval_ms = 0;;) {
        int64_t written = out.size ? socket_write(channel->socket, &out, 1) : 0;
        bool is_readable = expected_bytes && written >= 0 && socket_is_readable(channel->socket);
        int64_t read_bytes = is_readable ? socket_read(channel->socket, in, expected_bytes) : 0;
        if (written == SOCKET_CLOSED || read_bytes == SOCKET_CLOSED)
            return error_new(channel->error_class, "socket to the remote leader failed: %s",
                             strerror(errno));
        out = (struct socket_iovec){out.bytes + written, out.size - written};
        in += read_bytes;
        expected_bytes -= read_bytes;
        if (!out.size && !expected_bytes)
            return MPI_SUCCESS;
        if (written || read_bytes)
            last_progress_ns = clock_now_ns();
        else if (channel->peer_has_responded)
            TRY(rendezvous_check_timeout(last_progress_ns, channel->error_class));
        rendezvous_poll_and_sleep(&(struct poll_entry){channel->socket, out.size > 0}, 1,
                                  &sleep_interval_ms);
    }
}

static int exchange_by_socket(struct leader_channel *base, const struct byte_buffer *out,
                              struct byte_buffer *in, bool is_last)
{
    (void)is_last;
    struct socket_leader_channel *channel = (struct socket_leader_channel *)base;
    struct {
        char magic[4];
        uint32_t size;
    } local_header = {"Tut", (uint32_t)byte_buffer_size(out)}, remote_header;
    TRY(send_and_receive(channel, (struct socket_iovec){(char *)&local_header, sizeof local_header},
                         (char *)&remote_header, sizeof remote_header));
    if (memcmp(remote_header.magic, local_header.magic, sizeof local_header.magic) != 0 ||
        !remote_header.size ||
        remote_header.size > (uint32_t)MAX_DYNAMIC_PEERS * 2 * MAX_MODEX_ADDRESS_SIZE)
        return error_new(channel->error_class,
                         "invalid header on the socket: the remote process is not running Tutti");
    channel->peer_has_responded = true;
    char *receive_buffer = byte_buffer_reserve(in, remote_header.size);
    in->end += remote_header.size;
    return send_and_receive(channel,
                            (struct socket_iovec){byte_buffer_front(out), local_header.size},
                            receive_buffer, remote_header.size);
}

/* Across hosts only a broken connection reveals a failed job, so the rank 0 processes of both
 * groups connect eagerly. */
int rendezvous_connect_groups(int error, struct comm *local, int leader, int socket,
                              int error_class, struct comm **new_comm)
{
    struct socket_leader_channel channel = {
        {exchange_by_socket}, socket, error_class, error_class == MPI_ERR_PORT};
    TRY(intercomm_connect(error, local, leader, &channel.channel, new_comm));
    if (local->rank != 0 || peer_get_rank_state(group_get_peer((*new_comm)->remote_group, 0)))
        return MPI_SUCCESS;
    return comm_send_receive(*new_comm, buffer_from_bytes(NULL, 0), 0, buffer_from_bytes(NULL, 0),
                             0);
}

int rendezvous_join(int socket, struct comm **new_comm)
{
    progress_mark_external_peers();
    struct comm *self = object_find(&comm_pool, MPI_COMM_SELF);
    if (!self)
        return error_new(MPI_ERR_OTHER, "MPI_Comm_join requires MPI_Init");
    return rendezvous_connect_groups(MPI_SUCCESS, self, 0, socket, MPI_ERR_ARG, new_comm);
}
