/* Helpers for the installed programs that execute other programs. Not thread-safe. */
#pragma once

#include "util/compiler.h"

/* Returns the parent of this executable's directory, for free(); or NULL with errno set. */
char *exec_get_install_prefix(void);

/* `get` returns NULL for an unset variable; `set` copies its arguments. */
struct environment_ops {
    const char *(*get)(void *state, const char *name);
    void (*set)(void *state, const char *name, const char *value);
    void *state;
};

/* Modifies `environment` so that the NULL-terminated `command` loads this installation's libraries
 * instead of another MPI's. Returns NULL on success, or an error message. */
const char *exec_redirect_mpi_libraries(char *const *command,
                                        const struct environment_ops *environment);

/* Whether both paths lead to one existing regular file, through any links. */
bool path_is_same_file(const char *first_path, const char *second_path);

/* Sets a variable for the programs that this one starts or executes. */
void exec_set_variable(const char *name, const char *value);

/* Like execvp(). Returns only on failure, with errno set. */
void exec_replace_process(char *const *arguments);
