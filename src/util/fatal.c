#include "util/fatal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static void (*abort_handler)(int status, const char *message);

void error_set_abort_handler(void (*handler)(int status, const char *message))
{
    abort_handler = handler;
}

void error_abort(int status, const char *message)
{
    if (abort_handler)
        abort_handler(status, message);
    fprintf(stderr, "tutti: %s\n", message);
    exit(status);
}

void error_fatal(const char *format, ...)
{
    char message[MAX_FATAL_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    error_abort(EXIT_FAILURE, message);
}
