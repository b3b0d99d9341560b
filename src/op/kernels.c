/* The host kernels of the predefined operations, by element type and SIMD level. */
#include "op/half.h"
#include "op/op.h"

#include <complex.h>

/* Defines compute_##name, which computes `expression` of `a` and `b` for element `i` of two
 * streams. */
#define SCALAR_LOOP(name, type, expression)                                                  \
    ALWAYS_INLINE type compute_##name(const char *left, const char *right, size_t i)         \
    {                                                                                        \
        type a, b;                                                                           \
        memcpy(&a, left + i * sizeof a, sizeof a);                                           \
        memcpy(&b, right + i * sizeof b, sizeof b);                                          \
        return expression;                                                                   \
    }                                                                                        \
    static void name##_scalar(void *out, const void *left, const void *right, int64_t bytes) \
    {                                                                                        \
        for (size_t i = 0; i < (size_t)bytes / sizeof(type); i++)                            \
            memcpy((char *)out + i * sizeof(type), (type[]){compute_##name(left, right, i)}, \
                   sizeof(type));                                                            \
    }

/* Both define name##_variants, the kernel for each SIMD level. */
#define SCALAR(name, type, expression)  \
    SCALAR_LOOP(name, type, expression) \
    static reduce_kernel *const name##_variants[] = {name##_scalar, name##_scalar, name##_scalar}

/* A cache line of results is computed before any is stored, so the compiler can vectorize although
 * `out` may alias an input. */
#define VECTOR(name, type, expression)                                                         \
    SCALAR_LOOP(name, type, expression)                                                        \
    ALWAYS_INLINE void name##_kernel(char *out, const char *left, const char *right,           \
                                     int64_t bytes)                                            \
    {                                                                                          \
        for (; bytes >= CACHE_LINE; bytes -= CACHE_LINE) {                                     \
            type line[CACHE_LINE / sizeof(type)];                                              \
            _Pragma("GCC unroll 64") for (size_t i = 0; i < ARRAY_LENGTH(line); i++) line[i] = \
                compute_##name(left, right, i);                                                \
            _Pragma("GCC unroll 64") for (size_t i = 0; i < ARRAY_LENGTH(line); i++)           \
                memcpy(out + i * sizeof(type), &line[i], sizeof(type));                        \
            out += CACHE_LINE, left += CACHE_LINE, right += CACHE_LINE;                        \
        }                                                                                      \
        name##_scalar(out, left, right, bytes);                                                \
    }                                                                                          \
    SIMD_VARIANTS(name, (void *out, const void *left, const void *right, int64_t bytes),       \
                  (out, left, right, bytes))

