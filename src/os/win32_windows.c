#include "os/win32_windows.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int win32_error_to_errno(DWORD error)
{
    static const struct {
        int value;
        DWORD errors[7];
    } table[] = {
        {ENOENT,
         {ERROR_FILE_NOT_FOUND, ERROR_PATH_NOT_FOUND, ERROR_INVALID_DRIVE, ERROR_BAD_NETPATH,
          ERROR_BAD_NET_NAME, ERROR_MOD_NOT_FOUND, ERROR_DELETE_PENDING}},
        {EACCES, {ERROR_ACCESS_DENIED, ERROR_NETWORK_ACCESS_DENIED, WSAEACCES}},
        {EPERM, {ERROR_PRIVILEGE_NOT_HELD}},
        {EEXIST, {ERROR_FILE_EXISTS, ERROR_ALREADY_EXISTS}},
        {EBUSY,
         {ERROR_SHARING_VIOLATION, ERROR_LOCK_VIOLATION, ERROR_USER_MAPPED_FILE, ERROR_PIPE_BUSY}},
        {ENOMEM,
         {ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY, ERROR_COMMITMENT_LIMIT,
          ERROR_NO_SYSTEM_RESOURCES, WSAENOBUFS}},
        {ENOSPC, {ERROR_DISK_FULL, ERROR_HANDLE_DISK_FULL}},
        {EFBIG, {ERROR_FILE_TOO_LARGE}},
        {EROFS, {ERROR_WRITE_PROTECT}},
        {ENAMETOOLONG, {ERROR_FILENAME_EXCED_RANGE, ERROR_INVALID_NAME, ERROR_BAD_PATHNAME}},
        {ENOTDIR, {ERROR_DIRECTORY}},
        {ENOEXEC, {ERROR_BAD_EXE_FORMAT, ERROR_EXE_MACHINE_TYPE_MISMATCH}},
        {EMFILE, {ERROR_TOO_MANY_OPEN_FILES, WSAEMFILE}},
        {EBADF, {ERROR_INVALID_HANDLE, WSAENOTSOCK}},
        {EINVAL, {ERROR_INVALID_PARAMETER, ERROR_NEGATIVE_SEEK, WSAEINVAL}},
        {EFAULT, {ERROR_NOACCESS, ERROR_PARTIAL_COPY, ERROR_INVALID_USER_BUFFER, WSAEFAULT}},
        {EILSEQ, {ERROR_NO_UNICODE_TRANSLATION}},
        {EPIPE, {ERROR_BROKEN_PIPE, ERROR_NO_DATA, ERROR_PIPE_NOT_CONNECTED, WSAESHUTDOWN}},
        {EAGAIN, {WSAEWOULDBLOCK}},
        {ETIMEDOUT, {ERROR_SEM_TIMEOUT, ERROR_TIMEOUT, WSAETIMEDOUT}},
        {ECONNREFUSED, {WSAECONNREFUSED}},
        {ECONNRESET, {WSAECONNRESET, WSAECONNABORTED, WSAENETRESET}},
        {ENOTCONN, {WSAENOTCONN}},
        {ENETUNREACH, {WSAENETUNREACH, WSAENETDOWN}},
        {EHOSTUNREACH, {WSAEHOSTUNREACH, WSAEHOSTDOWN}},
        {EADDRINUSE, {WSAEADDRINUSE}},
        {EADDRNOTAVAIL, {WSAEADDRNOTAVAIL}},
        {EAFNOSUPPORT, {WSAEAFNOSUPPORT}},
    };
    for (size_t row = 0; error && row < ARRAY_LENGTH(table); row++)
        for (size_t i = 0; i < ARRAY_LENGTH(table->errors); i++)
            if (table[row].errors[i] == error)
                return table[row].value;
    return EIO;
}

bool win32_check(bool succeeded)
{
    if (!succeeded)
        errno = win32_error_to_errno(GetLastError());
    return succeeded;
}

wchar_t *win32_utf8_to_wide(const char *string)
{
    UINT code_page =
        MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, string, -1, NULL, 0) ? CP_UTF8 : CP_ACP;
    int length = MultiByteToWideChar(code_page, 0, string, -1, NULL, 0);
    wchar_t *wide = allocate(length, sizeof *wide);
    MultiByteToWideChar(code_page, 0, string, -1, wide, length);
    return wide;
}

char *win32_wide_to_utf8(const wchar_t *string)
{
    int size = WideCharToMultiByte(CP_UTF8, 0, string, -1, NULL, 0, NULL, NULL);
    char *narrow = allocate(size, 1);
    WideCharToMultiByte(CP_UTF8, 0, string, -1, narrow, size, NULL, NULL);
    return narrow;
}

void *module_find_function(const char *module_name, const char *name)
{
    HMODULE module = GetModuleHandleA(module_name);
    return module ? (void *)GetProcAddress(module, name) : NULL;
}

HMODULE module_find_by_address(const void *address)
{
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                           GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                       address, &module);
    return module;
}

char *module_get_path(HMODULE module)
{
    enum { MAX_PATH_LENGTH = 32768 };
    wchar_t *wide = allocate(MAX_PATH_LENGTH, sizeof *wide);
    DWORD length = GetModuleFileNameW(module, wide, MAX_PATH_LENGTH);
    char *path = win32_check(length) ? win32_wide_to_utf8(wide) : NULL;
    free(wide);
    for (char *slash = path; slash && (slash = strchr(slash, '\\'));)
        *slash = '/';
    return path;
}

HANDLE win32_open_file(const char *path, DWORD access, DWORD sharing, DWORD disposition)
{
    wchar_t *wide = win32_utf8_to_wide(path);
    HANDLE file = CreateFileW(wide, access, sharing, NULL, disposition, 0, NULL);
    if (!win32_check(file != INVALID_HANDLE_VALUE))
        file = NULL;
    free(wide);
    return file;
}
