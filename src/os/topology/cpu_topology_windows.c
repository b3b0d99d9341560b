/* A CPU number is 64 times its processor group plus its index in the group. */
#include "os/topology/cpu_topology.h"

#include "os/topology/hw_resources.h"
#include "os/win32_windows.h"

#include <stdlib.h>

typedef SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX processor_record;

/* A kind of topology domain: its Windows relationship and, for a cache, its level. */
struct domain_kind {
    LOGICAL_PROCESSOR_RELATIONSHIP relation;
    int level;
};

static struct cpu_set get_domain_cpus(const processor_record *domain, struct domain_kind kind)
{
    struct cpu_set set = {0};
    const GROUP_AFFINITY *masks = domain->Processor.GroupMask;
    int count = 1;
    if (kind.relation == RelationNumaNode) {
        masks = &domain->NumaNode.GroupMask;
    } else if (kind.relation == RelationCache) {
        masks = &domain->Cache.GroupMask;
        count = domain->Cache.Level == kind.level && domain->Cache.Type != CacheInstruction;
    } else {
        count = domain->Processor.GroupCount;
    }
    for (int i = 0; i < count; i++)
        set.words[masks[i].Group] |= masks[i].Mask;
    return set;
}

/* Sets each CPU's entry to the first CPU of its domain, or to -1 if it has none. */
static void find_domains(struct domain_kind kind, int16_t first_cpu[MAX_CPUS])
{
    DWORD size = 0;
    GetLogicalProcessorInformationEx(kind.relation, NULL, &size);
    char *records = malloc(size);
    if (!records ||
        !GetLogicalProcessorInformationEx(kind.relation, (processor_record *)records, &size))
        size = 0;
    memset(first_cpu, -1, MAX_CPUS * sizeof *first_cpu);
    for (DWORD offset = 0; offset < size;
         offset += ((processor_record *)(records + offset))->Size) {
        struct cpu_set members = get_domain_cpus((processor_record *)(records + offset), kind);
        for (int cpu = 0, first = -1; cpu < MAX_CPUS; cpu++)
            if (cpu_set_contains(&members, cpu))
                first_cpu[cpu] = (int16_t)(first = first < 0 ? cpu : first);
    }
    free(records);
}

/* A process that may use its whole processor group can also start processes in the other groups. */
void cpu_get_affinity(struct cpu_set *set)
{
    DWORD_PTR process_mask = 0, system_mask = 0;
    GROUP_AFFINITY thread = {0};
    GetProcessAffinityMask(GetCurrentProcess(), &process_mask, &system_mask);
    GetThreadGroupAffinity(GetCurrentThread(), &thread);
    *set = (struct cpu_set){0};
    set->words[thread.Group] = process_mask ? process_mask : 1;
    for (WORD group = 0; process_mask == system_mask && group < GetActiveProcessorGroupCount();
         group++)
        for (DWORD cpu = 0; cpu < GetActiveProcessorCount(group); cpu++)
            cpu_set_add(set, 64 * group + (int)cpu);
}

/* A job object's cap is in hundredths of a percent of the whole machine. */
int cpu_get_quota(void)
{
    enum { FULL_CPU_RATE = 10000 };
    const DWORD cap = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate = {0};
    QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &rate, sizeof rate, NULL);
    int64_t share = (int64_t)rate.CpuRate * GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
    return (rate.ControlFlags & cap) == cap ? (int)(round_up(share, FULL_CPU_RATE) / FULL_CPU_RATE)
                                            : MAX_CPUS;
}

void cpu_find_domains(struct cpu_location *cpus, int count)
{
    static const struct domain_kind kinds[] = {[LEVEL_PACKAGE] = {RelationProcessorPackage, 0},
                                               [LEVEL_NUMA] = {RelationNumaNode, 0},
                                               [LEVEL_CACHE] = {RelationCache, 3},
                                               [LEVEL_CORE] = {RelationProcessorCore, 0}};
    int16_t first_cpu[MAX_CPUS];
    for (size_t level = 0; level < ARRAY_LENGTH(kinds); level++) {
        find_domains(kinds[level], first_cpu);
        for (int i = 0; i < count; i++)
            cpus[i].domain[level] = first_cpu[cpus[i].domain[LEVEL_THREAD]];
    }
}

void hw_resources_locate(int instances[RESOURCE_KIND_COUNT])
{
    static const struct domain_kind kinds[RESOURCE_KIND_COUNT] = {
        [RESOURCE_PACKAGE] = {RelationProcessorPackage, 0},
        [RESOURCE_NUMA_NODE] = {RelationNumaNode, 0},
        [RESOURCE_L3_CACHE] = {RelationCache, 3},
        [RESOURCE_L2_CACHE] = {RelationCache, 2},
        [RESOURCE_L1_CACHE] = {RelationCache, 1},
        [RESOURCE_CORE] = {RelationProcessorCore, 0}};
    struct cpu_set allowed;
    int16_t first_cpu[MAX_CPUS];
    cpu_get_affinity(&allowed);
    instances[RESOURCE_MACHINE] = 0;
    for (int kind = RESOURCE_PACKAGE; kind < RESOURCE_KIND_COUNT; kind++) {
        if (kind != RESOURCE_THREAD)
            find_domains(kinds[kind], first_cpu);
        int instance = RESOURCE_UNKNOWN;
        for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
            int domain = kind == RESOURCE_THREAD ? cpu : first_cpu[cpu];
            if (cpu_set_contains(&allowed, cpu) && domain >= 0)
                instance =
                    instance == RESOURCE_UNKNOWN || instance == domain ? domain : RESOURCE_MULTIPLE;
        }
        instances[kind] = instance;
    }
}
