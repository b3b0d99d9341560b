/* Parses the command line, with the option names of the standard, Open MPI, Hydra and MS-MPI. */
#include "programs/mpiexec/options/options.h"

#include "core/error.h"
#include "os/io/platform_defaults.h"
#include "os/process/process.h"
#include "programs/format.h"
#include "util/string.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct options options;

static const char *get_dash_prefix(const char *name) { return strlen(name) > 4 ? "--" : "-"; }

static _Noreturn void show_help(void)
{
    puts("Usage: mpiexec [OPTION]... PROGRAM [ARGUMENT]... [: [OPTION]... PROGRAM "
         "[ARGUMENT]...]...");
    for (const struct option_definition *option = option_table;
         option < option_table + OPTION_COUNT; option++) {
        for (const char *const *name = option->names; *name; name++)
            printf("%s%s%s", name == option->names ? "  " : ", ", get_dash_prefix(*name), *name);
        printf("%s%s\n        %s\n", *option->value_names ? " " : "", option->value_names,
               option->help);
    }
    exit(EXIT_SUCCESS);
}

/* Returns the option named `suggestion->input`, or NULL with the closest name in `suggestion`. */
static const struct option_definition *match_option(struct suggestion *suggestion)
{
    for (const struct option_definition *option = option_table;
         option < option_table + OPTION_COUNT; option++)
        for (const char *const *alias = option->names; *alias; alias++) {
            if (!strcmp(suggestion->input, *alias))
                return option;
            suggestion_add_candidate(suggestion, *alias);
        }
    return NULL;
}

/* A slash may also start a path. */
static bool is_option(const char *argument)
{
    if (!argument || !*argument || !strchr(OPTION_PREFIXES, *argument))
        return false;
    return *argument == '-' ? strcmp(argument, "--") != 0
                            : match_option(&(struct suggestion){.input = argument + 1}) != NULL;
}

static const struct option_definition *find_option_or_exit(const char *name, const char *input)
{
    struct suggestion suggestion = {.input = name};
    const struct option_definition *option = match_option(&suggestion);
    if (option)
        return option;
    if (suggestion.best_match)
        error_fatal("mpiexec has no option %s; did you mean %s%s?", input,
                    get_dash_prefix(suggestion.best_match), suggestion.best_match);
    error_fatal("mpiexec has no option %s; mpiexec --help lists them", input);
}

static void read_host_file(struct slot_list *slots, struct host_table *hosts, const char *path)
{
    size_t size;
    char *content = read_whole_file(&size, "%s", path);
    if (!content)
        error_fatal("cannot read the host file %s: %s", path, strerror(errno));
    require_success(slots_parse_file(slots, hosts, path, content, size));
    free(content);
}

static void set_variable(struct string_list *variables, const char *option, char *const values[2])
{
    if (!*values[0] || *values[0] == '=')
        error_fatal("%s needs the name of a variable", option);
    if (strchr(values[0], '='))
        string_list_set_variable(variables, values[0]);
    else if (values[1] || getenv(values[0]))
        string_list_set_variable_format(variables, "%s=%s", values[0],
                                        values[1] ? values[1] : getenv(values[0]));
}

static void check_job_wide_option(enum option_id id, const char *option, const char *value)
{
    static int app_counts[OPTION_COUNT]; /* when each option was last given */
    if (config.strings[id] && app_counts[id] != options.spec.app_count &&
        strcmp(config.strings[id], value) != 0)
        error_fatal("%s applies to all programs, so it cannot be both '%s' and '%s'", option,
                    config.strings[id], value);
    app_counts[id] = options.spec.app_count;
}

static void store_option(enum option_id id, const char *option, const char *value)
{
    const struct option_definition *definition = &option_table[id];
    if (definition->is_job_wide)
        check_job_wide_option(id, option, value);
    if (*definition->choices)
        config.values[id] = option_parse_choice(option, value, definition->choices);
    else if (definition->max_value)
        config.values[id] =
            option_parse_int(option, value, definition->min_value, definition->max_value);
    else
        config.values[id] = 1;
    value = value ? value : definition->implicit_string;
    free(config.strings[id]);
    config.strings[id] = value ? duplicate_string(value) : NULL;
}

