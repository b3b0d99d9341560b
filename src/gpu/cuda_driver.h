/* The subset of the CUDA driver API that this layer uses, under the driver's exported names and
 * resolved at run time. All of it exists in drivers for CUDA 11.1 and later. */
#pragma once

#include "core/error.h"

typedef uint64_t device_address;

enum { CU_MEMORY_DEVICE = 2, CU_MEMORY_UNIFIED = 4 };
enum { CU_NON_BLOCKING = 1, CU_PORTABLE = 1, CU_LAZY_PEER_ACCESS = 1, CU_OUT_OF_MEMORY = 2 };

enum pointer_attribute {
    POINTER_CONTEXT = 1,
    POINTER_MEMORY_TYPE = 2,
    POINTER_BUFFER_ID = 7,
    POINTER_IS_MANAGED = 8,
    POINTER_DEVICE = 9,
    POINTER_RANGE_START = 11,
    POINTER_RANGE_SIZE = 12
};

struct cuda_ipc_mem_handle {
    char bytes[64];
};

struct cuda_memcpy_2d {
    struct cuda_memcpy_side {
        size_t x, y;
        int memory_type;
        const void *host;
        device_address address;
        void *array;
        size_t pitch;
    } source, destination;
    size_t width, height;
};

#define DRIVER_FUNCTIONS(X)                                                                \
    X(cuPointerGetAttributes, unsigned, enum pointer_attribute *, void **, device_address) \
    X(cuGetErrorName, int, const char **)                                                  \
    X(cuGetErrorString, int, const char **)                                                \
    X(cuCtxGetCurrent, void **)                                                            \
    X(cuCtxPushCurrent_v2, void *)                                                         \
    X(cuCtxPopCurrent_v2, void **)                                                         \
    X(cuDeviceGet, int *, int)                                                             \
    X(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                                  \
    X(cuDevicePrimaryCtxRetain, void **, int)                                              \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                   \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                           \
    X(cuMemFreeHost, void *)                                                               \
    X(cuStreamCreate, void **, unsigned)                                                   \
    X(cuStreamSynchronize, void *)                                                         \
    X(cuStreamDestroy_v2, void *)                                                          \
    X(cuMemcpyAsync, device_address, device_address, size_t, void *)                       \
    X(cuMemcpy2DAsync_v2, const struct cuda_memcpy_2d *, void *)                           \
    X(cuIpcGetMemHandle, struct cuda_ipc_mem_handle *, device_address)                     \
    X(cuIpcOpenMemHandle_v2, device_address *, struct cuda_ipc_mem_handle, unsigned)       \
    X(cuIpcCloseMemHandle, device_address)                                                 \
    X(cuModuleLoadData, void **, const void *)                                             \
    X(cuModuleGetFunction, void **, void *, const char *)                                  \
    X(cuModuleUnload, void *)                                                              \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
      unsigned, void *, void **, void **)

struct cuda_driver {
#define DRIVER_MEMBER(name, ...) int (*name)(__VA_ARGS__);
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
    const char *missing_function; /* one that this driver lacks, or NULL */
};

extern struct cuda_driver cuda_driver;

/* The rest of this header may be used only after this has returned true. */
bool cuda_driver_is_loaded(void);

/* The driver's attributes of an address; all zero for ordinary host memory. */
struct cuda_pointer_info {
    void *context;
    uint64_t id; /* of the allocation; never reused in this process */
    device_address start;
    size_t size;
    unsigned memory_type, is_managed;
    int device;
};

struct cuda_pointer_info cuda_get_pointer_info(const void *address);

/* Calls driver function `name`, and converts its result to an MPI error code. */
#define DRIVER_CALL(name, ...) cuda_check_result(#name, cuda_driver.name(__VA_ARGS__))
int cuda_check_result(const char *name, int result);
