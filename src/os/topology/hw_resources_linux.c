#include "os/topology/hw_resources.h"

#include "os/loader/library.h"

#include <hwloc.h>

static const hwloc_obj_type_t types[RESOURCE_KIND_COUNT] = {
    HWLOC_OBJ_MACHINE, HWLOC_OBJ_PACKAGE, HWLOC_OBJ_NUMANODE, HWLOC_OBJ_L3CACHE,
    HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L1CACHE, HWLOC_OBJ_CORE,     HWLOC_OBJ_PU};

#define HWLOC_FUNCTIONS(each)                                                              \
    each(hwloc_topology_init) each(hwloc_topology_load) each(hwloc_topology_destroy)       \
        each(hwloc_get_cpubind) each(hwloc_get_type_depth) each(hwloc_get_obj_by_depth)    \
            each(hwloc_bitmap_alloc) each(hwloc_bitmap_free) each(hwloc_bitmap_isincluded) \
                each(hwloc_bitmap_first)
#define MEMBER(name) LIBRARY_FUNCTION(name);
#define SYMBOL(name) LIBRARY_SYMBOL(hwloc, name),

struct hwloc {
    HWLOC_FUNCTIONS(MEMBER)
};

/* An instance is identified by its first CPU, whichever CPUs the process is allowed. */
static int find_instance(const struct hwloc *hwloc, hwloc_topology_t topology, int kind,
                         hwloc_const_cpuset_t binding)
{
    int depth = hwloc->hwloc_get_type_depth(topology, types[kind]);
    hwloc_obj_t first = hwloc->hwloc_get_obj_by_depth(topology, depth, 0);
    for (hwloc_obj_t object = first; object; object = object->next_cousin)
        if (hwloc->hwloc_bitmap_isincluded(binding, object->complete_cpuset))
            return hwloc->hwloc_bitmap_first(object->complete_cpuset);
    return first ? RESOURCE_MULTIPLE : RESOURCE_UNKNOWN;
}

static void query_topology(const struct hwloc *hwloc, int instances[RESOURCE_KIND_COUNT])
{
    hwloc_topology_t topology;
    if (hwloc->hwloc_topology_init(&topology) != 0)
        return;
    hwloc_cpuset_t binding = hwloc->hwloc_bitmap_alloc();
    if (binding && hwloc->hwloc_topology_load(topology) == 0 &&
        hwloc->hwloc_get_cpubind(topology, binding, HWLOC_CPUBIND_PROCESS) == 0)
        for (int kind = 0; kind < RESOURCE_KIND_COUNT; kind++)
            instances[kind] = find_instance(hwloc, topology, kind, binding);
    hwloc->hwloc_bitmap_free(binding);
    hwloc->hwloc_topology_destroy(topology);
}

void hw_resources_locate(int instances[RESOURCE_KIND_COUNT])
{
    for (int kind = 0; kind < RESOURCE_KIND_COUNT; kind++)
        instances[kind] = RESOURCE_UNKNOWN;
    struct hwloc hwloc;
    const struct library_import symbols[] = {HWLOC_FUNCTIONS(SYMBOL)};
    void *library = library_open("libhwloc.so.15", symbols, ARRAY_LENGTH(symbols));
    if (!library)
        return;
    query_topology(&hwloc, instances);
    library_close(library);
}
