/* CPU affinity, CPU quota and topology, read directly from the operating system without hwloc. Used
 * for rank binding and to detect oversubscription. */
#pragma once

#include "util/compiler.h"

enum { MAX_CPUS = 8192 };

struct cpu_set {
    uint64_t words[MAX_CPUS / 64];
};

static inline void cpu_set_add(struct cpu_set *set, int cpu)
{
    set->words[cpu / 64] |= UINT64_C(1) << cpu % 64;
}

static inline bool cpu_set_contains(const struct cpu_set *set, int cpu)
{
    return set->words[cpu / 64] >> cpu % 64 & 1;
}

int cpu_set_count(const struct cpu_set *set);
void cpu_get_affinity(struct cpu_set *set);

/* Returns the CPU time quota in CPUs, rounded up; MAX_CPUS if unlimited. */
int cpu_get_quota(void);

enum cpu_level {
    LEVEL_PACKAGE,
    LEVEL_NUMA,
    LEVEL_CACHE,
    LEVEL_CORE,
    LEVEL_THREAD,
    CPU_LEVEL_COUNT
};

/* For each level, an id that is equal for the CPUs of one domain. The last is the CPU number. */
struct cpu_location {
    int domain[CPU_LEVEL_COUNT];
};

/* Fills `cpus` with the CPUs of `set`, sorted so that each domain is contiguous. */
void cpu_get_locations(const struct cpu_set *set, struct cpu_location *cpus);

/* Platform part of cpu_get_locations(): sets the known domains above LEVEL_THREAD. */
void cpu_find_domains(struct cpu_location *cpus, int count);
