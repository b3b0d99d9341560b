#include "os/topology/cpu_topology.h"

#include <stdlib.h>

int cpu_set_count(const struct cpu_set *set)
{
    int count = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(set->words); i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

static int compare_locations(const void *first, const void *second)
{
    const struct cpu_location *a = first, *b = second;
    for (int level = 0; level < CPU_LEVEL_COUNT; level++)
        if (a->domain[level] != b->domain[level])
            return a->domain[level] - b->domain[level];
    return 0;
}

void cpu_get_locations(const struct cpu_set *set, struct cpu_location *cpus)
{
    int count = 0;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (cpu_set_contains(set, cpu))
            cpus[count++] = (struct cpu_location){{-1, 0, -1, -1, cpu}};
    cpu_find_domains(cpus, count);
    qsort(cpus, (size_t)count, sizeof *cpus, compare_locations);
}
