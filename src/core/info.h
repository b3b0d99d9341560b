/* Info objects. Keys are kept in insertion order, except that deleting a key moves the last one to
 * its index. Info objects are process-wide, and these functions take the info lock themselves. A
 * read-only `info` parameter may be NULL, which means empty. */
#pragma once

#include "core/error.h"

extern struct object_pool info_pool;

/* Return a new object with one reference. */
struct info *info_new(void);
struct info *info_copy(struct info *info);

/* Sets an internal key without validating the lengths of `key` and the value. */
PRINTF_LIKE(3) void info_set_format(struct info *info, const char *key, const char *format, ...);

/* Copies the value of `key` into `value`. Returns false if `key` is not set. */
bool info_lookup(struct info *info, const char *key, char value[MPI_MAX_INFO_VAL + 1]);

/* Typed hint lookups. A missing key or a malformed value yields `default_value`. */
bool info_get_bool(struct info *info, const char *key, bool default_value);
int64_t info_get_int64(struct info *info, const char *key, int64_t default_value);
bool info_value_equals(struct info *info, const char *key, const char *value);

/* Copies every key of `source` into `destination`, overwriting existing values. */
void info_merge(struct info *destination, struct info *source);

/* MPI_INFO_ENV, which the runtime fills. */
struct info *info_get_env(void);

/* Implement the MPI_Info_ functions. */
int info_free(struct info *info);
int info_set(struct info *info, const char *key, const char *value);
int info_delete(struct info *info, const char *key);
int info_get_string(struct info *info, const char *key, int *capacity, char *value, int *flag);
int info_get(struct info *info, const char *key, int length, char *value, int *flag);
int info_get_valuelen(struct info *info, const char *key, int *length, int *flag);
int info_get_nkeys(struct info *info, int *count);
int info_get_nthkey(struct info *info, int index, char *key);

/* Frees the info objects that the application leaked. */
void infos_reclaim(void);
