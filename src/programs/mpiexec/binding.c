#include "programs/mpiexec/binding.h"

static bool is_first_in_domain(struct cpu_list cpu_list, int index, enum cpu_level level)
{
    for (int outer_level = 0; index && outer_level <= (int)level; outer_level++)
        if (cpu_list.cpus[index].domain[outer_level] !=
            cpu_list.cpus[index - 1].domain[outer_level])
            return true;
    return !index;
}

int cpu_list_count_domains(struct cpu_list cpu_list, enum cpu_level level)
{
    int count = 0;
    for (int i = 0; i < cpu_list.count; i++)
        count += is_first_in_domain(cpu_list, i, level);
    return count;
}

/* Returns the CPUs of domains [`first`, `end`) at `level`; `end` may exceed the domain count. */
static struct cpu_list slice_domains(struct cpu_list cpu_list, enum cpu_level level, int first,
                                     int end)
{
    struct cpu_list slice = {cpu_list.cpus, 0};
    for (int i = 0, domain = -1; i < cpu_list.count; i++) {
        domain += is_first_in_domain(cpu_list, i, level);
        slice.cpus += domain < first;
        slice.count += domain >= first && domain < end;
    }
    return slice;
}

static struct cpu_list get_even_share(struct cpu_list cpu_list, enum cpu_level level, int index,
                                      int rank_count)
{
    int count = cpu_list_count_domains(cpu_list, level);
    return slice_domains(cpu_list, level, index * count / rank_count,
                         (index + 1) * count / rank_count);
}

/* Keeps each rank within one L3 domain. Returns an empty list if that would give some rank fewer
 * cores than an even share, or leave a domain without ranks. */
static struct cpu_list get_share_within_cache(struct cpu_list cpu_list, int index, int rank_count)
{
    int core_count = cpu_list_count_domains(cpu_list, LEVEL_CORE), cores_before = 0, first_rank = 0;
    struct cpu_list share = {0};
    for (int i = 0, cache_count = cpu_list_count_domains(cpu_list, LEVEL_CACHE); i < cache_count;
         i++) {
        struct cpu_list cache = slice_domains(cpu_list, LEVEL_CACHE, i, i + 1);
        int cache_core_count = cpu_list_count_domains(cache, LEVEL_CORE);
        cores_before += cache_core_count;
        int end_rank = (cores_before * rank_count + core_count / 2) / core_count,
            cache_rank_count = end_rank - first_rank;
        if (!cache_rank_count || cache_core_count / cache_rank_count < core_count / rank_count)
            return (struct cpu_list){0};
        if (index >= first_rank && index < end_rank)
            share = get_even_share(cache, LEVEL_CORE, index - first_rank, cache_rank_count);
        first_rank = end_rank;
    }
    return share;
}

static struct cpu_list get_default_share(struct cpu_list cpu_list, int index, int rank_count)
{
    if (rank_count > cpu_list.count)
        return cpu_list;
    if (rank_count > cpu_list_count_domains(cpu_list, LEVEL_CORE))
        return get_even_share(cpu_list, LEVEL_THREAD, index, rank_count);
    struct cpu_list share = get_share_within_cache(cpu_list, index, rank_count);
    return share.count ? share : get_even_share(cpu_list, LEVEL_CORE, index, rank_count);
}

struct cpu_list binding_select_cpus(struct cpu_list cpu_list, struct binding binding, int index,
                                    int rank_count)
{
    if (binding.kind == BIND_NONE)
        return cpu_list;
    int domain_count = binding.round_robin_level == CPU_LEVEL_COUNT
                           ? 1
                           : cpu_list_count_domains(cpu_list, binding.round_robin_level);
    if (binding.block_size) { /* renumber the ranks so that round-robin order gives blocks */
        int block_size = binding.block_size, cycle_size = block_size * domain_count;
        int index_in_domain = index / cycle_size * block_size + index % block_size;
        index = index_in_domain * domain_count + index / block_size % domain_count;
        rank_count = (int)round_up(rank_count, cycle_size);
    }
    bool is_finer = binding.kind == BIND_EVEN_SHARE || binding.level >= binding.round_robin_level;
    if (domain_count > 1 && is_finer) {
        int domain_index = index % domain_count;
        cpu_list =
            slice_domains(cpu_list, binding.round_robin_level, domain_index, domain_index + 1);
        rank_count = (rank_count - domain_index + domain_count - 1) / domain_count;
        index /= domain_count;
    }
    if (binding.kind == BIND_EVEN_SHARE)
        return get_default_share(cpu_list, index, rank_count);
    int slot_count = (int)max64(cpu_list_count_domains(cpu_list, binding.level) / binding.width, 1);
    int first = index % slot_count * binding.width;
    return slice_domains(cpu_list, binding.level, first, first + binding.width);
}
