#include "os/topology/cpu_topology.h"

#include "os/process/process.h"

#include <sched.h>
#include <stdlib.h>

void cpu_get_affinity(struct cpu_set *set)
{
    *set = (struct cpu_set){{1}};
    sched_getaffinity(0, sizeof *set, (cpu_set_t *)set);
}

/* Parses a CPU list such as "0-3,8", and frees `list`. */
static struct cpu_set parse_cpu_list(char *list)
{
    struct cpu_set set = {0};
    for (char *cursor = list; cursor && *cursor >= '0' && *cursor <= '9';
         cursor += *cursor == ',') {
        long first = strtol(cursor, &cursor, 10),
             last = *cursor == '-' ? strtol(cursor + 1, &cursor, 10) : first;
        for (long cpu = first; cpu <= last && cpu < MAX_CPUS; cpu++)
            cpu_set_add(&set, (int)cpu);
    }
    free(list);
    return set;
}

static void assign_domain(struct cpu_location *cpus, int count, enum cpu_level level, char *list,
                          int domain)
{
    struct cpu_set members = parse_cpu_list(list);
    for (int i = 0; i < count; i++)
        if (cpu_set_contains(&members, cpus[i].domain[LEVEL_THREAD]))
            cpus[i].domain[level] = domain;
}

/* Reads one sysfs file per domain, not per CPU. */
static void find_level_domains(struct cpu_location *cpus, int count, enum cpu_level level,
                               const char *file)
{
    for (int i = 0; i < count; i++) {
        int number = cpus[i].domain[LEVEL_THREAD];
        if (cpus[i].domain[level] >= 0)
            continue;
        assign_domain(cpus, count, level,
                      read_whole_file(NULL, "/sys/devices/system/cpu/cpu%d/%s", number, file),
                      number);
        if (cpus[i].domain[level] < 0)
            cpus[i].domain[level] = level == LEVEL_CORE ? number : 0;
    }
}

void cpu_find_domains(struct cpu_location *cpus, int count)
{
    find_level_domains(cpus, count, LEVEL_PACKAGE, "topology/core_siblings_list");
    find_level_domains(cpus, count, LEVEL_CACHE, "cache/index3/shared_cpu_list");
    find_level_domains(cpus, count, LEVEL_CORE, "topology/thread_siblings_list");
    struct cpu_set nodes =
        parse_cpu_list(read_whole_file(NULL, "/sys/devices/system/node/has_cpu"));
    for (int node = 1; node < MAX_CPUS; node++)
        if (cpu_set_contains(&nodes, node))
            assign_domain(cpus, count, LEVEL_NUMA,
                          read_whole_file(NULL, "/sys/devices/system/node/node%d/cpulist", node),
                          node);
}
