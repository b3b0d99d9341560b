/* Array sections as mpi_f08 buffers. MPI treats a section as if its elements were contiguous. A
 * noncontiguous section is described by a derived datatype, or copied where no datatype can be
 * used, as in a reduction. This code is part of the core library, and takes native handles. */
#pragma once

#include "core/object.h"

enum { MAX_DIMENSIONS = 15 };

/* How gfortran passes an assumed-rank argument, since release 8. */
struct gfortran_descriptor {
    char *base;
    ptrdiff_t offset;
    size_t element_size;
    int version;
    signed char rank, type;
    short attribute;
    ptrdiff_t span; /* bytes per unit of stride */
    struct {
        ptrdiff_t stride, lower, upper;
    } dimensions[];
};

/* The last extent of an assumed-size array is negative; an empty array's extents may be too. */
ALWAYS_INLINE int64_t descriptor_get_extent(const struct gfortran_descriptor *array, int dimension)
{
    return array->dimensions[dimension].upper - array->dimensions[dimension].lower + 1;
}

static inline bool descriptor_is_contiguous(const struct gfortran_descriptor *array)
{
    int64_t bytes = (int64_t)array->element_size;
    for (int i = 0; i < array->rank; i++) {
        int64_t extent = descriptor_get_extent(array, i);
        if (unlikely(array->dimensions[i].stride * array->span != bytes) && extent > 1)
            return false;
        bytes *= extent;
    }
    return true;
}

/* The datatypes and copies created for one call's sections. Must be zero-initialized. */
struct sections {
    int error; /* if set, the MPI call must be skipped */
    int type_count;
    struct datatype *types[2];
    struct section_copy *copies;
};

/* Returns a datatype such that `blocks` items at the section's base correspond to `blocks` *
 * `count` items of `type` in a contiguous array. Returns `type` if it needs no change or is
 * invalid. */
EXPORTED MPI_Datatype tutti_section_type(struct sections *sections,
                                         const struct gfortran_descriptor *array, int64_t blocks,
                                         int64_t count, MPI_Datatype type);

/* Returns the address of the section's elements in contiguous order, copying them if necessary. */
EXPORTED void *tutti_section_copy(struct sections *sections,
                                  const struct gfortran_descriptor *array, bool is_written);

/* Returns the address of an array that MPI keeps as raw memory; sets an error unless it is
 * contiguous. */
EXPORTED void *tutti_section_whole(struct sections *sections,
                                   const struct gfortran_descriptor *array);

/* Sets `sections->error` if the elements of `array` are larger than the predefined `type`. */
EXPORTED void tutti_section_check_size(struct sections *sections,
                                       const struct gfortran_descriptor *array, MPI_Datatype type);

/* Writes the copies back, or defers that to the completion of `request` unless it is
 * MPI_REQUEST_NULL. Raises any error on `errhandler_owner`, and returns the call's error code. */
EXPORTED int tutti_sections_end(struct sections *sections, MPI_Request request,
                                void *errhandler_owner, enum object_kind owner_kind,
                                const char *function_name);

/* A section as equal contiguous segments in nested strides. `strides[0]` describes a segment's
 * bytes. */
struct array_section {
    char *base;
    int64_t bytes;
    int depth;
    struct section_stride {
        int64_t count, bytes;
    } strides[MAX_DIMENSIONS + 1];
};

struct array_section section_from_descriptor(const struct gfortran_descriptor *array);
