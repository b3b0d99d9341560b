/* AddressSanitizer in the application. It sees only instrumented code and the C library, so this
 * library's own copy kernels must ask it to check the user memory that they access. */
#pragma once

#include "util/compiler.h"

#if defined(__has_feature)
#define HAS_FEATURE(name) __has_feature(name)
#else
#define HAS_FEATURE(name) 0
#endif

/* An instrumented build of the library checks its own accesses. */
#if defined(_WIN32) || defined(__SANITIZE_ADDRESS__) || HAS_FEATURE(address_sanitizer)
ALWAYS_INLINE bool sanitizer_is_present(void) { return false; }
static inline void sanitizer_check_access(uintptr_t address, size_t size, bool is_write)
{
    (void)address, (void)size, (void)is_write;
}
#else
#define SANITIZER_FUNCTION(name) __asm__(name) __attribute__((weak, visibility("default")))
uintptr_t asan_find_poisoned(uintptr_t address, size_t size)
    SANITIZER_FUNCTION("__asan_region_is_poisoned");
void asan_check_load(uintptr_t address, size_t size) SANITIZER_FUNCTION("__asan_loadN");
void asan_check_store(uintptr_t address, size_t size) SANITIZER_FUNCTION("__asan_storeN");

ALWAYS_INLINE bool sanitizer_is_present(void) { return unlikely(asan_check_store); }

/* Reports an error and ends the process unless all `size` bytes at `address` are addressable. */
static inline void sanitizer_check_access(uintptr_t address, size_t size, bool is_write)
{
    /* The sanitizer classifies an error by its address, so pass the first invalid one. */
    uintptr_t invalid = asan_find_poisoned(address, size);
    if (invalid)
        (is_write ? asan_check_store : asan_check_load)(invalid, address + size - invalid);
}
#endif
