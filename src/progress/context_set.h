/* A set of one VCI's context ids, stored as a sparse tree of bitmaps over their serial numbers. A
 * run of consecutive numbers, as from a loop that creates and frees communicators, takes
 * logarithmic space. Beyond TUTTI_CONTEXT_SET_MAX_NODES isolated runs an insertion evicts an older
 * one. A zeroed set is empty. The caller provides mutual exclusion. */
#pragma once

#include "util/hash_table.h"

struct context_set {
    struct hash_table nodes;
    int level_count;
};

void context_set_insert(struct context_set *set, uint64_t context);
bool context_set_contains(struct context_set *set, uint64_t context);
void context_set_clear(struct context_set *set);
