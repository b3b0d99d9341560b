#include "os/process/process.h"

#include "os/io/flush.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

int process_get_pid(void) { return getpid(); }

int file_open_for_reading(const char *path) { return open(path, O_RDONLY | O_CLOEXEC); }

/* The state letter of a process, or '?'. */
static char read_state(int pid, int *parent_pid)
{
    char *status = read_whole_file(NULL, "/proc/%d/stat", pid);
    const char *name_end = status ? strrchr(status, ')') : NULL;
    char state = name_end ? name_end[2] : '?';
    *parent_pid = name_end ? (int)strtol(name_end + 3, NULL, 10) : 0;
    free(status);
    return state;
}

bool process_is_alive(int pid) { return !kill(pid, 0) && read_state(pid, &(int){0}) != 'Z'; }

int process_get_parent(int pid)
{
    int parent_pid;
    read_state(pid, &parent_pid);
    return parent_pid;
}

static const char *find_variable(const char *block, size_t size, const char *name)
{
    size_t length = strlen(name);
    for (const char *entry = block; entry < block + size; entry += strlen(entry) + 1)
        if (!strncmp(entry, name, length) && entry[length] == '=')
            return entry + length + 1;
    return NULL;
}

static bool has_name(int pid, const char *expected_name)
{
    char *name = read_whole_file(NULL, "/proc/%d/comm", pid);
    bool is_equal = name && !strcmp(strsep(&(char *){name}, "\n"), expected_name);
    free(name);
    return is_equal;
}

enum slurm_step_kind { NOT_SLURM, SRUN_STEP, BATCH_STEP /* or interactive, or extern */ };

/* The title of slurmstepd ends in "[JOB.STEP]", where STEP is a number only for a step of srun. */
static enum slurm_step_kind get_slurm_step_kind(int pid)
{
    char *title =
        has_name(pid, "slurmstepd") ? read_whole_file(NULL, "/proc/%d/cmdline", pid) : NULL;
    const char *step = title ? strchr(title, '.') : NULL;
    enum slurm_step_kind kind = !step                              ? NOT_SLURM
                                : step[1] >= '0' && step[1] <= '9' ? SRUN_STEP
                                                                   : BATCH_STEP;
    free(title);
    return kind;
}

/* A preloaded profiler loads libmpi into wrappers and the agent too, so with LD_PRELOAD a process
 * counts only while it maps a job's segment. Only executable mappings of libmpi count, since a
 * debugger maps the library to read it. */
static bool is_mpi_process(int pid)
{
    size_t size = 0;
    char *block = read_whole_file(&size, "/proc/%d/environ", pid);
    char *maps = block && !has_name(pid, AGENT_PROCESS_NAME)
                     ? read_whole_file(NULL, "/proc/%d/maps", pid)
                     : NULL;
    bool may_be_rank =
        maps && (!find_variable(block, size, "LD_PRELOAD") || strstr(maps, "/memfd:tutti "));
    bool is_found = false;
    for (char *rest = maps, *line; may_be_rank && !is_found && (line = strsep(&rest, "\n"));)
        is_found = strstr(line, " r-xp ") && strstr(line, "/libmpi_abi.so");
    free(maps);
    free(block);
    return is_found;
}

struct process_ancestry process_get_ancestry(const char *variable)
{
    const char *local_value = getenv(variable);
    for (int ancestor = getppid(); local_value && ancestor > 0;
         ancestor = process_get_parent(ancestor)) {
        size_t size = 0;
        char *block = read_whole_file(&size, "/proc/%d/environ", ancestor);
        const char *ancestor_value = block ? find_variable(block, size, variable) : NULL;
        bool is_same = ancestor_value && !strcmp(ancestor_value, local_value);
        bool is_unset = !ancestor_value;
        free(block);
        /* A rank that has restored a cleared environment did not start with the variable. */
        if ((is_same || is_unset) && is_mpi_process(ancestor))
            return (struct process_ancestry){.is_inherited = true};
        if (!is_same || has_name(ancestor, "hydra_pmi_proxy")) /* which may reuse a PMI_FD value */
            return (struct process_ancestry){.is_inherited =
                                                 get_slurm_step_kind(ancestor) == BATCH_STEP,
                                             .launcher_pid = ancestor > 1 ? ancestor : 0};
    }
    return (struct process_ancestry){0};
}

static struct process_origin inspect_origin(int pid, const char *const *variables)
{
    struct process_origin origin = {0};
    if (has_name(pid, AGENT_PROCESS_NAME)) {
        origin.agent_pid = pid;
    } else if (has_name(pid, "hydra_pmi_proxy")) {
        origin.launcher_name = "Hydra";
    } else if (has_name(pid, "slurmstepd")) {
        origin.launcher_name = get_slurm_step_kind(pid) == SRUN_STEP ? "srun" : NULL;
    } else {
        /* A privileged process must not take variables from another user's. */
        struct stat status;
        char path[32];
        snprintf(path, sizeof path, "/proc/%d", pid);
        bool is_trusted =
            !getauxval(AT_SECURE) && !stat(path, &status) && status.st_uid == geteuid();
        char *block = is_trusted ? read_whole_file(&origin.size, "%s/environ", path) : NULL;
        for (; block && *variables && !origin.environment; variables++)
            origin.environment = find_variable(block, origin.size, *variables) ? block : NULL;
        if (!origin.environment)
            free(block);
    }
    return origin;
}

struct process_origin process_find_origin(const char *const *variables)
{
    for (int pid = getpid(); pid > 0; pid = process_get_parent(pid)) {
        struct process_origin origin = inspect_origin(pid, variables);
        if (!origin.agent_pid && !origin.launcher_name && !origin.environment)
            continue;
        for (int ancestor_pid = getpid(); ancestor_pid > 0 && ancestor_pid != pid;) {
            ancestor_pid = process_get_parent(ancestor_pid);
            if (is_mpi_process(ancestor_pid)) {
                free(origin.environment);
                return (struct process_origin){0};
            }
        }
        return origin;
    }
    return (struct process_origin){0};
}

void process_allow_cma(int ancestor_pid) { prctl(PR_SET_PTRACER, (long)ancestor_pid, 0, 0, 0); }

void process_set_line_buffered(void)
{
    /* Without a new buffer, glibc does not change the mode of a stream that has been used. */
    static char buffer[BUFSIZ];
    struct stat status;
    bool fully_buffered = !__flbf(stdout) && __fbufsize(stdout) != 1;
    if (fully_buffered && !fstat(STDOUT_FILENO, &status) && S_ISFIFO(status.st_mode))
        setvbuf(stdout, buffer, _IOLBF, sizeof buffer);
}

int process_clamp_exit_status(int code) { return code && !(code & 0xff) ? 1 : code & 0xff; }

void process_exit_immediately(int status)
{
    flush_c_streams();
    _exit(status);
}

char **process_get_environment(void)
{
    static char *empty_environment[] = {NULL};
    return environ ? environ : empty_environment;
}

char *process_get_arguments(size_t *size) { return read_whole_file(size, "/proc/self/cmdline"); }
char *process_get_directory(void) { return get_current_dir_name(); }
char *process_get_executable(void) { return realpath("/proc/self/exe", NULL); }

void random_fill(void *bytes, size_t size)
{
    if (getentropy(bytes, size)) {
        perror("tutti: getentropy failed");
        _Exit(EXIT_FAILURE);
    }
}

void host_get_name(char name[HOST_NAME_SIZE]) { gethostname(name, HOST_NAME_SIZE); }
