#include "programs/mpiexec/job_spec.h"

#include "programs/profile_summary.h"
#include "util/memory.h"

#include <stdlib.h>

#define NAME_LIST(...) \
    {                  \
        __VA_ARGS__    \
    }
const struct option_definition option_table[OPTION_COUNT] = {
#define OPTION(id, names, values, ...) {NAME_LIST names, values, .help = __VA_ARGS__},
#include "programs/mpiexec/options.def"
};

struct config config;

struct byte_buffer config_encode(void)
{
    struct byte_buffer out = CONTROL_FRAME(CONTROL_CONFIG, NO_ADDRESS);
    for (int id = 0; id < OPTION_COUNT; id++) {
        control_put_int64s(&out, config.values[id], config.strings[id] != NULL);
        if (config.strings[id])
            control_put_string(&out, config.strings[id]);
    }
    for (int i = 0; i < cvar_count; i++)
        control_put_int64s(&out, load_relaxed(cvar_table[i].value));
    control_put_string(&out, config.mpiexec_path);
    return out;
}

void config_decode(struct control_frame *frame)
{
    for (int id = 0; id < OPTION_COUNT; id++) {
        const struct option_definition *option = &option_table[id];
        config.values[id] =
            control_get_int(frame, (int)min64(option->min_value, option->default_value),
                            (int)max64(option->max_value, 1));
        free(config.strings[id]);
        config.strings[id] =
            control_get_int(frame, 0, 1) ? duplicate_string(control_get_string(frame)) : NULL;
    }
    for (const struct cvar *cvar = cvar_table; cvar < cvar_table + cvar_count; cvar++)
        cvar_override(cvar, control_get_int(frame, (int)min64(cvar->min_value, cvar->default_value),
                                            cvar->max_value));
    free(config.mpiexec_path);
    config.mpiexec_path = duplicate_string(control_get_string(frame));
}

/* The integer members of `spec`, each with its valid range. */
#define JOB_SPEC_FIELDS(FIELD)                           \
    FIELD(id, INT64_MIN, INT64_MAX)                      \
    FIELD(root_job_id, INT64_MIN, INT64_MAX)             \
    FIELD(size, 1, MAX_JOB_SIZE)                         \
    FIELD(universe_size, 1, INT_MAX)                     \
    FIELD(binding.kind, BIND_EVEN_SHARE, BIND_DOMAIN)    \
    FIELD(binding.level, 0, CPU_LEVEL_COUNT - 1)         \
    FIELD(binding.round_robin_level, 0, CPU_LEVEL_COUNT) \
    FIELD(binding.width, 1, MAX_CPUS)                    \
    FIELD(binding.block_size, 0, MAX_CPUS)               \
    FIELD(stdin_rank, NO_RANK, spec->size - 1)           \
    FIELD(is_stdout_terminal, 0, 1)                      \
    FIELD(has_simulated_hosts, 0, 1)
#define PUT_FIELD(member, min, max) control_put_int64s(&out, (int64_t)spec->member);
#define GET_FIELD(member, min, max) spec->member = control_get_int64(frame, min, max);

struct byte_buffer job_spec_encode(const struct job_spec *spec)
{
    struct control_header address = {.host = ALL_HOSTS, .job_index = spec->index};
    struct byte_buffer out = CONTROL_FRAME(CONTROL_LAUNCH, address);
    JOB_SPEC_FIELDS(PUT_FIELD);
    control_put_blob(&out, spec->secret, SECRET_SIZE);
    for (int first = 0, end = 0; first < spec->size; first = end) { /* run-length encoded */
        while (end < spec->size && spec->rank_hosts[end] == spec->rank_hosts[first])
            end++;
        control_put_int64s(&out, spec->rank_hosts[first], end - first);
    }
    control_put_string_list(&out, &spec->environment);
    for (int i = 0; i < spec->app_count; i++)
        app_context_encode(&out, &spec->apps[i]);
    return out;
}

void job_spec_decode(struct control_frame *frame, struct job_spec *spec)
{
    *spec = (struct job_spec){.index = frame->header.job_index};
    JOB_SPEC_FIELDS(GET_FIELD);
    control_get_fixed_blob(frame, spec->secret, SECRET_SIZE);
    spec->rank_hosts = allocate((size_t)spec->size, sizeof *spec->rank_hosts);
    for (int rank = 0; rank < spec->size && !frame->is_malformed;) {
        int host = control_get_int(frame, 0, MAX_HOSTS - 1);
        for (int remaining = control_get_int(frame, 1, spec->size - rank); remaining; remaining--)
            spec->rank_hosts[rank++] = host;
    }
    spec->environment = control_get_string_list(frame);
    for (int remaining = spec->size, capacity = 0; remaining && !frame->is_malformed;) {
        ARRAY_RESERVE(spec->apps, capacity, spec->app_count + 1);
        struct app_context *app = &spec->apps[spec->app_count++];
        app_context_decode(frame, app, remaining);
        remaining -= app->size;
    }
}

void job_spec_free(struct job_spec *spec)
{
    for (int i = 0; i < spec->app_count; i++)
        app_context_free(&spec->apps[i]);
    free(spec->apps);
    free(spec->rank_hosts);
    string_list_free(&spec->environment);
}

int job_spec_get_app_index(const struct job_spec *spec, int rank)
{
    int index = 0;
    while (rank >= spec->apps[index].size)
        rank -= spec->apps[index++].size;
    return index;
}
