/* The agent's server for ranks: authenticates connections, decides which process holds each rank,
 * and forwards frames between it and the controller. */
#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "programs/mpiexec/agent/agent_internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct rank_client {
    struct control_connection connection;
    int pid;
    struct local_rank *rank;      /* while this client holds the rank */
    struct control_header origin; /* of its frames, which may outlive the rank */
    bool is_authenticated, is_aborting;
};

static struct fd_watcher listener;
static int client_count;

bool rank_server_has_clients(void) { return client_count > 0; }

static void leave_generation(struct local_rank *rank)
{
    if (rank->exited_generation_count > rank->generation)
        return;
    generation_mark_rank_exited(rank, rank->generation + 1);
    agent_send(CONTROL_FRAME(CONTROL_LEFT_GENERATION, rank_get_address(rank), rank->last_phase));
}

static void check_mpi_process(struct timer *timer)
{
    struct local_rank *rank = CONTAINER_OF(timer, struct local_rank, liveness_timer);
    if (process_is_alive(rank->mpi_pid))
        timer_start(timer, THRESHOLD_NS(wrapper_grace_ms));
    else
        leave_generation(rank);
}

void rank_server_detach_rank(struct local_rank *rank)
{
    timer_stop(&rank->liveness_timer);
    if (rank->client)
        rank->client->rank = NULL;
    rank->client = NULL;
}

bool rank_server_has_unread(const struct local_rank *rank)
{
    return rank->client && ipc_stream_is_readable(rank->client->connection.reader.fd);
}

static void on_client_closed(struct control_connection *connection)
{
    struct rank_client *client = CONTAINER_OF(connection, struct rank_client, connection);
    struct local_rank *rank = client->rank;
    if (rank) {
        rank->client = NULL;
        rank->liveness_timer.on_expire = check_mpi_process;
        if (rank->mpi_pid != rank->pid) /* the wrapper's exit status is more informative */
            timer_start(&rank->liveness_timer, THRESHOLD_NS(wrapper_grace_ms));
    }
    free(client);
    client_count--;
}

static bool claim_rank(struct local_rank *rank, int pid, enum hello_purpose purpose)
{
    if (!rank->pid)
        return false;
    if (purpose == HELLO_REJOIN)
        return pid == rank->mpi_pid;
    if (rank->mpi_pid && rank->mpi_pid != pid && process_is_alive(rank->mpi_pid))
        return false;
    if (rank->mpi_pid) {
        leave_generation(rank);
        rank->generation++;
    }
    rank->mpi_pid = pid;
    return true;
}

static void encode_job(struct byte_buffer *out, const struct local_rank *rank)
{
    const struct local_job *job = rank->job;
    control_put_int64s(out, (int64_t)hash_mix64(job->spec.id + (uint64_t)rank->generation));
    control_put_blob(out, job->spec.secret, SECRET_SIZE);
    control_put_int64s(out, job->spec.size, rank->world_rank, job->size, rank->local_rank,
                       job->host_count, job_spec_get_app_index(&job->spec, rank->world_rank),
                       job->spec.universe_size, job->is_oversubscribed, job->is_cpu_quota_limited,
                       agent.simulated_host_id, job->spec.index > 0 && rank->generation == 0,
                       rank->mpi_pid);
}

/* The reply is small and the first frame on its socket, so sending it does not block. */
static void send_hello_reply(struct rank_client *client, enum hello_status status,
                             const struct job_generation *generation)
{
    struct control_header address = {.generation = generation ? generation->number : 0};
    struct byte_buffer out = CONTROL_FRAME(CONTROL_HELLO_REPLY, address, status);
    if (generation)
        encode_job(&out, client->rank);
    int fds[] = {generation ? generation->shm_fd : NO_FD,
                 generation ? client->rank->job->rank_map_fd : NO_FD};
    bool is_sent = control_send_frame(client->connection.reader.fd, out, fds);
    client->is_authenticated = is_sent && status == HELLO_ACCEPTED;
    client->connection.should_close = !client->is_authenticated;
}

static void attach_client(struct rank_client *client, struct local_rank *rank)
{
    rank_server_detach_rank(rank);
    rank->client = client;
    client->rank = rank;
    client->origin = rank_get_address(rank);
    struct job_generation *generation = generation_find(rank->job, rank->generation, true);
    if (generation)
        send_hello_reply(client, HELLO_ACCEPTED, generation);
    else
        agent_fail("cannot create shared memory: %s", strerror(errno));
}

