/* Portable names for the compiler extensions that the project uses, and small arithmetic and atomic
 * helpers. Needs only the compiler's own headers. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((cold, noinline))
#if defined(_WIN32)
#define EXPORTED __attribute__((dllexport))
#define WEAK_SYMBOL /* DLL exports can always be overridden at link time */
#define PRINTF_LIKE(index) __attribute__((format(gnu_printf, index, index + 1)))
#else
#define EXPORTED __attribute__((visibility("default")))
#define WEAK_SYMBOL __attribute__((weak))
#define PRINTF_LIKE(index) __attribute__((format(printf, index, index + 1)))
#endif

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* CPUs prefetch adjacent lines, so data with different writers is CACHE_LINE_PAIR apart. */
enum { CACHE_LINE = 64, CACHE_LINE_PAIR = 128, KiB = 1024, MiB = 1024 * 1024 };

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t round_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

/* Relaxed access to a value that has one writer at a time and orders nothing else. */
#define load_relaxed(atomic) atomic_load_explicit(atomic, memory_order_relaxed)
#define store_relaxed(atomic, value) atomic_store_explicit(atomic, value, memory_order_relaxed)

/* A bijective 64-bit mixer: the output function of SplitMix64. */
static inline uint64_t hash_mix64(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}
