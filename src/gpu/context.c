/* Tracks the application's CUDA contexts, and caches streams in them. */
#include "gpu/context.h"

#include "core/cvar.h"

#include <stdlib.h>

/* A prepend-only list; the release store of the head publishes each record. */
static _Atomic(struct gpu *) gpus;

static struct gpu *find_gpu(void *context)
{
    struct gpu *gpu = gpus;
    while (gpu && gpu->context != context)
        gpu = gpu->next;
    return gpu;
}

static struct gpu *get_or_create_gpu(void *context)
{
    static struct lock lock;
    struct gpu *gpu = find_gpu(context);
    if (likely(gpu))
        return gpu;
    lock_acquire(&lock);
    if (!(gpu = find_gpu(context))) {
        gpu = allocate(1, sizeof *gpu);
        gpu->context = context;
        gpu->next = gpus;
        gpus = gpu;
    }
    lock_release(&lock);
    return gpu;
}

/* Memory from pools and virtual mappings belongs to a device but to no context. Retain the primary
 * context only if it is active, since retaining would otherwise create it. */
static void *get_device_context(int ordinal)
{
    void *context = NULL;
    int device = 0, is_active = 0;
    if (cuda_driver.missing_function)
        return NULL;
    if (!cuda_driver.cuDeviceGet(&device, ordinal))
        cuda_driver.cuDevicePrimaryCtxGetState(device, &(unsigned){0}, &is_active);
    if (is_active && !cuda_driver.cuDevicePrimaryCtxRetain(&context, device))
        cuda_driver.cuDevicePrimaryCtxRelease_v2(device);
    else
        cuda_driver.cuCtxGetCurrent(&context);
    return context;
}

static struct gpu *get_owning_gpu(const struct cuda_pointer_info *info)
{
    if (info->memory_type != CU_MEMORY_DEVICE && !info->is_managed)
        return NULL;
    return get_or_create_gpu(info->context ? info->context : get_device_context(info->device));
}

struct gpu *gpu_find_by_address(const void *address)
{
    if (!cuda_driver_is_loaded())
        return NULL;
    struct cuda_pointer_info info = cuda_get_pointer_info(address);
    return get_owning_gpu(&info);
}

bool gpu_is_one_allocation(struct gpu *gpu, const char *low, const char *high)
{
    struct cuda_pointer_info info = cuda_get_pointer_info(low);
    return get_owning_gpu(&info) == gpu && (uintptr_t)high - info.start <= info.size;
}

bool gpu_should_use_direct(int64_t bytes)
{
    return CVAR_VALUE(gpu) == GPU_DIRECT && bytes >= CVAR_VALUE(gpu_direct_min_bytes);
}

static bool is_context_alive(const struct gpu *gpu)
{
    if (!gpu->sentinel_allocation)
        return false;
    struct cuda_pointer_info info = cuda_get_pointer_info(gpu->sentinel_allocation);
    return info.memory_type && info.id == gpu->sentinel_id;
}

static void destroy_stream(struct gpu_stream *stream)
{
    if (stream->handle)
        CALL_IN_CONTEXT(stream->gpu, cuStreamDestroy_v2, stream->handle);
    if (stream->pinned)
        CALL_IN_CONTEXT(stream->gpu, cuMemFreeHost, stream->pinned);
    free(stream);
}

static void release_resources(struct gpu *gpu)
{
    bool is_alive = is_context_alive(gpu);
    for (struct gpu_stream *stream; (stream = gpu->free_streams);) {
        gpu->free_streams = stream->next;
        is_alive ? destroy_stream(stream) : free(stream);
    }
    gpu_free_kernels(gpu, is_alive);
    gpu_free_ipc_mappings(gpu, is_alive);
    if (is_alive)
        CALL_IN_CONTEXT(gpu, cuMemFreeHost, gpu->sentinel_allocation);
    gpu->sentinel_allocation = NULL;
}

