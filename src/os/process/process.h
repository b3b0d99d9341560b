/* Queries and settings for this process, its ancestors and its host. */
#pragma once

#include "util/compiler.h"

int process_get_pid(void);

/* Returns false once the process has exited, even if it has not been reaped. */
bool process_is_alive(int pid);

/* Returns 0 if unknown. */
int process_get_parent(int pid);

/* Describes the ancestors that share this process's value of a launcher's environment variable. */
struct process_ancestry {
    /* The value does not identify this process: an ancestor is the rank, or sbatch copied the
     * value from the process that submitted the batch job. */
    bool is_inherited;
    int launcher_pid; /* the first ancestor without that value, or 0 */
};

struct process_ancestry process_get_ancestry(const char *variable);

#define AGENT_PROCESS_NAME "tutti-agent"

/* The nearest of this process and its ancestors that is a launcher or was started with one of the
 * NULL-terminated `variables`. All zeros if there is none, or if an ancestor up to it has this
 * library loaded, which makes this process a rank's child. */
struct process_origin {
    int agent_pid;             /* if it is an agent of mpiexec */
    const char *launcher_name; /* if it is another launcher */
    char *environment;         /* otherwise, `size` bytes of "NAME=value" strings, for free() */
    size_t size;
};

struct process_origin process_find_origin(const char *const *variables);

/* Allows CMA to this process by the descendants of `ancestor_pid`, which Yama forbids by default. 0
 * revokes the permission. */
void process_allow_cma(int ancestor_pid);

/* Makes stdout line-buffered if it is a pipe. */
void process_set_line_buffered(void);

/* Maps `code` to an exit status that the platform can report; nonzero stays nonzero. */
int process_clamp_exit_status(int code);

/* Flushes the C streams and ends this process. No exit handler or destructor runs. */
_Noreturn void process_exit_immediately(int status);

/* Returns a NULL-terminated array of "NAME=value" strings. */
char **process_get_environment(void);

/* Each returns memory that the caller frees, or NULL. The arguments are `*size` bytes of
 * NUL-terminated strings. The executable's path uses '/' on every platform. */
char *process_get_arguments(size_t *size);
char *process_get_directory(void);
char *process_get_executable(void);

/* Returns NUL-terminated content for free(), or NULL with errno set. `size` may be NULL. */
enum { MAX_WHOLE_FILE_SIZE = 64 * MiB };
PRINTF_LIKE(2) char *read_whole_file(size_t *size, const char *path_format, ...);

/* Platform part of read_whole_file(). Returns a descriptor for read() and close(), or -1. */
int file_open_for_reading(const char *path);

/* Fills `bytes` with cryptographically secure random data. */
void random_fill(void *bytes, size_t size);

enum { HOST_NAME_SIZE = 256 };
void host_get_name(char name[HOST_NAME_SIZE]);
