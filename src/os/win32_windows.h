/* Shared by the Windows sources: conversions from Win32 handles, errors and wide strings to the
 * fds, errno values and UTF-8 strings of the portable interfaces. */
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <winsock2.h>

#include <windows.h>

/* After windows.h, whose headers have members of this name. */
#undef interface

#include "os/thread/thread.h"
#include "util/memory.h"

/* Only 32 bits of a handle are significant, so an fd is the handle cast to int. Handles are
 * multiples of four, which leaves 0 to 2 for the standard streams. An invalid handle maps to -1. */
static inline HANDLE win32_fd_to_handle(int fd)
{
    return fd >= 0 && fd <= 2 ? GetStdHandle(STD_INPUT_HANDLE - (DWORD)fd) : (HANDLE)(intptr_t)fd;
}

static inline int win32_handle_to_fd(HANDLE handle) { return handle ? (int)(intptr_t)handle : -1; }

/* The errno value nearest to an error of Win32 or Winsock. */
int win32_error_to_errno(DWORD error);

/* Sets errno from GetLastError unless `succeeded`, which it returns. */
bool win32_check(bool succeeded);

/* The caller frees both results. Invalid UTF-8 is decoded in the process's code page. */
wchar_t *win32_utf8_to_wide(const char *string);
char *win32_wide_to_utf8(const wchar_t *string);

/* Acquires `lock` exclusively, even if its holder was killed at process exit. */
static inline void slim_lock_acquire(SRWLOCK *lock)
{
    if (TryAcquireSRWLockExclusive(lock))
        return;
    if (threads_were_killed())
        InitializeSRWLock(lock);
    AcquireSRWLockExclusive(lock);
}

/* Rounded up, and never INFINITE. */
static inline DWORD win32_ns_to_ms(int64_t timeout_ns)
{
    return (DWORD)min64(max64(timeout_ns - 1, -1000000) / 1000000 + 1, INT32_MAX);
}

/* Returns NULL unless the DLL `module_name` is loaded and exports `name`. */
void *module_find_function(const char *module_name, const char *name);

/* Returns the module that contains `address`, or NULL. */
HMODULE module_find_by_address(const void *address);

/* Returns the path with forward slashes, for free(); or NULL. A NULL `module` is the executable. */
char *module_get_path(HMODULE module);

/* Like CreateFile(), but returns NULL and sets errno on failure. */
enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };
HANDLE win32_open_file(const char *path, DWORD access, DWORD sharing, DWORD disposition);

/* In units of 100 nanoseconds. */
static inline uint64_t filetime_to_ticks(FILETIME time)
{
    return (uint64_t)time.dwHighDateTime << 32 | time.dwLowDateTime;
}

static inline int64_t filetime_to_unix_ns(FILETIME time)
{
    const uint64_t ticks_from_1601_to_1970 = UINT64_C(116444736000000000);
    return (int64_t)(filetime_to_ticks(time) - ticks_from_1601_to_1970) * 100;
}

/* Register views of shared memory with the futex emulation, which needs a name for each shared
 * word. `global_id` identifies the view's first byte uniquely, and equally in all processes. */
void futex_add_view(void *address, int64_t size, uint64_t global_id);
void futex_remove_view(void *address);
