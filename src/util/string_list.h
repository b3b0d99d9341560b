/* Growable lists of owned strings, for argument vectors and environments. A zeroed list is empty.
 * Strings are copied when added. Not thread-safe. */
#pragma once

#include "util/string.h"

struct string_list {
    char **items; /* NULL-terminated; NULL if the list is empty */
    int count;
};

void string_list_add(struct string_list *list, const char *string);
PRINTF_LIKE(2) void string_list_add_format(struct string_list *list, const char *format, ...);

/* Adds each space-separated word of `string`, such as "ccache gcc". */
void string_list_add_split(struct string_list *list, const char *string);
void string_list_free(struct string_list *list);

/* `variable` is NAME=value, and replaces an existing entry with that name. */
void string_list_set_variable(struct string_list *environment, const char *variable);
PRINTF_LIKE(2)
void string_list_set_variable_format(struct string_list *environment, const char *format, ...);
