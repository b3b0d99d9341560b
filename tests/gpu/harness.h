/* Loads the mock as a Python module would load the driver: late, and with private names. */
#pragma once

#include "check.h"
#include "mock_driver.h"
#include "util/compiler.h"

#include <dlfcn.h>

static const struct mock_driver *cuda;
static int rank, size;

static inline void load_driver(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/libcuda.so", getenv("TEST_HELPERS"));
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(library && (cuda = dlsym(library, "mock_driver")));
}

static inline void start_mpi(void)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

static inline bool is_direct(void)
{
    const char *setting = getenv("TUTTI_GPU");
    return setting && strcmp(setting, "direct") == 0;
}

static inline void fill_randomly(char *bytes, size_t count, uint64_t seed)
{
    for (size_t at = 0; at < count; at += sizeof seed)
        memcpy(bytes + at, &(uint64_t){random_next(&seed)},
               count - at < sizeof seed ? count - at : sizeof seed);
}
