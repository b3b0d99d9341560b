/* Object names, guarded by an internal lock, and the string outputs of MPI functions. */
#pragma once

#include "core/object.h"
#include "util/string.h"

/* Implement MPI_*_set_name and _get_name. The owner holds a `char *`, NULL while unnamed, and frees
 * it in its destructor. A name is truncated to fit and stripped of trailing spaces. */
int name_set(char **name, const char *string);
int name_get(char *const *name, char *string, int *length);

/* Returns `string` by the convention of MPI_Info_get_string and MPI_T: `*capacity` is the size of
 * `destination` (possibly 0) on entry, and the size that `string` needs on return. Either pointer
 * may be NULL. */
void string_copy_out(char *destination, int *capacity, const char *string);

/* Returns MPI_ERR_ARG if `capacity` is negative, or is positive while `destination` is NULL. */
int string_check_buffer(const char *destination, int capacity);
