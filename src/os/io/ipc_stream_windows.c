/* IPC streams on Windows are named pipes, except for the standard handles. */
#include "os/io/ipc_stream.h"

#include "os/io/async_pipe_windows.h"
#include "os/process/process.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAME_SIZE = 128, BUFFER_SIZE = 64 * KiB };

static wchar_t *format_pipe_path(wchar_t path[NAME_SIZE], const char *name)
{
    swprintf(path, NAME_SIZE, L"\\\\.\\pipe\\%hs", name);
    return path;
}

/* Creates a pipe instance that only this user can open, and only from this host. */
static int create_instance(const wchar_t *path, DWORD mode)
{
    union {
        TOKEN_USER token;
        ACL list;
        char storage[sizeof(TOKEN_USER) + sizeof(ACCESS_ALLOWED_ACE) + SECURITY_MAX_SID_SIZE];
    } user, access;
    SECURITY_DESCRIPTOR descriptor;
    DWORD size;
    bool has_descriptor =
        GetTokenInformation(GetCurrentProcessToken(), TokenUser, &user, sizeof user, &size) &&
        InitializeAcl(&access.list, sizeof access, ACL_REVISION) &&
        AddAccessAllowedAce(&access.list, ACL_REVISION, FILE_ALL_ACCESS, user.token.User.Sid) &&
        InitializeSecurityDescriptor(&descriptor, SECURITY_DESCRIPTOR_REVISION) &&
        SetSecurityDescriptorDacl(&descriptor, true, &access.list, false);
    SECURITY_ATTRIBUTES security = {sizeof security, &descriptor, false};
    HANDLE pipe = INVALID_HANDLE_VALUE;
    if (has_descriptor)
        pipe = CreateNamedPipeW(path, mode | FILE_FLAG_OVERLAPPED, PIPE_REJECT_REMOTE_CLIENTS,
                                PIPE_UNLIMITED_INSTANCES, BUFFER_SIZE, BUFFER_SIZE, 0, &security);
    win32_check(pipe != INVALID_HANDLE_VALUE);
    return win32_handle_to_fd(pipe);
}

/* SECURITY_IDENTIFICATION prevents the pipe's server from impersonating this user. */
static int open_client(const wchar_t *path, DWORD access, DWORD flags)
{
    HANDLE pipe;
    do
        pipe = CreateFileW(path, access, 0, NULL, OPEN_EXISTING,
                           flags | SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION, NULL);
    while (pipe == INVALID_HANDLE_VALUE && GetLastError() == ERROR_PIPE_BUSY &&
           WaitNamedPipeW(path, NMPWAIT_WAIT_FOREVER));
    win32_check(pipe != INVALID_HANDLE_VALUE);
    return win32_handle_to_fd(pipe);
}

static bool create_pipe_pair(int fds[2], DWORD mode, DWORD access, DWORD flags)
{
    uint64_t id;
    char name[32];
    wchar_t path[NAME_SIZE];
    random_fill(&id, sizeof id);
    snprintf(name, sizeof name, "tutti-%" PRIx64, id);
    fds[0] = create_instance(format_pipe_path(path, name), mode | FILE_FLAG_FIRST_PIPE_INSTANCE);
    fds[1] = fds[0] == NO_FD ? NO_FD : open_client(path, access, flags);
    if (fds[1] == NO_FD)
        ipc_stream_close(fds[0]);
    return fds[1] != NO_FD;
}

/* Programs cannot use an overlapped handle as their output. */
bool ipc_stream_create_pipe(int fds[2])
{
    return create_pipe_pair(fds, PIPE_ACCESS_INBOUND, GENERIC_WRITE | FILE_READ_ATTRIBUTES, 0);
}

bool ipc_stream_create_pair(int fds[2])
{
    return create_pipe_pair(fds, PIPE_ACCESS_DUPLEX, GENERIC_READ | GENERIC_WRITE,
                            FILE_FLAG_OVERLAPPED);
}

/* A pseudoconsole would redraw the text, not pass it on. */
bool ipc_stream_create_pty(int fds[2])
{
    fds[0] = fds[1] = NO_FD;
    errno = ENOTSUP;
    return false;
}

/* Each client consumes a pipe instance, so the listener's fd is an event handle. The event has the
 * same name for exclusivity, because Wine lets a second listener create the pipe. */
