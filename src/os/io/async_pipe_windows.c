#include "os/io/async_pipe_windows.h"

#include "os/io/ipc_stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct async_pipe **table;
static int table_size;

static int get_table_index(int fd) { return fd <= STANDARD_ERROR ? fd : fd / 4 + 2; }

struct async_pipe *async_pipe_find(int fd)
{
    return fd >= 0 && get_table_index(fd) < table_size ? table[get_table_index(fd)] : NULL;
}

HANDLE async_pipe_get_completion_port(void)
{
    static HANDLE port;
    if (!port)
        port = CreateIoCompletionPort(INVALID_HANDLE_VALUE, NULL, 0, 1);
    return port;
}

static void set_table_entry(int fd, struct async_pipe *entry)
{
    ARRAY_RESERVE(table, table_size, get_table_index(fd) + 1);
    table[get_table_index(fd)] = entry;
}

struct async_pipe *async_pipe_add(int fd)
{
    struct async_pipe *entry = allocate(1, sizeof *entry);
    *entry = (struct async_pipe){.fd = fd, .handle = win32_fd_to_handle(fd)};
    set_table_entry(fd, entry);
    return entry;
}

bool async_pipe_attach(struct async_pipe *owner, int pipe)
{
    owner->handle = win32_fd_to_handle(pipe);
    set_table_entry(pipe, owner);
    HANDLE port = async_pipe_get_completion_port();
    return win32_check(CreateIoCompletionPort(owner->handle, port, pipe, 0));
}

/* The acquire pairs with the release by the kernel or the pool thread that completes the I/O. */
static bool is_io_pending(const struct overlapped_io *io)
{
    return io->is_started &&
           __atomic_load_n(&io->overlapped.Internal, __ATOMIC_ACQUIRE) == STATUS_PENDING;
}

bool async_pipe_is_readable(struct async_pipe *stream)
{
    struct overlapped_io *read_io = &stream->read_io;
    if (read_io->is_started)
        return !(read_io->is_started = is_io_pending(read_io));
    read_io->overlapped = (OVERLAPPED){0};
    bool is_done = stream->name ? ConnectNamedPipe(stream->handle, &read_io->overlapped)
                                : ReadFile(stream->handle, stream, 0, NULL, &read_io->overlapped);
    read_io->is_started = !is_done && GetLastError() == ERROR_IO_PENDING;
    return !read_io->is_started;
}

bool async_pipe_is_writable(const struct async_pipe *stream)
{
    return !is_io_pending(&stream->write_io);
}

/* stdout and stderr support only blocking writes, so a thread-pool thread performs them. */
static void CALLBACK write_and_post_completion(PTP_CALLBACK_INSTANCE instance, void *argument)
{
    struct async_pipe *stream = argument;
    int key = stream->fd;
    DWORD written_bytes = 0;
    CallbackMayRunLong(instance);
    if (!WriteFile(stream->handle, stream->outgoing, stream->outgoing_size, &written_bytes, NULL))
        stream->error = GetLastError();
    stream->write_io.overlapped.InternalHigh = written_bytes;
    __atomic_store_n(&stream->write_io.overlapped.Internal, 0, __ATOMIC_RELEASE);
    PostQueuedCompletionStatus(async_pipe_get_completion_port(), 0, key, NULL);
}

static bool start_write(struct async_pipe *stream, const void *bytes, size_t size)
{
    stream->outgoing_size = (DWORD)min64((int64_t)size, 64 * KiB);
    stream->outgoing = memcpy(allocate(stream->outgoing_size, 1), bytes, stream->outgoing_size);
    bool is_shared = stream->fd == STANDARD_OUTPUT || stream->fd == STANDARD_ERROR;
    OVERLAPPED *overlapped = &stream->write_io.overlapped;
    *overlapped = (OVERLAPPED){.Internal = STATUS_PENDING};
    stream->write_io.is_started =
        win32_check(is_shared ? TrySubmitThreadpoolCallback(write_and_post_completion, stream, NULL)
                              : WriteFile(stream->handle, stream->outgoing, stream->outgoing_size,
                                          NULL, overlapped) ||
                                    GetLastError() == ERROR_IO_PENDING);
    return stream->write_io.is_started;
}

/* Reports bytes as written only after completion, because closing the pipe cancels a write. */
int64_t async_pipe_write(struct async_pipe *stream, const void *bytes, size_t size)
{
    struct overlapped_io *write_io = &stream->write_io;
    DWORD written_bytes = 0;
    if (write_io->is_started || start_write(stream, bytes, size)) {
        if (is_io_pending(write_io))
            return IPC_STREAM_WOULD_BLOCK;
        if (!GetOverlappedResult(stream->handle, &write_io->overlapped, &written_bytes, false))
            stream->error = GetLastError();
        errno = win32_error_to_errno(stream->error);
    }
    write_io->is_started = false;
    free(stream->outgoing);
    stream->outgoing = NULL;
    return written_bytes && !stream->error ? (int64_t)written_bytes : IPC_STREAM_CLOSED;
}

/* The kernel references an OVERLAPPED until cancellation completes, so freeing is deferred. */
void async_pipe_remove(struct async_pipe *stream)
{
    static struct async_pipe *closed;
    CancelIoEx(stream->handle, NULL);
    if (stream->name) {
        table[get_table_index(win32_handle_to_fd(stream->handle))] = NULL;
        CloseHandle(stream->handle);
    }
    table[get_table_index(stream->fd)] = NULL;
    stream->next_closed = closed;
    closed = stream;
    for (struct async_pipe **link = &closed; (stream = *link);) {
        if (is_io_pending(&stream->read_io) || is_io_pending(&stream->write_io)) {
            link = &stream->next_closed;
            continue;
        }
        *link = stream->next_closed;
        free(stream->name);
        free(stream->outgoing);
        free(stream);
    }
}
