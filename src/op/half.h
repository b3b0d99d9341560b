/* IEEE 754 binary16 conversions, since not every compiler has the type. A float holds sums and
 * products of halves precisely enough that rounding twice equals rounding once. */
#pragma once

#include <stdint.h>

union float_bits {
    float value;
    uint32_t bits;
};

enum {
    HALF_SIGN = 0x8000,
    HALF_INFINITY = 0x7c00,
    HALF_NAN = 0x7e00,
    HALF_SMALLEST_NORMAL = 0x400,
    HALF_DROPPED_BITS = 13,
    HALF_REBIAS = (127 - 15) << 23,
    FLOAT_INFINITY = 0x7f800000
};

static inline float half_to_float(uint16_t half)
{
    uint32_t magnitude = half & (HALF_SIGN - 1);
    union float_bits number = {.bits = magnitude << HALF_DROPPED_BITS};
    if (magnitude < HALF_SMALLEST_NORMAL)
        number.value = (float)magnitude * 0x1p-24F;
    else if (magnitude < HALF_INFINITY)
        number.bits += HALF_REBIAS;
    else
        number.bits |= FLOAT_INFINITY;
    return half & HALF_SIGN ? -number.value : number.value;
}

/* Rounds to nearest, ties to even. */
static inline uint16_t half_from_float(float value)
{
    union float_bits number = {value};
    uint32_t sign = number.bits >> 16 & HALF_SIGN;
    number.bits &= INT32_MAX;
    if (number.bits > FLOAT_INFINITY)
        return (uint16_t)(sign | HALF_NAN);
    if (number.value >= 0x1p16F)
        return (uint16_t)(sign | HALF_INFINITY);
    if (number.value < 0x1p-14F) {
        number.value += 0.5F; /* its last bit then has the weight of a subnormal half's */
        return (uint16_t)(sign | (number.bits & (2 * HALF_SMALLEST_NORMAL - 1)));
    }
    uint32_t rounding = (1 << (HALF_DROPPED_BITS - 1)) - 1 + (number.bits >> HALF_DROPPED_BITS & 1);
    return (uint16_t)(sign | (number.bits - HALF_REBIAS + rounding) >> HALF_DROPPED_BITS);
}
