/* Bootstrap under Tutti's mpiexec: connects to the agent named in the launch token. */
#include "bootstrap/bootstrap_ops.h"
#include "core/error.h"
#include "os/io/ipc_stream.h"
#include "os/memory/shm_segment.h"
#include "os/process/process.h"

#include <errno.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct launch_token {
    char socket_name[LAUNCH_TOKEN_FIELD_LENGTH + 1], key[LAUNCH_TOKEN_FIELD_LENGTH];
    int agent_pid, job_index, rank, app_size;
};

/* An outstanding modex request to the controller for another rank's address. */
struct modex_query {
    int version; /* 0 until the reply arrives */
    struct byte_buffer address;
};

int controller_fd = NO_FD;
static struct modex_query **modex_queries; /* by rank; allocated on first use */

static bool parse_launch_token(struct launch_token *token)
{
    *token = (struct launch_token){0};
    char *string = getenv(LAUNCH_TOKEN_VARIABLE);
    if (!string || strlen(string) <= 2 * LAUNCH_TOKEN_FIELD_LENGTH + 1)
        return false;
    memcpy(token->socket_name, string, LAUNCH_TOKEN_FIELD_LENGTH);
    memcpy(token->key, string + LAUNCH_TOKEN_FIELD_LENGTH + 1, LAUNCH_TOKEN_FIELD_LENGTH);
    string += 2 * LAUNCH_TOKEN_FIELD_LENGTH + 1;
    int *numbers[] = {&token->agent_pid, &token->job_index, &token->rank, &token->app_size};
    for (size_t i = 0; i < ARRAY_LENGTH(numbers); i++) {
        if (*string != ':')
            return false;
        *numbers[i] = (int)strtol(string + 1, &string, 10);
    }
    return true;
}

int mpiexec_get_app_size(void)
{
    struct launch_token token;
    return parse_launch_token(&token) ? token.app_size : 0;
}

bool bootstrap_has_mpiexec(void) { return controller_fd != NO_FD; }

bool controller_send_locked(struct byte_buffer out)
{
    if (controller_fd != NO_FD)
        return control_send_frame(controller_fd, out, NULL);
    byte_buffer_free(&out);
    return false;
}

void bootstrap_send_to_mpiexec(struct byte_buffer out)
{
    lock_acquire(&bootstrap_lock);
    controller_send_locked(out);
    lock_release(&bootstrap_lock);
}

/* Returns a connection to the agent, with its hello reply in `reply`; or NO_FD. */
static int connect_to_agent(const struct launch_token *token, enum hello_purpose purpose,
                            struct byte_buffer *in, struct control_frame *reply, int *fds)
{
    int fd = ipc_stream_connect(token->socket_name);
    if (fd == NO_FD)
        return NO_FD;
    struct control_header address = {.job_index = token->job_index, .rank = token->rank};
    struct byte_buffer out = CONTROL_FRAME(CONTROL_HELLO, address, CONTROL_VERSION, purpose);
    control_put_blob(&out, token->key, LAUNCH_TOKEN_FIELD_LENGTH);
    if (control_send_frame(fd, out, NULL) && control_receive_frame(fd, in, reply, fds))
        return fd;
    ipc_stream_close(fd);
    errno = EACCES;
    return NO_FD;
}

static void decode_job(struct control_frame *reply)
{
    job.id = (uint64_t)control_get_int64(reply, INT64_MIN, INT64_MAX);
    control_get_fixed_blob(reply, job.secret, SECRET_SIZE);
    job.size = control_get_int(reply, 1, MAX_JOB_SIZE);
    job.rank = control_get_int(reply, 0, job.size - 1);
    job.local_size = control_get_int(reply, 1, job.size);
    job.local_rank = control_get_int(reply, 0, job.local_size - 1);
    job.host_count = control_get_int(reply, 1, job.size);
    job.app_number = control_get_int(reply, 0, job.size - 1);
    job.universe_size = control_get_int(reply, 1, INT_MAX);
    job.is_oversubscribed = control_get_int(reply, 0, 1);
    job.is_cpu_quota_limited = control_get_int(reply, 0, 1);
    job.simulated_host_id = control_get_int(reply, 0, INT_MAX);
    job.is_spawned = control_get_int(reply, 0, 1);
    bootstrap_state.has_private_pid_namespace =
        control_get_int(reply, 0, INT_MAX) != process_get_pid();
    bootstrap_state.generation = reply->header.generation;
}

static int handle_hello_reply(struct control_frame *reply, const int fds[MAX_PASSED_FDS])
{
    int hello_status = control_get_int(reply, HELLO_ACCEPTED, HELLO_WRONG_VERSION);
    if (hello_status == HELLO_NOT_THE_RANK)
        return MPI_SUCCESS;
    if (hello_status == HELLO_ACCEPTED)
        decode_job(reply);
    int error = bootstrap_adopt_segments(fds);
    if (hello_status != HELLO_ACCEPTED || reply->is_malformed)
        return error_new(
            MPI_ERR_OTHER,
            "mpiexec is from another version of Tutti; use the one installed with this library");
    return error;
}

static void free_modex_query(int rank)
{
    byte_buffer_free(&modex_queries[rank]->address);
    free(modex_queries[rank]);
    modex_queries[rank] = NULL;
}

static void leave_job(bool is_world_finalized)
{
    (void)is_world_finalized;
    for (int rank = 0; modex_queries && rank < job.size; rank++)
        if (modex_queries[rank])
            free_modex_query(rank);
    free(modex_queries);
    modex_queries = NULL;
    if (bootstrap_state.rank_map)
        shm_segment_unmap((void *)bootstrap_state.rank_map, rank_map_get_size(job.size));
    if (job.shm_fd != NO_FD)
        shm_segment_close(job.shm_fd);
    ipc_stream_close(controller_fd);
    controller_fd = NO_FD;
}

