/* The controller's command line. options_parse() fills `config` and `options`; options_resolve()
 * then builds the initial job_spec. ../options.def is the table of options. */
#pragma once

#include "programs/mpiexec/job_spec.h"
#include "programs/mpiexec/options/hosts.h"

extern struct options {
    struct job_spec spec;
    struct host_table hosts;
    int client_pid; /* or 0; see CLIENT_FLAG */

    /* The inputs of options_resolve(). */
    struct slot_list *slots;      /* per app context; if empty, the first is used */
    struct string_list variables; /* for all app contexts */
    bool map_by_host;             /* round-robin over hosts */
    bool forbids_oversubscription;
    int ranks_per_domain; /* per domain of `domain_level`, or 0 */
    enum cpu_level domain_level;
} options;

/* Both exit with a message on invalid input. An app context without -n has size 0 until
 * options_resolve(). */
void options_parse(char **arguments);
void options_resolve(void);

/* Replaces options_parse() for a singleton client, whose job is never launched. */
void options_init_for_client(char *pid_string);

/* Adds the variables of `source` that a rank may inherit. */
void environment_inherit(struct string_list *environment, char *const *source);

/* option_values.c. An invalid value exits the process with a message that names `option`.
 * option_parse_choice() returns an index in the NULL-terminated `choices`. The setters update
 * `options`, and may modify `string`. */
int option_parse_int(const char *option, const char *string, int min_value, int max_value);
int option_parse_choice(const char *option, const char *value, const char *const *choices);
void option_set_binding(const char *option, char *string);
void option_set_mapping(const char *option, char *string);
void option_set_termination_timeout(const char *option, const char *string);
void option_set_errhandler(const char *option, char *string);
