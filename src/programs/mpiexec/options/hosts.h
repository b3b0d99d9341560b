/* The host table, slot lists and rank placement. The parsers return MPI_SUCCESS or an error code
 * whose message quotes the invalid input. */
#pragma once

#include "util/hash_table.h"

enum { MAX_HOST_NAME_LENGTH = 255 };

struct host_entry {
    char *name;
    bool is_local;
    bool has_agent;
    int running_count; /* ranks */
};

/* All hosts named so far, without duplicates. All aliases of this machine map to one entry. */
struct host_table {
    struct host_entry *entries;
    int count, capacity;
    struct hash_table by_name;
};

/* Runs of slots, in the user's order. A host may have several. */
struct slot_list {
    struct slot_run {
        int host, count;
    } * runs;
    int count, capacity;
    int cursor, used_count; /* the next rank's run, and its used slots */
    int cycle_count;        /* if round-robin, the largest run; `used_count` then counts cycles */
};

/* Returns the index of `name`, which is case-insensitive, and adds it if it is new. */
int hosts_add(struct host_table *hosts, const char *name);
void hosts_free(struct host_table *hosts);
void slots_add(struct slot_list *slots, int host, int count);

/* Parses --host syntax, such as "a,b:4,[::1]:2". */
int slots_parse_list(struct slot_list *slots, struct host_table *hosts, const char *list);

/* Parses a host file. Modifies `content`, which must have a NUL after its `size` bytes. */
int slots_parse_file(struct slot_list *slots, struct host_table *hosts, const char *path,
                     char *content, size_t size);

/* Parses Slurm's `nodes`, such as "node[01-03,7],gpu1", and `counts`, such as "4(x4),2". */
int slots_parse_slurm(struct slot_list *slots, struct host_table *hosts, const char *nodes,
                      const char *counts);

/* Reduces `slots` to one run of `count` slots per host. */
void slots_set_per_host(struct slot_list *slots, const struct host_table *hosts, int count);

/* Merges the runs of each host, so that slots_assign_next() cycles through the hosts. */
void slots_set_round_robin(struct slot_list *slots, const struct host_table *hosts);

int slots_get_total(const struct slot_list *slots);

/* Returns the host of the next rank, wrapping around when the slots are exhausted. */
int slots_assign_next(struct slot_list *slots);
