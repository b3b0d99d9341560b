/* Returns a rank's TUTTI_ variables to a program whose wrapper has cleared its environment. */
#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "programs/mpiexec/agent/agent_internal.h"

#include <stdio.h>

static struct byte_buffer encode_variables(const struct local_rank *rank)
{
    struct byte_buffer out = CONTROL_FRAME(0, NO_ADDRESS);
    struct string_list environment = rank_make_environment(rank);
    for (int i = 0; i < environment.count; i++)
        if (string_starts_with(environment.items[i], "TUTTI_"))
            control_put_string(&out, environment.items[i]);
    string_list_free(&environment);
    return out;
}

static void handle_connection(struct fd_watcher *listener)
{
    int pid, fd = ipc_stream_accept(listener->fd, &pid);
    if (fd == NO_FD)
        return;
    int child = agent_find_child(pid);
    const struct local_rank *owner = NULL;
    bool have_all_joined = true;
    for_each_local_rank (rank) {
        owner = child && rank->pid == child ? rank : owner;
        have_all_joined &= rank->mpi_pid != 0;
    }
    /* An orphan has no `owner`. It is a singleton only if every rank has an MPI process. */
    if (owner || have_all_joined)
        control_send_frame(fd, owner ? encode_variables(owner) : CONTROL_FRAME(0, NO_ADDRESS),
                           NULL);
    ipc_stream_close(fd);
}

void environment_server_start(void)
{
    static struct fd_watcher listener = {.on_ready = handle_connection};
    char name[sizeof ENVIRONMENT_SOCKET + 16];
    snprintf(name, sizeof name, ENVIRONMENT_SOCKET "%d", process_get_pid());
    listener.fd = ipc_stream_listen(name);
    if (listener.fd != NO_FD) /* otherwise the programs that need it report an error */
        fd_watcher_set_events(&listener, WATCH_READ);
}
