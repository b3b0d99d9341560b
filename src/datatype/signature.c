#include "datatype/signature.h"

#include "core/status.h"
#include "datatype/description.h"
#include "util/numeric.h"

/* Returns the one basic type that `type` consists of, or NULL. */
static const struct datatype *get_uniform_basic_type(const struct datatype *type)
{
    return type->element_type && type->element_type->category != CATEGORY_PAIR ? type->element_type
                                                                               : NULL;
}

static int64_t get_length_in_unit(const struct datatype *type, enum signature_unit unit)
{
    return unit == UNIT_BYTES            ? type->size
           : unit == UNIT_BASIC_ELEMENTS ? type->basic_count
                                         : type->external_size;
}

static int64_t get_member_length(const struct datatype *type, int64_t index,
                                 enum signature_unit unit)
{
    const struct datatype *member = type->description.types[index];
    return member->size
               ? datatype_count_member_copies(type, index) * get_length_in_unit(member, unit)
               : 0;
}

int64_t signature_convert(const struct datatype *type, int64_t length,
                          enum signature_unit source_unit, enum signature_unit result_unit)
{
    int64_t result = 0;
    while (length > 0 && type->size > 0) {
        int64_t full_length, index = 0;
        if (multiply_overflows(length / get_length_in_unit(type, source_unit),
                               get_length_in_unit(type, result_unit), &full_length) ||
            add_overflows(result, full_length, &result))
            return MPI_UNDEFINED;
        length %= get_length_in_unit(type, source_unit);
        if (length == 0 || type->description.type_count == 0)
            break;
        for (; length >= get_member_length(type, index, source_unit); index++) {
            length -= get_member_length(type, index, source_unit);
            if (add_overflows(result, get_member_length(type, index, result_unit), &result))
                return MPI_UNDEFINED;
        }
        type = type->description.types[index];
    }
    return length == 0 ? result : MPI_UNDEFINED;
}

void signature_visit(const struct datatype *type, int64_t offset, int64_t bytes,
                     signature_visitor *visit, void *argument)
{
    const struct datatype *basic = get_uniform_basic_type(type);
    if (bytes == 0)
        return;
    if (basic) {
        visit(basic, bytes / basic->size, argument);
        return;
    }
    offset %= type->size;
    for (int64_t i = 0; bytes > 0; i = i + 1 < type->description.type_count ? i + 1 : 0) {
        int64_t size = get_member_length(type, i, UNIT_BYTES);
        int64_t length = max64(min64(size - offset, bytes), 0);
        signature_visit(type->description.types[i], offset, length, visit, argument);
        offset = max64(offset - size, 0);
        bytes -= length;
    }
}

int status_get_count(const MPI_Status *status, const struct datatype *type, int64_t *count)
{
    int64_t bytes = status_get_bytes(status);
    if (type->size == 0)
        *count = bytes == 0 ? 0 : MPI_UNDEFINED;
    else
        *count = bytes % type->size == 0 ? bytes / type->size : MPI_UNDEFINED;
    return MPI_SUCCESS;
}

int status_get_elements(const MPI_Status *status, const struct datatype *type, int64_t *count)
{
    *count = signature_convert(type, status_get_bytes(status), UNIT_BYTES, UNIT_BASIC_ELEMENTS);
    return MPI_SUCCESS;
}

int status_set_elements(MPI_Status *status, const struct datatype *type, int64_t count)
{
    int64_t bytes = signature_convert(type, count, UNIT_BASIC_ELEMENTS, UNIT_BYTES);
    if (bytes == MPI_UNDEFINED)
        return error_new(MPI_ERR_COUNT, "count %lld is not a valid element count for this datatype",
                         (long long)count);
    status_set_bytes(status, bytes);
    return MPI_SUCCESS;
}