void gpu_finalize(void)
{
    for (struct gpu *gpu = gpus; gpu; gpu = gpu->next)
        release_resources(gpu);
}

static int reinitialize_gpu(struct gpu *gpu)
{
    if (cuda_driver.missing_function)
        return error_new(MPI_ERR_OTHER,
                         "the CUDA driver lacks %s; GPU buffers need that of CUDA 11.1 or later",
                         cuda_driver.missing_function);
    if (!gpu->context)
        return error_new(MPI_ERR_BUFFER, "the buffer is on a GPU for which this thread has no "
                                         "CUDA context; make one current");
    release_resources(gpu);
    void *sentinel;
    TRY(CALL_IN_CONTEXT(gpu, cuMemHostAlloc, &sentinel, 1, CU_PORTABLE));
    gpu->sentinel_allocation = sentinel;
    gpu->sentinel_id = cuda_get_pointer_info(sentinel).id;
    return MPI_SUCCESS;
}

static int create_stream(struct gpu *gpu, struct gpu_stream **new_stream)
{
    struct gpu_stream *stream = allocate(1, sizeof *stream);
    stream->gpu = gpu;
    int error = CALL_IN_CONTEXT(gpu, cuStreamCreate, &stream->handle, CU_NON_BLOCKING);
    if (!error)
        error = CALL_IN_CONTEXT(gpu, cuMemHostAlloc, (void **)&stream->pinned, GPU_CHUNK_BYTES,
                                CU_PORTABLE);
    if (error)
        destroy_stream(stream);
    else
        *new_stream = stream;
    return error;
}

int gpu_stream_acquire(struct gpu *gpu, struct gpu_stream **stream)
{
    lock_acquire(&gpu->lock);
    int error = is_context_alive(gpu) ? MPI_SUCCESS : reinitialize_gpu(gpu);
    if ((*stream = error ? NULL : gpu->free_streams))
        gpu->free_streams = (*stream)->next;
    lock_release(&gpu->lock);
    return error || *stream ? error : create_stream(gpu, stream);
}

/* Synchronizes even after a failure, so that no queued work still accesses user memory. */
int gpu_stream_synchronize(struct gpu_stream *stream)
{
    int error = CALL_IN_CONTEXT(stream->gpu, cuStreamSynchronize, stream->handle);
    return stream->error = stream->error ? stream->error : error;
}

int gpu_stream_release(struct gpu_stream *stream)
{
    struct gpu *gpu = stream->gpu;
    int error = gpu_stream_synchronize(stream);
    stream->error = MPI_SUCCESS;
    lock_acquire(&gpu->lock);
    stream->next = gpu->free_streams;
    gpu->free_streams = stream;
    lock_release(&gpu->lock);
    return error;
}

void gpu_copy(struct gpu_stream *stream, void *destination, const void *source, int64_t bytes)
{
    if (!stream->error && bytes > 0)
        stream->error = CALL_IN_CONTEXT(stream->gpu, cuMemcpyAsync, (uintptr_t)destination,
                                        (uintptr_t)source, (size_t)bytes, stream->handle);
}

static struct cuda_memcpy_side make_copy_side(const void *address, int64_t pitch)
{
    return (struct cuda_memcpy_side){
        .memory_type = CU_MEMORY_UNIFIED, .address = (uintptr_t)address, .pitch = (size_t)pitch};
}

void gpu_copy_2d(struct gpu_stream *stream, void *destination, int64_t destination_stride,
                 const void *source, int64_t source_stride, int64_t length, int64_t count)
{
    struct cuda_memcpy_2d rows = {make_copy_side(source, source_stride),
                                  make_copy_side(destination, destination_stride), (size_t)length,
                                  (size_t)count};
    if (!stream->error)
        stream->error = CALL_IN_CONTEXT(stream->gpu, cuMemcpy2DAsync_v2, &rows, stream->handle);
}
