/* tutti status: requests a snapshot of the ranks from a running mpiexec. */
#include "control/protocol.h"
#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "os/process/process_info.h"
#include "programs/tutti/commands.h"

#include <stdio.h>

static int shown_job_count;

/* Returns true if `pid` is an mpiexec of this user that replied or is stopped. */
static bool show_job(int pid)
{
    char name[sizeof STATUS_SOCKET_PREFIX + 16];
    snprintf(name, sizeof name, STATUS_SOCKET_PREFIX "%d", pid);
    int fd = ipc_stream_connect(name);
    if (fd == NO_FD)
        return false;
    struct byte_buffer in = {0};
    struct control_frame frame;
    bool is_stopped = process_get_info(pid).is_stopped;
    bool has_reply = !is_stopped && control_receive_frame(fd, &in, &frame, NULL);
    if (is_stopped)
        printf("mpiexec %d is stopped\n", pid);
    if (has_reply)
        printf("mpiexec %d: %s\n", pid, control_get_string(&frame));
    ipc_stream_close(fd);
    byte_buffer_free(&in);
    return is_stopped || has_reply;
}

static void show_found_job(int pid) { shown_job_count += show_job(pid); }

int command_status(char **arguments)
{
    if (!*arguments) {
        process_for_each_listener(STATUS_SOCKET_PREFIX, show_found_job);
        if (!shown_job_count)
            fprintf(stderr, "tutti: no mpiexec of yours is running on this host\n");
        return !shown_job_count;
    }
    int pid;
    if (arguments[1] || !string_parse_int(*arguments, 1, INT_MAX, &pid))
        return report_unknown_argument("pid", arguments[1] ? arguments[1] : *arguments, NULL);
    for (; pid; pid = process_get_parent(pid))
        if (show_job(pid))
            return 0;
    fprintf(stderr, "tutti: process %s is neither an mpiexec of yours nor one of its ranks\n",
            *arguments);
    return 1;
}
