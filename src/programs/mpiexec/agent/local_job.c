/* Starts the ranks of a job on this host: rank map, environment and CPU binding. */
#include "os/io/ipc_stream.h"
#include "os/memory/shm_segment.h"
#include "os/process/exec.h"
#include "os/process/process.h"
#include "os/process/subprocess.h"
#include "programs/mpiexec/agent/agent_internal.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Numbers the hosts by their lowest ranks. */
static void fill_rank_map(struct local_job *job)
{
    const struct job_spec *spec = &job->spec;
    int max_host = 0;
    for (int rank = 0; rank < spec->size; rank++)
        max_host = (int)max64(max_host, spec->rank_hosts[rank]);
    struct {
        int number, rank_count;
    } *hosts = allocate((size_t)max_host + 1, sizeof *hosts);
    for (int rank = 0; rank < spec->size; rank++) {
        int host = spec->rank_hosts[rank];
        if (!hosts[host].rank_count)
            hosts[host].number = job->host_count++;
        job->rank_map[rank].host = hosts[host].number;
        job->rank_map[rank].local_rank = hosts[host].rank_count++;
    }
    free(hosts);
}

static bool create_rank_map(struct local_job *job)
{
    int64_t size = rank_map_get_size(job->spec.size);
    job->rank_map_fd = NO_FD;
    job->rank_map = job->size == job->spec.size
                        ? allocate(1, (size_t)size)
                        : shm_segment_create_mapped(&job->rank_map_fd, size);
    if (job->rank_map)
        fill_rank_map(job);
    return job->rank_map;
}

static const char *get_variable(void *environment, const char *name)
{
    const struct string_list *list = environment;
    for (int i = 0; i < list->count; i++)
        if (string_starts_with(list->items[i], name) && list->items[i][strlen(name)] == '=')
            return list->items[i] + strlen(name) + 1;
    return NULL;
}

static void set_variable(void *environment, const char *name, const char *value)
{
    string_list_set_variable_format(environment, "%s=%s", name, value);
}

