#include "os/process/create_process_windows.h"

#include "os/io/ipc_stream.h"

#include <errno.h>
#include <stdlib.h>

struct creation_args {
    wchar_t *program, *command_line, *environment, *directory;
    HANDLE handles[4]; /* inheritable: copies of the standard three, and perhaps one more */
    int handle_count;
    HANDLE job;
    GROUP_AFFINITY affinity; /* its mask is 0 for a process that is not bound */
};

static wchar_t *find_shell(void)
{
    wchar_t path[MAX_PATH + 16] = L"";
    GetSystemDirectoryW(path, MAX_PATH);
    return wcscpy(allocate(1, sizeof path), wcscat(path, L"\\cmd.exe"));
}

static int build_creation_args(struct creation_args *args, const struct subprocess_spec *spec)
{
    if (spec->directory) {
        wchar_t *input = win32_utf8_to_wide(spec->directory);
        args->directory = _wfullpath(NULL, input, 0);
        free(input);
        DWORD attributes = args->directory ? GetFileAttributesW(args->directory) : 0;
        errno =
            attributes == INVALID_FILE_ATTRIBUTES ? win32_error_to_errno(GetLastError()) : ENOTDIR;
        if (attributes == INVALID_FILE_ATTRIBUTES || !(attributes & FILE_ATTRIBUTE_DIRECTORY))
            return SUBPROCESS_CHDIR_FAILED;
    }
    char *program = win32_find_executable(spec);
    if (!program)
        return SUBPROCESS_EXEC_FAILED;
    args->program = win32_is_batch_file(program) ? find_shell() : win32_utf8_to_wide(program);
    args->environment = win32_build_environment_block(spec->environment);
    args->command_line = win32_build_command_line(program, spec->arguments);
    free(program);
    return args->command_line ? 0 : SUBPROCESS_EXEC_FAILED;
}

static HANDLE duplicate_inheritable(int fd)
{
    HANDLE copy, self = GetCurrentProcess();
    if (fd != NO_FD && win32_handle_to_fd(win32_fd_to_handle(fd)) != NO_FD &&
        DuplicateHandle(self, win32_fd_to_handle(fd), self, &copy, 0, true, DUPLICATE_SAME_ACCESS))
        return copy;
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, true};
    return CreateFileW(L"NUL", GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE,
                       &inherited, OPEN_EXISTING, 0, NULL);
}

/* A process can be bound within only one 64-CPU group; picks the one with most of `cpus`. */
static GROUP_AFFINITY make_group_affinity(const struct cpu_set *cpus)
{
    GROUP_AFFINITY affinity = {0};
    for (WORD group = 0; cpus && group < ARRAY_LENGTH(cpus->words); group++)
        if (__builtin_popcountll(cpus->words[group]) > __builtin_popcountll(affinity.Mask))
            affinity = (GROUP_AFFINITY){.Mask = cpus->words[group], .Group = group};
    return affinity;
}

/* The process is created inside the job object, so it can never outlive this one. */
static bool create_suspended_process(struct creation_args *args, PROCESS_INFORMATION *created)
{
    SIZE_T size = 0;
    InitializeProcThreadAttributeList(NULL, 3, 0, &size);
    LPPROC_THREAD_ATTRIBUTE_LIST list = allocate(size, 1);
    InitializeProcThreadAttributeList(list, 3, 0, &size);
    STARTUPINFOEXW startup = {{.cb = sizeof startup,
                               .dwFlags = STARTF_USESTDHANDLES,
                               .hStdInput = args->handles[STANDARD_INPUT],
                               .hStdOutput = args->handles[STANDARD_OUTPUT],
                               .hStdError = args->handles[STANDARD_ERROR]},
                              list};
    DWORD flags = EXTENDED_STARTUPINFO_PRESENT | CREATE_UNICODE_ENVIRONMENT | CREATE_SUSPENDED |
                  (GetConsoleCP() ? 0 : CREATE_NO_WINDOW); /* avoids a new console window */
    bool is_created = win32_check(
        UpdateProcThreadAttribute(list, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, args->handles,
                                  args->handle_count * sizeof(HANDLE), NULL, NULL) &&
        (!args->job || UpdateProcThreadAttribute(list, 0, PROC_THREAD_ATTRIBUTE_JOB_LIST,
                                                 &args->job, sizeof(HANDLE), NULL, NULL)) &&
        (!args->affinity.Mask || GetActiveProcessorGroupCount() == 1 ||
         UpdateProcThreadAttribute(list, 0, PROC_THREAD_ATTRIBUTE_GROUP_AFFINITY, &args->affinity,
                                   sizeof args->affinity, NULL, NULL)) &&
        CreateProcessW(args->program, args->command_line, NULL, NULL, true, flags,
                       args->environment, args->directory, &startup.StartupInfo, created));
    DeleteProcThreadAttributeList(list);
    free(list);
    return is_created;
}

int win32_start_process(const struct subprocess_spec *spec, int extra_fd, HANDLE job,
                        HANDLE *process_handle)
{
    struct creation_args args = {.job = job, .affinity = make_group_affinity(spec->cpus)};
    for (int i = STANDARD_INPUT; i <= STANDARD_ERROR; i++)
        args.handles[args.handle_count++] = duplicate_inheritable(spec->stdio_fds[i]);
    if (extra_fd != NO_FD && SetHandleInformation(win32_fd_to_handle(extra_fd), HANDLE_FLAG_INHERIT,
                                                  HANDLE_FLAG_INHERIT))
        args.handles[args.handle_count++] = win32_fd_to_handle(extra_fd);
    PROCESS_INFORMATION created;
    int result = build_creation_args(&args, spec);
    if (!result && create_suspended_process(&args, &created)) {
        if (args.affinity.Mask)
            SetProcessAffinityMask(created.hProcess, args.affinity.Mask);
        ResumeThread(created.hThread);
        CloseHandle(created.hThread);
        *process_handle = created.hProcess;
        result = (int)created.dwProcessId;
    }
    for (int i = STANDARD_INPUT; i <= STANDARD_ERROR; i++)
        CloseHandle(args.handles[i]);
    free(args.program);
    free(args.command_line);
    free(args.environment);
    free(args.directory);
    return result ? result : SUBPROCESS_EXEC_FAILED;
}
