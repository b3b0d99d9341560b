/* Branch-free short copies with AVX-512 masks. They access no byte outside the masks. On other
 * architectures the cpu_has_ functions return false, and the copies are never called. */
#pragma once

#include "cpu/copy.h"

enum { SHUFFLE_BYTES = 64 };

/* Destination byte `i` is source byte `source_indices[i]`. Each mask has one bit per byte. */
struct shuffle {
    uint64_t destination_mask, source_mask;
    uint8_t source_indices[SHUFFLE_BYTES];
};

static inline bool cpu_has_masked_copy(void) { return cpu_config.simd_level == SIMD_AVX512; }

#if defined(__x86_64__)
#include <immintrin.h>

#define MASKED_TARGET __attribute__((target("avx512f,avx512bw,avx512vl,bmi2")))

/* Copies `bytes` <= `width` (16, 32 or 64). Call it only from MASKED_TARGET functions. */
MASKED_TARGET static inline void copy_masked(char *destination, const char *source, size_t bytes,
                                             int width)
{
    uint64_t mask = _bzhi_u64(UINT64_MAX, (unsigned)bytes);
    if (width == 16)
        _mm_mask_storeu_epi8(destination, (__mmask16)mask,
                             _mm_maskz_loadu_epi8((__mmask16)mask, source));
    else if (width == 32)
        _mm256_mask_storeu_epi8(destination, (__mmask32)mask,
                                _mm256_maskz_loadu_epi8((__mmask32)mask, source));
    else
        _mm512_mask_storeu_epi8(destination, mask, _mm512_maskz_loadu_epi8(mask, source));
}

static inline bool cpu_has_byte_shuffle(void)
{
    return cpu_has_masked_copy() && __builtin_cpu_supports("avx512vbmi");
}

/* Applies `shuffle` `count` times, advancing each address by its stride. */
__attribute__((target("avx512f,avx512bw,avx512vbmi"))) static inline void
copy_shuffled(char *destination, int64_t destination_stride, const char *source,
              int64_t source_stride, int64_t count, const struct shuffle *shuffle)
{
    __m512i source_indices = _mm512_loadu_si512(shuffle->source_indices);
    __mmask64 destination_mask = shuffle->destination_mask, source_mask = shuffle->source_mask;
    for (int64_t i = 0; i < count; i++) {
        __m512i bytes = _mm512_maskz_loadu_epi8(source_mask, source + i * source_stride);
        _mm512_mask_storeu_epi8(destination + i * destination_stride, destination_mask,
                                _mm512_permutexvar_epi8(source_indices, bytes));
    }
}
#else
#define MASKED_TARGET
#define cpu_has_byte_shuffle() false
#define copy_masked copy_unsupported
#define copy_shuffled copy_unsupported
static inline void copy_unsupported(char *destination, ...) { (void)destination, __builtin_trap(); }
#endif
