#include "programs/mpiexec/options/hosts.h"

#include "os/process/process.h"
#include "util/memory.h"
#include "util/string.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct host_index {
    struct hash_entry entry; /* keyed by the hash of the lower-case name */
    int index;
};

/* Does no DNS lookup, so a local job works without a network. */
static bool is_local_host(const char *name, const char *local_name)
{
    char prefix[HOST_NAME_SIZE];
    size_t length = (size_t)min64((int64_t)strlen(name), (int64_t)strlen(local_name));
    snprintf(prefix, sizeof prefix, "%.*s", (int)length, local_name);
    return !strcmp(name, "localhost") || !strcmp(name, "127.0.0.1") || !strcmp(name, "::1") ||
           (string_equals_ignore_case(name, prefix) && strchr(".", local_name[length]));
}

int hosts_add(struct host_table *hosts, const char *name)
{
    static char local_name[HOST_NAME_SIZE];
    if (!*local_name)
        host_get_name(local_name);
    bool is_local = is_local_host(name, local_name);
    name = is_local ? local_name : name;
    uint64_t key = 0;
    for (const char *cursor = name; *cursor; cursor++)
        key = hash_mix64(key + (uint64_t)tolower((unsigned char)*cursor));
    for (struct hash_entry *entry = hash_table_find(&hosts->by_name, key); entry;
         entry = hash_table_find_next(entry)) {
        int index = CONTAINER_OF(entry, struct host_index, entry)->index;
        if (string_equals_ignore_case(hosts->entries[index].name, name))
            return index;
    }
    struct host_index *host_index = allocate(1, sizeof *host_index);
    *host_index = (struct host_index){.entry.key = key, .index = hosts->count};
    hash_table_add(&hosts->by_name, &host_index->entry);
    ARRAY_RESERVE(hosts->entries, hosts->capacity, hosts->count + 1);
    hosts->entries[hosts->count] =
        (struct host_entry){.name = duplicate_string(name), .is_local = is_local};
    return hosts->count++;
}

static void free_host_index(struct hash_entry *entry) { free(entry); }

void hosts_free(struct host_table *hosts)
{
    for (int i = 0; i < hosts->count; i++)
        free(hosts->entries[i].name);
    free(hosts->entries);
    hash_table_clear(&hosts->by_name, free_host_index);
}

void slots_add(struct slot_list *slots, int host, int count)
{
    ARRAY_RESERVE(slots->runs, slots->capacity, slots->count + 1);
    if (count)
        slots->runs[slots->count++] = (struct slot_run){host, count};
}

void slots_set_per_host(struct slot_list *slots, const struct host_table *hosts, int count)
{
    bool *is_listed = allocate((size_t)hosts->count, sizeof *is_listed);
    int kept_count = 0;
    for (int i = 0; i < slots->count; i++) {
        int host = slots->runs[i].host;
        if (!is_listed[host])
            slots->runs[kept_count++] = (struct slot_run){host, count};
        is_listed[host] = true;
    }
    slots->count = kept_count;
    free(is_listed);
}

void slots_set_round_robin(struct slot_list *slots, const struct host_table *hosts)
{
    int *slot_counts = allocate((size_t)hosts->count, sizeof *slot_counts);
    for (const struct slot_run *run = slots->runs; run < slots->runs + slots->count; run++)
        slot_counts[run->host] = (int)min64((int64_t)slot_counts[run->host] + run->count, INT_MAX);
    slots_set_per_host(slots, hosts, 1);
    for (struct slot_run *run = slots->runs; run < slots->runs + slots->count; run++) {
        run->count = slot_counts[run->host];
        slots->cycle_count = (int)max64(slots->cycle_count, run->count);
    }
    free(slot_counts);
}

int slots_get_total(const struct slot_list *slots)
{
    int64_t total = 0;
    for (int i = 0; i < slots->count; i++)
        total += slots->runs[i].count;
    return (int)min64(total, INT_MAX);
}

static int assign_round_robin(struct slot_list *slots)
{
    for (;;) {
        const struct slot_run *run = &slots->runs[slots->cursor];
        bool has_free_slot = slots->used_count < run->count;
        slots->cursor = (slots->cursor + 1) % slots->count;
        if (!slots->cursor)
            slots->used_count = (slots->used_count + 1) % slots->cycle_count;
        if (has_free_slot)
            return run->host;
    }
}

int slots_assign_next(struct slot_list *slots)
{
    if (slots->cycle_count)
        return assign_round_robin(slots);
    const struct slot_run *run = &slots->runs[slots->cursor];
    if (++slots->used_count == run->count) {
        slots->used_count = 0;
        slots->cursor = (slots->cursor + 1) % slots->count;
    }
    return run->host;
}
