/* Control variables (cvars), set through the TUTTI_* environment variables. One table defines them
 * for `cvars`, `tutti info`, MPI_T and the documentation. `cvars` holds the defaults until
 * cvars_load(); cvar_get_value() works at any time. */
#pragma once

#include "util/compiler.h"

enum network_kind {
#define NETWORK(kind, name, ops) kind,
#include "core/cvars/transports.def"
    NETWORK_KIND_COUNT
};
enum gpu_mode { GPU_OFF, GPU_STAGED, GPU_DIRECT };

/* Only cvars marked `is_writable` can change while MPI is initialized. */
struct cvar_values {
#define CVAR(member, ...) atomic_int member;
#include "core/cvars/table.def"
};

extern struct cvar_values cvars;

/* Reads a member of `cvars` with a plain load, as fast paths need. */
#define CVAR_VALUE(member) load_relaxed(&cvars.member)

/* Loads `cvars` from the environment. An unknown name or invalid value returns an error that
 * suggests the closest match. */
int cvars_load(void);

/* A cvar definition. Its value is an integer from `min_value` to `max_value`. */
struct cvar {
    const char *name;
    atomic_int *value;
    int default_value, min_value, max_value;
    const char *const *value_names; /* indexed by value; NULL for a numeric cvar */
    const char *description;
    bool is_advanced; /* a threshold, whose value may end in K or M */
    bool is_writable; /* through MPI_T, at any time */
    bool is_string;   /* any string is valid; the value is 1 if set */
};

extern const struct cvar cvar_table[];
extern const int cvar_count;

/* Returns the definition of `member`, a field of `cvars`. */
const struct cvar *cvar_find(const atomic_int *member);

/* Returns the value that cvars_load() would assign now, or the default if it is invalid. */
int cvar_get_value(const struct cvar *cvar);

/* Returns the value of a string cvar; empty if unset. */
const char *cvar_get_string(const struct cvar *cvar);

/* Sets `cvar` to `value`, overriding the environment from now on. */
void cvar_override(const struct cvar *cvar, int value);

/* Format one value, or the set of valid values, as the user writes them. Both return `string`. */
enum { CVAR_STRING_SIZE = 128 };
const char *cvar_format_value(const struct cvar *cvar, int value, char string[CVAR_STRING_SIZE]);
const char *cvar_format_choices(const struct cvar *cvar, char string[CVAR_STRING_SIZE]);
