/* The named datatypes, and the unnamed F90 types that the library creates on demand and shares. */
#include "core/name.h"
#include "datatype/constructors.h"
#include "datatype/description.h"
#include "util/numeric.h"

#include <float.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

struct basic_type_info {
    const char *name;
    MPI_Datatype handle;
    uint8_t size, alignment, external_size, category, number_format;
};

/* An extension that only the other ABIs have. */
#define MPIX_C_FLOAT16 ((MPI_Datatype)0x3fd)

#define WIDTH_STEP(type) ((sizeof(type) > 1) + (sizeof(type) > 2) + (sizeof(type) > 4))
#define INTEGER_FORMAT(type)          \
    (sizeof(type) > 8 ? NUMBER_INT128 \
                      : ((type)-1 < 1 ? NUMBER_INT8 : NUMBER_UINT8) + WIDTH_STEP(type))
#define BASIC(...)  \
    {               \
        __VA_ARGS__ \
    }
#define INTEGRAL(handle, category, type, external_size)                                     \
    BASIC(#handle, handle, sizeof(type), alignof(type), external_size, CATEGORY_##category, \
          INTEGER_FORMAT(type))
#define REAL(handle, type, format)                                                   \
    BASIC(#handle, handle, sizeof(type), alignof(type), sizeof(type), CATEGORY_REAL, \
          NUMBER_##format)
#define COMPLEX(handle, type, format)                                                           \
    BASIC(#handle, handle, 2 * sizeof(type), alignof(type), 2 * sizeof(type), CATEGORY_COMPLEX, \
          NUMBER_##format)

_Static_assert(sizeof(long double) == 16, "external32 has 16 bytes for a long double");

/* Characters count as integers, since applications written for other MPI libraries reduce them. */
static const struct basic_type_info basic_types[] = {
    INTEGRAL(MPI_PACKED, OPAQUE, uint8_t, 1),
    INTEGRAL(MPI_WCHAR, OPAQUE, wchar_t, 2),
    INTEGRAL(MPI_BYTE, BYTE, uint8_t, 1),
    INTEGRAL(MPI_CHAR, INTEGER, char, 1),
    INTEGRAL(MPI_CHARACTER, INTEGER, unsigned char, 1),
    INTEGRAL(MPI_SIGNED_CHAR, INTEGER, signed char, 1),
    INTEGRAL(MPI_UNSIGNED_CHAR, INTEGER, unsigned char, 1),
    INTEGRAL(MPI_SHORT, INTEGER, short, 2),
    INTEGRAL(MPI_UNSIGNED_SHORT, INTEGER, unsigned short, 2),
    INTEGRAL(MPI_INT, INTEGER, int, 4),
    INTEGRAL(MPI_UNSIGNED, INTEGER, unsigned, 4),
    INTEGRAL(MPI_LONG, INTEGER, long, 4),
    INTEGRAL(MPI_UNSIGNED_LONG, INTEGER, unsigned long, 4),
    INTEGRAL(MPI_LONG_LONG_INT, INTEGER, long long, 8),
    INTEGRAL(MPI_UNSIGNED_LONG_LONG, INTEGER, unsigned long long, 8),
    INTEGRAL(MPI_INT8_T, INTEGER, int8_t, 1),
    INTEGRAL(MPI_UINT8_T, INTEGER, uint8_t, 1),
    INTEGRAL(MPI_INT16_T, INTEGER, int16_t, 2),
    INTEGRAL(MPI_UINT16_T, INTEGER, uint16_t, 2),
    INTEGRAL(MPI_INT32_T, INTEGER, int32_t, 4),
    INTEGRAL(MPI_UINT32_T, INTEGER, uint32_t, 4),
    INTEGRAL(MPI_INT64_T, INTEGER, int64_t, 8),
    INTEGRAL(MPI_UINT64_T, INTEGER, uint64_t, 8),
    INTEGRAL(MPI_AINT, INTEGER, MPI_Aint, 8),
    INTEGRAL(MPI_COUNT, INTEGER, MPI_Count, 8),
    INTEGRAL(MPI_OFFSET, INTEGER, MPI_Offset, 8),
    INTEGRAL(MPI_INTEGER, INTEGER, int32_t, 4),
    INTEGRAL(MPI_INTEGER1, INTEGER, int8_t, 1),
    INTEGRAL(MPI_INTEGER2, INTEGER, int16_t, 2),
    INTEGRAL(MPI_INTEGER4, INTEGER, int32_t, 4),
    INTEGRAL(MPI_INTEGER8, INTEGER, int64_t, 8),
    INTEGRAL(MPI_INTEGER16, INTEGER, int128, 16),
    INTEGRAL(MPI_C_BOOL, LOGICAL, uint8_t, 1),
    INTEGRAL(MPI_CXX_BOOL, LOGICAL, uint8_t, 1),
    INTEGRAL(MPI_LOGICAL, LOGICAL, int32_t, 4),
    INTEGRAL(MPI_LOGICAL1, LOGICAL, int8_t, 1),
    INTEGRAL(MPI_LOGICAL2, LOGICAL, int16_t, 2),
    INTEGRAL(MPI_LOGICAL4, LOGICAL, int32_t, 4),
    INTEGRAL(MPI_LOGICAL8, LOGICAL, int64_t, 8),
    INTEGRAL(MPI_LOGICAL16, LOGICAL, int128, 16),
    REAL(MPI_FLOAT, float, FLOAT),
    REAL(MPI_DOUBLE, double, DOUBLE),
    REAL(MPI_LONG_DOUBLE, long double, LONG_DOUBLE),
    REAL(MPI_REAL, float, FLOAT),
    REAL(MPI_DOUBLE_PRECISION, double, DOUBLE),
    REAL(MPI_REAL2, uint16_t, HALF),
    REAL(MPIX_C_FLOAT16, uint16_t, HALF),
    REAL(MPI_REAL4, float, FLOAT),
    REAL(MPI_REAL8, double, DOUBLE),
    REAL(MPI_REAL16, quad, QUAD),
    COMPLEX(MPI_C_COMPLEX, float, FLOAT),
    COMPLEX(MPI_C_DOUBLE_COMPLEX, double, DOUBLE),
    COMPLEX(MPI_C_LONG_DOUBLE_COMPLEX, long double, LONG_DOUBLE),
    COMPLEX(MPI_CXX_FLOAT_COMPLEX, float, FLOAT),
    COMPLEX(MPI_CXX_DOUBLE_COMPLEX, double, DOUBLE),
    COMPLEX(MPI_CXX_LONG_DOUBLE_COMPLEX, long double, LONG_DOUBLE),
    COMPLEX(MPI_COMPLEX, float, FLOAT),
    COMPLEX(MPI_DOUBLE_COMPLEX, double, DOUBLE),
    COMPLEX(MPI_COMPLEX4, uint16_t, HALF),
    COMPLEX(MPI_COMPLEX8, float, FLOAT),
    COMPLEX(MPI_COMPLEX16, double, DOUBLE),
    COMPLEX(MPI_COMPLEX32, quad, QUAD),
};

static const struct pair_type_info {
    const char *name;
    MPI_Datatype handle, value, index;
} pairs[] = {
    {"MPI_FLOAT_INT", MPI_FLOAT_INT, MPI_FLOAT, MPI_INT},
    {"MPI_DOUBLE_INT", MPI_DOUBLE_INT, MPI_DOUBLE, MPI_INT},
    {"MPI_LONG_INT", MPI_LONG_INT, MPI_LONG, MPI_INT},
    {"MPI_2INT", MPI_2INT, MPI_INT, MPI_INT},
    {"MPI_SHORT_INT", MPI_SHORT_INT, MPI_SHORT, MPI_INT},
    {"MPI_LONG_DOUBLE_INT", MPI_LONG_DOUBLE_INT, MPI_LONG_DOUBLE, MPI_INT},
    {"MPI_2REAL", MPI_2REAL, MPI_REAL, MPI_REAL},
    {"MPI_2DOUBLE_PRECISION", MPI_2DOUBLE_PRECISION, MPI_DOUBLE_PRECISION, MPI_DOUBLE_PRECISION},
    {"MPI_2INTEGER", MPI_2INTEGER, MPI_INTEGER, MPI_INTEGER},
};

/* MPI 3.0 removed these, so mpi.h lacks them; Fortran and the older ABIs have them. */
static const struct bound_marker_info {
    const char *name;
    MPI_Datatype handle;
    uint8_t bound;
} markers[] = {{"MPI_LB", (MPI_Datatype)0x3fe, EXPLICIT_LOWER_BOUND},
               {"MPI_UB", (MPI_Datatype)0x3ff, EXPLICIT_UPPER_BOUND}};

static struct datatype
    named_types[ARRAY_LENGTH(basic_types) + ARRAY_LENGTH(pairs) + ARRAY_LENGTH(markers)];
static struct datatype *pair_members[ARRAY_LENGTH(pairs)][2];

static void register_named_type(struct datatype *type, MPI_Datatype handle, const char *name)
{
    type->description.combiner = MPI_COMBINER_NAMED;
    type->is_committed = type->is_permanent = true;
    type->name = duplicate_string(name);
    object_predefine(type, OBJECT_DATATYPE, handle);
}

/* Preserves the name and the attributes that the application may have set. */
static void init_basic_type(struct datatype *type, const struct basic_type_info *basic)
{
    type->size = type->extent = type->true_extent = basic->size;
    type->is_contiguous = true;
    type->alignment = basic->alignment;
    type->dataloop = dataloop_make_contiguous(0, basic->size);
    type->element_type = type;
    type->category = basic->category;
    type->number_format = basic->number_format;
    type->basic_count = 1;
    type->external_size = basic->external_size;
}

static void init_pair_type(size_t index)
{
    struct datatype *type = &named_types[ARRAY_LENGTH(basic_types) + index];
    pair_members[index][0] = datatype_get_predefined(pairs[index].value);
    pair_members[index][1] = datatype_get_predefined(pairs[index].index);
    type->description = (struct datatype_description){
        .combiner = MPI_COMBINER_VALUE_INDEX, .type_count = 2, .types = pair_members[index]};
    type->basic_count = type->external_size = 0;
    if (datatype_compute_layout(type))
        error_fatal("out of memory for the predefined datatypes");
    type->description.combiner = MPI_COMBINER_NAMED;
    type->depth = 0;
}

/* Searches backwards, since Fortran's sized types come last in each category of the table. */
static const struct basic_type_info *find_basic_with_size(const struct datatype *type, int64_t size)
{
    for (const struct basic_type_info *basic = basic_types + ARRAY_LENGTH(basic_types);
         basic-- > basic_types;)
        if (basic->category == type->category && basic->size == size)
            return basic;
    return NULL;
}

int named_type_check_size(const struct datatype *type, int64_t size)
{
    bool is_real = type->category == CATEGORY_REAL;
    if (!find_basic_with_size(type, size) || size < (is_real ? 4 : 2) || size > (is_real ? 16 : 8))
        return error_new(MPI_ERR_ABI, "%s cannot have %lld bytes", type->name, (long long)size);
    if (datatype_pool.live_count > 0)
        return error_new(MPI_ERR_ABI, "the size of %s cannot change while derived datatypes exist",
                         type->name);
    return MPI_SUCCESS;
}

void named_type_resize(struct datatype *type, int64_t size)
{
    init_basic_type(type, find_basic_with_size(type, size));
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++)
        if (pair_members[i][0] == type)
            init_pair_type(i);
}

void datatypes_init(void)
{
    struct datatype *type = memset(named_types, 0, sizeof named_types);
    for (const struct basic_type_info *basic = basic_types;
         basic < basic_types + ARRAY_LENGTH(basic_types); basic++, type++) {
        init_basic_type(type, basic);
        register_named_type(type, basic->handle, basic->name);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++, type++) {
        init_pair_type(i);
        register_named_type(type, pairs[i].handle, pairs[i].name);
    }
    for (size_t i = 0; i < ARRAY_LENGTH(markers); i++, type++) {
        *type = (struct datatype){
            .is_contiguous = true, .alignment = 1, .explicit_bounds = markers[i].bound};
        register_named_type(type, markers[i].handle, markers[i].name);
    }
}

/* Applications request few F90 types, so a linear search is enough. */
static struct {
    struct lock lock;
    struct datatype **types; /* references */
    int count, capacity;
} f90_types;

void datatypes_finalize(void)
{
    while (f90_types.count > 0)
        object_release(f90_types.types[--f90_types.count]);
    free(f90_types.types);
    f90_types.types = NULL;
    f90_types.capacity = 0;
    pool_reclaim(&datatype_pool);
    for (size_t i = 0; i < ARRAY_LENGTH(named_types); i++) {
        datatype_pool.destroy(&named_types[i].object);
        object_predefine(NULL, OBJECT_DATATYPE, object_get_handle(&named_types[i]));
    }
}

static int find_or_create_f90(const struct datatype_description *description,
                              struct datatype **type)
{
    size_t bytes = (size_t)description->value_count * sizeof *description->values;
    for (int i = 0; i < f90_types.count; i++) {
        *type = f90_types.types[i];
        if ((*type)->description.combiner != description->combiner ||
            memcmp((*type)->description.values, description->values, bytes) != 0)
            continue;
        /* The application never frees these handles, so keep their count from growing. */
        if (load_relaxed(&(*type)->object.user_handle_count) > 1)
            object_free_handle(*type);
        return MPI_SUCCESS;
    }
    TRY(datatype_create_from_description(description, type));
    (*type)->is_committed = (*type)->is_permanent = true;
    ARRAY_RESERVE(f90_types.types, f90_types.capacity, f90_types.count + 1);
    f90_types.types[f90_types.count++] = *type;
    return MPI_SUCCESS;
}

/* Fortran's kinds in ascending order, with their decimal precision and exponent range. Where a long
 * double is binary128, the third serves for the fourth as well. */
static const struct {
    int precision, range;
    MPI_Datatype real, complex;
} real_kinds[] = {
    {FLT_DIG, -FLT_MIN_10_EXP, MPI_REAL4, MPI_COMPLEX8},
    {DBL_DIG, -DBL_MIN_10_EXP, MPI_REAL8, MPI_COMPLEX16},
    {LDBL_DIG, -LDBL_MIN_10_EXP, MPI_LONG_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX},
    {33, 4931, MPI_REAL16, MPI_COMPLEX32},
};

static const struct {
    int range;
    MPI_Datatype handle;
} integer_kinds[] = {
    {2, MPI_INTEGER1},  {4, MPI_INTEGER2},   {9, MPI_INTEGER4},
    {18, MPI_INTEGER8}, {38, MPI_INTEGER16},
};

static int select_integer(int64_t range, struct datatype **named)
{
    for (size_t i = 0; range != MPI_UNDEFINED && i < ARRAY_LENGTH(integer_kinds); i++) {
        *named = datatype_get_predefined(integer_kinds[i].handle);
        if (range <= integer_kinds[i].range)
            return MPI_SUCCESS;
    }
    return error_new(MPI_ERR_ARG, "r is %lld, expected at most 38", (long long)range);
}

int datatype_select_f90(const struct datatype_description *description, struct datatype **named)
{
    if (description->combiner == MPI_COMBINER_F90_INTEGER)
        return select_integer(description->values[0], named);
    int64_t precision = description->values[0], range = description->values[1];
    if (precision == MPI_UNDEFINED && range == MPI_UNDEFINED)
        return error_new(MPI_ERR_ARG, "p and r must not both be MPI_UNDEFINED");
    bool is_real = description->combiner == MPI_COMBINER_F90_REAL;
    for (size_t i = 0; i < ARRAY_LENGTH(real_kinds); i++) {
        *named = datatype_get_predefined(is_real ? real_kinds[i].real : real_kinds[i].complex);
        if (precision <= real_kinds[i].precision && range <= real_kinds[i].range)
            return MPI_SUCCESS;
    }
    return error_new(MPI_ERR_ARG, "p is %lld and r is %lld, expected at most 33 and 4931",
                     (long long)precision, (long long)range);
}

int datatype_get_f90(int combiner, int precision, int range, struct datatype **new_type)
{
    int64_t values[] = {precision, range}, skipped = combiner == MPI_COMBINER_F90_INTEGER;
    struct datatype_description description = {combiner, false, 2 - skipped,
                                               .values = values + skipped};
    struct datatype *type;
    lock_acquire(&f90_types.lock);
    int error = find_or_create_f90(&description, &type);
    lock_release(&f90_types.lock);
    if (!error)
        *new_type = object_retain(type);
    return error;
}

int datatype_match_size(int type_class, int size, struct datatype **new_type)
{
    static const struct {
        int type_class;
        MPI_Datatype handles[5];
    } classes[] = {
        {MPI_TYPECLASS_INTEGER,
         {MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16}},
        {MPI_TYPECLASS_REAL, {MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16}},
        {MPI_TYPECLASS_COMPLEX, {MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32}},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(classes); i++) {
        for (size_t j = 0; j < ARRAY_LENGTH(classes[i].handles) && classes[i].handles[j]; j++) {
            *new_type = datatype_get_predefined(classes[i].handles[j]);
            if (classes[i].type_class == type_class && (*new_type)->size == size)
                return MPI_SUCCESS;
        }
    }
    return error_new(MPI_ERR_ARG, "no datatype has typeclass %d and size %d", type_class, size);
}

int datatype_get_value_index(struct datatype *value, struct datatype *index,
                             struct datatype **new_type)
{
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        *new_type = datatype_get_predefined(pairs[i].handle);
        if (pair_members[i][0] == value && pair_members[i][1] == index)
            return MPI_SUCCESS;
    }
    *new_type = NULL;
    return MPI_SUCCESS;
}
