#include "programs/format.h"

void format_append(struct byte_buffer *output, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    byte_buffer_append_vformat(output, format, arguments);
    va_end(arguments);
}

static struct formatted_quantity format_scaled(double value, double step, const char *const *units)
{
    for (; value >= 999.5 && units[1]; units++)
        value /= step;
    struct formatted_quantity quantity;
    snprintf(quantity.string, sizeof quantity.string, value < 999.5 ? "%.3g %s" : "%.0f %s", value,
             *units);
    return quantity;
}

struct formatted_quantity format_time(double nanoseconds)
{
    return format_scaled(nanoseconds, 1000, (const char *[]){"ns", "us", "ms", "s", NULL});
}

struct formatted_quantity format_size(double bytes)
{
    return format_scaled(bytes, KiB, (const char *[]){"B", "KiB", "MiB", "GiB", "TiB", NULL});
}

/* Returns 0 unless `string` starts with a printable UTF-8 character. */
static int get_printable_utf8_length(const unsigned char *string)
{
    if (*string < 0xc2 || *string > 0xf4)
        return *string >= ' ' && *string < 0x7f;
    int length = 2 + (*string >= 0xe0) + (*string >= 0xf0), code_point = *string & 0x7f >> length;
    for (int i = 1; i < length; i++) {
        if ((string[i] & 0xc0) != 0x80)
            return 0;
        code_point = code_point << 6 | (string[i] & 0x3f);
    }
    static const int min_code_point[] = {[2] = 0xa0, 0x800, 0x10000};
    return code_point >= min_code_point[length] && code_point <= 0x10ffff &&
                   code_point >> 11 != 0xd800 >> 11
               ? length
               : 0;
}

void format_sanitize(char *string)
{
    while (*string) {
        int length = get_printable_utf8_length((unsigned char *)string);
        if (!length)
            *string = '?';
        string += length ? length : 1;
    }
}
