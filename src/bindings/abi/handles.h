/* Handle conversion for a compatibility ABI. Every handle has a number, which is its Fortran value.
 * A predefined handle's number is in the ABI's description; any other is the native handle XORed
 * with ABI_MASK. */
#pragma once

#include "util/compiler.h"

#include <mpi.h>

enum { PREDEFINED_LIMIT = 1024 };

/* Indexed by native handle. */
EXPORTED extern const int ABI_SYMBOL(numbers)[PREDEFINED_LIMIT];

/* A row of the perfect hash table of one handle kind. */
struct handle_table_row {
    uint32_t number, native;
};

ALWAYS_INLINE int get_handle_number(const void *native)
{
    uintptr_t bits = (uintptr_t)native;
    return bits < PREDEFINED_LIMIT ? ABI_SYMBOL(numbers)[bits] : (int)(bits ^ ABI_MASK);
}

ALWAYS_INLINE void *get_native_handle(const struct handle_table_row *row, uint32_t number)
{
    return (void *)(uintptr_t)(row->number == number ? row->native : number ^ ABI_MASK);
}

/* integer_handles.h or pointer_handles.h defines the macros that this one uses. */
#define HANDLE_KIND(kind, native_type, factor, bits)                                           \
    ALWAYS_INLINE native_type kind##_from_number(uint32_t number)                              \
    {                                                                                          \
        return get_native_handle(&kind##_numbers[number * (factor) >> (32 - (bits))], number); \
    }                                                                                          \
    ALWAYS_INLINE native_type kind##_to_native(abi_##kind handle)                              \
    {                                                                                          \
        return TO_NATIVE(kind, handle);                                                        \
    }                                                                                          \
    ALWAYS_INLINE abi_##kind kind##_from_native(native_type native)                            \
    {                                                                                          \
        return FROM_NATIVE(native);                                                            \
    }                                                                                          \
    ALWAYS_INLINE int kind##_to_fortran(abi_##kind handle) { return TO_FORTRAN(handle); }      \
    ALWAYS_INLINE abi_##kind kind##_from_fortran(int number) { return FROM_FORTRAN(kind, number); }
