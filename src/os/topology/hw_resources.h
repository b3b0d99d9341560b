/* Finds the hardware resources (package, NUMA node, cache, core) that this process is bound to. On
 * Linux, hwloc is loaded at run time. */
#pragma once

enum {
    RESOURCE_MACHINE,
    RESOURCE_PACKAGE,
    RESOURCE_NUMA_NODE,
    RESOURCE_L3_CACHE,
    RESOURCE_L2_CACHE,
    RESOURCE_L1_CACHE,
    RESOURCE_CORE,
    RESOURCE_THREAD,
    RESOURCE_KIND_COUNT
};

/* Returns the hwloc type name of `kind`. */
static inline const char *hw_resource_get_name(int kind)
{
    static const char *const names[RESOURCE_KIND_COUNT] = {
        "Machine", "Package", "NUMANode", "L3Cache", "L2Cache", "L1Cache", "Core", "PU"};
    return names[kind];
}

enum { RESOURCE_UNKNOWN = -2, RESOURCE_MULTIPLE = -1 };

/* For each kind, stores a host-unique id of the single instance that the process is bound to;
 * RESOURCE_MULTIPLE if it spans several; or RESOURCE_UNKNOWN if there is none or hwloc is missing
 * on Linux. */
void hw_resources_locate(int instances[RESOURCE_KIND_COUNT]);
