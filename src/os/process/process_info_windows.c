#include "os/process/process_info.h"

#include "os/io/platform_defaults.h"
#include "os/win32_windows.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tlhelp32.h>

struct process_info process_get_info(int pid)
{
    struct process_info info = {0};
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
    PROCESSENTRY32W entry = {.dwSize = sizeof entry};
    for (bool ok = Process32FirstW(snapshot, &entry); ok; ok = Process32NextW(snapshot, &entry))
        if (pid && entry.th32ProcessID == (DWORD)pid)
            info.thread_count = (int)entry.cntThreads;
    CloseHandle(snapshot);
    HANDLE handle = OpenProcess(PROCESS_QUERY_INFORMATION, false, pid);
    if (handle) {
        BOOL is_traced;
        info.is_traced = CheckRemoteDebuggerPresent(handle, &is_traced) && is_traced;
        CloseHandle(handle);
    }
    return info;
}

int64_t process_get_cpu_time_ns(int pid)
{
    HANDLE handle = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, false, pid);
    FILETIME unused, kernel = {0}, user = {0};
    if (handle) {
        GetProcessTimes(handle, &unused, &unused, &kernel, &user);
        CloseHandle(handle);
    }
    return (int64_t)(filetime_to_ticks(kernel) + filetime_to_ticks(user)) * 100;
}

/* Debug information is relative to the file's ImageBase, which the loader overwrites in memory. */
static uint64_t read_image_base(const char *path)
{
    HANDLE file = win32_open_file(path, GENERIC_READ, SHARE_ALL, OPEN_EXISTING);
    IMAGE_DOS_HEADER dos_header;
    IMAGE_NT_HEADERS64 headers = {0};
    DWORD read_bytes;
    if (!file)
        return 0;
    if (ReadFile(file, &dos_header, sizeof dos_header, &read_bytes, NULL))
        ReadFile(file, &headers, sizeof headers, &read_bytes,
                 &(OVERLAPPED){.Offset = dos_header.e_lfanew});
    CloseHandle(file);
    return headers.OptionalHeader.ImageBase;
}

static bool is_runtime_library(const char *path)
{
    const char *name = path_get_basename(path);
    return !_stricmp(name, "mpi_abi.dll") || !_stricmp(name, "msmpi.dll");
}

void process_locate_mpi_caller(char *module, size_t capacity, uint64_t *address)
{
    void *frames[48];
    int count = RtlCaptureStackBackTrace(0, ARRAY_LENGTH(frames), frames, NULL);
    *module = '\0';
    for (int i = 0; i < count && !*module; i++) {
        HMODULE frame_module = module_find_by_address(frames[i]);
        char *path = frame_module ? module_get_path(frame_module) : NULL;
        if (path && !is_runtime_library(path)) {
            snprintf(module, capacity, "%s", path);
            /* Subtract 1 because a frame holds the return address. */
            *address = (uintptr_t)frames[i] - 1 - (uintptr_t)frame_module + read_image_base(path);
        }
        free(path);
    }
}

/* No documented call lists pipes, so every process is a candidate. */
void process_for_each_listener(const char *prefix, void (*visit)(int pid))
{
    (void)prefix;
    HANDLE snapshot = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
    PROCESSENTRY32W entry = {.dwSize = sizeof entry};
    for (bool ok = Process32FirstW(snapshot, &entry); ok; ok = Process32NextW(snapshot, &entry))
        visit((int)entry.th32ProcessID);
    CloseHandle(snapshot);
}

char *executable_read_section(const char *name, size_t *size)
{
    (void)name;
    *size = 0;
    return NULL;
}
