/* CUDA IPC. Opening a handle is slow, so mappings are cached. The cache key is the allocation's id,
 * which differs for a new allocation at the same address. */
#include "core/cvar.h"
#include "gpu/context.h"

#include <stdlib.h>
#include <string.h>

struct gpu_ipc_mapping {
    struct gpu_ipc_mapping *next;
    struct gpu_ipc_handle ipc_handle;
    device_address address; /* 0 if opening failed */
    int use_count;
};

bool gpu_ipc_export(struct gpu *gpu, const char *address, int64_t bytes, uint64_t owner,
                    struct gpu_ipc_handle *ipc_handle)
{
    struct cuda_pointer_info info = cuda_get_pointer_info(address);
    struct cuda_ipc_mem_handle handle;
    *ipc_handle = (struct gpu_ipc_handle){
        owner, info.id, info.start, info.size, (uintptr_t)address - info.start, {0}};
    if (cuda_driver.missing_function || !info.context || info.is_managed ||
        ipc_handle->offset + bytes > info.size ||
        CALL_IN_CONTEXT(gpu, cuIpcGetMemHandle, &handle, info.start))
        return false;
    memcpy(ipc_handle->handle, &handle, sizeof handle);
    return true;
}

static void close_mapping(struct gpu *gpu, struct gpu_ipc_mapping **slot, bool is_alive)
{
    struct gpu_ipc_mapping *mapping = *slot;
    *slot = mapping->next;
    if (is_alive && mapping->address)
        CALL_IN_CONTEXT(gpu, cuIpcCloseMemHandle, mapping->address);
    free(mapping);
}

void gpu_free_ipc_mappings(struct gpu *gpu, bool is_alive)
{
    while (gpu->mappings)
        close_mapping(gpu, &gpu->mappings, is_alive);
}

/* Closes unused mappings that exceed the cache limit or overlap `new_handle`. An overlapped
 * allocation has been freed, and must be closed before the new one is opened. */
static void evict_mappings(struct gpu *gpu, const struct gpu_ipc_handle *new_handle)
{
    int cached_count = 0, capacity = CVAR_VALUE(gpu_ipc_cache_count);
    for (struct gpu_ipc_mapping **slot = &gpu->mappings; *slot;) {
        const struct gpu_ipc_handle *old_handle = &(*slot)->ipc_handle;
        bool is_stale = old_handle->owner == new_handle->owner &&
                        old_handle->start < new_handle->start + new_handle->size &&
                        new_handle->start < old_handle->start + old_handle->size;
        if ((is_stale || ++cached_count >= capacity) && (*slot)->use_count == 0)
            close_mapping(gpu, slot, true);
        else
            slot = &(*slot)->next;
    }
}

static struct gpu_ipc_mapping *open_mapping(struct gpu *gpu,
                                            const struct gpu_ipc_handle *ipc_handle)
{
    evict_mappings(gpu, ipc_handle);
    struct gpu_ipc_mapping *mapping = allocate(1, sizeof *mapping);
    struct cuda_ipc_mem_handle handle;
    memcpy(&handle, ipc_handle->handle, sizeof handle);
    mapping->ipc_handle = *ipc_handle;
    if (CALL_IN_CONTEXT(gpu, cuIpcOpenMemHandle_v2, &mapping->address, handle, CU_LAZY_PEER_ACCESS))
        mapping->address = 0;
    return mapping;
}

static char *add_mapping_use(struct gpu *gpu, const struct gpu_ipc_handle *ipc_handle, int delta)
{
    lock_acquire(&gpu->lock);
    struct gpu_ipc_mapping **slot = &gpu->mappings, *mapping;
    while ((mapping = *slot) && (mapping->ipc_handle.owner != ipc_handle->owner ||
                                 mapping->ipc_handle.id != ipc_handle->id))
        slot = &mapping->next;
    if (mapping)
        *slot = mapping->next;
    else
        mapping = open_mapping(gpu, ipc_handle);
    mapping->next = gpu->mappings;
    gpu->mappings = mapping;
    device_address start = mapping->address;
    mapping->use_count += start ? delta : 0;
    lock_release(&gpu->lock);
    return start ? (char *)(uintptr_t)(start + ipc_handle->offset) : NULL;
}

char *gpu_ipc_open(struct gpu_stream *stream, const struct gpu_ipc_handle *ipc_handle)
{
    return add_mapping_use(stream->gpu, ipc_handle, 1);
}

void gpu_ipc_close(struct gpu *gpu, const struct gpu_ipc_handle *ipc_handle)
{
    add_mapping_use(gpu, ipc_handle, -1);
}
