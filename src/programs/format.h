/* Formatting of human-readable output, shared by mpiexec and tutti. */
#pragma once

#include "util/byte_buffer.h"

#include <stdio.h>

/* Appends formatted text to `output`, which stays NUL-terminated. */
PRINTF_LIKE(2) void format_append(struct byte_buffer *output, const char *format, ...);

struct formatted_quantity {
    char string[32];
};

/* Such as "1.25 ms" and "64 KiB". */
struct formatted_quantity format_time(double nanoseconds);
struct formatted_quantity format_size(double bytes);

/* Replaces control characters and invalid UTF-8 with '?'. */
void format_sanitize(char *string);
