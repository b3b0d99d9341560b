/* Queries about the calling process and its installation, and a hook that runs last at exit. */
#pragma once

#include "util/compiler.h"

/* True only if the calling thread is the process's only one. */
bool self_is_single_threaded(void);

/* Stores the CPU architecture name, such as x86_64. */
void self_get_architecture(char *string, size_t capacity);

/* Returns an id that is equal for processes with the same user, kernel and namespaces, which can
 * open each other's fds and connect to each other's local sockets. Returns 0 if unknown. */
uint64_t self_get_namespace_id(void);

/* Stores the path of `file`, such as "bin/mpiexec", in this library's installation. */
void self_get_installed_path(const char *file, char *path, size_t capacity);

/* Starts a program that calls subprocess_detach_from_parent() first. It inherits only stdout and
 * stderr; its stdin is a bidirectional connection to the returned fd. Returns -1 and sets errno on
 * failure. */
int self_start_server(char *const *arguments);

/* As ipc_stream_connect, but fails unless the listener belongs to `pid`. */
int self_connect_to_process(const char *name, int pid);

/* Sets a variable of this process's environment, unless it is set. */
void self_set_default_variable(const char *name, const char *value);

/* Has a child read this process's memory, and sets errno if that fails. Not thread-safe. */
bool self_probe_cma(void);

/* Registers `function` to run at process exit, after all atexit handlers and library destructors.
 * It receives the exit status, or 0 if the platform does not provide it. A later call replaces the
 * handler. */
void self_set_final_exit_handler(void (*function)(int status));

/* Without this call, the handler may receive 0 instead of the real status. Not thread-safe. */
void self_enable_exit_status(void);
