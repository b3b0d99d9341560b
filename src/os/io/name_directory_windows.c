#include "os/io/name_directory.h"

#include "os/process/process.h"
#include "os/win32_windows.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { DIRECTORY_PATH_SIZE = 3 * MAX_PATH, PATH_SIZE = DIRECTORY_PATH_SIZE + MAX_PATH };

static char directory_path[DIRECTORY_PATH_SIZE];

/* Both locations are private to the user, and the directory inherits their permissions. */
static BOOL CALLBACK choose_directory(INIT_ONCE *once, void *parameter, void **context)
{
    (void)once, (void)parameter, (void)context;
    wchar_t wide[MAX_PATH + 1] = L"";
    DWORD length = GetEnvironmentVariableW(L"LOCALAPPDATA", wide, MAX_PATH);
    if (!length || length >= MAX_PATH)
        GetTempPathW(MAX_PATH, wide);
    char *home = win32_wide_to_utf8(wide);
    snprintf(directory_path, sizeof directory_path, "%s\\tutti-names", home);
    free(home);
    return true;
}

const char *name_directory_get_path(void)
{
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    InitOnceExecuteOnce(&once, choose_directory, NULL, NULL);
    return directory_path;
}

static const wchar_t *format_path(const char *prefix, const char *file_name,
                                  wchar_t wide[PATH_SIZE])
{
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s\\%s%s", name_directory_get_path(), prefix, file_name);
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, PATH_SIZE);
    return wide;
}

#define FORMAT_PATH(prefix, file) format_path(prefix, file, (wchar_t[PATH_SIZE]){0})

bool name_directory_list(void (*visit)(const char *file_name, void *argument), void *argument)
{
    WIN32_FIND_DATAW entry;
    CreateDirectoryW(FORMAT_PATH("", ""), NULL);
    HANDLE find_handle = FindFirstFileW(FORMAT_PATH("", "*"), &entry);
    if (!win32_check(find_handle != INVALID_HANDLE_VALUE))
        return false;
    char name[MAX_PATH];
    do
        if (*entry.cFileName != '.' &&
            WideCharToMultiByte(CP_UTF8, 0, entry.cFileName, -1, name, sizeof name, NULL, NULL))
            visit(name, argument);
    while (FindNextFileW(find_handle, &entry));
    FindClose(find_handle);
    return true;
}

void *name_directory_read(const char *file_name, size_t *size, int64_t *mtime_ns)
{
    WIN32_FILE_ATTRIBUTE_DATA status;
    if (!win32_check(
            GetFileAttributesExW(FORMAT_PATH("", file_name), GetFileExInfoStandard, &status)))
        return NULL;
    *mtime_ns = filetime_to_unix_ns(status.ftLastWriteTime);
    return read_whole_file(size, "%s\\%s", name_directory_get_path(), file_name);
}

void name_directory_remove(const char *file_name) { DeleteFileW(FORMAT_PATH("", file_name)); }

static int create_file(const wchar_t *path)
{
    HANDLE handle = CreateFileW(path, GENERIC_WRITE, SHARE_ALL, NULL, CREATE_NEW, 0, NULL);
    win32_check(handle != INVALID_HANDLE_VALUE);
    return win32_handle_to_fd(handle);
}

/* Fills the file under a dot-prefixed name, then renames it. */
bool name_directory_write(const char *file_name, const void *content, size_t size)
{
    const wchar_t *hidden_path = FORMAT_PATH(".", file_name);
    int fd = create_file(hidden_path);
    if (fd < 0)
        return false;
    bool is_written =
        win32_check(WriteFile(win32_fd_to_handle(fd), content, (DWORD)size, &(DWORD){0}, NULL));
    CloseHandle(win32_fd_to_handle(fd));
    if (is_written && win32_check(MoveFileExW(hidden_path, FORMAT_PATH("", file_name),
                                              MOVEFILE_REPLACE_EXISTING)))
        return true;
    DeleteFileW(hidden_path);
    return false;
}

/* A file counts as locked while it is open for writing. */
int name_directory_lock(const char *file_name) { return create_file(FORMAT_PATH("", file_name)); }

void name_directory_unlock(int lock_fd)
{
    if (lock_fd >= 0)
        CloseHandle(win32_fd_to_handle(lock_fd));
}

/* Reports the file as locked on error, so that it is not removed by mistake. */
bool name_directory_is_locked(const char *file_name)
{
    HANDLE handle = CreateFileW(FORMAT_PATH("", file_name), GENERIC_READ,
                                SHARE_ALL & ~FILE_SHARE_WRITE, NULL, OPEN_EXISTING, 0, NULL);
    if (handle == INVALID_HANDLE_VALUE)
        return GetLastError() != ERROR_FILE_NOT_FOUND;
    CloseHandle(handle);
    return false;
}