int ipc_stream_listen(const char *name)
{
    int id = win32_handle_to_fd(CreateEventA(NULL, false, false, name));
    bool is_new = id != NO_FD && GetLastError() != ERROR_ALREADY_EXISTS;
    wchar_t path[NAME_SIZE];
    errno = EACCES;
    const DWORD mode = PIPE_ACCESS_DUPLEX | FILE_FLAG_FIRST_PIPE_INSTANCE;
    int first = is_new ? create_instance(format_pipe_path(path, name), mode) : NO_FD;
    struct async_pipe *listener = first == NO_FD ? NULL : async_pipe_add(id);
    if (listener && async_pipe_attach(listener, first) && (listener->name = _wcsdup(path)))
        return id;
    int saved_errno = errno == EACCES ? EADDRINUSE : errno;
    ipc_stream_close(id);
    if (first != NO_FD)
        CloseHandle(win32_fd_to_handle(first));
    errno = saved_errno;
    return NO_FD;
}

int ipc_stream_connect(const char *name)
{
    return open_client(format_pipe_path((wchar_t[NAME_SIZE]){0}, name),
                       GENERIC_READ | GENERIC_WRITE, FILE_FLAG_OVERLAPPED);
}

int ipc_stream_accept(int id, int *pid)
{
    struct async_pipe *listener = async_pipe_find(id);
    errno = EAGAIN;
    if (!async_pipe_is_readable(listener))
        return NO_FD;
    int fd = win32_handle_to_fd(listener->handle);
    int next = create_instance(listener->name, PIPE_ACCESS_DUPLEX);
    if (next == NO_FD)
        return NO_FD;
    ULONG client_pid = 0;
    GetNamedPipeClientProcessId(listener->handle, &client_pid);
    *pid = (int)client_pid;
    return async_pipe_attach(listener, next) && async_pipe_add(fd) ? fd : NO_FD;
}

/* No Windows launcher passes a socket to its ranks. */
bool ipc_stream_adopt_socket(int fd)
{
    (void)fd;
    return false;
}

void ipc_stream_set_nonblocking(int fd)
{
    if (!async_pipe_find(fd))
        async_pipe_attach(async_pipe_add(fd), fd);
}

void ipc_stream_close(int fd)
{
    if (async_pipe_find(fd))
        async_pipe_remove(async_pipe_find(fd));
    if (fd != NO_FD)
        CloseHandle(win32_fd_to_handle(fd));
}

/* Transfers up to `size` bytes within `timeout_ms`. Returns like ipc_stream_read(). */
static int64_t transfer_with_timeout(int fd, bool is_write, void *bytes, size_t size,
                                     DWORD timeout_ms)
{
    HANDLE pipe = win32_fd_to_handle(fd), event = CreateEventW(NULL, true, false, NULL);
    if (!win32_check(event))
        return IPC_STREAM_CLOSED;
    OVERLAPPED overlapped = {.hEvent = (HANDLE)((uintptr_t)event | 1)}; /* posts no packet */
    DWORD max_bytes = (DWORD)min64((int64_t)size, MiB), length = 0;
    bool is_done = is_write ? WriteFile(pipe, bytes, max_bytes, &length, &overlapped)
                            : ReadFile(pipe, bytes, max_bytes, &length, &overlapped);
    if (!is_done && GetLastError() == ERROR_IO_PENDING) {
        if (WaitForSingleObject(event, timeout_ms) != WAIT_OBJECT_0) {
            CancelIoEx(pipe, &overlapped);
            WaitForSingleObject(event, INFINITE);
        }
        is_done = GetOverlappedResult(pipe, &overlapped, &length, false);
    }
    win32_check(is_done);
    CloseHandle(event);
    return is_done ? (int64_t)length : IPC_STREAM_CLOSED;
}

bool ipc_stream_is_readable(int fd)
{
    DWORD available_bytes;
    return !PeekNamedPipe(win32_fd_to_handle(fd), NULL, 0, NULL, &available_bytes, NULL) ||
           available_bytes;
}

int64_t ipc_stream_read(int fd, void *bytes, size_t size)
{
    if (async_pipe_find(fd) && !ipc_stream_is_readable(fd))
        return IPC_STREAM_WOULD_BLOCK;
    int64_t read_bytes;
    do /* a zero-byte write completes a read */
        read_bytes = transfer_with_timeout(fd, false, bytes, size, INFINITE);
    while (!read_bytes && size && !async_pipe_find(fd));
    return read_bytes;
}

int64_t ipc_stream_write(int fd, const void *bytes, size_t size)
{
    return async_pipe_find(fd) ? async_pipe_write(async_pipe_find(fd), bytes, size)
                               : transfer_with_timeout(fd, true, (void *)bytes, size, INFINITE);
}

