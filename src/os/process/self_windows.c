#include "os/process/self.h"

#include "os/io/ipc_stream.h"
#include "os/memory/cma.h"
#include "os/process/create_process_windows.h"
#include "os/process/process.h"
#include "os/win32_windows.h"
#include "util/string.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <winternl.h>

bool self_is_single_threaded(void)
{
    enum { THREAD_IS_LAST = 12 }; /* ThreadAmILastThread */
    ULONG is_last = false;
    NtQueryInformationThread(GetCurrentThread(), (THREADINFOCLASS)THREAD_IS_LAST, &is_last,
                             sizeof is_last, NULL);
    return is_last;
}

void self_get_architecture(char *string, size_t capacity) { snprintf(string, capacity, "x86_64"); }

/* A logon session has one user and one privilege level. Cloned machines share a GUID, so the host
 * name is included. */
uint64_t self_get_namespace_id(void)
{
    struct {
        char machine[64], host[HOST_NAME_SIZE];
        LUID logon;
        DWORD session;
    } identity = {0};
    TOKEN_STATISTICS token;
    if (!GetTokenInformation(GetCurrentProcessToken(), TokenStatistics, &token, sizeof token,
                             &(DWORD){0}))
        return 0;
    identity.logon = token.AuthenticationId;
    RegGetValueA(HKEY_LOCAL_MACHINE, "SOFTWARE\\Microsoft\\Cryptography", "MachineGuid",
                 RRF_RT_REG_SZ, NULL, identity.machine, &(DWORD){sizeof identity.machine});
    host_get_name(identity.host);
    ProcessIdToSessionId(GetCurrentProcessId(), &identity.session);
    return hash_bytes(&identity, sizeof identity);
}

static void (*final_exit_handler)(int status);

void self_get_installed_path(const char *file, char *path, size_t capacity)
{
    char *library = module_get_path(module_find_by_address(&final_exit_handler));
    const char *name = library ? strrchr(library, '/') : NULL;
    snprintf(path, capacity, "%.*s/../%s", name ? (int)(name - library) : 0, name ? library : "",
             file);
    free(library);
}

int self_start_server(char *const *arguments)
{
    int fds[2];
    if (!ipc_stream_create_pair(fds))
        return NO_FD;
    struct subprocess_spec spec = {.arguments = (char **)arguments,
                                   .environment = process_get_environment(),
                                   .stdio_fds = {fds[1], STANDARD_OUTPUT, STANDARD_ERROR}};
    HANDLE server;
    bool is_started = win32_start_process(&spec, NO_FD, NULL, &server) > 0;
    ipc_stream_close(fds[1]);
    CloseHandle(is_started ? server : win32_fd_to_handle(fds[0]));
    return is_started ? fds[0] : NO_FD;
}

int self_connect_to_process(const char *name, int pid)
{
    ULONG server = 0;
    int fd = ipc_stream_connect(name);
    if (fd != NO_FD && GetNamedPipeServerProcessId(win32_fd_to_handle(fd), &server) &&
        (int)server == pid)
        return fd;
    ipc_stream_close(fd);
    return NO_FD;
}

void self_set_default_variable(const char *name, const char *value)
{
    if (!getenv(name))
        _putenv_s(name, value);
}

/* Opening this process by pid needs the same rights as opening another process of the same user. */
bool self_probe_cma(void)
{
    int self = process_get_pid(), copy;
    return cma_read(self, (uintptr_t)&self, &copy, sizeof copy);
}

void self_set_final_exit_handler(void (*function)(int status)) { final_exit_handler = function; }

/* A DLL is not given the exit status, but it is the exit code of each thread that is killed. */
static HANDLE exit_status_thread;

static DWORD WINAPI wait_for_exit(void *unused)
{
    (void)unused;
    return SleepEx(INFINITE, false);
}

void self_enable_exit_status(void)
{
    if (!exit_status_thread)
        exit_status_thread = CreateThread(NULL, 0, wait_for_exit, NULL, CREATE_SUSPENDED, NULL);
}

/* A DLL is detached after those that import it. */
__attribute__((destructor)) static void call_final_exit_handler(void)
{
    DWORD status = 0;
    if (exit_status_thread)
        GetExitCodeThread(exit_status_thread, &status);
    if (final_exit_handler)
        final_exit_handler((int)status);
}
