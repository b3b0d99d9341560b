/* Builds the initial job_spec from the options: rank counts, placement and environment. */
#include "core/error.h"
#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "programs/mpiexec/options/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_in_slurm_allocation(void)
{
    return getenv("SLURM_JOB_ID") && getenv("SLURM_JOB_NODELIST") && getenv("SLURM_TASKS_PER_NODE");
}

static int count_domains(enum cpu_level level)
{
    struct cpu_set allowed;
    cpu_get_affinity(&allowed);
    int count = cpu_set_count(&allowed);
    if (level == LEVEL_THREAD)
        return count;
    struct cpu_location *cpus = allocate((size_t)count, sizeof *cpus);
    cpu_get_locations(&allowed, cpus);
    count = cpu_list_count_domains((struct cpu_list){cpus, count}, level);
    free(cpus);
    return count;
}

/* Returns true if neither the options nor Slurm name any host, so the job runs on this machine. */
static bool choose_default_slots(void)
{
    struct slot_list *slots = options.slots;
    const char *nodes = getenv("SLURM_JOB_NODELIST"), *tasks = getenv("SLURM_TASKS_PER_NODE");
    if (slots->count)
        return false;
    /* An mpiexec started by a rank uses its own host, not the whole allocation. */
    if (is_in_slurm_allocation() && !getenv(LAUNCH_TOKEN_VARIABLE) && !options.client_pid) {
        require_success(slots_parse_slurm(slots, &options.hosts, nodes, tasks));
        return false;
    }
    int count =
        options.spec.apps->size
            ? count_domains(LEVEL_THREAD)
            : (int)min64(count_domains(LEVEL_CORE) / options.spec.binding.width, cpu_get_quota());
    slots_add(slots, hosts_add(&options.hosts, "localhost"), (int)max64(count, 1));
    return true;
}

static void check_slot_capacity(void)
{
    const struct job_spec *spec = &options.spec;
    int64_t first_list_rank_count = 0;
    for (int i = 0; i < spec->app_count; i++) {
        bool uses_first_list = !i || !options.slots[i].count;
        first_list_rank_count += uses_first_list ? spec->apps[i].size : 0;
        int rank_count = uses_first_list ? (int)first_list_rank_count : spec->apps[i].size;
        int slot_count = slots_get_total(&options.slots[uses_first_list ? 0 : i]);
        if (rank_count > slot_count)
            error_fatal("%d ranks exceed the %d slots, and --map-by has :nooversubscribe",
                        rank_count, slot_count);
    }
}

static void place_ranks(void)
{
    struct job_spec *spec = &options.spec;
    if (options.ranks_per_domain && options.domain_level < LEVEL_CORE) {
        spec->binding.round_robin_level = options.domain_level;
        spec->binding.block_size = options.ranks_per_domain;
    }
    int ranks_per_host = options.ranks_per_domain
                             ? options.ranks_per_domain * count_domains(options.domain_level)
                             : OPTION_VALUE(RANKS_PER_HOST);
    for (int i = 0; i < spec->app_count; i++) {
        struct app_context *app = &spec->apps[i];
        struct slot_list *slots = &options.slots[options.slots[i].count ? i : 0];
        if (slots == &options.slots[i]) {
            if (ranks_per_host)
                slots_set_per_host(slots, &options.hosts, ranks_per_host);
            int total = slots_get_total(slots);
            spec->universe_size = (int)max64(spec->universe_size, total);
            if (!app->size && spec->app_count == 1)
                app->size = total;
            if (options.map_by_host)
                slots_set_round_robin(slots, &options.hosts);
        }
        app->size = app->size ? app->size : 1;
        if (app->size > MAX_JOB_SIZE - spec->size)
            error_fatal("a job can have at most %d ranks", MAX_JOB_SIZE);
        spec->rank_hosts = reallocate(spec->rank_hosts, (size_t)spec->size + (size_t)app->size,
                                      sizeof *spec->rank_hosts);
        for (int remaining = app->size; remaining; remaining--)
            spec->rank_hosts[spec->size++] = slots_assign_next(slots);
    }
    if (options.forbids_oversubscription)
        check_slot_capacity();
    spec->universe_size = (int)max64(spec->universe_size, spec->size);
    if (spec->stdin_rank >= spec->size)
        error_fatal("--stdin is %d, expected a rank below %d", spec->stdin_rank, spec->size);
}

