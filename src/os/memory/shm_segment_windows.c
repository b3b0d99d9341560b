/* A segment is a section backed by the paging file. Sections cannot grow, so a large one is
 * reserved and its pages are committed as they are mapped. The segment id precedes offset 0. */
#include "os/memory/shm_segment.h"

#include "os/process/process.h"
#include "os/win32_windows.h"

#include <errno.h>
#include <string.h>

enum { SEGMENT_ID_OFFSET = -MAP_ALIGNMENT };

/* `address` may be NULL. */
static char *reserve_view(void *address, int fd, int64_t offset, int64_t size)
{
    uint64_t start = offset - SEGMENT_ID_OFFSET;
    char *view = MapViewOfFileEx(win32_fd_to_handle(fd), FILE_MAP_WRITE, start >> 32, (DWORD)start,
                                 size, address);
    win32_check(view);
    return view;
}

static void *commit_view(void *address, int fd, int64_t offset, int64_t size)
{
    char *view = reserve_view(address, fd, offset, size);
    if (!view || win32_check(VirtualAlloc(view, size, MEM_COMMIT, PAGE_READWRITE)))
        return view;
    UnmapViewOfFile(view);
    return NULL;
}

static MEMORYSTATUSEX get_memory_status(void)
{
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    GlobalMemoryStatusEx(&memory);
    return memory;
}

int shm_segment_create(void)
{
    uint64_t size = 16 * get_memory_status().ullTotalPhys;
    HANDLE section = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE | SEC_RESERVE,
                                        size >> 32, (DWORD)size, NULL);
    if (!win32_check(section))
        return -1;
    uint64_t *segment_id =
        commit_view(NULL, win32_handle_to_fd(section), SEGMENT_ID_OFFSET, sizeof *segment_id);
    if (!segment_id) {
        CloseHandle(section);
        return -1;
    }
    random_fill(segment_id, sizeof *segment_id);
    *segment_id |= 1;
    UnmapViewOfFile(segment_id);
    return win32_handle_to_fd(section);
}

void shm_segment_close(int fd) { CloseHandle(win32_fd_to_handle(fd)); }

uint64_t shm_segment_get_id(int fd)
{
    uint64_t *view = commit_view(NULL, fd, SEGMENT_ID_OFFSET, sizeof *view);
    if (!view)
        return 0;
    uint64_t segment_id = *view;
    UnmapViewOfFile(view);
    return segment_id;
}

int shm_segment_open(int pid, int fd, uint64_t segment_id)
{
    HANDLE owner = OpenProcess(PROCESS_DUP_HANDLE, false, pid), section;
    bool has_copy =
        win32_check(owner && DuplicateHandle(owner, win32_fd_to_handle(fd), GetCurrentProcess(),
                                             &section, 0, false, DUPLICATE_SAME_ACCESS));
    if (owner)
        CloseHandle(owner);
    if (!has_copy)
        return -1;
    if (shm_segment_get_id(win32_handle_to_fd(section)) == segment_id)
        return win32_handle_to_fd(section);
    CloseHandle(section);
    errno = ESRCH;
    return -1;
}

bool shm_segment_grow(int fd, int64_t size)
{
    char *end = reserve_view(NULL, fd, (size - 1) / MAP_ALIGNMENT * MAP_ALIGNMENT, MAP_ALIGNMENT);
    if (!end)
        errno = ENOMEM;
    return end && UnmapViewOfFile(end);
}

/* Mapping already committed the range, but possibly only by extending the paging file. */
bool shm_segment_commit(int fd, int64_t offset, int64_t size)
{
    (void)fd, (void)offset;
    errno = ENOMEM;
    return size <= MiB || (uint64_t)size < get_memory_status().ullTotalPhys;
}

/* A section's pages cannot be decommitted. */
void shm_segment_zero_range(int fd, int64_t offset, int64_t size)
{
    char *view = commit_view(NULL, fd, offset, size);
    if (!view)
        return;
    memset(view, 0, size);
    UnmapViewOfFile(view);
}

/* Discarding keeps the same pages, so registrations stay valid. */
void shm_segment_invalidate(void *address, int64_t size) { (void)address, (void)size; }

int64_t shm_segment_get_size_limit(void) { return INT64_MAX; }

/* Past a job object's memory limit, mapping fails instead. */
int64_t memory_get_available_bytes(int64_t required_bytes)
{
    (void)required_bytes;
    return INT64_MAX;
}

void *shm_segment_map(int fd, int64_t offset, int64_t size)
{
    uint64_t segment_id = shm_segment_get_id(fd);
    char *view = segment_id ? commit_view(NULL, fd, offset, size) : NULL;
    if (view)
        futex_add_view(view, size, segment_id + offset);
    return view;
}

void shm_segment_unmap(void *address, int64_t size)
{
    (void)size;
    futex_remove_view(address);
    UnmapViewOfFile(address);
}

/* Windows cannot replace a mapping atomically. Replaceable mappings therefore lie in the middle of
 * the address space, which Windows, allocating from the ends, will not reuse in the interval; an
 * exception handler retries any access that faults during it. */
static const uintptr_t replaceable_start = (uintptr_t)1 << 46;
static _Atomic uintptr_t replaceable_size;

static LONG WINAPI retry_access(EXCEPTION_POINTERS *exception)
{
    const EXCEPTION_RECORD *record = exception->ExceptionRecord;
    return record->ExceptionCode == EXCEPTION_ACCESS_VIOLATION &&
                   record->ExceptionInformation[1] - replaceable_start < replaceable_size
               ? EXCEPTION_CONTINUE_EXECUTION
               : EXCEPTION_CONTINUE_SEARCH;
}

/* An `fd` of -1 maps private zero pages, which are also the fallback on failure. */
static void *replace_mapping(void *address, int fd, int64_t size)
{
    static atomic_flag has_handler;
    if (!atomic_flag_test_and_set(&has_handler))
        AddVectoredExceptionHandler(true, retry_access);
    if (!UnmapViewOfFile(address))
        VirtualFree(address, 0, MEM_RELEASE);
    void *view = fd < 0 ? NULL : commit_view(address, fd, 0, size);
    if (!view && !VirtualAlloc(address, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE))
        replaceable_size = 0; /* a crash is better than retrying for ever */
    return view;
}

void *shm_segment_remap(void *address, int fd, int64_t size)
{
    if (address)
        return replace_mapping(address, fd, size);
    void *view = commit_view((void *)replaceable_start, fd, 0, size);
    if (view)
        replaceable_size = size;
    return view;
}

void shm_segment_replace_with_zeros(void *address, int64_t size)
{
    replace_mapping(address, -1, size);
}
