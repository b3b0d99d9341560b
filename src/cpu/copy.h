/* Memory copy kernels and run-time SIMD dispatch. Source and destination must not overlap. Until
 * simd_select_level() is called, the baseline kernels are used. */
#pragma once

#include "util/compiler.h"

#include <string.h>

/* SIMD_BASELINE is SSE2 or NEON, which every supported CPU has. */
enum simd_level { SIMD_BASELINE, SIMD_AVX2, SIMD_AVX512, SIMD_LEVEL_COUNT };

/* Set at start-up, and within one cache line. core/cvars/base.def describes the sizes. */
extern struct cpu_config {
    alignas(16) enum simd_level simd_level; /* indexes the tables that SIMD_VARIANTS defines */
    int rep_movsb_min_bytes, shm_rep_movsb_min_bytes, nontemporal_min_bytes;
} cpu_config;

/* Selects the highest level that the CPU supports, up to `max_level`. */
void simd_select_level(enum simd_level max_level);

/* Compiles the ALWAYS_INLINE function `name##_kernel` once for each level, and defines the table
 * `name##_variants`. `parameters` and `arguments` are lists in parentheses. */
#if defined(__x86_64__)
#define SIMD_VARIANTS(name, parameters, arguments)                                          \
    static void name##_baseline parameters { name##_kernel arguments; }                     \
    __attribute__((target("avx2"))) static void name##_avx2 parameters                      \
    {                                                                                       \
        name##_kernel arguments;                                                            \
    }                                                                                       \
    __attribute__((                                                                         \
        target("avx512f,avx512bw,avx512vl,avx512dq"))) static void name##_avx512 parameters \
    {                                                                                       \
        name##_kernel arguments;                                                            \
    }                                                                                       \
    static void(*const name##_variants[]) parameters = {name##_baseline, name##_avx2, name##_avx512}
#else
#define SIMD_VARIANTS(name, parameters, arguments)                      \
    static void name##_baseline parameters { name##_kernel arguments; } \
    static void(*const name##_variants[]) parameters = {name##_baseline}
#endif

enum { MAX_SMALL_COPY_BYTES = 32 };

/* Copies at most MAX_SMALL_COPY_BYTES, as two moves that may overlap. */
ALWAYS_INLINE void copy_small(char *destination, const char *source, size_t bytes)
{
    if (bytes >= 16) {
        memcpy(destination, source, 16);
        memcpy(destination + bytes - 16, source + bytes - 16, 16);
    } else if (likely(bytes >= 8)) {
        memcpy(destination, source, 8);
        memcpy(destination + bytes - 8, source + bytes - 8, 8);
    } else if (bytes >= 4) {
        memcpy(destination, source, 4);
        memcpy(destination + bytes - 4, source + bytes - 4, 4);
    } else if (bytes) {
        destination[0] = source[0];
        destination[bytes / 2] = source[bytes / 2];
        destination[bytes - 1] = source[bytes - 1];
    }
}

/* Both require `bytes` > MAX_SMALL_COPY_BYTES. */
void copy_simd(void *destination, const void *source, size_t bytes);
void copy_large(void *destination, const void *source, size_t bytes);

/* Replaces memcpy(), which on some CPUs is several times slower at certain alignments. */
ALWAYS_INLINE void copy_bytes(void *destination, const void *source, size_t bytes)
{
    if (bytes <= MAX_SMALL_COPY_BYTES)
        copy_small(destination, source, bytes);
    else
        copy_large(destination, source, bytes);
}

/* Copies with non-temporal stores, followed by a store fence. `destination` must be cache-line
 * aligned, and the rest of its last line may be overwritten. */
void copy_nontemporal(void *destination, const void *source, size_t bytes);

/* Copies with `rep movsb`, which takes ownership of whole cache lines without reading them. Some
 * CPUs run it bytewise at certain alignments; cpu_has_fast_rep_movsb() measures that. */
void copy_rep_movsb(void *destination, const void *source, size_t bytes);
bool cpu_has_fast_rep_movsb(void);

/* Prefetches `line` in the exclusive state, ahead of a store. */
ALWAYS_INLINE void prefetch_for_writing(const void *line)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}
