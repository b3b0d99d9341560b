/* Creates, launches and frees the controller's per-job state. */
#include "os/io/ipc_stream.h"
#include "programs/mpiexec/controller/controller.h"

#include <stdlib.h>

struct list job_states = {&job_states, &job_states};

struct job_state *job_state_find(const struct control_header *header)
{
    for_each_job (job) {
        if (job->spec.index == header->job_index && header->rank >= 0 &&
            header->rank < job->spec.size && header->generation >= 0 &&
            header->generation < ALL_GENERATIONS)
            return job;
    }
    return NULL;
}

/* Starts an agent on each host of `spec` that has none. */
static void start_missing_agents(struct host_table *hosts, const struct job_spec *spec)
{
    struct remote_host *remote = allocate((size_t)hosts->count, sizeof *remote);
    int count = 0;
    for (int rank = 0; rank < spec->size; rank++) {
        int index = spec->rank_hosts[rank];
        struct host_entry *host = &hosts->entries[index];
        if (!host->has_agent && host->is_local)
            tree_add_agent(index, true);
        else if (!host->has_agent)
            remote[count++] = (struct remote_host){index, host->name};
        host->has_agent = true;
    }
    /* In a spawn each host is its own subtree, so that an unreachable one fails only the spawn. */
    for (int first = 0, batch_size = spec->index ? 1 : count; first < count; first += batch_size)
        tree_add_remote(remote + first, batch_size);
    free(remote);
}

struct job_state *job_state_new(const struct job_spec *spec)
{
    struct job_state *job = allocate(1, sizeof *job);
    job->spec = *spec;
    job->job_id = hash_mix64(spec->id);
    job->ranks = allocate((size_t)spec->size, sizeof *job->ranks);
    for (int rank = 0; rank < spec->size; rank++) {
        struct control_header address = {
            .host = spec->rank_hosts[rank], .job_index = spec->index, .rank = rank};
        for (int i = 0; i < 2; i++)
            job->ranks[rank].sources[i] =
                (struct output_source){.address = address, .fd = STANDARD_OUTPUT + i};
        job->spans_hosts |= spec->rank_hosts[rank] != spec->rank_hosts[0];
        options.hosts.entries[spec->rank_hosts[rank]].running_count++;
    }
    list_init(&job->modexes);
    list_append(&job_states, &job->node);
    job->running_count = spec->size;
    controller.running_count += spec->size;
    return job;
}

void job_state_launch(struct job_state *job)
{
    const struct job_spec *spec = &job->spec;
    struct host_table *hosts = &options.hosts;
    if (controller.is_terminating)
        return;
    start_missing_agents(hosts, spec);
    if (controller.has_failed) /* new agents missed CONTROL_TERMINATE */
        controller_terminate_all(0, 0, NULL);
    tree_send(job_spec_encode(spec));
    if (job->health != JOB_HEALTHY)
        tree_send(CONTROL_FRAME(CONTROL_KILL_JOB, JOB_ADDRESS(job), 0));
    if (spec->stdin_rank != NO_RANK && !controller.is_terminating &&
        !hosts->entries[spec->rank_hosts[spec->stdin_rank]].is_local)
        stdin_forward_init(spec->rank_hosts[spec->stdin_rank]);
}

/* The initial job is never freed: `options` owns its job_spec. */
void job_state_free_finished(void)
{
    for_each_job (job) {
        if (job->running_count || job->health == JOB_FAILED || !job->spec.index)
            continue;
        for (int i = 0; i < 2 * job->spec.size; i++)
            output_release_source(&job->ranks[i / 2].sources[i % 2]);
        timer_stop(&job->exit_batch_timer);
        timer_stop(&job->blocked_wait.timer);
        spawn_free_handshake(job);
        list_remove(&job->node);
        free(job->connections);
        job_spec_free(&job->spec);
        free(job->ranks);
        free(job->snapshots);
        free(job);
    }
}
