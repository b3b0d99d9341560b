/* The datatype object and its queries. Datatypes are reference-counted. Apart from its name, its
 * attributes and `is_committed`, a type is immutable once created, so reading it needs no lock. */
#pragma once

#include "core/error.h"
#include "datatype/dataloop.h"

/* Limits the nesting of constructors, which bounds the stack use of any traversal. */
enum { MAX_NESTING_DEPTH = 2048 };

/* The groups of predefined types by which the standard defines the valid reductions. */
enum datatype_category {
    CATEGORY_OPAQUE,
    CATEGORY_BYTE,
    CATEGORY_INTEGER,
    CATEGORY_LOGICAL,
    CATEGORY_REAL,
    CATEGORY_COMPLEX,
    CATEGORY_PAIR
};

/* The number format of a predefined type, or of each component of a complex one. */
enum number_format {
    NUMBER_INT8,
    NUMBER_INT16,
    NUMBER_INT32,
    NUMBER_INT64,
    NUMBER_UINT8,
    NUMBER_UINT16,
    NUMBER_UINT32,
    NUMBER_UINT64,
    NUMBER_INT128,
    NUMBER_HALF,
    NUMBER_FLOAT,
    NUMBER_DOUBLE,
    NUMBER_LONG_DOUBLE,
    NUMBER_QUAD,
    NUMBER_FORMAT_COUNT
};

/* The call that created a type. `values` holds its numeric arguments and arrays in order. */
struct datatype_description {
    int combiner;
    bool is_large_count; /* the _c form was called */
    int64_t value_count, type_count;
    int64_t *values;
    struct datatype **types; /* references */
};

enum { EXPLICIT_LOWER_BOUND = 1, EXPLICIT_UPPER_BOUND = 2 };

struct datatype {
    struct object object;
    int64_t size, extent, lower_bound, true_lower_bound, true_extent;
    bool is_committed;
    bool is_contiguous; /* any number of elements is one in-order segment at true_lower_bound */
    bool is_permanent;  /* named or F90, so the application cannot free it */
    uint8_t explicit_bounds; /* EXPLICIT_ bits, which derived types inherit */
    uint8_t alignment;
    uint16_t depth;
    struct dataloop dataloop;
    struct datatype *element_type; /* the one predefined type that it consists of, or NULL */
    /* These two are set if `element_type` is the type itself. */
    enum datatype_category category;
    enum number_format number_format;
    int64_t basic_count, external_size;
    struct datatype_description description;
    struct datatype_storage storage;
    struct attributes *attributes;
    char *name;
};

extern struct object_pool datatype_pool;

/* Returns the object of a predefined datatype handle, without validation. */
static inline struct datatype *datatype_get_predefined(MPI_Datatype predefined)
{
    return (struct datatype *)predefined_objects[handle_to_bits(predefined)];
}

/* Create the predefined types; and free all types, leaked ones too. */
void datatypes_init(void);
void datatypes_finalize(void);

/* Check a new `size` for a Fortran default type; and then change to it. */
int named_type_check_size(const struct datatype *type, int64_t size);
void named_type_resize(struct datatype *type, int64_t size);

static inline int datatype_commit(struct datatype *type)
{
    /* Other threads may be reading a type that is committed already. */
    if (!type->is_committed)
        type->is_committed = true;
    return MPI_SUCCESS;
}

/* A NULL `type` means MPI_DATATYPE_NULL, which also has a name. */
int datatype_get_name(struct datatype *type, char *name, int *length);

/* MPI_Type_free. Freeing the last handle deletes the type's attributes. */
int datatype_free(struct datatype *type);

/* Flattens `bytes` of the packed stream of any number of elements, starting at `offset`, into at
 * most `capacity` segments, merging adjacent ones. Returns the segment count. If their lengths sum
 * to less than `bytes`, call again from there. */
int datatype_get_segments(const struct datatype *type, int64_t offset, int64_t bytes,
                          struct datatype_segment *segments, int capacity);

/* Segments of equal length at a constant stride. */
struct strided_segments {
    int64_t length, stride, count;
};

/* Returns the strided segments that start at `offset` of the packed stream. `count` is 0 unless the
 * dataloop repeats a segment that starts exactly there. */
struct strided_segments datatype_get_strided_segments(const struct datatype *type, int64_t offset);
