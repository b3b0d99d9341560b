/* Internal interface of the GPU layer: the resources cached for each of the application's CUDA
 * contexts. A `struct gpu` is never freed, and its lock protects its lists. */
#pragma once

#include "gpu/cuda_driver.h"
#include "gpu/gpu.h"
#include "os/thread/lock.h"

struct gpu {
    void *context; /* NULL for memory that no application context can access */
    struct gpu *next;
    struct lock lock; /* protects the fields below */

    /* The application may destroy or reset a context, and a later one may reuse its handle. Pinned
     * memory is freed with its context, so this allocation shows whether the cached resources still
     * exist. */
    void *sentinel_allocation;
    uint64_t sentinel_id;

    struct gpu_stream *free_streams;
    struct gpu_kernel *kernels;
    struct gpu_ipc_mapping *mappings; /* most recently used first */
};

/* DRIVER_CALL() with the context of `gpu` current. */
#define CALL_IN_CONTEXT(gpu, name, ...)                                    \
    __extension__({                                                        \
        int call_error = DRIVER_CALL(cuCtxPushCurrent_v2, (gpu)->context); \
        if (!call_error) {                                                 \
            call_error = DRIVER_CALL(name, __VA_ARGS__);                   \
            cuda_driver.cuCtxPopCurrent_v2(&(void *){NULL});               \
        }                                                                  \
        call_error;                                                        \
    })

/* Both free their lists, and also the driver's objects if the context `is_alive`. */
void gpu_free_kernels(struct gpu *gpu, bool is_alive);
void gpu_free_ipc_mappings(struct gpu *gpu, bool is_alive);
