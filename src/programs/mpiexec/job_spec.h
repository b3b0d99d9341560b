/* What the controller sends to the other roles: the configuration, once, and a job_spec for the
 * initial job and for each spawn. The roles share only this and the control protocol. */
#pragma once

#include "control/protocol.h"
#include "core/cvar.h"
#include "programs/mpiexec/binding.h"

enum { NO_RANK = -1, MAX_HOSTS = 1 << 20 };
enum { LAUNCHER_SSH, LAUNCHER_SLURM, LAUNCHER_FORK }; /* OPTION_VALUE(LAUNCHER) */

enum option_id {
#define OPTION(id, ...) OPTION_##id,
#include "programs/mpiexec/options.def"
    OPTION_COUNT
};

extern const struct option_definition {
    const char *names[7];    /* one dash or two may precede each */
    const char *value_names; /* one word per value */
    const char *help;
    int default_value, min_value, max_value; /* if `max_value` is set, the value is an integer */
    const char *choices[4];                  /* or the index of one of these */
    const char *implicit_string;             /* makes "=VALUE" optional */
    bool is_job_wide;                        /* app contexts must not give different values */
} option_table[OPTION_COUNT];

/* The same in every process of one mpiexec. It owns its strings. */
extern struct config {
    int values[OPTION_COUNT];    /* 1 for a flag that is present */
    char *strings[OPTION_COUNT]; /* the last value given, or NULL */
    char *mpiexec_path;
} config;

#define OPTION_VALUE(id) config.values[OPTION_##id]
#define OPTION_STRING(id) config.strings[OPTION_##id]

/* Reads a threshold in milliseconds as nanoseconds. */
#define THRESHOLD_NS(member) ((int64_t)CVAR_VALUE(member) * MILLISECOND)

/* CONTROL_CONFIG carries `config` and the values of all control variables. */
struct byte_buffer config_encode(void);
void config_decode(struct control_frame *frame);

/* It owns its arrays; release them with job_spec_free(), even after decoding a malformed frame. */
struct job_spec {
    int index;                /* 0 for the initial job; others are spawned */
    uint64_t id, root_job_id; /* the latter is the initial job's id */
    uint8_t secret[SECRET_SIZE];
    int size, universe_size;
    int *rank_hosts; /* by rank; indexes the controller's host table */
    struct app_context *apps;
    int app_count;
    struct string_list environment;
    struct binding binding;
    int stdin_rank; /* or NO_RANK */
    bool is_stdout_terminal;
    bool has_simulated_hosts; /* all ranks share one machine's cores */
};

struct byte_buffer job_spec_encode(const struct job_spec *spec);
void job_spec_decode(struct control_frame *frame, struct job_spec *spec);
void job_spec_free(struct job_spec *spec);

int job_spec_get_app_index(const struct job_spec *spec, int rank);
