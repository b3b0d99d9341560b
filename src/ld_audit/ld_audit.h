/* An LD_AUDIT library that makes the dynamic loader substitute Tutti's libraries for those of other
 * MPIs. It is loaded into every process of a job, so it does not use libc: a second copy would cost
 * more than the rest of a small program's startup. It runs with the loader's lock held. */
#pragma once

#include "util/compiler.h"

#include <link.h>

enum { PATH_SIZE = 4096, NAME_SIZE = 64 };

/* Returns the rest of `string` after `prefix`, or NULL if it does not start with `prefix`. */
static inline const char *audit_skip_prefix(const char *string, const char *prefix)
{
    for (; *prefix; prefix++, string++)
        if (*string != *prefix)
            return NULL;
    return string;
}

/* Appends `string`, truncating to PATH_SIZE. */
static inline void audit_append_string(char path[PATH_SIZE], const char *string)
{
    size_t length = 0;
    while (path[length])
        length++;
    while (*string && length < PATH_SIZE - 1)
        path[length++] = *string++;
    path[length] = '\0';
}

/* Returns the value of `name`, given as "NAME="; or NULL. */
static inline const char *audit_get_variable(char *const *environment, const char *name)
{
    const char *value = NULL;
    for (; *environment && !value; environment++)
        value = audit_skip_prefix(*environment, name);
    return value;
}

/* The size of a library's thread-local storage; 0 if its file cannot be read. */
size_t elf_get_tls_size(const char *path);

/* Reads the DT_SONAME of `path`. Returns false if it has none. */
bool elf_get_soname(const char *path, char name[NAME_SIZE]);

/* An audited process sizes its static TLS before it loads any library, which leaves too little for
 * sanitizers and allocators. Adds up the TLS of each `library` loaded at startup and, if the total
 * does not fit, re-executes the program with a larger reservation, before any of its code runs. */
void static_tls_reserve(const struct link_map *library, char **arguments, char **environment);