static void apply_option(enum option_id id, const char *option, char *values[2])
{
    struct job_spec *spec = &options.spec;
    int index = spec->app_count - 1;
    struct app_context *app = &spec->apps[index];
    store_option(id, option, values[0]);
    switch (id) {
    case OPTION_SIZE:
        app->size =
            strcmp(values[0], "*") ? option_parse_int(option, values[0], 1, MAX_JOB_SIZE) : 0;
        break;
    case OPTION_DIRECTORY:
        app->directory = values[0];
        break;
    case OPTION_PATH:
        environment_prepend_path(&app->environment, values[0]);
        break;
    case OPTION_GLOBAL_PATH:
        environment_prepend_path(&options.variables, values[0]);
        break;
    case OPTION_EXPORT:
        set_variable(index ? &app->environment : &options.variables, option, values);
        break;
    case OPTION_VARIABLE:
        set_variable(&app->environment, option, values);
        break;
    case OPTION_GLOBAL_VARIABLE:
        set_variable(&options.variables, option, values);
        break;
    case OPTION_HOSTS:
        require_success(slots_parse_list(&options.slots[index], &options.hosts, values[0]));
        break;
    case OPTION_HOST_FILE:
        read_host_file(&options.slots[index], &options.hosts, values[0]);
        break;
    case OPTION_MAP_BY:
        option_set_mapping(option, values[0]);
        break;
    case OPTION_BIND_TO:
        option_set_binding(option, values[0]);
        break;
    case OPTION_AFFINITY:
        option_set_binding(option, (char[]){"core"});
        break;
    case OPTION_STDIN:
        spec->stdin_rank = strcmp(values[0], "none")
                               ? option_parse_int(option, values[0], 0, MAX_JOB_SIZE - 1)
                               : NO_RANK;
        break;
    case OPTION_TERMINATION_TIMEOUT:
        option_set_termination_timeout(option, values[0]);
        break;
    case OPTION_TRACE:
        if (!OPTION_STRING(PROFILE))
            store_option(OPTION_PROFILE, option, NULL);
        break;
    case OPTION_ERRHANDLER:
        option_set_errhandler(option, values[0]);
        break;
    case OPTION_MEMORY_KINDS:
        string_list_set_variable_format(&options.variables, "%s=%s",
                                        cvar_find(&cvars.memory_kinds)->name, values[0]);
        break;
    case OPTION_VERSION:
        puts("mpiexec (Tutti) " TUTTI_VERSION);
        exit(EXIT_SUCCESS);
    case OPTION_HELP:
        show_help();
    default:
        break;
    }
}

/* Parses MS-MPI's "-hosts 2 a 4 b": a host count, then each host with an optional slot count. */
static char **parse_counted_hosts(int count, char **arguments)
{
    struct byte_buffer list = {0};
    for (int slots; count--;) {
        if (!*arguments)
            error_fatal("-hosts must be followed by a count and that many hosts");
        format_append(&list, ",%s", *arguments++);
        if (*arguments && string_parse_int(*arguments, 0, INT_MAX, &slots))
            format_append(&list, ":%s", *arguments++);
    }
    apply_option(OPTION_HOSTS, "-hosts", (char *[2]){byte_buffer_front(&list) + 1});
    byte_buffer_free(&list);
    return arguments;
}

/* Returns the arguments that follow the option and its values. */
static char **parse_option(char **arguments)
{
    /* Modify copies, so that ps still shows the original command line. */
    static struct string_list copies;
    string_list_add(&copies, *arguments++);
    char *input = copies.items[copies.count - 1], *values[2] = {strchr(input, '=')};
    if (values[0])
        *values[0]++ = '\0';
    const struct option_definition *option =
        find_option_or_exit(input + (input[1] == '-' ? 2 : 1), input);
    int expected_count = !!*option->value_names + !!strchr(option->value_names, ' ');
    if (values[0] && !expected_count && !option->implicit_string)
        error_fatal("%s takes no value", input);
    for (int i = !!values[0]; i < expected_count; i++) {
        if (i == 1 && strchr(values[0], '=')) /* NAME=VALUE supplies both values */
            break;
        if (!*arguments)
            error_fatal("%s must be followed by %s", input, option->value_names);
        string_list_add(&copies, *arguments++);
        values[i] = copies.items[copies.count - 1];
    }
    int count;
    if (!strcmp(input + 1, "hosts") && string_parse_int(values[0], 1, MAX_HOSTS, &count))
        return parse_counted_hosts(count, arguments);
    apply_option((enum option_id)(option - option_table), input, values);
    return arguments;
}

static char **parse_app_context(char **arguments)
{
    struct app_context *app = &options.spec.apps[options.spec.app_count++];
    while (is_option(*arguments))
        arguments = parse_option(arguments);
    arguments += *arguments && !strcmp(*arguments, "--");
    for (; *arguments && strcmp(*arguments, ":") != 0; arguments++)
        string_list_add(&app->arguments, *arguments);
    if (!app->arguments.count)
        error_fatal("mpiexec needs a program to run, as in: mpiexec -n 4 ./program");
    return arguments;
}

void options_parse(char **arguments)
{
    options.spec.binding =
        (struct binding){.level = LEVEL_CORE, .width = 1, .round_robin_level = CPU_LEVEL_COUNT};
    for (int id = 0; id < OPTION_COUNT; id++)
        config.values[id] = option_table[id].default_value;
    const char *timeout = getenv("MPIEXEC_TIMEOUT");
    if (timeout && *timeout && *timeout != '-') /* Hydra takes -1 for none */
        store_option(OPTION_TIMEOUT, "MPIEXEC_TIMEOUT", timeout);
    size_t max_app_count = 1;
    for (char **argument = arguments; *argument; argument++)
        max_app_count += !strcmp(*argument, ":");
    options.spec.apps = allocate(max_app_count, sizeof *options.spec.apps);
    options.slots = allocate(max_app_count, sizeof *options.slots);
    do
        arguments = parse_app_context(arguments);
    while (*arguments++);
}

void options_init_for_client(char *pid_string)
{
    options_parse((char *[]){"-n", "1", "client", NULL});
    options.client_pid = option_parse_int(CLIENT_FLAG, pid_string, 1, INT_MAX);
    OPTION_VALUE(TIMEOUT) = 0;
}
