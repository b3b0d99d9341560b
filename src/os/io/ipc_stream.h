/* Byte streams within one host: pipes, pseudoterminals and local sockets (named pipes on Windows).
 * Descriptors created here are close-on-exec. On failure, functions return NO_FD or false and set
 * errno. */
#pragma once

#include "util/compiler.h"

#include <stdio.h>

enum { NO_FD = -1, STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR };

/* Returned by ipc_stream_read() and ipc_stream_write() instead of a byte count. */
enum { IPC_STREAM_CLOSED = -1, IPC_STREAM_WOULD_BLOCK = 0 };

/* fds[0] reads what fds[1] writes. A pair is bidirectional; a pty is in raw mode. fds[1] of a pipe
 * or pty can serve as another program's output. */
bool ipc_stream_create_pipe(int fds[2]);
bool ipc_stream_create_pair(int fds[2]);
bool ipc_stream_create_pty(int fds[2]);

/* Local sockets use abstract names, with no file system entry. The listener is nonblocking. */
int ipc_stream_listen(const char *name);
int ipc_stream_connect(const char *name);

/* Accepts the next connection from this user, dropping any other, and sets `*pid`. */
int ipc_stream_accept(int listener, int *pid);

/* Returns true if the inherited `fd` is a socket, and if so marks it close-on-exec. */
bool ipc_stream_adopt_socket(int fd);

void ipc_stream_set_nonblocking(int fd);
void ipc_stream_close(int fd);

int64_t ipc_stream_read(int fd, void *bytes, size_t size);

/* After IPC_STREAM_WOULD_BLOCK, the next write must start with the same bytes.
 * ipc_stream_write_stdio() never blocks; it is for stdout and stderr, which must stay in blocking
 * mode for other processes. */
int64_t ipc_stream_write(int fd, const void *bytes, size_t size);
int64_t ipc_stream_write_stdio(int fd, const void *bytes, size_t size);

bool ipc_stream_is_readable(int fd); /* a read would not block */
void ipc_stream_wait_readable(int fd);

/* ipc_stream_wait_any() blocks until one local stream, or any of several TCP sockets, is ready.
 * Entries may be NO_FD. */
struct poll_entry {
    int fd;
    bool poll_writable; /* in addition to readable */
};

enum { MAX_POLL_ENTRIES = 32 };
void ipc_stream_wait_any(const struct poll_entry *entries, int count, int timeout_ms);

/* If `fd` is a pipe, waits briefly for its reader to empty it. */
void ipc_stream_wait_drained(int fd);

/* For sockets: transfer all `size` bytes, blocking if necessary, without raising SIGPIPE. Up to
 * MAX_PASSED_FDS segment fds can be passed to a client with the data; unused entries are NO_FD and
 * come last. `fds` must be NULL on both sides or on neither. */
enum { MAX_PASSED_FDS = 2 };
bool ipc_stream_send_all(int fd, const void *bytes, size_t size, const int *fds);
bool ipc_stream_receive_all(int fd, void *bytes, size_t size, int *fds);

bool ipc_stream_is_terminal(int fd);
bool ipc_stream_is_background_terminal(int fd); /* a read raises SIGTTIN */
bool ipc_stream_is_same_file(int first, int second);

/* Opens the null device on each closed standard fd, so that no other file gets its number. */
void ipc_stream_ensure_stdio(void);

/* Creates or truncates a binary file that child processes do not inherit; NULL on failure. */
FILE *stdio_create_file(const char *path);
