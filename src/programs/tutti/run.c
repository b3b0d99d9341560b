/* tutti run: runs a program built for another MPI on Tutti's libraries, under any launcher. */
#include "os/process/exec.h"
#include "programs/tutti/commands.h"
#include "util/fatal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *get_variable(void *unused, const char *name)
{
    (void)unused;
    return getenv(name);
}

static void set_variable(void *unused, const char *name, const char *value)
{
    (void)unused;
    exec_set_variable(name, value);
}

int command_run(char **arguments)
{
    arguments += *arguments && strcmp(*arguments, "--") == 0;
    if (!*arguments) {
        fprintf(stderr, "tutti: run needs a program\n");
        return STATUS_USAGE;
    }
    const char *error_message = exec_redirect_mpi_libraries(
        arguments, &(struct environment_ops){get_variable, set_variable, NULL});
    if (error_message)
        error_fatal("%s", error_message);
    exec_replace_process(arguments);
    int error_number = errno;
    fprintf(stderr, "tutti: cannot run '%s': %s\n", *arguments, strerror(error_number));
    return error_number == ENOENT ? 127 : 126; /* shell convention */
}
