#include "core/name.h"

#include "core/error.h"

#include <stdlib.h>
#include <string.h>

static struct lock lock; /* guards every name */

void string_copy_out(char *destination, int *capacity, const char *string)
{
    if (!capacity)
        return;
    if (destination && *capacity > 0)
        string_copy_truncated(destination, *capacity, string);
    *capacity = (int)strlen(string) + 1;
}

int name_set(char **name, const char *string)
{
    char truncated[MPI_MAX_OBJECT_NAME];
    for (int length = string_copy_truncated(truncated, sizeof truncated, string);
         length && truncated[length - 1] == ' ';)
        truncated[--length] = '\0';
    lock_acquire(&lock);
    free(*name);
    *name = duplicate_string(truncated);
    lock_release(&lock);
    return MPI_SUCCESS;
}

int name_get(char *const *name, char *string, int *length)
{
    lock_acquire(&lock);
    *length = string_copy_truncated(string, MPI_MAX_OBJECT_NAME, *name ? *name : "");
    lock_release(&lock);
    return MPI_SUCCESS;
}

int string_check_buffer(const char *destination, int capacity)
{
    if (capacity < 0)
        return error_new(MPI_ERR_ARG, "the buffer length is %d, expected at least 0", capacity);
    if (capacity > 0 && !destination)
        return error_new(MPI_ERR_ARG, "the buffer for %d characters is NULL", capacity);
    return MPI_SUCCESS;
}
