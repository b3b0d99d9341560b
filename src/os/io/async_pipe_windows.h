/* Emulates nonblocking pipes with overlapped I/O, for the IPC streams and the event loop. Windows
 * reports completion, not readiness, so a zero-byte read stands for readability, and a pipe is
 * writable unless a write is pending. For single-threaded programs only. */
#pragma once

#include "os/win32_windows.h"

struct overlapped_io {
    OVERLAPPED overlapped;
    bool is_started;
};

struct async_pipe {
    int fd;
    HANDLE handle; /* for a listener, the next client's pipe instance */
    wchar_t *name; /* of a listener */
    struct overlapped_io read_io, write_io;
    char *outgoing; /* a copy of what is being written */
    DWORD outgoing_size, error;
    struct fd_watcher *watcher;
    struct async_pipe *next_closed;
};

/* Returns NULL for a blocking fd. */
struct async_pipe *async_pipe_find(int fd);

/* Returns the port that receives a packet, keyed by fd, for each completed transfer. */
HANDLE async_pipe_get_completion_port(void);

/* Completion keys that no fd can have. A signal packet carries the signal as its byte count. */
enum { KEY_CHILD = 5, KEY_SIGNAL };

/* If these return false, a completion packet arrives when the pipe becomes ready. */
bool async_pipe_is_readable(struct async_pipe *stream);
bool async_pipe_is_writable(const struct async_pipe *stream);

/* For ipc_stream_windows.c. async_pipe_attach() routes the packets of `pipe` to `owner` until
 * `pipe` is added itself. */
struct async_pipe *async_pipe_add(int fd);
bool async_pipe_attach(struct async_pipe *owner, int pipe);
int64_t async_pipe_write(struct async_pipe *stream, const void *bytes, size_t size);
void async_pipe_remove(struct async_pipe *stream);
