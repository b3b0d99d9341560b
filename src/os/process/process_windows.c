#define _CRT_RAND_S /* NOLINT(bugprone-reserved-identifier): asks stdlib.h for rand_s */
#include "os/process/process.h"

#include "os/io/flush.h"
#include "os/win32_windows.h"

#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <psapi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <winternl.h>

int process_get_pid(void) { return (int)GetCurrentProcessId(); }

bool process_is_alive(int pid)
{
    HANDLE handle = OpenProcess(SYNCHRONIZE, false, pid);
    if (!handle)
        return false;
    bool is_alive = WaitForSingleObject(handle, 0) == WAIT_TIMEOUT;
    CloseHandle(handle);
    return is_alive;
}

/* Returns the creation time of `pid`, or 0 if unknown, and stores the pid that its parent had. */
static uint64_t read_creation_time(int pid, int *parent_pid)
{
    HANDLE handle = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, false, pid);
    PROCESS_BASIC_INFORMATION info = {0};
    FILETIME creation_time = {0}, unused;
    if (handle) {
        NtQueryInformationProcess(handle, ProcessBasicInformation, &info, sizeof info, NULL);
        GetProcessTimes(handle, &creation_time, &unused, &unused, &unused);
        CloseHandle(handle);
    }
    *parent_pid = (int)info.InheritedFromUniqueProcessId;
    return filetime_to_ticks(creation_time);
}

/* The pid of an exited parent may have been reused by a younger process. */
int process_get_parent(int pid)
{
    int parent_pid, unused;
    uint64_t creation_time = read_creation_time(pid, &parent_pid),
             parent_creation_time = read_creation_time(parent_pid, &unused);
    return parent_creation_time && parent_creation_time <= creation_time ? parent_pid : 0;
}

enum process_role { ROLE_OTHER, ROLE_LAUNCHER, ROLE_RANK };

static enum process_role get_process_role(int pid)
{
    HANDLE handle = OpenProcess(PROCESS_QUERY_INFORMATION | PROCESS_VM_READ, false, pid);
    if (!handle)
        return ROLE_OTHER;
    HMODULE modules[1024];
    DWORD size = 0;
    wchar_t name[MAX_PATH];
    enum process_role role = ROLE_OTHER;
    if (GetModuleBaseNameW(handle, NULL, name, MAX_PATH) &&
        (!_wcsicmp(name, L"mpiexec.exe") || !_wcsicmp(name, L"mpirun.exe")))
        role = ROLE_LAUNCHER;
    else
        EnumProcessModules(handle, modules, sizeof modules, &size);
    for (size_t i = 0; !role && i < size / sizeof *modules && i < ARRAY_LENGTH(modules); i++)
        if (GetModuleBaseNameW(handle, modules[i], name, MAX_PATH) &&
            !_wcsicmp(name, L"mpi_abi.dll"))
            role = ROLE_RANK;
    CloseHandle(handle);
    return role;
}

/* Another process's environment is not readable, so the launcher is identified by its name. */
static struct process_ancestry scan_ancestors(void)
{
    enum { MAX_WRAPPER_DEPTH = 32 };
    int pid = process_get_parent(process_get_pid());
    for (int remaining = MAX_WRAPPER_DEPTH; pid && remaining;
         pid = process_get_parent(pid), remaining--) {
        enum process_role role = get_process_role(pid);
        if (role != ROLE_OTHER)
            return (struct process_ancestry){role == ROLE_RANK, role == ROLE_LAUNCHER ? pid : 0};
    }
    return (struct process_ancestry){0};
}

struct process_ancestry process_get_ancestry(const char *variable)
{
    return getenv(variable) ? scan_ancestors() : (struct process_ancestry){0};
}

struct process_origin process_find_origin(const char *const *variables)
{
    (void)variables;
    return (struct process_origin){.agent_pid = scan_ancestors().launcher_pid};
}

/* Processes of the same user can always access each other's memory. */
void process_allow_cma(int ancestor_pid) { (void)ancestor_pid; }

int process_clamp_exit_status(int code) { return code; }

/* _Exit would run the destructors of DLLs. */
void process_exit_immediately(int status)
{
    flush_c_streams();
    TerminateProcess(GetCurrentProcess(), (UINT)status);
    _Exit(status);
}

