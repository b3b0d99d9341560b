/* The CPU and memory limits of this process's control groups, in either version of cgroups. */
#include "os/memory/shm_segment.h"
#include "os/process/process.h"
#include "os/topology/cpu_topology.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct cgroup {
    char directory[4 * KiB];
    bool is_v2;
};

/* Returns the number after `key` in `file`; 0 if there is none, as when a limit is "max". */
static int64_t read_value(const struct cgroup *group, const char *file, const char *key)
{
    char *text = read_whole_file(NULL, "%s/%s", group->directory, file);
    const char *match = text ? strstr(text, key) : NULL;
    int64_t value = match ? strtoll(match + strlen(key), NULL, 10) : 0;
    free(text);
    return value;
}

/* Returns the minimum of `get_limit` over the groups of `controller` and their ancestors. */
static int64_t find_lowest_limit(const char *controller,
                                 int64_t (*get_limit)(const struct cgroup *, int64_t),
                                 int64_t argument)
{
    char *text = read_whole_file(NULL, "/proc/self/cgroup");
    int64_t limit = INT64_MAX;
    for (char *lines = text, *path; (path = strsep(&lines, "\n"));) {
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        struct cgroup group = {.is_v2 = path && !*controllers};
        bool applies = group.is_v2;
        while (path && controllers)
            applies |= !strcmp(strsep(&controllers, ","), controller);
        char *end = !applies ? NULL : path + (strcmp(path, "/") ? strlen(path) : 0);
        for (; end; end = strrchr(path, '/')) {
            *end = '\0';
            snprintf(group.directory, sizeof group.directory, "/sys/fs/cgroup%s%s%s",
                     group.is_v2 ? "" : "/", group.is_v2 ? "" : controller, path);
            limit = min64(limit, get_limit(&group, argument));
        }
    }
    free(text);
    return limit;
}

static int64_t get_cpu_limit(const struct cgroup *group, int64_t default_count)
{
    int64_t quota = read_value(group, group->is_v2 ? "cpu.max" : "cpu.cfs_quota_us", "");
    int64_t period = quota <= 0     ? 0
                     : group->is_v2 ? read_value(group, "cpu.max", " ")
                                    : read_value(group, "cpu.cfs_period_us", "");
    return period > 0 ? round_up(quota, period) / period : default_count;
}

int cpu_get_quota(void)
{
    return (int)min64(find_lowest_limit("cpu", get_cpu_limit, MAX_CPUS), MAX_CPUS);
}

/* 1/32 of the limit is held back for page tables and the library's other allocations. */
static int64_t get_memory_limit(const struct cgroup *group, int64_t required_bytes)
{
    static const char *const reclaimable_keys[][4] = {
        {"\ntotal_active_file ", "\ntotal_inactive_file "},
        {"\nactive_file ", "\ninactive_file ", "\nslab_reclaimable "}};
    int64_t limit = read_value(group, group->is_v2 ? "memory.max" : "memory.limit_in_bytes", "");
    if (limit <= 0 || limit > INT64_MAX / 2) /* version 1 writes "no limit" as a number */
        return INT64_MAX;
    int64_t usage =
        read_value(group, group->is_v2 ? "memory.current" : "memory.usage_in_bytes", "");
    int64_t available = limit - limit / 32 - usage;
    if (available < required_bytes)
        for (const char *const *key = reclaimable_keys[group->is_v2]; *key; key++)
            available += read_value(group, "memory.stat", *key);
    return max64(available, 0);
}

int64_t memory_get_available_bytes(int64_t required_bytes)
{
    return find_lowest_limit("memory", get_memory_limit, required_bytes);
}
