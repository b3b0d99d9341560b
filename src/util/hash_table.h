/* Intrusive chained hash tables with 64-bit keys. A zeroed table is empty, and a small or empty
 * table owns no memory. The caller owns the entries and provides locking. */
#pragma once

#include "util/compiler.h"

struct hash_entry {
    struct hash_entry *next;
    uint64_t key; /* set by the caller; duplicates are allowed */
};

struct hash_table {
    struct hash_entry **buckets; /* NULL while `inline_bucket` is used */
    struct hash_entry *inline_bucket;
    size_t mask, count;
};

void hash_table_add(struct hash_table *table, struct hash_entry *entry);
void hash_table_remove(struct hash_table *table, struct hash_entry *entry);

/* Return the first entry with `key`, and the next with the same key; NULL if there is none. */
struct hash_entry *hash_table_find(struct hash_table *table, uint64_t key);
struct hash_entry *hash_table_find_next(const struct hash_entry *entry);

/* Iterates in unspecified order: returns the entry after `entry`, or the first if it is NULL. */
struct hash_entry *hash_table_get_next(struct hash_table *table, const struct hash_entry *entry);

/* Empties the table and calls `release_entry` on each entry. */
void hash_table_clear(struct hash_table *table, void (*release_entry)(struct hash_entry *entry));