int64_t ipc_stream_write_stdio(int fd, const void *bytes, size_t size)
{
    return async_pipe_write(async_pipe_find(fd) ? async_pipe_find(fd) : async_pipe_add(fd), bytes,
                            size);
}

void ipc_stream_wait_readable(int fd) { transfer_with_timeout(fd, false, &(char){0}, 0, INFINITE); }

/* WSAPoll would miss a failure to connect before Windows 10 version 2004. */
void ipc_stream_wait_any(const struct poll_entry *entries, int count, int timeout_ms)
{
    fd_set read_set = {0}, write_set = {0};
    for (const struct poll_entry *entry = entries; entry < entries + count; entry++) {
        if (entry->fd != NO_FD)
            FD_SET((SOCKET)entry->fd, &read_set);
        if (entry->fd != NO_FD && entry->poll_writable)
            FD_SET((SOCKET)entry->fd, &write_set);
    }
    fd_set except_set = write_set;
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    if (!read_set.fd_count)
        Sleep(timeout_ms);
    else if (select(0, &read_set, &write_set, &except_set, &timeout) == SOCKET_ERROR &&
             count == 1 &&
             GetNamedPipeInfo(win32_fd_to_handle(entries->fd), NULL, NULL, NULL, NULL))
        transfer_with_timeout(entries->fd, false, &(char){0}, 0, timeout_ms);
}

/* Pipe data outlives its writer, and no Windows launcher discards it. */
void ipc_stream_wait_drained(int fd) { (void)fd; }

static bool transfer_all(int fd, bool is_write, char *bytes, size_t size)
{
    for (int64_t length; size; bytes += length, size -= (size_t)length)
        if ((length = transfer_with_timeout(fd, is_write, bytes, size, INFINITE)) ==
            IPC_STREAM_CLOSED)
            return false;
    return true;
}

/* Duplicates the handles into the client process and sends their values ahead of the data. */
static bool send_handles(int fd, const int *fds)
{
    ULONG client = 0;
    GetNamedPipeClientProcessId(win32_fd_to_handle(fd), &client);
    HANDLE process = OpenProcess(PROCESS_DUP_HANDLE, false, client), copy;
    int remote_fds[MAX_PASSED_FDS];
    for (int i = 0; i < MAX_PASSED_FDS; i++)
        remote_fds[i] = fds[i] != NO_FD && process &&
                                DuplicateHandle(GetCurrentProcess(), win32_fd_to_handle(fds[i]),
                                                process, &copy, 0, false, DUPLICATE_SAME_ACCESS)
                            ? win32_handle_to_fd(copy)
                            : NO_FD;
    if (process)
        CloseHandle(process);
    return transfer_all(fd, true, (char *)remote_fds, sizeof remote_fds);
}

bool ipc_stream_send_all(int fd, const void *bytes, size_t size, const int *fds)
{
    return (!fds || send_handles(fd, fds)) && transfer_all(fd, true, (char *)bytes, size);
}

bool ipc_stream_receive_all(int fd, void *bytes, size_t size, int *fds)
{
    for (int i = 0; fds && i < MAX_PASSED_FDS; i++)
        fds[i] = NO_FD;
    return (!fds || transfer_all(fd, false, (char *)fds, MAX_PASSED_FDS * sizeof *fds)) &&
           transfer_all(fd, false, bytes, size);
}

bool ipc_stream_is_terminal(int fd) { return GetConsoleMode(win32_fd_to_handle(fd), &(DWORD){0}); }

/* Any process of a console may read it. */
bool ipc_stream_is_background_terminal(int fd)
{
    (void)fd;
    return false;
}

/* CompareObjectHandles by its native name, which alone is in mingw-w64's import libraries. */
LONG NTAPI NtCompareObjects(HANDLE first, HANDLE second);

bool ipc_stream_is_same_file(int first, int second)
{
    return (ipc_stream_is_terminal(first) && ipc_stream_is_terminal(second)) ||
           NtCompareObjects(win32_fd_to_handle(first), win32_fd_to_handle(second)) == 0;
}

void ipc_stream_ensure_stdio(void)
{
    for (int fd = STANDARD_INPUT; fd <= STANDARD_ERROR; fd++)
        if (!GetHandleInformation(win32_fd_to_handle(fd), &(DWORD){0}))
            SetStdHandle(
                STD_INPUT_HANDLE - (DWORD)fd,
                win32_open_file("NUL", GENERIC_READ | GENERIC_WRITE, SHARE_ALL, OPEN_EXISTING));
}

FILE *stdio_create_file(const char *path) { return fopen(path, "wbN"); }
