/* Windows keeps file caches coherent, on network shares too, so no locks are taken. */
#include "os/io/disk_file.h"

#include "os/win32_windows.h"

#include <stdlib.h>
#include <wchar.h>

static int result_to_errno(bool succeeded)
{
    return succeeded ? 0 : win32_error_to_errno(GetLastError());
}

/* Returns the full path, which the caller frees; or NULL with errno set. Adds the extended-length
 * prefix that lifts MAX_PATH, unless the path names a device or already has it. */
static wchar_t *make_full_path(const char *path)
{
    enum { MAX_PATH_LENGTH = 32 * KiB, PREFIX_CAPACITY = 8 };
    wchar_t *input = win32_utf8_to_wide(path);
    wchar_t *result = allocate(PREFIX_CAPACITY + MAX_PATH_LENGTH, sizeof *result);
    wchar_t *full = result + PREFIX_CAPACITY;
    DWORD length = GetFullPathNameW(input, MAX_PATH_LENGTH, full, NULL);
    free(input);
    if (length == 0 || length >= MAX_PATH_LENGTH) {
        errno = *path ? ENAMETOOLONG : ENOENT;
        free(result);
        return NULL;
    }
    bool is_share = full[0] == '\\' && full[2] != '.' && full[2] != '?';
    const wchar_t *prefix = is_share ? L"\\\\?\\UNC" : full[0] == '\\' ? L"" : L"\\\\?\\";
    wmemmove(wcscpy(result, prefix) + wcslen(prefix), full + is_share, length + 1 - is_share);
    return result;
}

/* Windows reports opening a directory as access denied; map that to EISDIR. */
static int path_result_to_errno(bool succeeded, const wchar_t *path)
{
    int error = result_to_errno(succeeded);
    DWORD attributes = error == EACCES ? GetFileAttributesW(path) : 0;
    if (attributes == INVALID_FILE_ATTRIBUTES)
        return error;
    return attributes & FILE_ATTRIBUTE_DIRECTORY ? EISDIR : error;
}

/* A new file inherits the ACL of its directory. */
int disk_open(struct disk_file *file, const char *path, int mode, int permissions)
{
    (void)permissions;
    wchar_t *full = make_full_path(path);
    if (!full)
        return errno;
    DWORD access =
        (mode & DISK_READ || !(mode & DISK_WRITE) ? GENERIC_READ : FILE_READ_ATTRIBUTES) |
        (mode & DISK_WRITE ? GENERIC_WRITE : 0);
    DWORD creation = !(mode & DISK_CREATE)   ? OPEN_EXISTING
                     : mode & DISK_EXCLUSIVE ? CREATE_NEW
                                             : OPEN_ALWAYS;
    HANDLE handle =
        CreateFileW(full, access, SHARE_ALL, NULL, creation, FILE_ATTRIBUTE_NORMAL, NULL);
    int error = path_result_to_errno(handle != INVALID_HANDLE_VALUE, full);
    if (!error && GetFileType(handle) == FILE_TYPE_PIPE) {
        CloseHandle(handle);
        error = ESPIPE;
    }
    file->fd = win32_handle_to_fd(handle);
    file->is_local = !error && full[5] == ':' &&
                     GetDriveTypeW((wchar_t[]){full[4], ':', '\\', 0}) != DRIVE_REMOTE;
    free(full);
    return error;
}

int disk_sync(struct disk_file *file)
{
    HANDLE handle = win32_fd_to_handle(file->fd);
    return result_to_errno(!atomic_exchange(&file->is_dirty, false) ||
                           GetFileType(handle) != FILE_TYPE_DISK || FlushFileBuffers(handle));
}

int disk_close(struct disk_file *file)
{
    int error = disk_sync(file),
        cleanup_error = result_to_errno(CloseHandle(win32_fd_to_handle(file->fd)));
    return error ? error : cleanup_error;
}

int disk_transfer(struct disk_file *file, bool is_write, int64_t offset, char *buffer,
                  int64_t bytes, int64_t *done)
{
    enum { MAX_TRANSFER_BYTES = 32 * MiB }; /* network shares reject much larger requests */
    HANDLE handle = win32_fd_to_handle(file->fd);
    while (*done < bytes) {
        OVERLAPPED overlapped = {.Offset = (DWORD)(offset + *done),
                                 .OffsetHigh = (offset + *done) >> 32};
        DWORD size = min64(bytes - *done, MAX_TRANSFER_BYTES), count;
        if (!(is_write ? WriteFile(handle, buffer + *done, size, &count, &overlapped)
                       : ReadFile(handle, buffer + *done, size, &count, &overlapped)))
            return result_to_errno(!is_write && GetLastError() == ERROR_HANDLE_EOF);
        if (count == 0)
            return is_write ? ENOSPC : 0;
        *done += count;
    }
    return 0;
}

int disk_get_size(struct disk_file *file, int64_t *size)
{
    HANDLE handle = win32_fd_to_handle(file->fd);
    LARGE_INTEGER length = {0};
    int error =
        result_to_errno(GetFileType(handle) == FILE_TYPE_CHAR || GetFileSizeEx(handle, &length));
    *size = length.QuadPart;
    return error;
}

int disk_resize(struct disk_file *file, int64_t size)
{
    store_relaxed(&file->is_dirty, true);
    FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = size};
    return result_to_errno(SetFileInformationByHandle(win32_fd_to_handle(file->fd),
                                                      FileEndOfFileInfo, &end, sizeof end));
}

/* A file's whole length is allocated unless it was explicitly made sparse. */
int disk_preallocate(struct disk_file *file, int64_t size)
{
    int64_t length;
    int error = disk_get_size(file, &length);
    return error || length >= size ? error : disk_resize(file, size);
}

int disk_delete(const char *path)
{
    wchar_t *full = make_full_path(path);
    int error = full ? path_result_to_errno(DeleteFileW(full), full) : errno;
    free(full);
    return error;
}

void disk_revalidate_directory(const char *path) { (void)path; }

char *disk_make_absolute_path(const char *path)
{
    wchar_t *full = make_full_path(path);
    char *absolute_path = full ? win32_wide_to_utf8(full) : NULL;
    free(full);
    return absolute_path;
}
