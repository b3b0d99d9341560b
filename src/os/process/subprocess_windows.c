/* All descendants belong to a job object, which kills them when this process exits. */
#include "os/process/subprocess.h"

#include "os/io/async_pipe_windows.h"
#include "os/io/ipc_stream.h"
#include "os/process/create_process_windows.h"
#include "os/process/process.h"
#include "util/list.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* Windows has no graceful termination request. */
const int signal_terminate = SIGNAL_KILL, signal_kill = SIGNAL_KILL,
          signal_broken_pipe = SIGNAL_BROKEN_PIPE;

struct child {
    struct list node;
    int pid;
    HANDLE handle, wait;
    atomic_bool has_exited;
};

static struct list children = {&children, &children};
static HANDLE job;

#define GET_CHILD(list_node) CONTAINER_OF(list_node, struct child, node)

/* Children inherit the error mode, so a crash or a missing DLL opens no dialog box. */
void subprocess_init(void)
{
    SetErrorMode(GetErrorMode() | SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    job = CreateJobObjectW(NULL, NULL);
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits = {.BasicLimitInformation.LimitFlags =
                                                       JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE |
                                                       JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION};
    SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    JOBOBJECT_ASSOCIATE_COMPLETION_PORT association = {(void *)KEY_CHILD,
                                                       async_pipe_get_completion_port()};
    SetInformationJobObject(job, JobObjectAssociateCompletionPortInformation, &association,
                            sizeof association);
}

/* Windows has no zombie processes to reap. */
void subprocess_detach_from_parent(void) {}

/* The job object's completion packets also cover other descendants, but may be lost. */
static void CALLBACK on_child_exit(void *child, BOOLEAN timed_out)
{
    atomic_store(&((struct child *)child)->has_exited, !timed_out);
    PostQueuedCompletionStatus(async_pipe_get_completion_port(), 0, KEY_CHILD, NULL);
}

static int start_child(const struct subprocess_spec *spec, int extra_fd)
{
    struct child *child = allocate(1, sizeof *child);
    int pid = win32_start_process(spec, extra_fd, job, &child->handle);
    if (pid > 0 && !win32_check(RegisterWaitForSingleObject(
                       &child->wait, child->handle, on_child_exit, child, INFINITE,
                       WT_EXECUTEONLYONCE | WT_EXECUTEINWAITTHREAD))) {
        TerminateProcess(child->handle, EXIT_FAILURE);
        CloseHandle(child->handle);
        pid = SUBPROCESS_NO_RESOURCES;
    }
    if (pid < 0) {
        free(child);
        return pid;
    }
    child->pid = pid;
    list_append(&children, &child->node);
    return pid;
}

int subprocess_start(const struct subprocess_spec *spec) { return start_child(spec, NO_FD); }

int subprocess_start_daemon(char **arguments, int fd)
{
    return start_child(
        &(struct subprocess_spec){.arguments = arguments,
                                  .environment = process_get_environment(),
                                  .stdio_fds = {STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR}},
        fd);
}

static const struct {
    DWORD code;
    const char *name;
} exit_code_names[] = {{SIGNAL_CONSOLE_CLOSED, "the closing of its console"},
                       {SIGNAL_CONTROL_C, "Ctrl-C"},
                       {SIGNAL_CONTROL_BREAK, "Ctrl-Break"},
                       {0x40000015, "a call of abort"},
                       {0x80000003, "a breakpoint"},
                       {0xC0000005, "an access violation"},
                       {0xC0000006, "a page that could not be read"},
                       {0xC000001D, "an illegal instruction"},
                       {0xC000007B, "a DLL for another kind of processor"},
                       {0xC000008E, "a floating-point division by zero"},
                       {0xC0000090, "an invalid floating-point operation"},
                       {0xC0000091, "a floating-point overflow"},
                       {0xC0000094, "an integer division by zero"},
                       {0xC00000FD, "a stack overflow"},
                       {0xC0000135, "a missing DLL"},
                       {0xC0000139, "a function that is missing from a DLL"},
                       {0xC000013A, "Ctrl-C"},
                       {0xC0000142, "a DLL that failed to start"},
                       {0xC0000374, "a corrupt heap"},
                       {0xC0000409, "a call of abort or a failed safety check"},
                       {0xE06D7363, "an uncaught C++ exception"}};

static const char *get_exit_code_name(DWORD code)
{
    for (size_t i = 0; i < ARRAY_LENGTH(exit_code_names); i++)
        if (exit_code_names[i].code == code)
            return exit_code_names[i].name;
    return code >> 24 == 0xC0 ? "an exception" : NULL;
}

static struct subprocess_exit decode_exit_code(int pid, DWORD code)
{
    bool has_crashed = code > UINT8_MAX && get_exit_code_name(code);
    return (struct subprocess_exit){pid, has_crashed ? 0 : (int)code, has_crashed ? (int)code : 0};
}

static struct subprocess_exit reap_child(struct child *child)
{
    DWORD code = EXIT_FAILURE;
    WaitForSingleObject(child->handle, INFINITE);
    GetExitCodeProcess(child->handle, &code);
    struct subprocess_exit exit_info = decode_exit_code(child->pid, code);
    UnregisterWaitEx(child->wait, INVALID_HANDLE_VALUE);
    CloseHandle(child->handle);
    list_remove(&child->node);
    free(child);
    return exit_info;
}

bool subprocess_reap(struct subprocess_exit *exit_info)
{
    list_for_each (node, &children)
        if (atomic_load(&GET_CHILD(node)->has_exited)) {
            *exit_info = reap_child(GET_CHILD(node));
            return true;
        }
    return false;
}

/* A process has its exit code from the start of its termination. */
bool subprocess_poll_exit(int pid, struct subprocess_exit *exit_info)
{
    DWORD code = STILL_ACTIVE;
    list_for_each (node, &children)
        if (GET_CHILD(node)->pid == pid)
            GetExitCodeProcess(GET_CHILD(node)->handle, &code);
    *exit_info = decode_exit_code(pid, code);
    return code != STILL_ACTIVE;
}

/* No signal stops a process here. */
void subprocess_resume(int pid) { (void)pid; }

bool subprocess_wait(int pid)
{
    list_for_each (node, &children)
        if (GET_CHILD(node)->pid == pid) {
            struct subprocess_exit exit_info = reap_child(GET_CHILD(node));
            return !exit_info.status && !exit_info.signal;
        }
    return false;
}

bool subprocess_has_children(void)
{
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION counts;
    return !list_is_empty(&children) ||
           (QueryInformationJobObject(job, JobObjectBasicAccountingInformation, &counts,
                                      sizeof counts, NULL) &&
            counts.ActiveProcesses);
}

void subprocess_kill_all(void (*on_timeout)(int pid))
{
    enum { KILL_TIMEOUT_MS = 2000 }; /* a driver or debugger can delay an exit */
    TerminateJobObject(job, signal_get_exit_status(SIGNAL_KILL));
    for (ULONGLONG start_ms = GetTickCount64();
         subprocess_has_children() && GetTickCount64() - start_ms < KILL_TIMEOUT_MS;) {
        struct subprocess_exit exit_info;
        if (!subprocess_reap(&exit_info))
            Sleep(1);
    }
    list_for_each (node, &children)
        if (on_timeout)
            on_timeout(GET_CHILD(node)->pid);
}

enum signal_class signal_classify(int signal)
{
    (void)signal;
    return SIGNAL_TERMINATES;
}

const char *signal_describe(int signal)
{
    static char output[96];
    const char *name = get_exit_code_name(signal);
    snprintf(output, sizeof output, (DWORD)signal > UINT8_MAX ? "%s (0x%08X)" : "%s",
             name ? name : "a request to end", (unsigned)signal);
    return output;
}

int signal_get_exit_status(int signal) { return (DWORD)signal > UINT8_MAX ? signal : 128 + signal; }

void signal_send(int pid, int signal)
{
    HANDLE handle = pid > 0 ? OpenProcess(PROCESS_TERMINATE, false, pid) : NULL;
    if (!handle)
        return;
    TerminateProcess(handle, signal_get_exit_status(signal));
    CloseHandle(handle);
}

/* Matches the default console control handler. */
void signal_raise_default(int signal)
{
    (void)signal;
    ExitProcess(STATUS_CONTROL_C_EXIT);
}
