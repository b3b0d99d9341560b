#include "programs/mpiexec/tree/tree.h"

#include "os/io/ipc_stream.h"
#include "os/io/platform_defaults.h"
#include "os/process/process.h"
#include "os/process/subprocess.h"
#include "programs/format.h"
#include "programs/mpiexec/agent/agent.h"
#include "util/memory.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

struct subtree {
    struct list node;
    struct control_connection connection;
    struct timer kill_timer; /* for a remote shell that outlives its connection */
    int pid;                 /* 0 after it exits */
    char *host_name;         /* NULL for an agent */
    int only_host;           /* ALL_HOSTS if the subtree has several hosts */
    bool has_shut_down;
};

static struct {
    void (*on_frame)(struct control_frame *frame);
    struct list subtrees;
    struct subtree **routes; /* by host */
    int route_capacity;
    int pending_count; /* open connections plus live processes */
    bool has_lost_agent;
} tree;

#define for_each_subtree(entry) list_for_each_entry (struct subtree, entry, &tree.subtrees)

static void deliver_upstream(struct byte_buffer out)
{
    struct control_frame frame;
    control_end_frame(&out);
    control_parse_frame(&out, &frame);
    tree.on_frame(&frame);
    byte_buffer_free(&out);
}

/* `host` is a host that was never reached, or ALL_HOSTS. */
#define report_failure(host, ...) \
    deliver_upstream(make_failure_frame(HOST_FAILURE(host), 1, __VA_ARGS__))

/* Returns the remote shell command, to which the caller appends a host name. */
static const char *get_remote_shell(void)
{
    /* The step gets all of the allocation's CPUs on its node, and shares them with other steps. */
    if (OPTION_VALUE(LAUNCHER) == LAUNCHER_SLURM)
        return "srun --nodes=1 --ntasks=1 --ntasks-per-node=1 --overlap --whole --cpu-bind=none "
               "--mpi=none --export=ALL --quiet --nodelist";
    return OPTION_STRING(REMOTE_SHELL) ? OPTION_STRING(REMOTE_SHELL) : "ssh -T -x";
}

static void on_subtree_frame(struct control_connection *connection, struct control_frame *frame)
{
    if (frame->header.type == CONTROL_SHUTDOWN)
        connection->should_close =
            CONTAINER_OF(connection, struct subtree, connection)->has_shut_down = true;
    else if (frame->header.type != CONTROL_HEARTBEAT)
        tree.on_frame(frame);
}

static void kill_remote_shell(struct timer *timer)
{
    signal_send(CONTAINER_OF(timer, struct subtree, kill_timer)->pid, signal_kill);
}

static void mark_subtree_closed(struct subtree *subtree, int64_t grace_ns)
{
    tree.pending_count--;
    subtree->kill_timer.on_expire = kill_remote_shell;
    if (subtree->host_name)
        timer_start(&subtree->kill_timer, grace_ns);
}

static void on_subtree_closed(struct control_connection *connection)
{
    struct subtree *subtree = CONTAINER_OF(connection, struct subtree, connection);
    mark_subtree_closed(subtree, connection->has_timed_out ? 0 : (int64_t)2 * SECOND);
    if (subtree->has_shut_down)
        return;
    char local_host[HOST_NAME_SIZE];
    host_get_name(local_host);
    int unreachable_host = connection->banner ? subtree->only_host : ALL_HOSTS;
    tree.has_lost_agent |= !subtree->host_name;
    if (!subtree->host_name)
        report_failure(ALL_HOSTS, "the ranks' parent process (tutti-agent) on %s died", local_host);
    else if (connection->has_timed_out)
        report_failure(unreachable_host,
                       "host %s %s: %s received no heartbeat for %d s (TUTTI_HOST_TIMEOUT)",
                       subtree->host_name,
                       connection->banner ? "cannot be reached" : "is down or disconnected",
                       local_host, CVAR_VALUE(host_timeout));
    else if (connection->banner)
        report_failure(
            unreachable_host,
            "host %s cannot be reached: '%s' on %s did not start this version of %s there",
            subtree->host_name, get_remote_shell(), local_host, config.mpiexec_path);
    else
        report_failure(ALL_HOSTS, "lost the connection to host %s", subtree->host_name);
}

void tree_init(void (*on_frame)(struct control_frame *frame))
{
    tree.on_frame = on_frame;
    list_init(&tree.subtrees);
}

/* Takes ownership of the socket pair `fds`. Returns NULL, keeping errno, if `pid` is negative. */
static struct subtree *add_subtree(int pid, const int fds[2])
{
    int saved_errno = errno;
    ipc_stream_close(fds[1]);
    if (pid < 0) {
        ipc_stream_close(fds[0]);
        errno = saved_errno;
        return NULL;
    }
    struct subtree *subtree = allocate(1, sizeof *subtree);
    subtree->connection =
        (struct control_connection){.on_frame = on_subtree_frame, .on_close = on_subtree_closed};
    subtree->pid = pid;
    connection_open(&subtree->connection, fds[0], fds[0]);
    connection_send(&subtree->connection, config_encode());
    list_append(&tree.subtrees, &subtree->node);
    tree.pending_count += 2;
    return subtree;
}

static void add_route(int host, struct subtree *subtree)
{
    ARRAY_RESERVE(tree.routes, tree.route_capacity, host + 1);
    tree.routes[host] = subtree;
}

static int start_agent(int fd, int host)
{
    char numbers[2][16];
    snprintf(numbers[0], sizeof *numbers, "%d", fd);
    snprintf(numbers[1], sizeof *numbers, "%d", host);
    return subprocess_start_daemon(
        (char *[]){config.mpiexec_path, AGENT_FLAG, numbers[0], numbers[1], NULL}, fd);
}

