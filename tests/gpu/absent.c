/* A program without the driver keeps to the fast paths whatever else it loads; and TUTTI_GPU=off
 * gives them to one that has it.
 * test: unit linux
 * test: unit arg=1100 linux
 * test: unit env=TUTTI_GPU=off linux */
#include "check.h"
#include "gpu/cuda_driver.h"
#include "gpu/gpu.h"

#include <dlfcn.h>

static void send_host_buffer(void) { MPI_Send("", 1, MPI_CHAR, MPI_PROC_NULL, 0, MPI_COMM_SELF); }

static void *open_library(const char *name, int flags)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("TEST_HELPERS"), name);
    return dlopen(path, RTLD_NOW | flags);
}

int main(int argc, char **argv)
{
    bool is_off = getenv("TUTTI_GPU") && strcmp(getenv("TUTTI_GPU"), "off") == 0;
    int load_count = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 3;
    CHECK_EQUAL(MPIX_Query_cuda_support(), !is_off);
    MPI_Init(NULL, NULL);
    send_host_buffer();
    CHECK(!gpu_may_be_in_use());
    for (int i = 0; i < load_count; i++) {
        void *plugin = open_library("libplugin.so", 0);
        CHECK(plugin && (is_off || gpu_may_be_in_use()));
        send_host_buffer();
        CHECK(!gpu_may_be_in_use() || i >= 1000); /* the number of markers is limited */
        CHECK(dlclose(plugin) == 0 && !open_library("libplugin.so", RTLD_NOLOAD));
    }
    CHECK(!cuda_driver_is_loaded());
    CHECK(open_library("libcuda.so", 0));
    send_host_buffer();
    CHECK_EQUAL(gpu_may_be_in_use(), !is_off);
    CHECK_EQUAL(cuda_driver_is_loaded(), !is_off);
    MPI_Finalize();
}
