/* The external32 representation: big-endian, with fixed sizes and IEEE 754 formats. Every supported
 * processor is little-endian. Data passes through a staging buffer, so the memory layout and the
 * type signature are traversed independently. */
#include "datatype/pack.h"
#include "datatype/signature.h"
#include "util/numeric.h"

struct converter {
    const struct buffer *buffer;
    int64_t offset, end; /* in the packed stream: start of `staging`, end of the range */
    unsigned char *external;
    int64_t used, filled; /* bytes of `staging` */
    int error;
    unsigned char staging[STAGING_BYTES];
};

ALWAYS_INLINE void swap_bytes_strided(unsigned char *restrict destination,
                                      const unsigned char *restrict source, int64_t count,
                                      int destination_stride, int source_stride, int width)
{
    for (int64_t i = 0; i < count; i++)
#pragma GCC unroll 16
        for (int byte = 0; byte < width; byte++)
            destination[i * destination_stride + byte] =
                source[i * source_stride + width - 1 - byte];
}

/* Reverses the low bytes of each value, as many as the narrower side has. */
static void swap_bytes(unsigned char *destination, const unsigned char *source, int64_t count,
                       int destination_width, int source_width)
{
    if (destination_width == 4 && source_width == 4)
        swap_bytes_strided(destination, source, count, 4, 4, 4);
    else if (destination_width == 8 && source_width == 8)
        swap_bytes_strided(destination, source, count, 8, 8, 8);
    else
        swap_bytes_strided(destination, source, count, destination_width, source_width,
                           (int)min64(destination_width, source_width));
}

/* Converts long doubles to or from binary128 in place. */
static void convert_long_doubles(unsigned char *values, int64_t count, bool to_quad)
{
    for (; count > 0; count--, values += sizeof(quad)) {
        union {
            long double native;
            quad external;
        } number;
        memcpy(&number, values, sizeof number);
        if (to_quad)
            number.external = number.native;
        else
            number.native = (long double)number.external;
        memcpy(values, &number, sizeof number);
    }
}

/* Sign- or zero-extends integers that are narrower in external32. Wide characters are unsigned. */
static void extend_integers(const struct datatype *basic, unsigned char *values, int64_t count)
{
    bool has_sign = basic->category == CATEGORY_INTEGER && basic->number_format <= NUMBER_INT64;
    for (; count > 0; count--, values += basic->size) {
        bool is_negative = has_sign && values[basic->external_size - 1] >= 0x80;
        memset(values + basic->external_size, is_negative ? 0xff : 0,
               (size_t)(basic->size - basic->external_size));
    }
}

/* Converts as many of `count` basic elements as fit before `filled`, and returns that number. */
static int64_t convert_elements(struct converter *state, const struct datatype *basic,
                                int64_t count, bool is_write)
{
    count = min64(count, (state->filled - state->used) / basic->size);
    int component_count = basic->category == CATEGORY_COMPLEX ? 2 : 1;
    int width = (int)basic->size / component_count,
        external_width = (int)basic->external_size / component_count;
    unsigned char *native = state->staging + state->used;
    if (!is_write)
        swap_bytes(native, state->external, count * component_count, width, external_width);
    if (basic->number_format == NUMBER_LONG_DOUBLE)
        convert_long_doubles(native, count * component_count, is_write);
    if (is_write)
        swap_bytes(state->external, native, count * component_count, external_width, width);
    else if (external_width < width)
        extend_integers(basic, native, count);
    state->used += count * basic->size;
    state->external += count * basic->external_size;
    return count;
}

static void write_elements(const struct datatype *basic, int64_t count, void *argument)
{
    struct converter *state = argument;
    while ((count -= convert_elements(state, basic, count, true)) > 0) {
        state->offset += state->used;
        state->used = 0;
        state->filled = min64(STAGING_BYTES, state->end - state->offset);
        if (!state->error)
            state->error = buffer_pack(state->buffer, state->offset, state->filled, state->staging);
    }
}

static void flush_staging(struct converter *state)
{
    if (!state->error)
        state->error = buffer_unpack(state->buffer, state->offset, state->used, state->staging);
    state->offset += state->used;
    state->used = 0;
}

static void read_elements(const struct datatype *basic, int64_t count, void *argument)
{
    while ((count -= convert_elements(argument, basic, count, false)) > 0)
        flush_staging(argument);
}

/* Does not clear `staging`, which would cost more than a small conversion. */
static void init_converter(struct converter *state, const struct buffer *buffer, int64_t offset,
                           int64_t bytes, const void *external)
{
    state->buffer = buffer;
    state->offset = offset;
    state->end = offset + bytes;
    state->external = (unsigned char *)external;
    state->used = state->filled = state->error = 0;
}

int external32_write(const struct buffer *buffer, const struct datatype *type, int64_t offset,
                     int64_t bytes, void *external)
{
    struct converter state;
    init_converter(&state, buffer, offset, bytes, external);
    signature_visit(type, offset, bytes, write_elements, &state);
    return state.error;
}

int external32_read(const struct buffer *buffer, const struct datatype *type, int64_t offset,
                    int64_t bytes, const void *external)
{
    struct converter state;
    init_converter(&state, buffer, offset, bytes, external);
    state.filled = STAGING_BYTES;
    signature_visit(type, offset, bytes, read_elements, &state);
    flush_staging(&state);
    return state.error;
}
