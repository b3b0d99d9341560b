#include "util/hash_table.h"

#include "util/memory.h"

#include <stdlib.h>

enum { MAX_INLINE_ENTRIES = 8 };

static struct hash_entry **get_bucket(struct hash_table *table, size_t index)
{
    return table->buckets ? &table->buckets[index & table->mask] : &table->inline_bucket;
}

static void insert_entry(struct hash_table *table, struct hash_entry *entry)
{
    struct hash_entry **bucket = get_bucket(table, hash_mix64(entry->key));
    entry->next = *bucket;
    *bucket = entry;
}

/* Resets `table` to empty and returns its entries as one chain. */
static struct hash_entry *detach_all_entries(struct hash_table *table)
{
    struct hash_entry *chain = NULL;
    for (size_t i = 0; i <= table->mask; i++) {
        for (struct hash_entry *entry = *get_bucket(table, i), *next; entry; entry = next) {
            next = entry->next;
            entry->next = chain;
            chain = entry;
        }
    }
    free(table->buckets);
    *table = (struct hash_table){0};
    return chain;
}

static void grow_table(struct hash_table *table)
{
    size_t count = table->count;
    struct hash_entry *chain = detach_all_entries(table);
    *table = (struct hash_table){allocate(2 * count, sizeof chain), NULL, 2 * count - 1, count};
    for (struct hash_entry *next; chain; chain = next) {
        next = chain->next;
        insert_entry(table, chain);
    }
}

void hash_table_add(struct hash_table *table, struct hash_entry *entry)
{
    if (table->count == (table->buckets ? table->mask + 1 : MAX_INLINE_ENTRIES))
        grow_table(table);
    table->count++;
    insert_entry(table, entry);
}

void hash_table_remove(struct hash_table *table, struct hash_entry *entry)
{
    struct hash_entry **link = get_bucket(table, hash_mix64(entry->key));
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    if (--table->count == 0)
        detach_all_entries(table);
}

static struct hash_entry *find_in_chain(struct hash_entry *entry, uint64_t key)
{
    while (entry && entry->key != key)
        entry = entry->next;
    return entry;
}

struct hash_entry *hash_table_find(struct hash_table *table, uint64_t key)
{
    return find_in_chain(*get_bucket(table, hash_mix64(key)), key);
}

struct hash_entry *hash_table_find_next(const struct hash_entry *entry)
{
    return find_in_chain(entry->next, entry->key);
}

struct hash_entry *hash_table_get_next(struct hash_table *table, const struct hash_entry *entry)
{
    struct hash_entry *next = entry ? entry->next : NULL;
    size_t index = entry ? (hash_mix64(entry->key) & table->mask) + 1 : 0;
    while (!next && index <= table->mask)
        next = *get_bucket(table, index++);
    return next;
}

void hash_table_clear(struct hash_table *table, void (*release_entry)(struct hash_entry *entry))
{
    for (struct hash_entry *entry = detach_all_entries(table), *next; entry; entry = next) {
        next = entry->next;
        release_entry(entry);
    }
}
