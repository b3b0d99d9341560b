/* Every operation on every type at extreme values, on each SIMD level; and user functions.
 * test: unit quick
 * test: unit env=TUTTI_VECTORS=avx2
 * test: unit env=TUTTI_VECTORS=baseline
 */
#include "check.h"
#include "op/half.h"
#include "op/op.h"
#include "util/numeric.h"

#include <complex.h>
#include <float.h>
#include <math.h>

/* All pairs of VALUES values: some whole vectors of any type, and a remainder. */
enum { VALUES = 11, COUNT = VALUES * VALUES, WIDEST = 32 };
enum { ADDS = 0x3, COMPARES = 0xf, BITS = 0x70, TRUTHS = 0x380, INTEGRAL = 0x3ff };

static const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_BAND,
                             MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};

struct format {
    int size;
    void (*value)(int index, void *to);
    bool (*is_right)(int op, const void *left, const void *right, const void *result);
};

#define INTEGER(name, type)                                                                      \
    static void name##_value(int index, void *to)                                                \
    {                                                                                            \
        uint128 top = (uint128)1 << (8 * sizeof(type) - 1), all = ~(uint128)0;                   \
        uint128 values[VALUES] = {0,       1,       2,       all,     all - 1, top,              \
                                  top - 1, top + 1, top / 2, all / 3, 77};                       \
        *(type *)to = (type)values[index];                                                       \
    }                                                                                            \
    static bool name##_is_right(int op, const void *left, const void *right, const void *result) \
    {                                                                                            \
        type a = *(const type *)left, b = *(const type *)right;                                  \
        uint128 x = (uint128)a, y = (uint128)b;                                                  \
        uint128 results[] = {x + y, x * y, a < b ? x : y, a > b ? x : y, x & y,                  \
                             x | y, x ^ y, a && b,        a || b,        !a != !b};              \
        return *(const type *)result == (type)results[op];                                       \
    }                                                                                            \
    static const struct format name = {sizeof(type), name##_value, name##_is_right}

#define SAME(a, b) ((a) == (b) || ((a) != (a) && (b) != (b)))

#define REAL(name, type, complex_type, largest, least)                                           \
    static void name##_value(int index, void *to)                                                \
    {                                                                                            \
        type values[VALUES] = {0,          -0.0F, 1,        -3,        (type)1 / 3, largest,     \
                               -(largest), least, INFINITY, -INFINITY, NAN};                     \
        *(type *)to = values[index];                                                             \
    }                                                                                            \
    static bool name##_is_right(int op, const void *left, const void *right, const void *result) \
    {                                                                                            \
        type a = *(const type *)left, b = *(const type *)right;                                  \
        type results[] = {a + b, a * b, a < b ? a : b, a > b ? a : b};                           \
        return SAME(*(const type *)result, results[op]);                                         \
    }                                                                                            \
    static void name##_pair_value(int index, void *to)                                           \
    {                                                                                            \
        name##_value(index, to);                                                                 \
        name##_value((index + 2) % VALUES, (type *)to + 1);                                      \
    }                                                                                            \
    static bool name##_pair_is_right(int op, const void *left, const void *right,                \
                                     const void *result)                                         \
    {                                                                                            \
        complex_type a = *(const complex_type *)left, b = *(const complex_type *)right;          \
        type parts[2];                                                                           \
        memcpy(parts, (complex_type[]){op ? a * b : a + b}, sizeof parts);                       \
        const type *found = result;                                                              \
        return SAME(found[0], parts[0]) && SAME(found[1], parts[1]);                             \
    }                                                                                            \
    static const struct format name = {sizeof(type), name##_value, name##_is_right},             \
                               name##_pair = {2 * sizeof(type), name##_pair_value,               \
                                              name##_pair_is_right}

INTEGER(i8, int8_t);
INTEGER(u8, uint8_t);
INTEGER(i16, int16_t);
INTEGER(u16, uint16_t);
INTEGER(i32, int32_t);
INTEGER(u32, uint32_t);
INTEGER(i64, int64_t);
INTEGER(u64, uint64_t);
INTEGER(i128, int128);
INTEGER(plain_char, char);
INTEGER(plain_long, long);
INTEGER(unsigned_long, unsigned long);
REAL(f32, float, float complex, FLT_MAX, FLT_TRUE_MIN);
REAL(f64, double, double complex, DBL_MAX, DBL_TRUE_MIN);
REAL(extended, long double, long double complex, LDBL_MAX, LDBL_TRUE_MIN);
REAL(f128, quad, quad_complex, LDBL_MAX, LDBL_TRUE_MIN);

static const struct {
    const struct format *format;
    int defined; /* a bit for each of `ops` */
    MPI_Datatype types[7];
} groups[] = {
    {&i8, INTEGRAL, {MPI_SIGNED_CHAR, MPI_INT8_T, MPI_INTEGER1}},
    {&u8, INTEGRAL, {MPI_UNSIGNED_CHAR, MPI_UINT8_T, MPI_CHARACTER}},
    {&i16, INTEGRAL, {MPI_SHORT, MPI_INT16_T, MPI_INTEGER2}},
    {&u16, INTEGRAL, {MPI_UNSIGNED_SHORT, MPI_UINT16_T}},
    {&i32, INTEGRAL, {MPI_INT, MPI_INT32_T, MPI_INTEGER, MPI_INTEGER4}},
    {&u32, INTEGRAL, {MPI_UNSIGNED, MPI_UINT32_T}},
    {&i64, INTEGRAL, {MPI_LONG_LONG, MPI_INT64_T, MPI_INTEGER8, MPI_AINT, MPI_COUNT, MPI_OFFSET}},
    {&u64, INTEGRAL, {MPI_UNSIGNED_LONG_LONG, MPI_UINT64_T}},
    {&i128, INTEGRAL, {MPI_INTEGER16}},
    {&plain_char, INTEGRAL, {MPI_CHAR}},
    {&plain_long, INTEGRAL, {MPI_LONG}},
    {&unsigned_long, INTEGRAL, {MPI_UNSIGNED_LONG}},
    {&u8, BITS, {MPI_BYTE}},
    {&u8, 0, {MPI_PACKED, MPI_WCHAR, MPI_2INT}},
    {&u8, TRUTHS, {MPI_C_BOOL, MPI_CXX_BOOL, MPI_LOGICAL1}},
    {&i16, TRUTHS, {MPI_LOGICAL2}},
    {&i32, TRUTHS, {MPI_LOGICAL, MPI_LOGICAL4}},
    {&i64, TRUTHS, {MPI_LOGICAL8}},
    {&i128, TRUTHS, {MPI_LOGICAL16}},
    {&f32, COMPARES, {MPI_FLOAT, MPI_REAL, MPI_REAL4}},
    {&f64, COMPARES, {MPI_DOUBLE, MPI_DOUBLE_PRECISION, MPI_REAL8}},
    {&extended, COMPARES, {MPI_LONG_DOUBLE}},
    {&f128, COMPARES, {MPI_REAL16}},
    {&f32_pair, ADDS, {MPI_C_FLOAT_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_COMPLEX, MPI_COMPLEX8}},
    {&f64_pair,
     ADDS,
     {MPI_C_DOUBLE_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX16}},
    {&extended_pair, ADDS, {MPI_C_LONG_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX}},
    {&f128_pair, ADDS, {MPI_COMPLEX32}},
};

static alignas(WIDEST) char left[COUNT * WIDEST], right[COUNT * WIDEST], result[COUNT * WIDEST];

/* Applies a reduction at an odd address, with the result replacing one input or neither. */
static void apply(MPI_Op op, MPI_Datatype type, int bytes, int replaced)
{
    static char rooms[3][sizeof result + 2];
    struct reduction reduction;
    CHECK_SUCCESS(reduction_prepare(&reduction, object_find(&op_pool, op),
                                    object_find(&datatype_pool, type)));
    memcpy(rooms[0] + 1, left, (size_t)bytes);
    memcpy(rooms[1] + 1, right, (size_t)bytes);
    char *out = rooms[replaced] + 1;
    out[bytes] = '!';
    CHECK_SUCCESS(reduction_apply(&reduction, out, rooms[0] + 1, rooms[1] + 1, bytes));
    CHECK_EQUAL(out[bytes], '!');
    memcpy(result, out, (size_t)bytes);
}

static void check_type(MPI_Datatype type, const struct format *format, int defined)
{
    int size = format->size;
    for (int i = 0; i < COUNT; i++) {
        format->value(i / VALUES, left + i * size);
        format->value(i % VALUES, right + i * size);
    }
    for (int op = 0; op < (int)ARRAY_LENGTH(ops); op++) {
        if (!(defined >> op & 1)) {
            CHECK_ERROR(MPI_Reduce_local(left, result, 1, type, ops[op]), MPI_ERR_OP);
            continue;
        }
        for (int replaced = 0; replaced < 3; replaced++) {
            apply(ops[op], type, COUNT * size, replaced);
            for (int at = 0; at < COUNT * size; at += size)
                if (!format->is_right(op, left + at, right + at, result + at))
                    FAIL("operation %d on type %p is wrong at %d", op, (void *)type, at / size);
        }
    }
}

static void test_half_precision(void)
{
    for (int half = 0; half < HALF_INFINITY; half++) {
        float value = half_to_float(half);
        float next = half + 1 < HALF_INFINITY ? half_to_float(half + 1) : 0x1p16F;
        float middle = (value + next) / 2;
        CHECK(value < next && half_from_float(-value) == (half | HALF_SIGN));
        CHECK_EQUAL(half_from_float(nextafterf(middle, 0)), half);
        CHECK_EQUAL(half_from_float(middle), half + half % 2);
        CHECK_EQUAL(half_from_float(nextafterf(middle, next)), half + 1);
    }
    /* 1, the largest and the smallest; then -2, the largest and the smallest. */
    const uint16_t in[] = {0x3c00, 0x7bff, 1}, other[] = {0xc000, 0x7bff, 1};
    const uint16_t expected[4][3] = {
        {0xbc00, 0x7c00, 2}, {0xc000, 0x7c00, 0}, {0xc000, 0x7bff, 1}, {0x3c00, 0x7bff, 1}};
    for (int op = 0; op < 4; op++) {
        MPI_Reduce_local(in, memcpy(result, other, sizeof other), 3, MPI_REAL2, ops[op]);
        CHECK(memcmp(result, expected[op], sizeof other) == 0);
    }
    uint16_t product[] = {0x4200, 0x4400}; /* (1 + 2i)(3 + 4i) = -5 + 10i */
    MPI_Reduce_local((uint16_t[]){0x3c00, 0x4000}, product, 1, MPI_COMPLEX4, MPI_PROD);
    CHECK(product[0] == 0xc500 && product[1] == 0x4900);
}

/* Long enough to need several passes through a staging buffer. */
#define CHECK_LOCATIONS(value_type, index_type, value_handle, index_handle)     \
    do {                                                                        \
        static struct {                                                         \
            value_type value;                                                   \
            index_type index;                                                   \
        } in[1800], low[1800], high[1800];                                      \
        for (int i = 0; i < 1800; i++) {                                        \
            in[i].value = (value_type)(i % 3 - 1);                              \
            in[i].index = (index_type)(i / 3 % 3 - 1);                          \
        }                                                                       \
        MPI_Datatype pair;                                                      \
        MPI_Type_get_value_index(value_handle, index_handle, &pair);            \
        MPI_Reduce_local(in, low, 1800, pair, MPI_MINLOC);                      \
        MPI_Reduce_local(in, high, 1800, pair, MPI_MAXLOC);                     \
        for (int i = 0; i < 1800; i++) {                                        \
            value_type value = in[i].value, zero = 0;                           \
            index_type index = in[i].index, first = 0;                          \
            bool wins_tie = value == zero && index < first;                     \
            CHECK(low[i].value == (value < zero ? value : zero));               \
            CHECK(low[i].index == (value < zero || wins_tie ? index : first));  \
            CHECK(high[i].value == (value > zero ? value : zero));              \
            CHECK(high[i].index == (value > zero || wins_tie ? index : first)); \
        }                                                                       \
    } while (0)

static void test_minloc_maxloc(void)
{
    CHECK_LOCATIONS(float, int, MPI_FLOAT, MPI_INT);
    CHECK_LOCATIONS(double, int, MPI_DOUBLE, MPI_INT);
    CHECK_LOCATIONS(long, int, MPI_LONG, MPI_INT);
    CHECK_LOCATIONS(int, int, MPI_INT, MPI_INT);
    CHECK_LOCATIONS(short, int, MPI_SHORT, MPI_INT);
    CHECK_LOCATIONS(long double, int, MPI_LONG_DOUBLE, MPI_INT);
    CHECK_LOCATIONS(float, float, MPI_REAL, MPI_REAL);
    CHECK_LOCATIONS(double, double, MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION);
}

/* For types whose one int is 4 bytes into each element. */
static void subtract(void *in, void *inout, int *count, MPI_Datatype *type)
{
    MPI_Aint lower, extent;
    CHECK_SUCCESS(MPI_Type_get_extent(*type, &lower, &extent));
    for (int i = 0; i < *count; i++) {
        int *to = (int *)((char *)inout + i * extent + 4);
        *to = *(int *)((char *)in + i * extent + 4) - *to;
    }
}

static void test_user_function(MPI_Aint extent)
{
    MPI_Op op;
    MPI_Datatype shifted, type;
    MPI_Op_create(subtract, false, &op);
    MPI_Type_create_indexed_block(1, 1, (int[]){1}, MPI_INT, &shifted);
    MPI_Type_create_resized(shifted, 0, extent, &type);
    int commutative, *a = (int *)left, *b = (int *)right, *c = (int *)result;
    MPI_Op_commutative(op, &commutative);
    CHECK(!commutative);
    for (int i = 0; i < COUNT; i++) {
        a[i] = i * i;
        b[i] = i;
    }
    for (int replaced = 0; replaced < 3; replaced++) {
        apply(op, type, COUNT * sizeof(int), replaced);
        for (int i = 0; i < COUNT; i++)
            CHECK_EQUAL(c[i], i * i - i);
    }

    /* A reduction that is under way outlives both handles. */
    struct reduction reduction;
    reduction_prepare(&reduction, object_retain(object_find(&op_pool, op)),
                      object_retain(object_find(&datatype_pool, type)));
    MPI_Op_free(&op);
    MPI_Type_free(&type);
    MPI_Type_free(&shifted);
    CHECK_SUCCESS(reduction_apply(&reduction, c, b, a, COUNT * sizeof(int)));
    CHECK_EQUAL(c[COUNT - 1], b[COUNT - 1] - a[COUNT - 1]);
    object_release(reduction.op);
    object_release(reduction.type);
}

static void test_derived_types(void)
{
    MPI_Datatype column, mixed;
    MPI_Op sum = MPI_SUM;
    int in[] = {1, 2, 3}, inout[] = {10, 20, 30};
    MPI_Type_vector(2, 1, 2, MPI_INT, &column);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4},
                           (MPI_Datatype[]){MPI_INT, MPI_FLOAT}, &mixed);
    MPI_Type_commit(&column);
    MPI_Type_commit(&mixed);
    MPI_Reduce_local(in, inout, 1, column, MPI_SUM);
    CHECK_ERROR(MPI_Reduce_local(in, inout, 1, mixed, MPI_SUM), MPI_ERR_OP);
    CHECK_ERROR(MPI_Reduce_local(in, inout, 1, MPI_INT, MPI_REPLACE), MPI_ERR_OP);
    CHECK_ERROR(MPI_Op_free(&sum), MPI_ERR_OP);
    CHECK(inout[0] == 11 && inout[1] == 20 && inout[2] == 33);
    MPI_Type_free(&column);
    MPI_Type_free(&mixed);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++)
        for (const MPI_Datatype *type = groups[i].types; *type; type++)
            check_type(*type, groups[i].format, groups[i].defined);
    test_half_precision();
    test_minloc_maxloc();
    for (MPI_Aint extent = -1004; extent <= 1012; extent += 1008)
        test_user_function(extent);
    test_derived_types();
    MPI_Finalize();
}
