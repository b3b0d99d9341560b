#include "util/memory.h"

#include "util/fatal.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static void *check_allocation(void *memory, size_t count, size_t size)
{
    if (!memory)
        error_fatal("out of memory: %zu times %zu bytes are not available", count, size);
    return memory;
}

void *allocate(size_t count, size_t size)
{
    return check_allocation(count && size ? calloc(count, size) : calloc(1, 1), count, size);
}

void *reallocate(void *memory, size_t count, size_t size)
{
    size_t bytes;
    bool overflows = __builtin_mul_overflow(count, size, &bytes);
    return check_allocation(overflows ? NULL : realloc(memory, bytes ? bytes : 1), count, size);
}

char *duplicate_string(const char *string)
{
    size_t bytes = strlen(string) + 1;
    return memcpy(allocate(bytes, 1), string, bytes);
}

void *array_grow(void *array, int *capacity, int64_t count, size_t element_size)
{
    if (count > INT_MAX)
        error_fatal("out of memory: an array of %lld elements exceeds the limit of %d",
                    (long long)count, INT_MAX);
    size_t old_capacity = (size_t)*capacity;
    *capacity = (int)min64(max64(count, 2 * (int64_t)old_capacity + 4), INT_MAX);
    char *grown = reallocate(array, (size_t)*capacity, element_size);
    memset(grown + old_capacity * element_size, 0, (*capacity - old_capacity) * element_size);
    return grown;
}
