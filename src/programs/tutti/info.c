/* tutti info: prints the version, this machine's capabilities and the control variables. */
#include "core/cvar.h"
#include "core/error.h"
#include "cpu/copy.h"
#include "os/memory/shm_segment.h"
#include "os/process/process.h"
#include "os/process/self.h"
#include "os/topology/cpu_topology.h"
#include "programs/tutti/commands.h"
#include "util/string.h"

#include <errno.h>
#include <stdio.h>

static void print_property(const char *name, const char *value)
{
    printf("  %-17s%s\n", name, value);
}

/* Call immediately after the probe, which sets errno. */
static void print_capability(const char *name, bool is_supported)
{
    printf("  %-17s%s%s\n", name,
           is_supported ? "yes" : "no: ", is_supported ? "" : strerror(errno));
}

static void print_machine(void)
{
    char string[HOST_NAME_SIZE];
    printf("\nThis machine\n");
    host_get_name(string);
    print_property("host", string);
    self_get_architecture(string, sizeof string);
    print_property("architecture", string);

    struct cpu_set allowed;
    cpu_get_affinity(&allowed);
    snprintf(string, sizeof string, "%d", cpu_set_count(&allowed));
    print_property("processors", string);
    int quota = cpu_get_quota();
    snprintf(string, sizeof string, "%d", quota);
    print_property("processor quota", quota == MAX_CPUS ? "none" : string);
    simd_select_level((enum simd_level)cvars.simd_level);
    print_property("vectors", cvar_find(&cvars.simd_level)->value_names[cpu_config.simd_level]);

    int shm_fd = shm_segment_create();
    print_capability("shared memory", shm_fd >= 0);
    if (shm_fd >= 0)
        shm_segment_close(shm_fd);
    print_capability("kernel copy", self_probe_cma());
}

/* A threshold that differs from its default is listed among the settings too. */
static void print_cvars(bool is_advanced)
{
    printf(is_advanced ? "\nThresholds\n" : "\nSettings\n");
    for (const struct cvar *cvar = cvar_table; cvar < cvar_table + cvar_count; cvar++) {
        if (cvar->is_advanced != is_advanced &&
            (is_advanced || *cvar->value == cvar->default_value))
            continue;
        char string[CVAR_STRING_SIZE];
        printf("  %s=%s\n", cvar->name, cvar_format_value(cvar, *cvar->value, string));
        printf("      %s\n      Takes %s; ", cvar->description, cvar_format_choices(cvar, string));
        printf("the default is %s.\n", cvar_format_value(cvar, cvar->default_value, string));
    }
}

static void print_markdown(bool is_advanced)
{
    printf("| Variable | Values | Default | Meaning |\n|---|---|---|---|\n");
    for (const struct cvar *cvar = cvar_table; cvar < cvar_table + cvar_count; cvar++) {
        if (cvar->is_advanced != is_advanced)
            continue;
        char choices[CVAR_STRING_SIZE], default_string[CVAR_STRING_SIZE];
        printf("| `%s` | %s | %s | %s |\n", cvar->name, cvar_format_choices(cvar, choices),
               cvar_format_value(cvar, cvar->default_value, default_string), cvar->description);
    }
}

int command_info(char **arguments)
{
    static const char markdown[] = "--markdown", advanced[] = "--advanced";
    bool is_markdown = false, is_advanced = false;
    for (char **argument = arguments; *argument; argument++) {
        struct suggestion suggestion = {.input = *argument};
        suggestion_add_candidate(&suggestion, markdown);
        suggestion_add_candidate(&suggestion, advanced);
        if (strcmp(*argument, markdown) == 0)
            is_markdown = true;
        else if (strcmp(*argument, advanced) == 0)
            is_advanced = true;
        else
            return report_unknown_argument("option", *argument, suggestion.best_match);
    }
    if (is_markdown) {
        print_markdown(is_advanced);
        return 0;
    }
    int error = cvars_load();
    print_version();
    printf("MPI %d.%d, standard ABI %d.%d\n", MPI_VERSION, MPI_SUBVERSION, MPI_ABI_VERSION,
           MPI_ABI_SUBVERSION);
    print_machine();
    print_cvars(is_advanced);
    if (error) {
        char string[MPI_MAX_ERROR_STRING];
        error_get_message(error, string);
        fflush(stdout);
        error_fatal("%s", string);
    }
    return 0;
}
