/* The tutti command: dispatches to its subcommands, each in its own file. */
#include "programs/tutti/commands.h"
#include "util/string.h"

#include <stdio.h>
#include <string.h>

static const struct command {
    const char *name, *arguments, *summary;
    int (*run)(char **arguments);
} commands[] = {
    {"info", "[--advanced] [--markdown]",
     "Show the version, what this machine allows, and every setting", command_info},
    {"run", "PROGRAM [ARGUMENT...]", "Run a program that was built for another MPI on Tutti",
     command_run},
    {"status", "[PID]", "Show what the ranks of a running job are doing", command_status},
    {"report", "[PROFILE [PAGE]]", "Make an HTML page of what mpiexec --profile saved",
     command_report},
};

int report_unknown_argument(const char *kind, const char *input, const char *suggestion)
{
    fprintf(stderr, "tutti: unknown %s '%s'; ", kind, input);
    if (suggestion)
        fprintf(stderr, "did you mean '%s'?\n", suggestion);
    else
        fprintf(stderr, "see tutti --help\n");
    return STATUS_USAGE;
}

void print_version(void) { printf("Tutti %s\n", TUTTI_VERSION); }

static void print_usage(FILE *stream)
{
    fprintf(stream, "Usage: tutti COMMAND | --version | --help\n");
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++)
        fprintf(stream, "\n  tutti %s %s\n      %s.\n", commands[i].name, commands[i].arguments,
                commands[i].summary);
}

static bool is_help_option(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return STATUS_USAGE;
    }
    if (is_help_option(argv[1]) || (argc == 3 && is_help_option(argv[2]))) {
        print_usage(stdout);
        return 0;
    }
    if (strcmp(argv[1], "--version") == 0) {
        print_version();
        return 0;
    }
    struct suggestion suggestion = {.input = argv[1]};
    suggestion_add_candidate(&suggestion, "--help");
    suggestion_add_candidate(&suggestion, "--version");
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argv + 2);
        suggestion_add_candidate(&suggestion, commands[i].name);
    }
    return report_unknown_argument("command", argv[1], suggestion.best_match);
}
