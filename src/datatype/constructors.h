/* The MPI datatype constructors, and the decoding of their arguments. A constructor stores a
 * reference, owned by the caller, in `*new_type`. `is_large_count` means that the _c form was
 * called, which MPI_Type_get_contents must know. */
#pragma once

#include "datatype/datatype.h"

int datatype_dup(struct datatype *old_type, struct datatype **new_type);
int datatype_create_contiguous(bool is_large_count, int64_t count, struct datatype *old_type,
                               struct datatype **new_type);
int datatype_create_resized(bool is_large_count, struct datatype *old_type, int64_t lower_bound,
                            int64_t extent, struct datatype **new_type);

/* `combiner` determines whether strides and displacements are in elements or bytes. */
int datatype_create_vector(int combiner, bool is_large_count, int64_t count, int64_t length,
                           int64_t stride, struct datatype *old_type, struct datatype **new_type);

/* For the _BLOCK combiners, `lengths` points to the single block length. */
int datatype_create_indexed(int combiner, bool is_large_count, int64_t count,
                            const int64_t *lengths, const int64_t *displacements,
                            struct datatype *old_type, struct datatype **new_type);
int datatype_create_struct(bool is_large_count, int64_t count, const int64_t *lengths,
                           const int64_t *displacements, struct datatype *const *types,
                           struct datatype **new_type);

int datatype_create_subarray(bool is_large_count, int dimensions, const int64_t *sizes,
                             const int64_t *subsizes, const int64_t *starts, int order,
                             struct datatype *old_type, struct datatype **new_type);
int datatype_create_darray(bool is_large_count, int size, int rank, int dimensions,
                           const int64_t *sizes, const int *distributions, const int *arguments,
                           const int *processes, int order, struct datatype *old_type,
                           struct datatype **new_type);

/* These return permanent types: the same one for the same arguments. */
int datatype_get_f90(int combiner, int precision, int range, struct datatype **new_type);
int datatype_match_size(int type_class, int size, struct datatype **new_type);
int datatype_get_value_index(struct datatype *value, struct datatype *index,
                             struct datatype **new_type);

/* The lengths of the output arrays of MPI_Type_get_contents. */
struct contents_size {
    int64_t integers, addresses, large_counts, types;
};

/* `large_counts` may be NULL unless `is_large_count`. */
int datatype_get_envelope(const struct datatype *type, bool is_large_count, int64_t *integers,
                          int64_t *addresses, int64_t *large_counts, int64_t *types, int *combiner);

/* Stores new references in `types`. */
int datatype_get_contents(const struct datatype *type, bool is_large_count,
                          struct contents_size capacity, int *integers, MPI_Aint *addresses,
                          MPI_Count *large_counts, struct datatype **types);
