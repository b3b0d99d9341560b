/* What the mock for NVIDIA's driver offers to tests, beside the driver's own functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* All of a device's kinds fault on any direct access. Pool memory has no context, and only the
 * first two can be shared by IPC. */
enum memory_kind { DEVICE, SECOND_DEVICE, MANAGED, POOL, PINNED, HOST, KIND_COUNT };

/* The program passes `address` to MPI, and a test reaches the same bytes through `view`. */
struct memory {
    char *address, *view;
};

struct mock_driver {
    void (*initialize)(void);
    struct memory (*allocate)(enum memory_kind kind, size_t bytes);
    void (*release)(struct memory memory);

    /* Frees device memory, and allocates anew at the same address. */
    void (*reallocate_in_place)(struct memory memory);

    /* Destroys all that the contexts hold, as cudaDeviceReset does. Their handles stay the same. */
    void (*reset)(void);

    /* Makes `times` calls of a function fail with `result`, after `skip_count` more have not. */
    void (*fail)(const char *function, int skip_count, int times, int result);
    int (*count_calls)(const char *function);

    /* How many streams, pinned blocks, modules and mappings the driver's functions have left. */
    int (*count_resources)(void);

    /* This thread's current context, after making the second device's current if asked to. */
    void *(*current)(bool pushes);
};
