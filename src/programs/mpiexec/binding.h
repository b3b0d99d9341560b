/* Computes each rank's CPU binding from the host topology and the --bind-to and --map-by options.
 * Pure functions; results are slices of the input list. */
#pragma once

#include "os/topology/cpu_topology.h"

enum binding_kind {
    BIND_EVEN_SHARE, /* an even share of all CPUs */
    BIND_NONE,
    BIND_DOMAIN
};

struct binding {
    enum binding_kind kind;
    enum cpu_level level; /* BIND_DOMAIN: `width` domains of this level per rank */
    int width;
    enum cpu_level round_robin_level; /* CPU_LEVEL_COUNT for none */
    int block_size;                   /* consecutive ranks on each domain of that level; or 0 */
};

/* CPUs in the order of cpu_get_locations(). */
struct cpu_list {
    const struct cpu_location *cpus;
    int count;
};

int cpu_list_count_domains(struct cpu_list cpu_list, enum cpu_level level);

/* Returns the CPUs for local rank `index` of `rank_count`. */
struct cpu_list binding_select_cpus(struct cpu_list cpu_list, struct binding binding, int index,
                                    int rank_count);
