#include "gpu/cuda_driver.h"

#include "core/cvar.h"
#include "gpu/gpu.h"
#include "os/loader/dl_monitor.h"

#include <string.h>

static const atomic_uintptr_t always_set = 1, never_set;

_Atomic(const atomic_uintptr_t *) gpu_driver_watch = &always_set;
struct cuda_driver cuda_driver;

static atomic_bool is_loaded; /* stored with release once `cuda_driver` is filled in */

static void load_driver_symbols(void *library)
{
    static struct lock lock;
    struct cuda_driver found = {0};
#define LOOK_UP(name, ...)                                                                  \
    memcpy(&found.name, &(void *){library_find_symbol(library, #name)}, sizeof found.name); \
    found.missing_function = found.name ? found.missing_function : #name;
    DRIVER_FUNCTIONS(LOOK_UP)
    lock_acquire(&lock);
    if (!is_loaded && found.cuPointerGetAttributes) {
        cuda_driver = found;
        is_loaded = true;
    }
    lock_release(&lock);
}

/* The word is armed before the second search, so a driver that the search misses sets it. For the
 * same reason threads may store their words in any order. */
static COLD void detect_driver(void)
{
    if (CVAR_VALUE(gpu) == GPU_OFF) {
        gpu_driver_watch = &never_set;
        return;
    }
    void *library = dl_monitor_find_cuda_driver();
    const atomic_uintptr_t *word = library ? NULL : dl_monitor_arm();
    if (word && !(library = dl_monitor_find_cuda_driver()))
        gpu_driver_watch = word;
    if (library)
        load_driver_symbols(library);
}

bool cuda_driver_is_loaded(void)
{
    if (!is_loaded && gpu_may_be_in_use())
        detect_driver();
    return is_loaded;
}

/* The query fails if the driver is uninitialized or torn down; it then owns no memory. */
struct cuda_pointer_info cuda_get_pointer_info(const void *address)
{
    enum pointer_attribute attributes[] = {
        POINTER_CONTEXT,     POINTER_BUFFER_ID,  POINTER_RANGE_START, POINTER_RANGE_SIZE,
        POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE};
    struct cuda_pointer_info info = {0};
    void *values[] = {&info.context,     &info.id,         &info.start, &info.size,
                      &info.memory_type, &info.is_managed, &info.device};
    bool has_failed = cuda_driver.cuPointerGetAttributes(ARRAY_LENGTH(attributes), attributes,
                                                         values, (uintptr_t)address);
    return has_failed ? (struct cuda_pointer_info){0} : info;
}

int cuda_check_result(const char *name, int result)
{
    if (likely(result == 0))
        return MPI_SUCCESS;
    const char *code = NULL, *description = NULL;
    cuda_driver.cuGetErrorName(result, &code);
    cuda_driver.cuGetErrorString(result, &description);
    return error_new(result == CU_OUT_OF_MEMORY ? MPI_ERR_NO_MEM : MPI_ERR_OTHER,
                     "the CUDA driver's %s failed with %s (%d): %s", name, code ? code : "an error",
                     result, description ? description : "no description");
}