static int join_job(void)
{
    struct launch_token token;
    const char *string = getenv(LAUNCH_TOKEN_VARIABLE);
    if (string && !*string)
        return MPI_SUCCESS;
    if (!parse_launch_token(&token))
        return error_new(MPI_ERR_OTHER,
                         LAUNCH_TOKEN_VARIABLE " is malformed; only mpiexec should set it");
    struct byte_buffer in = {0};
    struct control_frame reply;
    job.shm_fd = NO_FD;
    int fds[MAX_PASSED_FDS] = {NO_FD, NO_FD};
    controller_fd = connect_to_agent(&token, bootstrap_state.is_reinit ? HELLO_REJOIN : HELLO_JOIN,
                                     &in, &reply, fds);
    int error =
        controller_fd != NO_FD
            ? handle_hello_reply(&reply, fds)
            : error_new(
                  MPI_ERR_OTHER,
                  "cannot reach mpiexec (%s): a rank must run as the same user and "
                  "in the same network namespace. To run a singleton, set " LAUNCH_TOKEN_VARIABLE
                  " to the empty string",
                  strerror(errno));
    bootstrap_state.ancestor_pid = token.agent_pid;
    byte_buffer_free(&in);
    if (error || !job.size)
        leave_job(false);
    return error;
}

static void fence_begin(void) { controller_send_locked(CONTROL_FRAME(CONTROL_FENCE, NO_ADDRESS)); }

static bool fence_is_complete(int fence)
{
    return atomic_load(&job.node_state->completed_fence_count) >= fence;
}

static int modex_put(const void *bytes, size_t size)
{
    struct byte_buffer out = CONTROL_FRAME(CONTROL_MODEX_PUT, NO_ADDRESS);
    control_put_blob(&out, bytes, size);
    return controller_send_locked(out) ? MPI_SUCCESS
                                       : error_new(MPI_ERR_OTHER, CONNECTION_LOST_MESSAGE);
}

static void handle_modex_reply(struct control_frame *frame)
{
    struct modex_query *query = modex_queries[control_get_int(frame, 0, job.size - 1)];
    int version = control_get_int(frame, 1, INT_MAX);
    size_t size;
    const void *address = control_get_blob(frame, &size);
    if (query && !frame->is_malformed && size <= MAX_MODEX_ADDRESS_SIZE) {
        query->version = version;
        byte_buffer_free(&query->address);
        byte_buffer_append(&query->address, address, size);
    }
}

bool controller_poll(void)
{
    bool is_connected = true;
    while (is_connected && ipc_stream_is_readable(controller_fd)) {
        struct byte_buffer in = {0};
        struct control_frame frame;
        is_connected = control_receive_frame(controller_fd, &in, &frame, NULL);
        if (is_connected && frame.header.type == CONTROL_SPAWN_REPLY)
            spawn_request_handle_reply(&frame);
        else if (is_connected && frame.header.type == CONTROL_MODEX_REPLY && modex_queries)
            handle_modex_reply(&frame);
        byte_buffer_free(&in);
    }
    return is_connected;
}

static bool modex_get(int rank, int stale_version, struct modex_address *address)
{
    if (!modex_queries)
        modex_queries = allocate((size_t)job.size, sizeof(struct modex_query *));
    if (!controller_poll())
        error_fatal(CONNECTION_LOST_MESSAGE);
    struct modex_query *query = modex_queries[rank];
    if (query && !query->version)
        return false;
    bool is_found = query && query->version > stale_version;
    if (is_found) {
        address->version = query->version;
        address->size = byte_buffer_size(&query->address);
        if (address->size)
            memcpy(address->bytes, byte_buffer_front(&query->address), address->size);
    }
    if (query)
        free_modex_query(rank);
    if (is_found)
        return true;
    modex_queries[rank] = allocate(1, sizeof *query);
    controller_send_locked(CONTROL_FRAME(CONTROL_MODEX_GET, NO_ADDRESS, rank, stale_version));
    return false;
}

/* Opens a separate connection, because another thread may be using or closing controller_fd. */
static bool send_abort(int status, const char *message, int awaited_rank)
{
    struct launch_token token;
    struct byte_buffer in = {0};
    struct control_frame reply;
    int unused_fds[MAX_PASSED_FDS];
    int fd = parse_launch_token(&token)
                 ? connect_to_agent(&token, HELLO_ABORT, &in, &reply, unused_fds)
                 : NO_FD;
    if (fd == NO_FD || control_get_int(&reply, HELLO_ACCEPTED, INT_MAX) != HELLO_ACCEPTED)
        return false;
    struct byte_buffer out = CONTROL_FRAME(CONTROL_ABORT, NO_ADDRESS, status, awaited_rank);
    control_put_string(&out, message);
    bool is_sent = control_send_frame(fd, out, NULL);
    /* The agent closes the connection after forwarding the message, so the controller receives the
     * message before this rank's exit. */
    ipc_stream_receive_all(fd, &(char){0}, 1, NULL);
    return is_sent;
}

static void abort_job(int status, const char *message, int awaited_rank)
{
    if (!send_abort(status, message, awaited_rank))
        bootstrap_print_error(message);
}

const struct bootstrap_ops mpiexec_bootstrap_ops = {.variable = LAUNCH_TOKEN_VARIABLE,
                                                    .join = join_job,
                                                    .leave = leave_job,
                                                    .fence_begin = fence_begin,
                                                    .fence_is_complete = fence_is_complete,
                                                    .modex_put = modex_put,
                                                    .modex_get = modex_get,
                                                    .abort = abort_job};
