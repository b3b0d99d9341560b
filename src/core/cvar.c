#include "core/cvar.h"

#include "core/error.h"
#include "cpu/copy.h"
#include "os/process/process.h"
#include "util/string.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct cvar_values cvars = {
#define CVAR(member, name, default_value, ...) .member = default_value,
#include "core/cvars/table.def"
};

static const char *const errhandler_names[] = {"mpi_errors_are_fatal", "mpi_errors_abort",
                                               "mpi_errors_return"};
static const char *const simd_level_names[] = {"baseline", "avx2", "avx512"};
static const char *const gpu_mode_names[] = {"off", "staged", "direct"};
static const char *const network_names[] = {
#define NETWORK(kind, name, ops) name,
#include "core/cvars/transports.def"
};
static const char *const placement_names[] = {"block", "cyclic"};

const struct cvar cvar_table[] = {
#define CVAR(member, name, default_value, min_value, max_value, ...) \
    {name, &cvars.member, default_value, min_value, max_value, .description = __VA_ARGS__},
#include "core/cvars/table.def"
};

const int cvar_count = ARRAY_LENGTH(cvar_table);

static const char variable_prefix[] = "TUTTI_";

/* Variables that mpiexec sets for its ranks; they are not cvars. */
static const char *const launcher_variables[] = {"TUTTI_TICKET",     "TUTTI_RANK",
                                                 "TUTTI_SIZE",       "TUTTI_LOCAL_RANK",
                                                 "TUTTI_LOCAL_SIZE", "TUTTI_RECORD"};

static atomic_bool is_overridden[ARRAY_LENGTH(cvar_table)];

const struct cvar *cvar_find(const atomic_int *member)
{
    const struct cvar *cvar = cvar_table;
    while (cvar->value != member)
        cvar++;
    return cvar;
}

const char *cvar_get_string(const struct cvar *cvar)
{
    const char *string = getenv(cvar->name);
    return string ? string : "";
}

const char *cvar_format_value(const struct cvar *cvar, int value, char string[CVAR_STRING_SIZE])
{
    if (cvar->is_string)
        snprintf(string, CVAR_STRING_SIZE, "%s", value ? cvar_get_string(cvar) : "none");
    else if (cvar->value_names)
        snprintf(string, CVAR_STRING_SIZE, "%s", cvar->value_names[value]);
    else
        snprintf(string, CVAR_STRING_SIZE, "%d", value);
    return string;
}

const char *cvar_format_choices(const struct cvar *cvar, char string[CVAR_STRING_SIZE])
{
    if (cvar->is_string)
        return memcpy(string, "a name", sizeof "a name");
    if (!cvar->value_names) {
        snprintf(string, CVAR_STRING_SIZE, "%d %s %d", cvar->min_value,
                 cvar->max_value == 1 ? "or" : "to", cvar->max_value);
        return string;
    }
    snprintf(string, CVAR_STRING_SIZE, "%s", cvar->value_names[0]);
    for (int value = 1; value <= cvar->max_value; value++) {
        size_t used_length = strlen(string);
        snprintf(string + used_length, CVAR_STRING_SIZE - used_length, "%s%s",
                 value < cvar->max_value ? ", " : " or ", cvar->value_names[value]);
    }
    return string;
}

/* Returns a negative value if `string` is invalid for `cvar`. An empty string counts as unset. */
static int parse_value(const struct cvar *cvar, const char *string)
{
    if (!string || !*string)
        return cvar->default_value;
    if (cvar->is_string)
        return 1;
    if (cvar->value_names) {
        int value = cvar->max_value;
        while (value >= 0 && !string_equals_ignore_case(string, cvar->value_names[value]))
            value--;
        return value;
    }
    char *end;
    long long number = strtoll(string, &end, 10);
    const char *suffix = cvar->is_advanced && *end ? strchr("KkMm", *end++) : "";
    if (!suffix || number < 0 || number > INT_MAX)
        return -1;
    number *= !*suffix ? 1 : toupper(*suffix) == 'K' ? KiB : MiB;
    return *end || number < cvar->min_value || number > cvar->max_value ? -1 : (int)number;
}

int cvar_get_value(const struct cvar *cvar)
{
    if (is_overridden[cvar - cvar_table])
        return load_relaxed(cvar->value);
    int value = parse_value(cvar, getenv(cvar->name));
    return value < 0 ? cvar->default_value : value;
}

void cvar_override(const struct cvar *cvar, int value)
{
    store_relaxed(cvar->value, value);
    is_overridden[cvar - cvar_table] = true;
}

static int check_value(const struct cvar *cvar, const char *string)
{
    if (parse_value(cvar, string) >= 0)
        return MPI_SUCCESS;
    struct suggestion suggestion = {.input = string};
    for (int value = 0; cvar->value_names && value <= cvar->max_value; value++)
        suggestion_add_candidate(&suggestion, cvar->value_names[value]);
    if (suggestion.best_match)
        return error_new(MPI_ERR_ARG, "%s cannot be '%.64s'; did you mean '%s'?", cvar->name,
                         string, suggestion.best_match);
    char choices[CVAR_STRING_SIZE];
    return error_new(MPI_ERR_ARG, "%s cannot be '%.64s'; it takes %s", cvar->name, string,
                     cvar_format_choices(cvar, choices));
}

/* `variable` is NAME=value. */
static int check_variable(const char *variable)
{
    char name[CVAR_STRING_SIZE];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(variable, "="), variable);
    for (size_t i = 0; i < ARRAY_LENGTH(launcher_variables); i++)
        if (strcmp(name, launcher_variables[i]) == 0)
            return MPI_SUCCESS;
    /* Compare without the common prefix, which would make every name a close match. */
    struct suggestion suggestion = {.input = name + strlen(variable_prefix)};
    for (int i = 0; i < cvar_count; i++) {
        if (strcmp(name, cvar_table[i].name) == 0)
            return check_value(&cvar_table[i], getenv(name));
        suggestion_add_candidate(&suggestion, cvar_table[i].name + strlen(variable_prefix));
    }
    if (suggestion.best_match)
        return error_new(MPI_ERR_ARG, "%s is not a setting; did you mean %s%s?", name,
                         variable_prefix, suggestion.best_match);
    return MPI_SUCCESS; /* module systems and scripts set names such as TUTTI_ROOT */
}

int cvars_load(void)
{
    for (int i = 0; i < cvar_count; i++)
        store_relaxed(cvar_table[i].value, cvar_get_value(&cvar_table[i]));
    cpu_config.rep_movsb_min_bytes = CVAR_VALUE(rep_movsb_min_bytes);
    cpu_config.shm_rep_movsb_min_bytes = CVAR_VALUE(shm_rep_movsb_min_bytes);
    cpu_config.nontemporal_min_bytes = CVAR_VALUE(nontemporal_min_bytes);
    for (char *const *variable = process_get_environment(); *variable; variable++)
        if (string_starts_with(*variable, variable_prefix))
            TRY(check_variable(*variable));
    return MPI_SUCCESS;
}
