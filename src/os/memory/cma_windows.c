/* CMA through ReadProcessMemory() and WriteProcessMemory(), with cached process handles. */
#include "os/memory/cma.h"

#include "os/win32_windows.h"

/* A pid cannot be reused while a handle to its process is open. */
static struct cached_handle {
    SRWLOCK lock;
    int pid;
    HANDLE handle;
} handle_cache[256];

static void close_exited_process_handles(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(handle_cache); i++) {
        struct cached_handle *entry = &handle_cache[i];
        if (!TryAcquireSRWLockExclusive(&entry->lock))
            continue;
        if (entry->handle && WaitForSingleObject(entry->handle, 0) == WAIT_OBJECT_0) {
            CloseHandle(entry->handle);
            entry->handle = NULL;
            entry->pid = 0;
        }
        ReleaseSRWLockExclusive(&entry->lock);
    }
}

static void open_process(struct cached_handle *entry, int pid)
{
    const DWORD rights = PROCESS_VM_READ | PROCESS_VM_WRITE | PROCESS_VM_OPERATION |
                         PROCESS_QUERY_INFORMATION | SYNCHRONIZE;
    slim_lock_acquire(&entry->lock);
    if (entry->handle)
        CloseHandle(entry->handle);
    else
        close_exited_process_handles();
    entry->pid = pid;
    entry->handle = OpenProcess(rights, false, pid);
    ReleaseSRWLockExclusive(&entry->lock);
}

bool cma_copy_iovecs(int pid, bool is_write, const struct cma_iovec *remote, int count,
                     struct cma_iovec local_range)
{
    struct cached_handle *entry = &handle_cache[hash_mix64(pid) % ARRAY_LENGTH(handle_cache)];
    AcquireSRWLockShared(&entry->lock);
    while (entry->pid != pid) {
        ReleaseSRWLockShared(&entry->lock);
        open_process(entry, pid);
        AcquireSRWLockShared(&entry->lock);
    }
    bool is_copied = true;
    char *local = local_range.base;
    for (const struct cma_iovec *iov = remote; is_copied && iov < remote + count;
         local += iov++->length)
        is_copied = win32_check(
            is_write ? WriteProcessMemory(entry->handle, iov->base, local, iov->length, NULL)
                     : ReadProcessMemory(entry->handle, iov->base, local, iov->length, NULL));
    ReleaseSRWLockShared(&entry->lock);
    return is_copied;
}
