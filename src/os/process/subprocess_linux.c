#include "os/process/subprocess.h"

#include "os/io/ipc_stream.h"
#include "os/process/process.h"
#include "os/process/process_info.h"
#include "os/thread/clock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

const int signal_terminate = SIGTERM, signal_kill = SIGKILL, signal_broken_pipe = SIGPIPE;

static struct {
    struct rlimit file_limit;
    sigset_t signal_mask;
    int process_group;
    int children[64], child_count; /* inherited from a shell, as with `> >(tee log)` */
} inherited;

/* Lists at most `capacity` children of `parent_pid` that this process did not inherit. */
static int list_children(int parent_pid, int *children, int capacity)
{
    DIR *proc_directory = subprocess_has_children() ? opendir("/proc") : NULL;
    if (!proc_directory)
        return 0;
    int count = 0;
    for (struct dirent *entry; count < capacity && (entry = readdir(proc_directory));) {
        int pid = (int)strtol(entry->d_name, NULL, 10);
        bool is_own_child = pid > 0 && process_get_parent(pid) == parent_pid;
        for (int i = 0; i < inherited.child_count; i++)
            is_own_child &= pid != inherited.children[i];
        if (is_own_child)
            children[count++] = pid;
    }
    closedir(proc_directory);
    return count;
}

void subprocess_init(void)
{
    getrlimit(RLIMIT_NOFILE, &inherited.file_limit);
    setrlimit(RLIMIT_NOFILE,
              &(struct rlimit){inherited.file_limit.rlim_max, inherited.file_limit.rlim_max});
    sigprocmask(SIG_BLOCK, NULL, &inherited.signal_mask);
    inherited.process_group = getpgrp();
    inherited.child_count =
        list_children(getpid(), inherited.children, ARRAY_LENGTH(inherited.children));
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void subprocess_detach_from_parent(void)
{
    if (fork() != 0)
        _exit(EXIT_SUCCESS);
}

int subprocess_start_daemon(char **arguments, int fd)
{
    (void)arguments, (void)fd;
    int pid = fork();
    if (pid == 0) {
        inherited.child_count = 0;
        setpgid(0, 0);
        prctl(PR_SET_NAME, AGENT_PROCESS_NAME);
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    }
    return pid;
}

/* Runs in the vfork() child, in the parent's address space. Returns only the cause of a failure. */
static int exec_child(const struct subprocess_spec *spec, int parent_pid)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent_pid)
        return SUBPROCESS_NO_RESOURCES;
    setpgid(0, spec->role == SUBPROCESS_DETACHED ? 0 : inherited.process_group);
    static const int ignored[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
    for (size_t i = 0; spec->role == SUBPROCESS_REMOTE_SHELL && i < ARRAY_LENGTH(ignored); i++)
        signal(ignored[i], SIG_IGN);
    for (int target_fd = STANDARD_INPUT; target_fd <= STANDARD_ERROR; target_fd++) {
        int fd = spec->stdio_fds[target_fd];
        if (fd == NO_FD)
            fd = open("/dev/null", O_RDWR | O_CLOEXEC);
        if (fd < 0 || dup2(fd, target_fd) < 0)
            return SUBPROCESS_NO_RESOURCES;
    }
    if (spec->directory && chdir(spec->directory))
        return SUBPROCESS_CHDIR_FAILED;
    if (spec->cpus)
        sched_setaffinity(0, sizeof *spec->cpus, (const cpu_set_t *)spec->cpus);
    if (inherited.file_limit.rlim_max)
        setrlimit(RLIMIT_NOFILE, &inherited.file_limit);
    sigprocmask(SIG_SETMASK, &inherited.signal_mask, NULL);
    environ = spec->environment;
    execvp(spec->arguments[0], spec->arguments);
    if (errno == ENOENT && spec->role == SUBPROCESS_RANK) /* allow `mpiexec a.out` without ./ */
        execv(spec->arguments[0], spec->arguments);
    return SUBPROCESS_EXEC_FAILED;
}

