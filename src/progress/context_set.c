#include "progress/context_set.h"

#include "core/cvar.h"
#include "progress/communicator.h"

#include <stdlib.h>

enum { FANOUT = 64, MAX_LEVELS = 16 };

/* A bit at level 0 is one context. A full node is replaced by one bit at the next level. */
struct context_set_node {
    struct hash_entry entry;
    uint64_t bits;
};

static uint64_t make_key(uint64_t index, int level) { return index / FANOUT * MAX_LEVELS + level; }

static struct context_set_node *find_node(struct context_set *set, uint64_t key)
{
    return (struct context_set_node *)hash_table_find(&set->nodes, key);
}

static void free_node(struct hash_entry *entry) { free(entry); }

/* The evicted node is pseudo-random: the next one in hash order. */
static struct context_set_node *add_node(struct context_set *set, uint64_t key)
{
    struct context_set_node *node = allocate(1, sizeof *node);
    node->entry.key = key;
    if ((int64_t)set->nodes.count >= CVAR_VALUE(context_set_max_nodes)) {
        struct hash_entry *victim = hash_table_get_next(&set->nodes, &node->entry);
        victim = victim ? victim : hash_table_get_next(&set->nodes, NULL);
        hash_table_remove(&set->nodes, victim);
        free_node(victim);
    }
    hash_table_add(&set->nodes, &node->entry);
    return node;
}

void context_set_insert(struct context_set *set, uint64_t context)
{
    if (context_set_contains(set, context))
        return;
    uint64_t index = context_get_serial(context);
    for (int level = 0;; level++, index /= FANOUT) {
        struct context_set_node *node = find_node(set, make_key(index, level));
        node = node ? node : add_node(set, make_key(index, level));
        node->bits |= (uint64_t)1 << index % FANOUT;
        set->level_count = (int)max64(set->level_count, level + 1);
        if (node->bits != UINT64_MAX)
            return;
        hash_table_remove(&set->nodes, &node->entry);
        free_node(&node->entry);
    }
}

bool context_set_contains(struct context_set *set, uint64_t context)
{
    uint64_t index = context_get_serial(context);
    for (int level = 0; level < set->level_count; level++, index /= FANOUT) {
        const struct context_set_node *node = find_node(set, make_key(index, level));
        if (node) /* it is not full, so no higher level covers it */
            return node->bits >> index % FANOUT & 1;
    }
    return false;
}

void context_set_clear(struct context_set *set)
{
    hash_table_clear(&set->nodes, free_node);
    set->level_count = 0;
}
