/* Helpers for the generated wrappers of a compatibility ABI. A helper that takes `result` runs
 * after the core's call, and returns that native error code unchanged. */
#pragma once

#include "bindings/abi/abi.h"
#include "bindings/fortran/support.h"

#include <stdlib.h>

#define INTERNAL __attribute__((visibility("hidden")))

/* Exports `function` as `name`, which a profiling library can override, and as `name` with a P
 * prefix. The C identifiers differ because mpi.h declares these names with the native types. */
#define EXPORT_WITH_PMPI(name, function)                               \
    WEAK_SYMBOL extern __typeof__(function) weak_##name __asm__(#name) \
        __attribute__((alias(#function)));                             \
    extern __typeof__(function) strong_##name __asm__("P" #name) __attribute__((alias(#function)))

/* Makes an application that probes for `name` find a null pointer instead of the core's
 * function. */
#define EXPORT_AS_NULL(name) __asm__(".globl " #name ", P" #name "; " #name " = 0; P" #name " = 0")

INTERNAL extern const struct callback_abi abi_callbacks, abi_callbacks_large;

enum { MAX_STACK_ELEMENTS = 128 };

static inline void free_heap_scratch(void *const *heap)
{
    if (unlikely(*heap))
        free(*heap);
}

INTERNAL COLD int raise_no_memory(const char *call);

/* Declares `name`, an array of `count` elements that is freed when the function returns; NULL
 * unless `is_requested`. */
#define SCRATCH(type, name, is_requested, count, call)                    \
    type name##_local[MAX_STACK_ELEMENTS];                                \
    type *name = (is_requested) ? name##_local : NULL;                    \
    void *name##_heap __attribute__((cleanup(free_heap_scratch))) = NULL; \
    if (unlikely((count) > MAX_STACK_ELEMENTS) &&                         \
        !((name) = name##_heap = calloc((size_t)(count), sizeof(type))))  \
    return error_from_native(raise_no_memory(call))

/* Copies `string`, truncated to `capacity`. `length` may be NULL. */
INTERNAL void string_from_native(const char *string, char *destination, int capacity, int *length);

/* Translates `*value`, which was just read, if attribute `keyval` holds an ABI-specific
 * constant. */
INTERNAL void attribute_from_native(int keyval, const struct callback_abi *callback_abi,
                                    void **value);

/* These take the ABI's own error codes, since it has some that the core lacks. */
INTERNAL int abi_get_error_class(int code, int *class);
INTERNAL int abi_get_error_string(int code, char *string, int *length);

INTERNAL int contents_from_native(int result, MPI_Datatype type, int *integers);
INTERNAL int detached_from_native(int result, void **buffer);
INTERNAL int spawn_codes_from_native(int result, int *codes);
INTERNAL int set_version(int result, int *major, int major_value, int *minor, int minor_value);
INTERNAL int status_copy(const abi_status *source, abi_status *destination, const char *call);
INTERNAL int get_upper_bound(MPI_Datatype type, MPI_Aint *bound);