int subprocess_start(const struct subprocess_spec *spec)
{
    static volatile int failure, saved_errno;
    char **environment = environ;
    int parent_pid = getpid();
    failure = 0;
    /* posix_spawn can set neither a parent-death signal nor processors, and fork is slower.
     * NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    int pid = vfork();
    if (pid == 0) {
        failure = exec_child(spec, parent_pid);
        saved_errno = errno;
        _exit(EXIT_FAILURE);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    environ = environment;
    if (pid < 0)
        return SUBPROCESS_NO_RESOURCES;
    if (!failure)
        return pid;
    subprocess_wait(pid);
    errno = saved_errno;
    return failure;
}

static struct subprocess_exit decode_status(int pid, int status)
{
    return (struct subprocess_exit){pid, WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                                    WIFSIGNALED(status) ? WTERMSIG(status) : 0};
}

bool subprocess_reap(struct subprocess_exit *exit_info)
{
    int status = 0, pid = waitpid(-1, &status, WNOHANG);
    *exit_info = decode_status(pid, status);
    return pid > 0;
}

static bool has_sigkill(const char *status, const char *label)
{
    const char *mask = strstr(status, label);
    return mask && strtoull(mask + strlen(label), NULL, 16) & 1U << (SIGKILL - 1);
}

bool subprocess_poll_exit(int pid, struct subprocess_exit *exit_info)
{
    char *text = read_whole_file(NULL, "/proc/%d/status", pid);
    bool is_zombie = text && strstr(text, "\nState:\tZ") && strstr(text, "\nThreads:\t1\n");
    bool is_killed = text && (has_sigkill(text, "\nSigPnd:") || has_sigkill(text, "\nShdPnd:"));
    free(text);
    text = is_zombie ? read_whole_file(NULL, "/proc/%d/stat", pid) : NULL;
    const char *exit_code = text ? strrchr(text, ' ') : NULL; /* the last field */
    *exit_info = decode_status(pid, exit_code ? (int)strtol(exit_code, NULL, 10) : SIGKILL);
    free(text);
    return is_zombie || is_killed;
}

void subprocess_resume(int pid)
{
    if (pid > 0 && process_get_info(pid).is_stopped)
        kill(pid, SIGCONT);
}

bool subprocess_wait(int pid)
{
    int status;
    return waitpid(pid, &status, 0) == pid && status == 0;
}

bool subprocess_has_children(void)
{
    siginfo_t ignored;
    return !waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT);
}

/* Reaps the killed `children`, and leaves in the array those that have neither ended nor used
 * the processor for a timeout. Returns their count. Freeing much memory takes long, but is
 * progress. */
static int reap_with_timeout(int *children, int count)
{
    enum { REAP_TIMEOUT = 2 * SECOND, MAX_SLEEP_US = 20000 };
    int64_t progress_time = clock_now_ns(), previous_cpu_time = 0;
    for (int sleep_us = 50; count && clock_now_ns() - progress_time < REAP_TIMEOUT;) {
        usleep((useconds_t)sleep_us);
        sleep_us = (int)min64(2 * (int64_t)sleep_us, MAX_SLEEP_US);
        int remaining_count = 0;
        int64_t cpu_time = 0;
        for (int i = 0; i < count; i++)
            if (!waitpid(children[i], NULL, WNOHANG)) {
                cpu_time += process_get_cpu_time_ns(children[i]);
                children[remaining_count++] = children[i];
            }
        if (cpu_time != previous_cpu_time)
            progress_time = clock_now_ns();
        previous_cpu_time = cpu_time;
        count = remaining_count;
    }
    return count;
}

/* A process that cannot exit keeps its children, so they do not become ours. */
static void kill_descendants(int parent_pid)
{
    int children[256], count = list_children(parent_pid, children, ARRAY_LENGTH(children));
    for (int i = 0; i < count; i++) {
        kill_descendants(children[i]);
        kill(children[i], SIGKILL);
    }
}

void subprocess_kill_all(void (*on_timeout)(int pid))
{
    int children[4096], killed_count, remaining_count;
    do { /* As each level of descendants dies, the next is reparented to this process. */
        int count = list_children(getpid(), children, ARRAY_LENGTH(children));
        killed_count = 0;
        for (int i = 0; i < count; i++)
            if (!kill(children[i], SIGKILL))
                children[killed_count++] = children[i];
        remaining_count = reap_with_timeout(children, killed_count);
    } while (remaining_count < killed_count);
    for (int i = 0; i < remaining_count; i++) {
        kill_descendants(children[i]);
        if (on_timeout)
            on_timeout(children[i]);
    }
}

enum signal_class signal_classify(int signal)
{
    if (signal == SIGUSR1 || signal == SIGUSR2)
        return SIGNAL_NOTIFIES;
    if (signal == SIGCONT)
        return SIGNAL_RESUMES;
    return signal == SIGTSTP ? SIGNAL_SUSPENDS : SIGNAL_TERMINATES;
}

const char *signal_describe(int signal)
{
    static char output[96];
    const char *name = sigabbrev_np(signal);
    if (name)
        snprintf(output, sizeof output, "SIG%s (%s)", name, sigdescr_np(signal));
    else
        snprintf(output, sizeof output, "signal %d", signal);
    return output;
}

int signal_get_exit_status(int signal) { return 128 + signal; }

void signal_send(int pid, int signal)
{
    if (pid > 0)
        kill(pid, signal);
}

void signal_raise_default(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    raise(signal);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
}
