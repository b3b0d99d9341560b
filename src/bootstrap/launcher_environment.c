/* Keeps a rank from silently running as a singleton when its launcher is unsupported, or when
 * `env -i` or clearenv() has removed the launcher's variables. */
#include "bootstrap/bootstrap_ops.h"
#include "core/error.h"
#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "os/process/self.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The variables of the supported launchers, then those of others. The latter indicate several ranks
 * unless their value is "1", which PMI_PORT never is. */
enum { SUPPORTED_LAUNCHER_COUNT = 3 };
static const char *const launcher_variables[] = {LAUNCH_TOKEN_VARIABLE,
                                                 "PMI_FD",
                                                 "PMIX_RANK",
                                                 "PMI_SIZE",
                                                 "PMI_PORT",
                                                 "OMPI_COMM_WORLD_SIZE",
                                                 "MV2_COMM_WORLD_SIZE",
                                                 "SLURM_STEP_NUM_TASKS",
                                                 "PALS_LOCAL_SIZE",
                                                 "FLUX_JOB_SIZE",
                                                 "JSM_NAMESPACE_SIZE",
                                                 NULL};

static const char *unrestored_launcher; /* its name, if its variables could not be restored */
static bool had_variables_at_load;

static bool has_launcher_variable(void)
{
    for (const char *const *name = launcher_variables; *name; name++)
        if (getenv(*name))
            return true;
    return false;
}

/* Sets `variable`, a NAME=value string that this modifies, if a launcher's client needs it. */
static void restore_variable(char *variable)
{
    char *separator = strchr(variable, '=');
    if (!separator)
        return;
    *separator = '\0';
    bool is_needed = string_starts_with(variable, "TUTTI_") ||
                     string_starts_with(variable, "PMI") || !strcmp(variable, "MPI_LOCALNRANKS");
    for (const char *const *name = launcher_variables; *name; name++)
        is_needed |= !strcmp(variable, *name);
    if (is_needed)
        self_set_default_variable(variable, separator + 1);
    *separator = '=';
}

static void restore_from_agent(int agent_pid)
{
    char name[sizeof ENVIRONMENT_SOCKET + 16];
    snprintf(name, sizeof name, ENVIRONMENT_SOCKET "%d", agent_pid);
    int fd = self_connect_to_process(name, agent_pid);
    struct byte_buffer in = {0};
    struct control_frame reply;
    if (fd == NO_FD || !control_receive_frame(fd, &in, &reply, NULL))
        unrestored_launcher = "mpiexec";
    else
        while (reply.offset < reply.header.size && !reply.is_malformed)
            restore_variable((char *)control_get_string(&reply));
    byte_buffer_free(&in);
    ipc_stream_close(fd);
}

static void restore_variables(void)
{
    struct process_origin origin = process_find_origin(launcher_variables);
    unrestored_launcher = origin.launcher_name;
    if (origin.agent_pid)
        restore_from_agent(origin.agent_pid);
    for (size_t i = 0; origin.environment && i < origin.size;
         i += strlen(origin.environment + i) + 1)
        restore_variable(origin.environment + i);
    free(origin.environment);
}

/* Runs at load time, so that the job's control variables are back before anything reads them. */
__attribute__((constructor)) static void restore_at_load(void)
{
    int saved_errno = errno;
    if (!has_launcher_variable())
        restore_variables();
    had_variables_at_load = has_launcher_variable();
    errno = saved_errno;
}

bool launcher_environment_restore(void)
{
    bool is_cleared = had_variables_at_load && !has_launcher_variable();
    if (is_cleared)
        restore_variables();
    return is_cleared;
}

int launcher_environment_check_singleton(void)
{
    if (unrestored_launcher)
        return error_new(
            MPI_ERR_OTHER,
            "%s started this process, but a wrapper such as env -i removed the "
            "variables that identify its rank; keep them, or set " LAUNCH_TOKEN_VARIABLE
            " to the empty string to run a singleton",
            unrestored_launcher);
    /* The shell of `srun --pty` has the step's task count, but runs its commands only once. The
     * tasks of a nested srun inherit SLURM_PTY_PORT, but have no terminal. */
    if (getenv("SLURM_PTY_PORT") && ipc_stream_is_terminal(STANDARD_INPUT))
        return MPI_SUCCESS;
    for (const char *const *name = launcher_variables + SUPPORTED_LAUNCHER_COUNT; *name; name++) {
        const char *size = getenv(*name);
        if (size && *size && strcmp(size, "1") != 0 && !process_get_ancestry(*name).is_inherited)
            return error_new(MPI_ERR_OTHER,
                             "this process is one of several (%s=%s), but its launcher provides no "
                             "PMI or PMIx; use Tutti's mpiexec, srun --mpi=pmi2 or srun --mpi=pmix",
                             *name, size);
    }
    return MPI_SUCCESS;
}
