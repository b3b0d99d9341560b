/* Errors that no function can return. Any layer may raise one, with any lock held. */
#pragma once

#include "util/compiler.h"

enum { MAX_FATAL_MESSAGE_SIZE = 512 };

/* Registers the function that aborts the job. Without one, error_abort() prints and exits. */
void error_set_abort_handler(void (*handler)(int status, const char *message));

/* Aborts the job with exit status `status`. `message` is one line. */
COLD _Noreturn void error_abort(int status, const char *message);

/* Prints "tutti: rank R: " and the message, and aborts the job. */
COLD PRINTF_LIKE(1) _Noreturn void error_fatal(const char *format, ...);