/* Returns one allocation: the pointer array, followed by the strings. */
static char **convert_environment_to_utf8(const wchar_t *block, size_t length, size_t count)
{
    char **variables = allocate(1, (count + 1) * sizeof *variables + 3 * length);
    char *string = (char *)&variables[count + 1];
    WideCharToMultiByte(CP_UTF8, 0, block, (int)length, string, 3 * (int)length, NULL, NULL);
    for (size_t i = 0; i < count; i++, string += strlen(string) + 1) {
        variables[i] = string;
        for (int index = 0; index < 4 && !_strnicmp(string, "PATH=", 5); index++)
            string[index] = "PATH"[index]; /* normalize the usual "Path" */
    }
    return variables;
}

/* Converts again when the environment has changed. Old copies are leaked: callers may hold them. */
char **process_get_environment(void)
{
    static SRWLOCK lock = SRWLOCK_INIT;
    static char *empty_environment[] = {NULL}, **variables = empty_environment;
    static wchar_t *cached_block;
    static size_t cached_length;
    wchar_t *block = GetEnvironmentStringsW();
    size_t length = 0, count = 0;
    for (; block && block[length]; count++)
        length += wcslen(block + length) + 1;
    AcquireSRWLockExclusive(&lock);
    if (length != cached_length || (length && wmemcmp(block, cached_block, length) != 0)) {
        variables = convert_environment_to_utf8(block, length, count);
        cached_block = reallocate(cached_block, length, sizeof *block);
        wmemcpy(cached_block, block, cached_length = length);
    }
    char **result = variables;
    ReleaseSRWLockExclusive(&lock);
    if (block)
        FreeEnvironmentStringsW(block);
    return result;
}

/* Splits the command line in place, by the C runtime's rules. */
char *process_get_arguments(size_t *size)
{
    char *arguments = win32_wide_to_utf8(GetCommandLineW()), *end = arguments;
    for (const char *cursor = arguments; cursor && *(cursor += strspn(cursor, " \t"));) {
        for (bool is_quoted = false; *cursor && (is_quoted || !strchr(" \t", *cursor));) {
            size_t slashes = strspn(cursor, "\\");
            if (cursor[slashes] != '"') {
                *end++ = *cursor++;
                continue;
            }
            memset(end, '\\', slashes / 2);
            end += slashes / 2;
            cursor += slashes + 1;
            if (slashes % 2 || (is_quoted && *cursor == '"' && cursor++))
                *end++ = '"';
            else
                is_quoted = !is_quoted;
        }
        cursor += *cursor != '\0';
        *end++ = '\0';
        if (end > cursor) /* that was the line's own terminator */
            break;
    }
    *size = (size_t)(end - arguments);
    return arguments;
}

char *process_get_directory(void)
{
    wchar_t *wide = _wgetcwd(NULL, 0);
    char *directory = wide ? win32_wide_to_utf8(wide) : NULL;
    free(wide);
    return directory;
}

char *process_get_executable(void) { return module_get_path(NULL); }

int file_open_for_reading(const char *path)
{
    HANDLE file = win32_open_file(path, GENERIC_READ, SHARE_ALL, OPEN_EXISTING);
    return file ? _open_osfhandle((intptr_t)file, _O_RDONLY | _O_NOINHERIT) : -1;
}

void random_fill(void *bytes, size_t size)
{
    for (size_t offset = 0; offset < size; offset += sizeof(unsigned)) {
        unsigned number;
        if (rand_s(&number)) {
            fputs("tutti: rand_s failed\n", stderr);
            abort();
        }
        memcpy((char *)bytes + offset, &number, (size_t)min64(size - offset, sizeof number));
    }
}

void host_get_name(char name[HOST_NAME_SIZE])
{
    wchar_t wide[HOST_NAME_SIZE] = L"";
    GetComputerNameExW(ComputerNameDnsHostname, wide, &(DWORD){ARRAY_LENGTH(wide)});
    if (!WideCharToMultiByte(CP_UTF8, 0, wide, -1, name, HOST_NAME_SIZE, NULL, NULL))
        *name = '\0';
}
