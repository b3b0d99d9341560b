/* Starting, signaling and reaping child processes, for the programs. Not thread-safe. */
#pragma once

#include "os/topology/cpu_topology.h"

/* Makes this process the subreaper of its descendants and raises its open-file limit. Subprocesses
 * get the original limit, process group and signal mask. */
void subprocess_init(void);

/* Continues in a forked process where necessary, so that the parent can reap its child at once. */
void subprocess_detach_from_parent(void);

/* Starts a second instance of this program that signals sent to this one's name or process group do
 * not reach. It inherits the standard fds and `fd` under the same numbers. Where fork() exists,
 * this returns 0 in the child; elsewhere the child enters main() with `arguments`. Returns the pid,
 * or a negative value with errno set. */
int subprocess_start_daemon(char **arguments, int fd);

enum subprocess_role {
    SUBPROCESS_RANK,
    SUBPROCESS_REMOTE_SHELL, /* may prompt for a password; ignores terminal signals */
    SUBPROCESS_DETACHED      /* in a process group of its own */
};

struct subprocess_spec {
    char **arguments, **environment; /* this PATH locates the executable */
    const char *directory;           /* or NULL */
    int stdio_fds[3];                /* NO_FD means the null device */
    const struct cpu_set *cpus;      /* or NULL */
    enum subprocess_role role;
};

/* Returns the pid of a child that dies with this process, or one of these with errno set. */
enum { SUBPROCESS_EXEC_FAILED = -1, SUBPROCESS_CHDIR_FAILED = -2, SUBPROCESS_NO_RESOURCES = -3 };
int subprocess_start(const struct subprocess_spec *spec);

struct subprocess_exit {
    int pid;
    int status, signal; /* one of them is 0; any kind of crash counts as a signal */
};

/* Reaps one exited child without blocking. Returns false if there is none. */
bool subprocess_reap(struct subprocess_exit *exit_info);

/* Returns whether and how a descendant has exited or has SIGKILL pending, without reaping it. */
bool subprocess_poll_exit(int pid, struct subprocess_exit *exit_info);

/* Continues a descendant that a signal has stopped. */
void subprocess_resume(int pid);

bool subprocess_wait(int pid); /* returns whether it succeeded */
bool subprocess_has_children(void);

/* Runs a program with `stderr_fd` as its stderr, and stores the start of its stdout in `output`.
 * Returns true if it exited with status 0. Does not require subprocess_init(). */
bool subprocess_capture_output(char **arguments, int stderr_fd, char *output, size_t size);

/* Kills and reaps all descendants, except children that existed before subprocess_init(). */
void subprocess_kill_all(void (*on_timeout)(int pid));

enum signal_class { SIGNAL_TERMINATES, SIGNAL_SUSPENDS, SIGNAL_RESUMES, SIGNAL_NOTIFIES };
enum signal_class signal_classify(int signal);

/* Such as "SIGSEGV (Segmentation fault)". Valid until the next call. */
const char *signal_describe(int signal);

/* Returns the exit status that a shell reports for a process killed by `signal`. */
int signal_get_exit_status(int signal);

extern const int signal_terminate, signal_kill, signal_broken_pipe;
void signal_send(int pid, int signal);

/* Raises `signal` with its default action, so that the parent shell sees the cause. */
void signal_raise_default(int signal);
