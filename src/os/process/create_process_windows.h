/* Wrappers around CreateProcess(), shared by mpiexec and the library. */
#pragma once

#include "os/process/subprocess.h"
#include "os/win32_windows.h"

/* Windows has no signals. These represent console events and launcher actions; the code of a fatal
 * exception is also treated as a signal. */
enum {
    SIGNAL_CONSOLE_CLOSED = 1,
    SIGNAL_CONTROL_C = 2,
    SIGNAL_KILL = 9,
    SIGNAL_BROKEN_PIPE = 13,
    SIGNAL_CONTROL_BREAK = 21
};

/* Starts a process, in `job` unless that is NULL, that inherits only its standard handles and
 * `extra_fd`. Returns like subprocess_start(), and sets `*process_handle`, for CloseHandle(). */
int win32_start_process(const struct subprocess_spec *spec, int extra_fd, HANDLE job,
                        HANDLE *process_handle);

/* The next three return memory that the caller frees, or NULL with errno set. */
char *win32_find_executable(const struct subprocess_spec *spec);

/* `program`, or cmd.exe for a batch file, parses the command line back into `arguments`. */
wchar_t *win32_build_command_line(const char *program, char *const *arguments);
wchar_t *win32_build_environment_block(char *const *environment);

bool win32_is_batch_file(const char *path);
