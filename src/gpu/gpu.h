/* Access to GPU memory: pointer classification, streams, copies, PTX kernels and IPC. The CUDA
 * driver is used only after the application has loaded it. No function creates a context or changes
 * the calling thread's current one. */
#pragma once

#include "core/error.h"

/* One of the application's CUDA contexts, with the resources that this layer caches in it. */
struct gpu;

/* Points to a word that is zero only while the CUDA driver is known to be absent. */
extern _Atomic(const atomic_uintptr_t *) gpu_driver_watch;

/* Returns false only if all memory is host memory. It is the only cost without a GPU. */
ALWAYS_INLINE bool gpu_may_be_in_use(void)
{
    /* The acquire pairs with the store in detect_driver(). */
    return unlikely(load_relaxed(atomic_load_explicit(&gpu_driver_watch, memory_order_acquire)));
}

/* Returns the GPU of device or managed memory; NULL for host memory, pinned or not. */
struct gpu *gpu_find_by_address(const void *address);

/* Returns true if the bytes from `low` up to `high` lie in one allocation of `gpu`. */
bool gpu_is_one_allocation(struct gpu *gpu, const char *low, const char *high);

/* Returns true if IPC and kernels are enabled, and worth their overhead for `bytes`. */
bool gpu_should_use_direct(int64_t bytes);

/* Releases all resources cached in contexts that still exist. */
void gpu_finalize(void);

enum { GPU_CHUNK_BYTES = 512 * KiB };

/* A non-blocking CUDA stream with GPU_CHUNK_BYTES of pinned host memory. Work runs in order, and is
 * complete when gpu_stream_synchronize() returns. After a failure, further work is skipped. */
struct gpu_stream {
    struct gpu *gpu;
    char *pinned;
    void *handle;
    int error;
    struct gpu_stream *next;
};

int gpu_stream_acquire(struct gpu *gpu, struct gpu_stream **stream);

/* Both wait for the enqueued work, and return its first error. */
int gpu_stream_synchronize(struct gpu_stream *stream);
int gpu_stream_release(struct gpu_stream *stream);

/* Enqueues a copy. `destination` and `source` may be memory of any kind. */
void gpu_copy(struct gpu_stream *stream, void *destination, const void *source, int64_t bytes);

/* Enqueues a copy of `count` segments of `length` bytes between one allocation and host memory.
 * Both strides must be at least `length` and fit in an int. */
void gpu_copy_2d(struct gpu_stream *stream, void *destination, int64_t destination_stride,
                 const void *source, int64_t source_stride, int64_t length, int64_t count);

/* Limits on a kernel's argument count and on the length of its PTX body. */
enum { MAX_KERNEL_ARGUMENTS = 8, MAX_KERNEL_SOURCE = KiB };

/* Compiles the PTX statements in `body`, once per context; returns NULL on failure. They run once
 * per item, with its index in the 64-bit register `item` and the arguments in `arg0` to `arg7`. */
void *gpu_get_kernel(struct gpu_stream *stream, const char *body);
void gpu_launch_kernel(struct gpu_stream *stream, void *kernel, int64_t item_count,
                       const uint64_t arguments[MAX_KERNEL_ARGUMENTS]);

/* What another process on this host needs to map a range of device memory. */
struct gpu_ipc_handle {
    uint64_t owner, id, start, size, offset;
    char handle[64];
};

/* Fills in `ipc_handle`. Returns false for memory that cannot be shared: pools, virtual mappings
 * and managed memory. `owner` uniquely identifies this process. */
bool gpu_ipc_export(struct gpu *gpu, const char *address, int64_t bytes, uint64_t owner,
                    struct gpu_ipc_handle *ipc_handle);

/* Maps another process's memory until gpu_ipc_close(). Returns NULL on failure. */
char *gpu_ipc_open(struct gpu_stream *stream, const struct gpu_ipc_handle *ipc_handle);
void gpu_ipc_close(struct gpu *gpu, const struct gpu_ipc_handle *ipc_handle);
