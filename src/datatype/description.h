/* Internal interface for creating datatypes. Every constructor takes two steps: it fills in a
 * description of its arguments, and then the bounds and the dataloop are derived from that. */
#pragma once

#include "datatype/datatype.h"

/* How a description's `values` divide into kinds, in this order. For a _c call the counts and
 * addresses are large counts; otherwise the counts are integers. */
struct argument_counts {
    int64_t leading_integers, counts, addresses, trailing_integers, types;
};

/* `item_count` is the number of blocks or dimensions, for the combiners that have them. */
struct argument_counts combiner_get_argument_counts(int combiner, int64_t item_count);

/* Returns the number of blocks or dimensions in `description`; 0 if its combiner has none. */
int64_t description_get_item_count(const struct datatype_description *description);

/* The first allocates a type with an empty description, in which the caller stores the values and
 * unretained types. The second validates them, and releases the type on failure. */
int datatype_begin_create(int combiner, bool is_large_count, int64_t item_count,
                          struct datatype **type);
int datatype_end_create(struct datatype *type, struct datatype **new_type);

/* Performs both steps for an existing `description`. */
int datatype_create_from_description(const struct datatype_description *description,
                                     struct datatype **new_type);

/* Derives the bounds and the dataloop of `type` from its description. */
int datatype_compute_layout(struct datatype *type);

/* Finds the named type that the values of an F90 combiner select. */
int datatype_select_f90(const struct datatype_description *description, struct datatype **named);

/* Returns how many copies of member `index` of its description `type` contains. The type signature
 * is those copies of each member in order. The member must not be empty. */
static inline int64_t datatype_count_member_copies(const struct datatype *type, int64_t index)
{
    const struct datatype_description *description = &type->description;
    if (description->combiner == MPI_COMBINER_STRUCT)
        return description->values[1 + index];
    return description->type_count == 1 ? type->size / description->types[0]->size : 1;
}
