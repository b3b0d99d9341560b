/* Allocation for internal state, and growable arrays. Failure is fatal, so memory whose size the
 * application controls comes from malloc() instead, and its failure is error_no_memory(). All
 * results are released with free(). */
#pragma once

#include "util/compiler.h"

/* Returns zeroed memory. */
__attribute__((returns_nonnull, malloc)) void *allocate(size_t count, size_t size);
__attribute__((returns_nonnull)) void *reallocate(void *memory, size_t count, size_t size);
__attribute__((returns_nonnull)) char *duplicate_string(const char *string);

/* Grows `array` so that it holds at least `count` elements, in amortized constant time per element.
 * `capacity` is an int lvalue. New elements are zeroed; NULL with capacity 0 is empty. */
#define ARRAY_RESERVE(array, capacity, count)                                       \
    (unlikely((count) > (capacity))                                                 \
         ? (void)((array) = array_grow(array, &(capacity), count, sizeof *(array))) \
         : (void)0)

void *array_grow(void *array, int *capacity, int64_t count, size_t element_size);
