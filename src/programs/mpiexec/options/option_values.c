/* Parsers for the values of options. */
#include "core/error.h"
#include "programs/mpiexec/options/options.h"
#include "util/string.h"

#include <ctype.h>
#include <string.h>

int option_parse_int(const char *option, const char *string, int min_value, int max_value)
{
    int number;
    if (!string_parse_int(string, min_value, max_value, &number))
        error_fatal("%s takes an integer from %d to %d, not '%s'", option, min_value, max_value,
                    string);
    return number;
}

int option_parse_choice(const char *option, const char *value, const char *const *choices)
{
    struct suggestion suggestion = {.input = value};
    for (int i = 0; choices[i]; i++) {
        if (!strcmp(value, choices[i]))
            return i;
        suggestion_add_candidate(&suggestion, choices[i]);
    }
    if (suggestion.best_match)
        error_fatal("%s cannot be '%s'; did you mean '%s'?", option, value, suggestion.best_match);
    error_fatal("%s cannot be '%s'; see mpiexec --help", option, value);
}

enum { DOMAIN_HOST = CPU_LEVEL_COUNT, DOMAIN_NONE };

/* Returns an enum cpu_level, DOMAIN_HOST or DOMAIN_NONE. */
static int parse_domain(const char *option, const char *value)
{
    static const char *const names[] = {"package", "socket",  "numa", "l3cache",
                                        "l2cache", "l1cache", "core", "hwthread",
                                        "node",    "none",    "slot", NULL};
    static const int domains[] = {LEVEL_PACKAGE, LEVEL_PACKAGE, LEVEL_NUMA, LEVEL_CACHE,
                                  LEVEL_CORE,    LEVEL_CORE,    LEVEL_CORE, LEVEL_THREAD,
                                  DOMAIN_HOST,   DOMAIN_NONE,   DOMAIN_NONE};
    return domains[option_parse_choice(option, value, names)];
}

/* Splits "a:b,c" in place into lower-case fields; those that are missing are empty. */
enum { MAX_FIELDS = 8 };
static void split_fields(char *string, const char *fields[MAX_FIELDS])
{
    for (char *cursor = string; *cursor; cursor++)
        *cursor = (char)tolower((unsigned char)*cursor);
    for (int i = 0; i < MAX_FIELDS; i++) {
        fields[i] = string;
        string += strcspn(string, ":,");
        if (*string)
            *string++ = '\0';
    }
}

static void parse_qualifiers(struct binding *binding, const char *option, const char **fields,
                             int first)
{
    static const char *const qualifier_names[] = {"oversubscribe",
                                                  "nooversubscribe",
                                                  "overload-allowed",
                                                  "if-supported",
                                                  "hwtcpus",
                                                  "corecpus",
                                                  "span",
                                                  NULL};
    for (int i = first; i < MAX_FIELDS; i++) {
        if (string_starts_with(fields[i], "pe=") || isdigit((unsigned char)*fields[i])) {
            binding->width =
                option_parse_int(option, fields[i] + (*fields[i] == 'p' ? 3 : 0), 1, MAX_CPUS);
            binding->kind = binding->kind == BIND_EVEN_SHARE ? BIND_DOMAIN : binding->kind;
        } else if (!strcmp(fields[i], "nooversubscribe")) {
            options.forbids_oversubscription = true;
        } else if (!strcmp(fields[i], "hwtcpus")) {
            binding->level = binding->level == LEVEL_CORE ? LEVEL_THREAD : binding->level;
        } else if (*fields[i]) {
            option_parse_choice(option, fields[i], qualifier_names);
        }
    }
}

void option_set_binding(const char *option, char *string)
{
    struct binding *binding = &options.spec.binding;
    const char *fields[MAX_FIELDS];
    split_fields(string, fields);
    int domain = parse_domain(option, fields[0]);
    binding->kind = domain < CPU_LEVEL_COUNT ? BIND_DOMAIN : BIND_NONE;
    binding->level = domain < CPU_LEVEL_COUNT ? domain : LEVEL_CORE;
    parse_qualifiers(binding, option, fields, 1);
}

void option_set_mapping(const char *option, char *string)
{
    const char *fields[MAX_FIELDS];
    split_fields(string, fields);
    bool is_ppr = !strcmp(fields[0], "ppr");
    int domain = *fields[0] ? parse_domain(option, fields[is_ppr ? 2 : 0]) : DOMAIN_NONE;
    int count = is_ppr ? option_parse_int(option, fields[1], 1, MAX_CPUS) : 0;
    if (is_ppr && domain >= CPU_LEVEL_COUNT) {
        OPTION_VALUE(RANKS_PER_HOST) = count;
    } else if (is_ppr) {
        options.ranks_per_domain = count;
        options.domain_level = domain;
    } else if (domain < LEVEL_CORE) {
        options.spec.binding.round_robin_level = domain;
    } else {
        options.map_by_host = domain == DOMAIN_HOST;
    }
    parse_qualifiers(&options.spec.binding, option, fields, is_ppr ? 3 : 1);
}

void option_set_termination_timeout(const char *option, const char *string)
{
    const struct cvar *cvar = cvar_find(&cvars.termination_timeout);
    cvar_override(cvar, option_parse_int(option, string, cvar->min_value, cvar->max_value));
}

void option_set_errhandler(const char *option, char *string)
{
    const struct cvar *cvar = cvar_find(&cvars.initial_errhandler);
    const char *fields[MAX_FIELDS];
    split_fields(string, fields);
    const char *const *value_names = cvar->value_names;
    option_parse_choice(
        option, string,
        (const char *const[]){value_names[0], value_names[1], value_names[2], NULL});
    string_list_set_variable_format(&options.variables, "%s=%s", cvar->name, string);
}
