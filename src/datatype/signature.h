/* Type signatures: the sequence of basic types in a packed stream, independent of the memory
 * layout. Used for element counts and for data representation conversions. */
#pragma once

#include "datatype/datatype.h"

enum signature_unit { UNIT_BYTES, UNIT_BASIC_ELEMENTS, UNIT_EXTERNAL_BYTES };

/* Converts `length`, of a packed stream of any number of elements, from `source_unit` to
 * `result_unit`. Returns MPI_UNDEFINED if it ends inside a basic element or the result
 * overflows. */
int64_t signature_convert(const struct datatype *type, int64_t length,
                          enum signature_unit source_unit, enum signature_unit result_unit);

typedef void signature_visitor(const struct datatype *basic, int64_t count, void *argument);

/* Calls `visit` for each sequence of one basic type in a range of such a stream, which must be
 * aligned to basic elements. */
void signature_visit(const struct datatype *type, int64_t offset, int64_t bytes,
                     signature_visitor *visit, void *argument);

/* The bodies of MPI_Get_count, MPI_Get_elements and MPI_Status_set_elements. */
int status_get_count(const MPI_Status *status, const struct datatype *type, int64_t *count);
int status_get_elements(const MPI_Status *status, const struct datatype *type, int64_t *count);
int status_set_elements(MPI_Status *status, const struct datatype *type, int64_t count);
