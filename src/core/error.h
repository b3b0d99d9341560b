/* Error reporting. A function that can fail returns MPI_SUCCESS or a code
 * from error_new(). Codes propagate unchanged and only the MPI binding raises them, so an error
 * handler runs once, with no lock held. */
#pragma once

#include "core/object.h"
#include "util/fatal.h"
#include "util/memory.h"

/* The only error class defined by an extension (ULFM). */
enum { MPIX_ERR_REVOKED = 100 };

struct errhandler;
struct attributes;
struct info;
struct session;

/* The first member of the objects that errors are raised on: communicators, windows, files and
 * sessions. */
struct errhandler_owner {
    struct object object;
    struct errhandler *errhandler; /* retained */
    /* The session whose finalization reclaims the object. Atomic because other sessions read it as
     * they finalize, possibly while it is being set. */
    _Atomic(struct session *) session;
};

/* Returns a code of `class` whose MPI_Error_string is the formatted message. State the parameter,
 * its expected and actual values and, if useful, the remedy. The binding adds the rank and the MPI
 * function name. */
COLD PRINTF_LIKE(2) int error_new(int class, const char *format, ...);

/* Returns MPI_ERR_UNKNOWN if `code` is not a valid error code. */
int error_get_class(int code);

/* Copies the message for `code`, which is empty if `code` is invalid. Returns its length. */
int error_get_message(int code, char string[MPI_MAX_ERROR_STRING]);

/* Returns a code whose message is that of `code`, prefixed with `function_name`. */
int error_set_function_name(int code, const char *function_name);

/* Returns from the calling function if `call` fails. */
#define TRY(call)                \
    do {                         \
        int try_error = (call);  \
        if (unlikely(try_error)) \
            return try_error;    \
    } while (0)

/* Invokes the handler of `owner` and returns the code that the MPI function should return. If
 * `owner` is NULL, falls back to the owner given to error_redirect(), then to a predefined
 * communicator, then to the initial handler. */
COLD int error_raise(struct errhandler_owner *owner, int code, const char *function_name);

/* Retains `owner` for this thread's next error_raise(). For functions such as MPI_Wait, whose
 * arguments do not identify the owner. */
COLD void error_redirect(struct errhandler_owner *owner);

/* Returns an MPI_ERR_NO_MEM code for a failed allocation of `bytes` for `purpose`. */
COLD int error_no_memory(int64_t bytes, const char *purpose);

/* Aborts the job with the message of `error` unless it is MPI_SUCCESS. */
static inline void require_success(int error)
{
    char message[MPI_MAX_ERROR_STRING];
    if (!error)
        return;
    error_get_message(error, message);
    error_fatal("%s", message);
}