static struct string_list build_environment(const struct local_job *job,
                                            const struct app_context *app)
{
    static const char *const host_specific_variables[] = {
        "HOSTNAME",        "HOST",         "SSH_AUTH_SOCK",        "KRB5CCNAME",
        "SLURMD_NODENAME", "SLURM_NODEID", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"};
    struct string_list environment = {0};
    for (int i = 0; i < job->spec.environment.count; i++)
        string_list_add(&environment, job->spec.environment.items[i]);
    for (size_t i = 0; !agent.is_controller_host && i < ARRAY_LENGTH(host_specific_variables); i++)
        if (getenv(host_specific_variables[i]))
            set_variable(&environment, host_specific_variables[i],
                         getenv(host_specific_variables[i]));
    for (int i = 0; i < app->environment.count; i++)
        string_list_set_variable(&environment, app->environment.items[i]);
    const char *ld_audit_value = get_variable(&environment, cvar_find(&cvars.ld_audit)->name);
    if (!ld_audit_value || strcmp(ld_audit_value, "0") != 0)
        exec_redirect_mpi_libraries(
            app->arguments.items,
            &(struct environment_ops){get_variable, set_variable, &environment});
    string_list_set_variable_format(&environment, "TUTTI_SIZE=%d", job->spec.size);
    string_list_set_variable_format(&environment, "TUTTI_LOCAL_SIZE=%d", job->size);
    return environment;
}

static void assign_rank_variables(struct string_list *environment, const struct local_rank *rank,
                                  const struct app_context *app)
{
    const struct local_job *job = rank->job;
    string_list_set_variable_format(environment, "TUTTI_RANK=%d", rank->world_rank);
    string_list_set_variable_format(environment, "TUTTI_LOCAL_RANK=%d", rank->local_rank);
    string_list_set_variable_format(environment, LAUNCH_TOKEN_VARIABLE "=%s:%s:%d:%d:%d:%d",
                                    agent.socket_name, agent.key, process_get_pid(),
                                    job->spec.index, rank->world_rank, app->size);
}

struct string_list rank_make_environment(const struct local_rank *rank)
{
    const struct job_spec *spec = &rank->job->spec;
    const struct app_context *app = &spec->apps[job_spec_get_app_index(spec, rank->world_rank)];
    struct string_list environment = build_environment(rank->job, app);
    assign_rank_variables(&environment, rank, app);
    return environment;
}

static void report_start_failure(const struct local_rank *rank, const struct app_context *app,
                                 int failure)
{
    int error_number = errno;
    char host[HOST_NAME_SIZE] = "";
    if (!agent.is_controller_host)
        host_get_name(host);
    const char *action = failure == SUBPROCESS_CHDIR_FAILED ? "enter the directory" : "run";
    int status = failure != SUBPROCESS_EXEC_FAILED ? 1
                 : error_number == ENOENT          ? 127
                                                   : 126; /* shell convention */
    agent_send(make_failure_frame(
        rank_get_address(rank), status, "rank %d%s%s: cannot %s '%s': %s%s", rank->world_rank,
        *host ? " on " : "", host, action,
        failure == SUBPROCESS_CHDIR_FAILED ? app->directory : *app->arguments.items,
        strerror(error_number),
        error_number == EMFILE ? "; mpiexec needs 3 file descriptors for each rank (see ulimit -Hn)"
                               : ""));
}

static bool start_rank(struct local_rank *rank, const struct app_context *app,
                       struct string_list *environment, const struct cpu_set *cpus)
{
    struct local_job *job = rank->job;
    assign_rank_variables(environment, rank, app);
    struct subprocess_spec subprocess = {.arguments = app->arguments.items,
                                         .environment = environment->items,
                                         .directory = *app->directory ? app->directory : NULL,
                                         .cpus = cpus};
    int pid = rank_stdio_open(rank, subprocess.stdio_fds) ? subprocess_start(&subprocess)
                                                          : SUBPROCESS_NO_RESOURCES;
    if (pid < 0)
        report_start_failure(rank, app, pid);
    rank_stdio_close_child_fds(subprocess.stdio_fds);
    rank->pid = pid > 0 ? pid : 0;
    job->running_count += pid > 0;
    return pid > 0;
}

/* Sets the oversubscription flags and returns the CPUs to bind to. The list is empty if binding
 * would have no effect, which avoids reading the topology. */
static struct cpu_list probe_cpus(struct local_job *job, int sharing_rank_count)
{
    struct cpu_set allowed;
    cpu_get_affinity(&allowed);
    int count = cpu_set_count(&allowed), quota = cpu_get_quota();
    for_each_local_job (other_job)
        sharing_rank_count += other_job->running_count;
    job->is_cpu_quota_limited = sharing_rank_count > quota && quota < count;
    job->is_oversubscribed = sharing_rank_count > count || job->is_cpu_quota_limited;
    enum binding_kind kind = job->spec.binding.kind;
    if (kind == BIND_NONE ||
        (kind == BIND_EVEN_SHARE && (sharing_rank_count == 1 || sharing_rank_count > count)))
        return (struct cpu_list){0};
    struct cpu_location *cpus = allocate((size_t)count, sizeof *cpus);
    cpu_get_locations(&allowed, cpus);
    return (struct cpu_list){cpus, count};
}

static void start_ranks(struct local_job *job)
{
    const struct job_spec *spec = &job->spec;
    int sharing_rank_count = spec->has_simulated_hosts ? spec->size : job->size;
    struct cpu_list cpu_list = probe_cpus(job, sharing_rank_count);
    const struct app_context *app = NULL;
    struct string_list environment = {0};
    int i = 0;
    for (; i < job->size; i++) {
        struct local_rank *rank = &job->ranks[i];
        const struct app_context *rank_app =
            &spec->apps[job_spec_get_app_index(spec, rank->world_rank)];
        if (rank_app != app) {
            string_list_free(&environment);
            environment = build_environment(job, app = rank_app);
        }
        struct cpu_set cpus = {0};
        struct cpu_list share = cpu_list;
        int index = spec->has_simulated_hosts ? rank->world_rank : i;
        if (cpu_list.count)
            share = binding_select_cpus(cpu_list, spec->binding, index, sharing_rank_count);
        for (int cpu = 0; cpu < share.count; cpu++)
            cpu_set_add(&cpus, share.cpus[cpu].domain[LEVEL_THREAD]);
        if (!start_rank(rank, app, &environment, share.count ? &cpus : NULL))
            break;
    }
    for (; i < job->size; i++)
        agent_handle_rank_exit(&job->ranks[i], 0, 0);
    string_list_free(&environment);
    free((void *)cpu_list.cpus);
}

/* Agents of one controller that share a machine each claim the lowest free id, by binding a socket
 * name that they keep open. */
static void claim_simulated_host_id(uint64_t root_job_id)
{
    char name[48];
    do
        snprintf(name, sizeof name, "tutti-%" PRIx64 "-%d", root_job_id, ++agent.simulated_host_id);
    while (ipc_stream_listen(name) == NO_FD && errno == EADDRINUSE);
}

void local_job_start(struct job_spec *spec)
{
    if (agent.simulated_host_id < 0)
        claim_simulated_host_id(spec->root_job_id);
    struct local_job *job = allocate(1, sizeof *job);
    job->spec = *spec;
    list_init(&job->generations);
    for (int rank = 0; rank < spec->size; rank++)
        job->size += spec->rank_hosts[rank] == agent.host;
    if (!job->size || !create_rank_map(job)) {
        if (job->size)
            agent_fail("cannot create shared memory: %s", strerror(errno));
        job_spec_free(&job->spec);
        free(job);
        return;
    }
    job->ranks = allocate((size_t)job->size, sizeof *job->ranks);
    for (int rank = 0; rank < spec->size; rank++)
        if (spec->rank_hosts[rank] == agent.host)
            job->ranks[job->rank_map[rank].local_rank] =
                (struct local_rank){.job = job,
                                    .world_rank = rank,
                                    .local_rank = job->rank_map[rank].local_rank,
                                    .streams = {{.watcher.fd = NO_FD}, {.watcher.fd = NO_FD}}};
    list_append(&agent.jobs, &job->node);
    start_ranks(job);
}

void local_job_free_if_done(struct local_job *job)
{
    if (job->running_count)
        return;
    for_each_rank_of (rank, job)
        if (rank->streams[0].watcher.fd != NO_FD || rank->streams[1].watcher.fd != NO_FD)
            return;
    if (job->rank_map_fd == NO_FD) {
        free(job->rank_map);
    } else {
        shm_segment_unmap(job->rank_map, rank_map_get_size(job->spec.size));
        shm_segment_close(job->rank_map_fd);
    }
    timer_stop(&job->kill_timer);
    list_remove(&job->node);
    job_spec_free(&job->spec);
    free(job->ranks);
    free(job);
}
