#include "os/process/subprocess.h"
#include "os/io/ipc_stream.h"
#include "os/process/process.h"

bool subprocess_capture_output(char **arguments, int stderr_fd, char *output, size_t size)
{
    int fds[2];
    *output = '\0';
    if (!ipc_stream_create_pipe(fds))
        return false;
    int pid = subprocess_start(&(struct subprocess_spec){.arguments = arguments,
                                                         .environment = process_get_environment(),
                                                         .stdio_fds = {NO_FD, fds[1], stderr_fd},
                                                         .role = SUBPROCESS_DETACHED});
    ipc_stream_close(fds[1]);
    for (int64_t length; size > 1 && (length = ipc_stream_read(fds[0], output, size - 1)) > 0;)
        output += length, size -= (size_t)length;
    *output = '\0';
    ipc_stream_close(fds[0]);
    return pid > 0 && subprocess_wait(pid);
}
