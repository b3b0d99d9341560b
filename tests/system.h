/* What tests need of the system that Linux and Windows offer in different ways. */
#pragma once

#include "check.h"

#include <stdbool.h>
#include <unistd.h>

enum { NOTIFICATION_TIMEOUT_S = 20 };

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

enum { ON_WINDOWS = true };
#define NULL_DEVICE "NUL"
#define full_path(path) _fullpath(NULL, path, 0)

static inline HANDLE open_notification_event(int process)
{
    char name[32];
    snprintf(name, sizeof name, "tutti-test-%d", process);
    return CreateEventA(NULL, false, false, name);
}

static inline void init_notifications(void) { CHECK(open_notification_event(getpid())); }
static inline void notify_process(int process)
{
    CHECK(SetEvent(open_notification_event(process)));
}
static inline void wait_for_notification(void)
{
    CHECK_EQUAL(
        WaitForSingleObject(open_notification_event(getpid()), 1000 * NOTIFICATION_TIMEOUT_S),
        WAIT_OBJECT_0);
}

static inline void wait_for_process_exit(int process)
{
    WaitForSingleObject(OpenProcess(SYNCHRONIZE, false, process), INFINITE);
}

static inline bool can_read_process(int process, void *address)
{
    return ReadProcessMemory(OpenProcess(PROCESS_VM_READ, false, process), address, &(char){0}, 1,
                             NULL);
}

static inline char *allocate_zero_pages(size_t size)
{
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

/* `parent` is used only on Linux. */
static inline bool make_temporary_directory(char *path, size_t capacity, const char *parent)
{
    (void)parent;
    snprintf(path, capacity, "%s\\tutti-%d-%llx", getenv("TEMP"), getpid(), GetTickCount64());
    return mkdir(path) == 0;
}

#else
#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>

enum { ON_WINDOWS = false };
#define NULL_DEVICE "/dev/null"
#define full_path(path) realpath(path, NULL)

static sigset_t notification_signals;

/* A notification passes between processes without MPI. Call this before any thread starts. */
static inline void init_notifications(void)
{
    sigemptyset(&notification_signals);
    sigaddset(&notification_signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &notification_signals, NULL);
}

static inline void notify_process(int process)
{
    CHECK(process > 0 && kill(process, SIGUSR1) == 0);
}
static inline void wait_for_notification(void)
{
    CHECK_EQUAL(sigtimedwait(&notification_signals, NULL,
                             &(struct timespec){.tv_sec = NOTIFICATION_TIMEOUT_S}),
                SIGUSR1);
}

static inline void wait_for_process_exit(int process)
{
    while (kill(process, 0) == 0)
        usleep(1000);
}

static inline bool can_read_process(int process, void *address)
{
    return process_vm_readv(process, &(struct iovec){&(char){0}, 1}, 1, &(struct iovec){address, 1},
                            1, 0) == 1;
}

/* Zeros that take memory only when they are written, for the rest of the process; or NULL. */
static inline char *allocate_zero_pages(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static inline bool make_temporary_directory(char *path, size_t capacity, const char *parent)
{
    snprintf(path, capacity, "%s/tutti-XXXXXX", parent);
    return mkdtemp(path);
}
#endif