#define MIN_MAX(loop, name, type)                  \
    loop(min_##name, type, (type)(a < b ? a : b)); \
    loop(max_##name, type, (type)(a > b ? a : b))

/* Unsigned arithmetic wraps, and gives the right bits for signed numbers too. */
#define INTEGER(loop, bits, type, signed_type)           \
    loop(sum_##bits, type, (type)(a + b));               \
    loop(product_##bits, type, (type)(1U * a * b));      \
    loop(bit_and_##bits, type, (type)(a & b));           \
    loop(bit_or_##bits, type, (type)(a | b));            \
    loop(bit_xor_##bits, type, (type)(a ^ b));           \
    loop(and_##bits, type, (type)((a != 0) & (b != 0))); \
    loop(or_##bits, type, (type)((a | b) != 0));         \
    loop(xor_##bits, type, (type)((a != 0) ^ (b != 0))); \
    MIN_MAX(loop, int##bits, signed_type)

/* Complex products stay scalar: vectors would fuse multiplications and additions on some
 * processors only, and ranks must get the same bits. */
#define REAL(loop, name, type, complex_type)            \
    loop(sum_##name, type, a + b);                      \
    loop(product_##name, type, a *b);                   \
    SCALAR(complex_product_##name, complex_type, a *b); \
    MIN_MAX(loop, name, type)

INTEGER(VECTOR, 8, uint8_t, int8_t);
INTEGER(VECTOR, 16, uint16_t, int16_t);
INTEGER(VECTOR, 32, uint32_t, int32_t);
INTEGER(VECTOR, 64, uint64_t, int64_t);
INTEGER(SCALAR, 128, uint128, int128);
MIN_MAX(VECTOR, uint8, uint8_t);
MIN_MAX(VECTOR, uint16, uint16_t);
MIN_MAX(VECTOR, uint32, uint32_t);
MIN_MAX(VECTOR, uint64, uint64_t);
REAL(VECTOR, float, float, float complex);
REAL(VECTOR, double, double, double complex);
REAL(SCALAR, long_double, long double, long double complex);
REAL(SCALAR, quad, quad, quad_complex);

uint128 fortran_booleans[2] = {0, 1};

#define LOGICAL_KERNEL(name, type, operator)                               \
    SCALAR(name, type,                                                     \
           (type)fortran_booleans[(a != (type)*fortran_booleans) operator( \
               b != (type)*fortran_booleans)])
#define LOGICAL(bits, type)                      \
    LOGICAL_KERNEL(logical_and_##bits, type, &); \
    LOGICAL_KERNEL(logical_or_##bits, type, |);  \
    LOGICAL_KERNEL(logical_xor_##bits, type, ^)

LOGICAL(8, uint8_t);
LOGICAL(16, uint16_t);
LOGICAL(32, uint32_t);
LOGICAL(64, uint64_t);
LOGICAL(128, uint128);

struct half_complex {
    uint16_t real, imaginary;
};

static struct half_complex multiply_halves(struct half_complex a, struct half_complex b)
{
    union {
        float parts[2];
        float complex value;
    } left = {{half_to_float(a.real), half_to_float(a.imaginary)}},
      right = {{half_to_float(b.real), half_to_float(b.imaginary)}};
    left.value *= right.value;
    return (struct half_complex){half_from_float(left.parts[0]), half_from_float(left.parts[1])};
}

SCALAR(sum_half, uint16_t, half_from_float(half_to_float(a) + half_to_float(b)));
SCALAR(product_half, uint16_t, half_from_float(half_to_float(a) * half_to_float(b)));
SCALAR(complex_product_half, struct half_complex, multiply_halves(a, b));
SCALAR(min_half, uint16_t, half_to_float(a) < half_to_float(b) ? a : b);
SCALAR(max_half, uint16_t, half_to_float(a) > half_to_float(b) ? a : b);

#define ARITHMETIC_ROW(name, min_max)                                           \
    [OP_SUM] = sum_##name##_variants, [OP_PRODUCT] = product_##name##_variants, \
    [OP_MIN] = min_##min_max##_variants, [OP_MAX] = max_##min_max##_variants
#define INTEGER_ROW(bits, min_max)                                                            \
    {                                                                                         \
        ARITHMETIC_ROW(bits, min_max),                                                        \
            [OP_BIT_AND] = bit_and_##bits##_variants, [OP_BIT_OR] = bit_or_##bits##_variants, \
            [OP_BIT_XOR] = bit_xor_##bits##_variants, [OP_AND] = and_##bits##_variants,       \
            [OP_OR] = or_##bits##_variants, [OP_XOR] = xor_##bits##_variants                  \
    }

static reduce_kernel *const *const number_kernels[NUMBER_FORMAT_COUNT][OP_MIN_LOCATION] = {
    [NUMBER_INT8] = INTEGER_ROW(8, int8),
    [NUMBER_INT16] = INTEGER_ROW(16, int16),
    [NUMBER_INT32] = INTEGER_ROW(32, int32),
    [NUMBER_INT64] = INTEGER_ROW(64, int64),
    [NUMBER_UINT8] = INTEGER_ROW(8, uint8),
    [NUMBER_UINT16] = INTEGER_ROW(16, uint16),
    [NUMBER_UINT32] = INTEGER_ROW(32, uint32),
    [NUMBER_UINT64] = INTEGER_ROW(64, uint64),
    [NUMBER_INT128] = INTEGER_ROW(128, int128),
    [NUMBER_HALF] = {ARITHMETIC_ROW(half, half)},
    [NUMBER_FLOAT] = {ARITHMETIC_ROW(float, float)},
    [NUMBER_DOUBLE] = {ARITHMETIC_ROW(double, double)},
    [NUMBER_LONG_DOUBLE] = {ARITHMETIC_ROW(long_double, long_double)},
    [NUMBER_QUAD] = {ARITHMETIC_ROW(quad, quad)},
};

static reduce_kernel *const *const complex_products[NUMBER_FORMAT_COUNT] = {
    [NUMBER_HALF] = complex_product_half_variants,
    [NUMBER_FLOAT] = complex_product_float_variants,
    [NUMBER_DOUBLE] = complex_product_double_variants,
    [NUMBER_LONG_DOUBLE] = complex_product_long_double_variants,
    [NUMBER_QUAD] = complex_product_quad_variants,
};

#define LOGICAL_ROW(bits)                                                              \
    [NUMBER_INT##bits] = {logical_and_##bits##_variants, logical_or_##bits##_variants, \
                          logical_xor_##bits##_variants}

/* Only Fortran's logical types are signed. */
static reduce_kernel *const *const logical_kernels[NUMBER_FORMAT_COUNT][3] = {
    LOGICAL_ROW(8), LOGICAL_ROW(16), LOGICAL_ROW(32), LOGICAL_ROW(64), LOGICAL_ROW(128)};

/* MPI_MINLOC and MPI_MAXLOC work on packed pairs. compare_##name compares as memcmp does. */
#define COMPARATOR(name, type)                                            \
    enum { SIZE_##name = sizeof(type) };                                  \
    ALWAYS_INLINE int compare_##name(const char *left, const char *right) \
    {                                                                     \
        type a, b;                                                        \
        memcpy(&a, left, sizeof a);                                       \
        memcpy(&b, right, sizeof b);                                      \
        return (a > b) - (a < b);                                         \
    }
COMPARATOR(INT16, int16_t)
COMPARATOR(INT32, int32_t)
COMPARATOR(INT64, int64_t)
COMPARATOR(FLOAT, float)
COMPARATOR(DOUBLE, double)
COMPARATOR(LONG_DOUBLE, long double)
COMPARATOR(QUAD, quad)

#define LOCATION_KERNEL(name, sign, value, index)                                   \
    static void name(void *out, const void *left, const void *right, int64_t bytes) \
    {                                                                               \
        for (int64_t i = 0; i < bytes; i += SIZE_##value + SIZE_##index) {          \
            const char *a = (const char *)left + i, *b = (const char *)right + i;   \
            int order = (sign)*compare_##value(a, b);                               \
            if (order == 0)                                                         \
                order = compare_##index(b + SIZE_##value, a + SIZE_##value);        \
            char result[SIZE_##value + SIZE_##index];                               \
            memcpy(result, order > 0 ? a : b, sizeof result);                       \
            memcpy((char *)out + i, result, sizeof result);                         \
        }                                                                           \
    }
#define PAIR_KERNELS(value, index)                           \
    LOCATION_KERNEL(min_##value##_##index, -1, value, index) \
    LOCATION_KERNEL(max_##value##_##index, 1, value, index)
#define PAIR_ROW(value, index) \
    [NUMBER_##value][NUMBER_##index] = {min_##value##_##index, max_##value##_##index},

/* Fortran's real pairs have a real index, and the application may change their sizes. */
#define EACH_PAIR(DO)      \
    DO(INT16, INT32)       \
    DO(INT32, INT32)       \
    DO(INT64, INT32)       \
    DO(FLOAT, INT32)       \
    DO(DOUBLE, INT32)      \
    DO(LONG_DOUBLE, INT32) \
    DO(FLOAT, FLOAT)       \
    DO(DOUBLE, DOUBLE)     \
    DO(INT64, INT64)       \
    DO(INT16, INT16)       \
    DO(QUAD, QUAD)
EACH_PAIR(PAIR_KERNELS)

static reduce_kernel *select_location_kernel(bool is_maxloc, const struct datatype *pair)
{
    static reduce_kernel *const kernels[NUMBER_FORMAT_COUNT][NUMBER_FORMAT_COUNT][2] = {
        EACH_PAIR(PAIR_ROW)};
    struct datatype *const *members = pair->description.types;
    return kernels[members[0]->element_type->number_format][members[1]->element_type->number_format]
                  [is_maxloc];
}

static bool has_nonstandard_booleans(const struct datatype *element)
{
    return element->category == CATEGORY_LOGICAL && *logical_kernels[element->number_format] &&
           (fortran_booleans[false] != 0 || fortran_booleans[true] != 1);
}

static bool is_defined_on(enum op_kind operation, enum datatype_category category)
{
    switch (category) {
    case CATEGORY_INTEGER:
        return operation <= OP_XOR;
    case CATEGORY_REAL:
        return operation <= OP_MAX;
    case CATEGORY_COMPLEX:
        return operation <= OP_PRODUCT;
    case CATEGORY_BYTE:
        return operation >= OP_BIT_AND && operation <= OP_BIT_XOR;
    case CATEGORY_LOGICAL:
        return operation >= OP_AND && operation <= OP_XOR;
    case CATEGORY_PAIR:
        return operation == OP_MIN_LOCATION || operation == OP_MAX_LOCATION;
    default:
        return false;
    }
}

reduce_kernel *op_select_kernel(enum op_kind operation, const struct datatype *element)
{
    if (!is_defined_on(operation, element->category))
        return NULL;
    if (element->category == CATEGORY_PAIR)
        return select_location_kernel(operation == OP_MAX_LOCATION, element);
    if (element->category == CATEGORY_COMPLEX && operation == OP_PRODUCT)
        return complex_products[element->number_format][cpu_config.simd_level];
    if (unlikely(has_nonstandard_booleans(element)))
        return logical_kernels[element->number_format][operation - OP_AND][cpu_config.simd_level];
    return number_kernels[element->number_format][operation][cpu_config.simd_level];
}
