#include "core/info.h"

#include "core/name.h"
#include "util/hash_table.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct info_entry {
    struct hash_entry table_entry;
    int index;
    char *value;
    char key[];
};

struct info {
    struct object object;
    struct hash_table by_key;
    struct info_entry **entries;
    int count, capacity;
};

static struct lock lock; /* guards every info */
static struct info env_info;

static void free_entry(struct hash_entry *entry)
{
    free(((struct info_entry *)entry)->value);
    free(entry);
}

static void clear_info(struct object *object)
{
    struct info *info = (struct info *)object;
    hash_table_clear(&info->by_key, free_entry);
    free(info->entries);
    info->entries = NULL;
    info->count = info->capacity = 0;
}

struct object_pool info_pool = {
    .kind = OBJECT_INFO, .object_size = sizeof(struct info), .destroy = clear_info};

__attribute__((constructor)) static void predefine_env_info(void)
{
    object_predefine(&env_info, OBJECT_INFO, MPI_INFO_ENV);
}

struct info *info_get_env(void) { return &env_info; }

void infos_reclaim(void)
{
    clear_info(&env_info.object);
    pool_reclaim(&info_pool);
}

struct info *info_new(void) { return object_new(&info_pool); }

/* Requires the lock, as does append_entry(). */
static struct info_entry *find_entry(struct info *info, const char *key)
{
    struct hash_entry *entry = hash_table_find(&info->by_key, hash_string(key));
    while (entry && strcmp(((struct info_entry *)entry)->key, key) != 0)
        entry = hash_table_find_next(entry);
    return (struct info_entry *)entry;
}

static struct info_entry *append_entry(struct info *info, const char *key)
{
    ARRAY_RESERVE(info->entries, info->capacity, info->count + 1);
    struct info_entry *pair = allocate(1, sizeof *pair + strlen(key) + 1);
    memcpy(pair->key, key, strlen(key) + 1);
    pair->table_entry.key = hash_string(key);
    hash_table_add(&info->by_key, &pair->table_entry);
    pair->index = info->count++;
    return info->entries[pair->index] = pair;
}

static void store_value(struct info *info, const char *key, const char *value)
{
    lock_acquire(&lock);
    struct info_entry *pair = find_entry(info, key);
    pair = pair ? pair : append_entry(info, key);
    char *previous = pair->value;
    pair->value = duplicate_string(value);
    free(previous);
    lock_release(&lock);
}

void info_merge(struct info *destination, struct info *source)
{
    if (!source)
        return;
    lock_acquire(&lock);
    for (int i = 0; i < source->count; i++)
        store_value(destination, source->entries[i]->key, source->entries[i]->value);
    lock_release(&lock);
}

struct info *info_copy(struct info *info)
{
    struct info *copy = info_new();
    info_merge(copy, info);
    return copy;
}

void info_set_format(struct info *info, const char *key, const char *format, ...)
{
    char value[MPI_MAX_INFO_VAL + 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    store_value(info, key, value);
}

bool info_lookup(struct info *info, const char *key, char value[MPI_MAX_INFO_VAL + 1])
{
    if (!info)
        return false;
    lock_acquire(&lock);
    struct info_entry *pair = find_entry(info, key);
    if (pair)
        string_copy_truncated(value, MPI_MAX_INFO_VAL + 1, pair->value);
    lock_release(&lock);
    return pair != NULL;
}

/* Ignores leading and trailing spaces in the stored value. */
bool info_value_equals(struct info *info, const char *key, const char *value)
{
    char stored_value[MPI_MAX_INFO_VAL + 1];
    if (!info_lookup(info, key, stored_value))
        return false;
    const char *start = stored_value + strspn(stored_value, " ");
    size_t length = strlen(value);
    return strncmp(start, value, length) == 0 && !start[length + strspn(start + length, " ")];
}

bool info_get_bool(struct info *info, const char *key, bool default_value)
{
    return default_value ? !info_value_equals(info, key, "false")
                         : info_value_equals(info, key, "true");
}

int64_t info_get_int64(struct info *info, const char *key, int64_t default_value)
{
    char stored_value[MPI_MAX_INFO_VAL + 1], *end;
    if (!info_lookup(info, key, stored_value))
        return default_value;
    errno = 0;
    int64_t number = strtoll(stored_value, &end, 10);
    return errno || end == stored_value || end[strspn(end, " ")] ? default_value : number;
}

int info_free(struct info *info)
{
    if (info == &env_info)
        return error_new(MPI_ERR_INFO, "MPI_INFO_ENV is predefined, and cannot be freed");
    object_free_handle(info);
    return MPI_SUCCESS;
}

static int check_key(const char *key)
{
    size_t length = strlen(key);
    if (length > 0 && length < MPI_MAX_INFO_KEY)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_INFO_KEY, "key has %zu characters, expected 1 to %d", length,
                     MPI_MAX_INFO_KEY - 1);
}

int info_set(struct info *info, const char *key, const char *value)
{
    TRY(check_key(key));
    if (strlen(value) > MPI_MAX_INFO_VAL)
        return error_new(MPI_ERR_INFO_VALUE,
                         "the value of \"%s\" has %zu characters, expected at most %d", key,
                         strlen(value), MPI_MAX_INFO_VAL);
    store_value(info, key, value);
    return MPI_SUCCESS;
}

int info_delete(struct info *info, const char *key)
{
    TRY(check_key(key));
    lock_acquire(&lock);
    struct info_entry *pair = find_entry(info, key);
    if (pair) {
        hash_table_remove(&info->by_key, &pair->table_entry);
        info->entries[pair->index] = info->entries[--info->count];
        info->entries[pair->index]->index = pair->index;
        free_entry(&pair->table_entry);
    }
    lock_release(&lock);
    return pair ? MPI_SUCCESS : error_new(MPI_ERR_INFO_NOKEY, "the key \"%s\" is not set", key);
}

int info_get_string(struct info *info, const char *key, int *capacity, char *value, int *flag)
{
    TRY(check_key(key));
    TRY(string_check_buffer(value, *capacity));
    char stored_value[MPI_MAX_INFO_VAL + 1];
    *flag = info_lookup(info, key, stored_value);
    if (*flag)
        string_copy_out(value, capacity, stored_value);
    return MPI_SUCCESS;
}

int info_get(struct info *info, const char *key, int length, char *value, int *flag)
{
    int capacity = (int)min64(length, MPI_MAX_INFO_VAL) + 1;
    return info_get_string(info, key, &capacity, value, flag);
}

int info_get_valuelen(struct info *info, const char *key, int *length, int *flag)
{
    int capacity = 0;
    TRY(info_get_string(info, key, &capacity, NULL, flag));
    if (*flag)
        *length = capacity - 1;
    return MPI_SUCCESS;
}

int info_get_nkeys(struct info *info, int *count)
{
    lock_acquire(&lock);
    *count = info ? info->count : 0;
    lock_release(&lock);
    return MPI_SUCCESS;
}

int info_get_nthkey(struct info *info, int index, char *key)
{
    lock_acquire(&lock);
    int count = info ? info->count : 0;
    bool exists = index >= 0 && index < count;
    if (exists)
        string_copy_truncated(key, MPI_MAX_INFO_KEY, info->entries[index]->key);
    lock_release(&lock);
    return exists ? MPI_SUCCESS
                  : error_new(MPI_ERR_ARG, "n is %d, but info has %d keys", index, count);
}
