#include "bootstrap/mpiexec/spawn_request.h"

#include "bootstrap/bootstrap_ops.h"
#include "core/error.h"
#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "os/process/self.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct list pending_requests = {&pending_requests, &pending_requests};
static bool is_singleton_client;

static int start_mpiexec(void)
{
    char path[4 * KiB], pid_string[16];
    self_get_installed_path("bin/mpiexec", path, sizeof path);
    snprintf(pid_string, sizeof pid_string, "%d", process_get_pid());
    controller_fd = self_start_server((char *[]){path, CLIENT_FLAG, pid_string, NULL});
    is_singleton_client = controller_fd != NO_FD;
    return is_singleton_client
               ? MPI_SUCCESS
               : error_new(MPI_ERR_SPAWN, "spawning needs Tutti's mpiexec, but %s: %s", path,
                           strerror(errno));
}

void spawn_requests_finalize(void)
{
    if (!is_singleton_client)
        return;
    controller_send_locked(CONTROL_FRAME(CONTROL_SHUTDOWN, NO_ADDRESS));
    ipc_stream_close(controller_fd);
    controller_fd = NO_FD;
    is_singleton_client = false;
}

static int register_request(struct spawn_request *request, bool is_parent)
{
    static int64_t request_count;
    lock_acquire(&bootstrap_lock);
    int error = controller_fd == NO_FD ? start_mpiexec() : MPI_SUCCESS;
    *request = (struct spawn_request){.id = is_parent ? ++request_count : 0, .fd = controller_fd};
    if (!error)
        list_append(&pending_requests, &request->node);
    lock_release(&bootstrap_lock);
    return error;
}

int spawn_request_start(struct spawn_request *request, const struct spawn_app *apps, int count)
{
    TRY(register_request(request, true));
    struct string_list environment = {.items = process_get_environment()};
    while (environment.items && environment.items[environment.count])
        environment.count++;
    struct byte_buffer out = CONTROL_FRAME(CONTROL_SPAWN, NO_ADDRESS, request->id, (int64_t)job.id);
    control_put_string_list(&out, &environment);
    control_put_int64s(&out, count);
    for (int i = 0; i < count; i++) {
        app_context_encode(&out, &apps[i].app);
        control_put_string(&out, apps[i].hosts);
    }
    if (byte_buffer_size(&out) > MAX_CONTROL_FRAME_SIZE / 2) {
        request->error_message = duplicate_string("the commands and the environment exceed 32 MiB");
        byte_buffer_free(&out);
    } else {
        bootstrap_send_to_mpiexec(out);
    }
    return MPI_SUCCESS;
}

void spawn_request_start_child(struct spawn_request *request) { register_request(request, false); }

void spawn_request_send(struct spawn_request *request, const struct byte_buffer *out, bool is_last)
{
    struct byte_buffer frame =
        CONTROL_FRAME(CONTROL_SPAWN_EXCHANGE, NO_ADDRESS, request->id, is_last);
    control_put_blob(&frame, byte_buffer_front(out), byte_buffer_size(out));
    bootstrap_send_to_mpiexec(frame);
}

void spawn_request_handle_reply(struct control_frame *frame)
{
    int64_t request_id = control_get_int64(frame, 0, INT64_MAX);
    list_for_each (node, &pending_requests) {
        struct spawn_request *request = CONTAINER_OF(node, struct spawn_request, node);
        if (request->id != request_id || request->error_message)
            continue;
        if (control_get_int(frame, 0, 1)) {
            request->error_message = duplicate_string(control_get_string(frame));
        } else {
            size_t size;
            const void *reply = control_get_blob(frame, &size);
            byte_buffer_append(&request->reply, reply, size);
            request->has_reply = true;
        }
    }
}

int spawn_request_poll(struct spawn_request *request, struct byte_buffer *in, bool *has_reply)
{
    lock_acquire(&bootstrap_lock);
    bool is_connected = controller_poll();
    const char *error_message = request->error_message ? request->error_message
                                : is_connected         ? NULL
                                                       : CONNECTION_LOST_MESSAGE;
    *has_reply = request->has_reply;
    if (*has_reply) {
        *in = request->reply;
        request->reply = (struct byte_buffer){0};
        request->has_reply = false;
    }
    lock_release(&bootstrap_lock);
    return error_message && !*has_reply ? error_new(MPI_ERR_SPAWN, "%s", error_message)
                                        : MPI_SUCCESS;
}

void spawn_request_free(struct spawn_request *request)
{
    lock_acquire(&bootstrap_lock);
    list_remove(&request->node);
    lock_release(&bootstrap_lock);
    byte_buffer_free(&request->reply);
    free(request->error_message);
}

void spawn_report_job_connection(uint64_t other_job, bool is_connected)
{
    bootstrap_send_to_mpiexec(CONTROL_FRAME(CONTROL_JOB_CONNECTION, NO_ADDRESS, (int64_t)job.id,
                                            (int64_t)other_job, is_connected ? 1 : -1));
}
