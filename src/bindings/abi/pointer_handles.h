/* Handle conversion for ABIs whose predefined handles are the addresses of exported objects. Copy
 * relocations may move those into the executable, so each object holds its native handle in its
 * first word. All other handles are odd, which no such address is. */
#pragma once

#include "bindings/abi/handles.h"

/* Indexed by native handle. */
EXPORTED extern void *const ABI_SYMBOL(addresses)[PREDEFINED_LIMIT];

ALWAYS_INLINE void *address_to_native(const void *handle)
{
    uintptr_t bits = (uintptr_t)handle;
    return bits & 1 || unlikely(!bits) ? (void *)(bits >> 1) : *(void *const *)handle;
}

ALWAYS_INLINE void *address_from_native(const void *native)
{
    uintptr_t bits = (uintptr_t)native;
    return bits < PREDEFINED_LIMIT ? ABI_SYMBOL(addresses)[bits] : (void *)(bits << 1 | 1);
}

#define TO_NATIVE(kind, handle) address_to_native(handle)
#define FROM_NATIVE(native) address_from_native(native)
#define TO_FORTRAN(handle) get_handle_number(address_to_native(handle))
#define FROM_FORTRAN(kind, number) address_from_native(kind##_from_number((uint32_t)(number)))
