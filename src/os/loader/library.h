/* Loads optional shared libraries at run time and resolves their functions into a table of
 * pointers, so that Tutti has no link-time dependency on them. */
#pragma once

#include "util/compiler.h"

/* A function to look up, and the function pointer that receives it. */
struct library_import {
    const char *name;
    void *destination;
};

/* LIBRARY_FUNCTION declares a member that points to the function of the same name; LIBRARY_SYMBOL
 * lists that member for library_open(). */
#define LIBRARY_FUNCTION(name) __typeof__(name) *name
#define LIBRARY_SYMBOL(functions, name)  \
    {                                    \
#name, (void *)&(functions).name \
    }

/* Returns NULL if the library or any of `symbols` is missing. Loads with RTLD_LOCAL. */
void *library_open(const char *file, const struct library_import *symbols, size_t count);
void *library_find_symbol(void *library, const char *name);
void library_close(void *library);
