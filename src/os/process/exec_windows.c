#include "os/process/exec.h"

#include "os/io/ipc_stream.h"
#include "os/process/create_process_windows.h"
#include "os/process/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Windows searches the system directory before PATH. Children inherit the SetDllDirectory() path,
 * which precedes both but removes their working directory from the search. */
static void override_system_msmpi(const char *directory)
{
    wchar_t path[MAX_PATH + 16] = L"", *wide = win32_utf8_to_wide(directory);
    GetSystemDirectoryW(path, MAX_PATH);
    if (GetFileAttributesW(wcscat(path, L"\\msmpi.dll")) != INVALID_FILE_ATTRIBUTES)
        SetDllDirectoryW(wide);
    free(wide);
}

/* The DLLs are in this executable's directory. */
const char *exec_redirect_mpi_libraries(char *const *command,
                                        const struct environment_ops *environment)
{
    (void)command;
    const char *inherited_path = environment->get(environment->state, "PATH");
    char *directory = process_get_executable();
    if (!directory)
        return "cannot find this installation's DLLs";
    size_t size = strlen(directory) + (inherited_path ? strlen(inherited_path) : 0) + 1;
    char *list = allocate(size, 1);
    *strrchr(directory, '/') = '\0';
    for (char *slash = directory; (slash = strchr(slash, '/'));)
        *slash = '\\';
    override_system_msmpi(directory);
    snprintf(list, size, "%s;%s", directory, inherited_path ? inherited_path : "");
    environment->set(environment->state, "PATH", list);
    free(list);
    free(directory);
    return NULL;
}

static bool get_file_info(const char *path, BY_HANDLE_FILE_INFORMATION *info)
{
    HANDLE file = win32_open_file(path, 0, SHARE_ALL, OPEN_EXISTING);
    if (!file)
        return false;
    bool is_regular = GetFileType(file) == FILE_TYPE_DISK && GetFileInformationByHandle(file, info);
    CloseHandle(file);
    return is_regular;
}

bool path_is_same_file(const char *first_path, const char *second_path)
{
    BY_HANDLE_FILE_INFORMATION first, second;
    return get_file_info(first_path, &first) && get_file_info(second_path, &second) &&
           first.dwVolumeSerialNumber == second.dwVolumeSerialNumber &&
           first.nFileIndexHigh == second.nFileIndexHigh &&
           first.nFileIndexLow == second.nFileIndexLow;
}

void exec_set_variable(const char *name, const char *value)
{
    SetEnvironmentVariableA(name, value);
}

static BOOL WINAPI ignore_console_interrupt(DWORD event) { return event <= CTRL_BREAK_EVENT; }

/* Windows has no exec(), so wait for the child and exit with its status. */
void exec_replace_process(char *const *arguments)
{
    struct subprocess_spec spec = {.arguments = (char **)arguments,
                                   .environment = process_get_environment(),
                                   .stdio_fds = {STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR}};
    HANDLE child;
    DWORD status = EXIT_FAILURE;
    if (win32_start_process(&spec, NO_FD, NULL, &child) < 0)
        return;
    SetConsoleCtrlHandler(ignore_console_interrupt, true);
    WaitForSingleObject(child, INFINITE);
    GetExitCodeProcess(child, &status);
    ExitProcess(status);
}
