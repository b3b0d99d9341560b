/* Error handlers and the objects that own one. Handlers are process-wide, not per session. One
 * internal lock guards the handler pointer of every owner; handlers run with it released. */
#pragma once

#include "core/callback.h"
#include "core/error.h"

struct errhandler {
    struct object object;
    enum object_kind owner_kind; /* the object kind it was created for */
    struct callback callback;
};

extern struct object_pool errhandler_pool;
extern struct errhandler errors_are_fatal, errors_abort, errors_return;

/* Returns the initial error handler, which the predefined communicators start with. */
struct errhandler *errhandler_get_initial(void);

int errhandler_create(enum object_kind owner_kind, struct callback callback,
                      struct errhandler **handler);

/* Returns MPI_ERR_ERRHANDLER unless `handler` is valid for objects of `owner_kind`. */
int errhandler_check(const struct errhandler *handler, enum object_kind owner_kind);

/* Initializes `owner` with `session` and a reference to `handler`, or with the session and current
 * handler of `parent`. The world model's session has no handler; its errors are raised as if they
 * had no owner. */
void errhandler_owner_init(struct errhandler_owner *owner, struct session *session,
                           struct errhandler *handler);
void errhandler_owner_inherit(struct errhandler_owner *owner, struct errhandler_owner *parent);
void errhandler_owner_destroy(struct errhandler_owner *owner);

/* Returns a temporary owner on which a constructor raises errors when it takes `handler` for the
 * communicator or session it creates. Valid until this thread's next call; NULL if `handler` does
 * not match `owner_kind`. */
struct errhandler_owner *errhandler_get_temporary_owner(struct errhandler *handler,
                                                        enum object_kind owner_kind);

/* Implement MPI_*_set_errhandler, _get_errhandler and _call_errhandler. */
int errhandler_set(struct errhandler_owner *owner, struct errhandler *handler);
int errhandler_get(struct errhandler_owner *owner, struct errhandler **handler);
int errhandler_call(struct errhandler_owner *owner, int code, const char *function_name);
