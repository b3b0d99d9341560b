#include "os/thread/thread.h"

#include "os/win32_windows.h"

#include <stdlib.h>

BOOLEAN NTAPI RtlDllShutdownInProgress(void);

struct thread_start_args {
    void *(*run)(void *argument), *argument;
};

static DWORD WINAPI run_thread(void *input)
{
    struct thread_start_args start = *(struct thread_start_args *)input;
    free(input);
    start.run(start.argument);
    return 0;
}

bool thread_start_detached(void *(*run)(void *argument), void *argument)
{
    enum { STACK_BYTES = 8 * MiB }; /* as on Linux */
    struct thread_start_args *start = allocate(1, sizeof *start);
    *start = (struct thread_start_args){run, argument};
    HANDLE thread =
        CreateThread(NULL, STACK_BYTES, run_thread, start, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!thread)
        free(start);
    return thread && CloseHandle(thread);
}

/* Wine's FlushProcessWriteBuffers does nothing, at least in version 8. */
bool thread_init_membarrier(void) { return !module_find_function("ntdll.dll", "wine_get_version"); }

void thread_yield(void) { SwitchToThread(); }
void thread_membarrier(void) { FlushProcessWriteBuffers(); }
bool threads_were_killed(void) { return RtlDllShutdownInProgress(); }

/* A DLL's own atexit() runs too late, so register with each C runtime of the application. */
void thread_register_exit_handler(void (*function)(void))
{
    int (*registrars[])(void (*)(void)) = {module_find_function("ucrtbase.dll", "_crt_atexit"),
                                           module_find_function("msvcrt.dll", "atexit")};
    for (size_t i = 0; i < ARRAY_LENGTH(registrars); i++)
        if (registrars[i])
            registrars[i](function);
}
