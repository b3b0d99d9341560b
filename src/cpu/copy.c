#include "cpu/copy.h"

#if defined(__x86_64__)
#include <x86intrin.h>
#endif

struct cpu_config cpu_config = {SIMD_BASELINE, INT32_MAX, INT32_MAX, INT32_MAX};

typedef char vector32 __attribute__((vector_size(32), aligned(1), may_alias));
typedef char vector64 __attribute__((vector_size(64), aligned(1), may_alias));

/* The volatile keeps the compiler from turning a loop of these back into memcpy. */
ALWAYS_INLINE void move_vector(char *destination, const char *source, size_t width)
{
    if (width == sizeof(vector64))
        *(volatile vector64 *)destination = *(const vector64 *)source;
    else
        *(volatile vector32 *)destination = *(const vector32 *)source;
}

/* Requires `bytes` >= `width`. The unaligned first and last vectors overlap the middle. */
ALWAYS_INLINE void move_vectors(char *destination, const char *source, size_t bytes, size_t width)
{
    move_vector(destination, source, width);
#pragma GCC unroll 2
    for (size_t offset = width - (uintptr_t)destination % width; offset + width < bytes;
         offset += width)
        move_vector(destination + offset, source + offset, width);
    move_vector(destination + bytes - width, source + bytes - width, width);
}

ALWAYS_INLINE void copy_kernel(char *destination, const char *source, size_t bytes)
{
    if (cpu_config.simd_level == SIMD_AVX512 && bytes >= sizeof(vector64))
        move_vectors(destination, source, bytes, sizeof(vector64));
    else
        move_vectors(destination, source, bytes, sizeof(vector32));
}

SIMD_VARIANTS(copy, (char *destination, const char *source, size_t bytes),
              (destination, source, bytes));

void copy_simd(void *destination, const void *source, size_t bytes)
{
    copy_variants[cpu_config.simd_level](destination, source, bytes);
}

#if defined(__x86_64__)

void simd_select_level(enum simd_level max_level)
{
    __builtin_cpu_init();
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
    enum simd_level best = __builtin_cpu_supports("avx2") ? SIMD_AVX2 : SIMD_BASELINE;
    cpu_config.simd_level = min64(has_avx512 ? SIMD_AVX512 : best, max_level);
}

__attribute__((target("avx2"))) static void
store_lines_nontemporal(char *destination, const char *source, size_t bytes)
{
    for (size_t offset = 0; offset < bytes; offset += CACHE_LINE) {
        __m256i *line = (__m256i *)(destination + offset);
        _mm256_stream_si256(line, _mm256_loadu_si256((const __m256i_u *)(source + offset)));
        _mm256_stream_si256(line + 1, _mm256_loadu_si256((const __m256i_u *)(source + offset) + 1));
    }
}

void copy_nontemporal(void *destination, const void *source, size_t bytes)
{
    if (cpu_config.simd_level == SIMD_BASELINE) {
        copy_bytes(destination, source, bytes);
        return;
    }
    size_t aligned_bytes = bytes / CACHE_LINE * CACHE_LINE;
    store_lines_nontemporal(destination, source, aligned_bytes);
    if (aligned_bytes < bytes) {
        char last_line[CACHE_LINE] = {0};
        memcpy(last_line, (const char *)source + aligned_bytes, bytes - aligned_bytes);
        store_lines_nontemporal((char *)destination + aligned_bytes, last_line, CACHE_LINE);
    }
    _mm_sfence();
}

void copy_rep_movsb(void *destination, const void *source, size_t bytes)
{
    __asm__ volatile("rep movsb" : "+D"(destination), "+S"(source), "+c"(bytes) : : "memory");
}

static int64_t time_copy(void (*copy)(void *, const void *, size_t), char *destination,
                         const char *source, size_t bytes)
{
    int64_t min_ticks = INT64_MAX;
    for (int i = 0; i < 3; i++) {
        uint64_t start = __rdtsc();
        copy(destination, source, bytes);
        _mm_mfence();
        min_ticks = min64(min_ticks, (int64_t)(__rdtsc() - start));
    }
    return min_ticks;
}

static COLD bool calibrate_rep_movsb(void)
{
    enum { BYTES = 4 * KiB };
    alignas(CACHE_LINE) char scratch[2 * BYTES + CACHE_LINE_PAIR] = {0};
    char *destination = scratch + BYTES + CACHE_LINE;
    for (const char *source = scratch + 8; source < scratch + CACHE_LINE; source += 8)
        if (time_copy(copy_rep_movsb, destination, source, BYTES) >
            3 * time_copy(copy_simd, destination, source, BYTES))
            return false;
    return true;
}

bool cpu_has_fast_rep_movsb(void)
{
    static _Atomic enum { UNCALIBRATED, SLOW, FAST } calibration;
    if (unlikely(load_relaxed(&calibration) == UNCALIBRATED))
        store_relaxed(&calibration, calibrate_rep_movsb() ? FAST : SLOW);
    return load_relaxed(&calibration) == FAST;
}

#else /* Other architectures have one SIMD level and no special stores. */

void simd_select_level(enum simd_level max_level)
{
    cpu_config.simd_level = min64(SIMD_BASELINE, max_level);
}
void copy_nontemporal(void *to, const void *from, size_t bytes) { copy_bytes(to, from, bytes); }
void copy_rep_movsb(void *to, const void *from, size_t bytes) { memcpy(to, from, bytes); }
bool cpu_has_fast_rep_movsb(void) { return false; }

#endif

void copy_large(void *destination, const void *source, size_t bytes)
{
    if (bytes >= (size_t)cpu_config.rep_movsb_min_bytes && cpu_has_fast_rep_movsb())
        copy_rep_movsb(destination, source, bytes);
    else
        copy_simd(destination, source, bytes);
}
