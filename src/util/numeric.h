/* 128-bit integer and floating-point types that ISO C lacks, and overflow-checked arithmetic. */
#pragma once

#include "util/compiler.h"

__extension__ typedef __int128 int128;
__extension__ typedef unsigned __int128 uint128;

/* IEEE 754 binary128. */
#if defined(__x86_64__)
__extension__ typedef __float128 quad;
__extension__ typedef _Complex float __attribute__((mode(TC))) quad_complex;
#else
typedef long double quad;
typedef long double _Complex quad_complex;
#endif

#define add_overflows __builtin_add_overflow
#define subtract_overflows __builtin_sub_overflow
#define multiply_overflows __builtin_mul_overflow