void tree_add_agent(int host, bool is_controller_host)
{
    int fds[2] = {NO_FD, NO_FD}, pid = ipc_stream_create_pair(fds) ? start_agent(fds[1], host) : -1;
    if (pid == 0) {
        ipc_stream_close(fds[0]);
        for_each_subtree (subtree)
            if (subtree->connection.is_open)
                ipc_stream_close(subtree->connection.reader.fd);
        agent_run(fds[1], host, is_controller_host);
    }
    struct subtree *subtree = add_subtree(pid, fds);
    if (subtree)
        add_route(host, subtree);
    else
        report_failure(ALL_HOSTS, "cannot start the agent: %s", strerror(errno));
}

/* The remote shell takes a shell command, in which only the path of mpiexec needs quoting. */
static void add_shell_command(struct string_list *command)
{
    struct byte_buffer line = {0};
    for (const char *cursor = config.mpiexec_path; *cursor; cursor++)
        format_append(&line, *cursor == '\'' ? "'\\%c'" : "%c", *cursor);
    string_list_add_format(command, "exec '%s' " RELAY_FLAG, line.data ? line.data : "");
    byte_buffer_free(&line);
}

static int start_remote_shell(const char *name, int fd)
{
    struct string_list command = {0};
    bool uses_srun = OPTION_VALUE(LAUNCHER) == LAUNCHER_SLURM;
    string_list_add_split(&command, get_remote_shell());
    string_list_add(&command, name);
    if (uses_srun) {
        string_list_add(&command, config.mpiexec_path);
        string_list_add(&command, RELAY_FLAG);
    } else {
        add_shell_command(&command);
    }
    int pid = subprocess_start(&(struct subprocess_spec){
        .arguments = command.items,
        .environment = process_get_environment(),
        .stdio_fds = {fd, fd, STANDARD_ERROR},
        .role = uses_srun ? SUBPROCESS_DETACHED : SUBPROCESS_REMOTE_SHELL});
    string_list_free(&command);
    return pid;
}

static void add_relay(const struct remote_host *hosts, int count)
{
    int only_host = count == 1 ? hosts->index : ALL_HOSTS;
    if (!PLATFORM_HAS_REMOTE_LAUNCH) {
        report_failure(
            only_host,
            "host %s cannot be reached: on this system mpiexec starts ranks only on its own "
            "host; start a job there and join the two with MPI_Comm_connect",
            hosts->name);
        return;
    }
    int fds[2] = {NO_FD, NO_FD},
        pid = ipc_stream_create_pair(fds) ? start_remote_shell(hosts->name, fds[1]) : -1;
    struct subtree *subtree = add_subtree(pid, fds);
    if (!subtree) {
        report_failure(only_host, "host %s cannot be reached: cannot run '%s': %s", hosts->name,
                       get_remote_shell(), strerror(errno));
        return;
    }
    subtree->host_name = duplicate_string(hosts->name);
    subtree->only_host = only_host;
    subtree->connection.banner = RELAY_BANNER;
    connection_start_heartbeat(&subtree->connection);
    struct byte_buffer out = CONTROL_FRAME(CONTROL_SUBTREE, NO_ADDRESS);
    for (int i = 0; i < count; i++) {
        control_put_int64s(&out, hosts[i].index);
        control_put_string(&out, hosts[i].name);
        add_route(hosts[i].index, subtree);
    }
    connection_send(&subtree->connection, out);
}

void tree_add_remote(const struct remote_host *hosts, int count)
{
    int64_t subtree_count = min64(count, OPTION_VALUE(FAN_OUT));
    for (int64_t i = 0; i < subtree_count; i++) {
        int64_t first = i * count / subtree_count, end = (i + 1) * count / subtree_count;
        add_relay(hosts + first, (int)(end - first));
    }
}

void tree_forward(const struct control_frame *frame)
{
    int host = frame->header.host;
    if (host == ALL_HOSTS) {
        for_each_subtree (subtree)
            connection_forward(&subtree->connection, frame);
    } else if (host >= 0 && host < tree.route_capacity && tree.routes[host]) {
        connection_forward(&tree.routes[host]->connection, frame);
    }
}

void tree_send(struct byte_buffer out)
{
    control_end_frame(&out);
    struct control_frame frame;
    if (control_parse_frame(&out, &frame) == PARSE_OK)
        tree_forward(&frame);
    else
        report_failure(ALL_HOSTS, "the job specification exceeds the limit of %d MiB",
                       MAX_CONTROL_FRAME_SIZE / MiB);
    byte_buffer_free(&out);
}

void tree_set_paused(bool is_paused)
{
    for_each_subtree (subtree)
        connection_set_paused(&subtree->connection, is_paused);
}

void tree_reap_children(void)
{
    for (struct subprocess_exit exit_info; subprocess_reap(&exit_info);)
        for_each_subtree (subtree)
            if (subtree->pid == exit_info.pid) {
                subtree->pid = 0;
                tree.pending_count--;
            }
}

bool tree_close_connections(bool only_connecting)
{
    bool has_closed_any = false;
    for_each_subtree (subtree)
        if (subtree->connection.is_open && (!only_connecting || subtree->connection.banner)) {
            connection_close(&subtree->connection);
            mark_subtree_closed(subtree, SECOND / 2);
            has_closed_any = true;
        }
    return has_closed_any;
}

bool tree_is_finished(void) { return !tree.pending_count; }

void tree_finalize(void)
{
    if (tree.has_lost_agent)
        subprocess_kill_all(NULL);
}