/* Constant-time comparison. */
static bool are_secrets_equal(const void *first, const void *second, size_t size)
{
    const volatile uint8_t *a = first, *b = second;
    int difference = 0;
    for (size_t i = 0; i < size; i++)
        difference |= a[i] ^ b[i];
    return !difference;
}

static void handle_hello(struct rank_client *client, struct control_frame *frame)
{
    if (control_get_int(frame, 0, INT_MAX) != CONTROL_VERSION) {
        send_hello_reply(client, HELLO_WRONG_VERSION, NULL);
        return;
    }
    char key[LAUNCH_TOKEN_FIELD_LENGTH];
    enum hello_purpose purpose = control_get_int(frame, HELLO_JOIN, HELLO_ABORT);
    control_get_fixed_blob(frame, key, sizeof key);
    struct local_rank *rank = agent_find_rank(frame->header.job_index, frame->header.rank);
    frame->is_malformed |= !are_secrets_equal(key, agent.key, sizeof key);
    if (frame->is_malformed)
        return;
    if (rank && purpose == HELLO_ABORT) {
        client->origin = rank_get_address(rank);
        client->is_aborting = true;
        send_hello_reply(client, HELLO_ACCEPTED, NULL);
    } else if (rank && claim_rank(rank, client->pid, purpose)) {
        attach_client(client, rank);
    } else {
        send_hello_reply(client, HELLO_NOT_THE_RANK, NULL);
    }
}

static void handle_client_frame(struct control_connection *connection, struct control_frame *frame)
{
    struct rank_client *client = CONTAINER_OF(connection, struct rank_client, connection);
    uint32_t type = frame->header.type, size = frame->header.size;
    if (!client->is_authenticated && type == CONTROL_HELLO) {
        handle_hello(client, frame);
    } else if (client->is_authenticated && type > CONTROL_HELLO_REPLY &&
               type < CONTROL_MODEX_REPLY) {
        frame->header = client->origin;
        frame->header.type = type;
        frame->header.size = size;
        connection_forward(&agent.upstream, frame);
        connection->should_close = client->is_aborting;
    } else {
        frame->is_malformed = true;
    }
}

void rank_server_deliver(struct control_frame *frame)
{
    struct local_rank *rank = agent_find_rank(frame->header.job_index, frame->header.rank);
    if (!rank || !rank->client || rank->generation != frame->header.generation)
        return;
    connection_forward(&rank->client->connection, frame);
    struct job_generation *generation = generation_find(rank->job, rank->generation, false);
    if (generation)
        doorbell_ring(&generation->node_state->ranks[rank->local_rank]);
}

static void on_listener_ready(struct fd_watcher *watcher)
{
    int pid, fd = ipc_stream_accept(watcher->fd, &pid);
    if (fd == NO_FD && (errno == EMFILE || errno == ENFILE)) {
        agent_fail("out of file descriptors; mpiexec needs 3 for each rank (see ulimit -Hn)");
        fd_watcher_set_events(watcher, 0);
    }
    if (fd == NO_FD)
        return;
    struct rank_client *client = allocate(1, sizeof *client);
    *client = (struct rank_client){
        .connection = {.on_frame = handle_client_frame, .on_close = on_client_closed}, .pid = pid};
    client_count++;
    connection_open(&client->connection, fd, fd);
}

static void make_random_name(char name[LAUNCH_TOKEN_FIELD_LENGTH + 1])
{
    random_fill(name, LAUNCH_TOKEN_FIELD_LENGTH);
    for (int i = 0; i < LAUNCH_TOKEN_FIELD_LENGTH; i++)
        name[i] = (char)('a' + (name[i] & 15));
}

bool rank_server_open(void)
{
    make_random_name(agent.socket_name);
    make_random_name(agent.key);
    listener = (struct fd_watcher){.fd = ipc_stream_listen(agent.socket_name),
                                   .on_ready = on_listener_ready};
    if (listener.fd != NO_FD)
        fd_watcher_set_events(&listener, WATCH_READ);
    return listener.fd != NO_FD;
}