static void place_on_simulated_hosts(void)
{
    struct job_spec *spec = &options.spec;
    int64_t count = min64(CVAR_VALUE(simulated_hosts), spec->size);
    for (int rank = 0; rank < spec->size; rank++) {
        char name[32];
        snprintf(name, sizeof name, "simulated host %d",
                 (int)(CVAR_VALUE(simulated_placement) ? rank % count : rank * count / spec->size));
        spec->rank_hosts[rank] = hosts_add(&options.hosts, name);
    }
}

static void choose_launcher(void)
{
    const char *remote_shell = OPTION_STRING(REMOTE_SHELL);
    if (!OPTION_STRING(LAUNCHER) && !remote_shell && is_in_slurm_allocation())
        OPTION_VALUE(LAUNCHER) = LAUNCHER_SLURM;
    if (remote_shell && !remote_shell[strspn(remote_shell, " ")])
        error_fatal("--launcher-exec needs a command");
    config.mpiexec_path = process_get_executable();
    if (!config.mpiexec_path)
        config.mpiexec_path = duplicate_string("mpiexec");
}

void environment_inherit(struct string_list *environment, char *const *source)
{
    /* A rank that inherited these would try to bootstrap from another launcher. */
    static const char *const other_launcher_prefixes[] = {
        "PMI_", "PMIX_RANK=", "PMIX_NAMESPACE=", "OMPI_COMM_WORLD_"};
    for (char *const *variable = source; variable && *variable; variable++) {
        bool is_other_launcher = false;
        for (size_t i = 0; i < ARRAY_LENGTH(other_launcher_prefixes); i++)
            is_other_launcher |= string_starts_with(*variable, other_launcher_prefixes[i]);
        if (!is_other_launcher)
            string_list_add(environment, *variable);
    }
}

void options_resolve(void)
{
    struct job_spec *spec = &options.spec;
    bool is_default_localhost = choose_default_slots() && options.hosts.count == 1;
    place_ranks();
    if (is_default_localhost) /* no limit was set, so leave a slot for spawning */
        spec->universe_size = (int)max64(spec->universe_size, spec->size + 1);
    if (OPTION_VALUE(UNIVERSE_SIZE))
        spec->universe_size = (int)max64(OPTION_VALUE(UNIVERSE_SIZE), spec->size);
    if (is_default_localhost && CVAR_VALUE(simulated_hosts) > 1)
        place_on_simulated_hosts();
    spec->has_simulated_hosts = (is_default_localhost && CVAR_VALUE(simulated_hosts) > 1) ||
                                OPTION_VALUE(LAUNCHER) == LAUNCHER_FORK;
    bool is_all_local = true;
    for (int i = 0; i < options.hosts.count; i++) {
        options.hosts.entries[i].is_local |= spec->has_simulated_hosts;
        is_all_local &= options.hosts.entries[i].is_local;
    }
    choose_launcher();
    environment_inherit(&spec->environment, process_get_environment());
    for (int i = 0; i < options.variables.count; i++)
        string_list_set_variable(&spec->environment, options.variables.items[i]);
    for (struct app_context *app = spec->apps; app < spec->apps + spec->app_count; app++) {
        const char *directory = app->directory ? app->directory : OPTION_STRING(GLOBAL_DIRECTORY);
        if (directory || !is_all_local)
            app_context_set_directory(app, directory ? directory : "");
        else /* inherit the agent's, even if it has no path */
            app->directory = duplicate_string("");
    }
    spec->is_stdout_terminal = ipc_stream_is_terminal(STANDARD_OUTPUT);
    random_fill(&spec->id, sizeof spec->id);
    random_fill(spec->secret, SECRET_SIZE);
    spec->root_job_id = spec->id;
}
