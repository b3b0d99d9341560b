#include "core/errhandler.h"

#include "core/cvar.h"

#include <stdio.h>

struct object_pool errhandler_pool = {.kind = OBJECT_ERRHANDLER,
                                      .object_size = sizeof(struct errhandler)};
struct errhandler errors_are_fatal, errors_abort, errors_return;

static struct lock lock; /* guards `errhandler` in every owner */
static _Thread_local struct errhandler_owner *redirected_owner;
static atomic_bool self_handler_was_set;

__attribute__((constructor)) static void predefine_handlers(void)
{
    object_predefine(&errors_are_fatal, OBJECT_ERRHANDLER, MPI_ERRORS_ARE_FATAL);
    object_predefine(&errors_abort, OBJECT_ERRHANDLER, MPI_ERRORS_ABORT);
    object_predefine(&errors_return, OBJECT_ERRHANDLER, MPI_ERRORS_RETURN);
}

struct errhandler *errhandler_get_initial(void)
{
    struct errhandler *const handlers[] = {&errors_are_fatal, &errors_abort, &errors_return};
    return handlers[cvar_get_value(cvar_find(&cvars.initial_errhandler))];
}

int errhandler_create(enum object_kind owner_kind, struct callback callback,
                      struct errhandler **handler)
{
    *handler = object_new(&errhandler_pool);
    (*handler)->owner_kind = owner_kind;
    (*handler)->callback = callback;
    return MPI_SUCCESS;
}

static bool is_valid_for_kind(const struct errhandler *handler, enum object_kind owner_kind)
{
    return object_is_predefined(handler) || handler->owner_kind == owner_kind;
}

int errhandler_check(const struct errhandler *handler, enum object_kind owner_kind)
{
    if (is_valid_for_kind(handler, owner_kind))
        return MPI_SUCCESS;
    return error_new(MPI_ERR_ERRHANDLER, "the error handler was created for a %s, not for a %s",
                     object_get_kind_name(handler->owner_kind), object_get_kind_name(owner_kind));
}

static struct errhandler *retain_handler(struct errhandler_owner *owner)
{
    if (!owner)
        return NULL;
    lock_acquire(&lock);
    struct errhandler *handler = object_retain(owner->errhandler);
    lock_release(&lock);
    return handler;
}

void errhandler_owner_init(struct errhandler_owner *owner, struct session *session,
                           struct errhandler *handler)
{
    store_relaxed(&owner->session, session);
    owner->errhandler = object_retain(handler);
}

void errhandler_owner_inherit(struct errhandler_owner *owner, struct errhandler_owner *parent)
{
    store_relaxed(&owner->session, load_relaxed(&parent->session));
    owner->errhandler = retain_handler(parent);
}

void errhandler_owner_destroy(struct errhandler_owner *owner)
{
    object_release(owner->errhandler);
    owner->errhandler = NULL;
}

int errhandler_set(struct errhandler_owner *owner, struct errhandler *handler)
{
    TRY(errhandler_check(handler, owner->object.kind));
    lock_acquire(&lock);
    struct errhandler *previous = owner->errhandler;
    owner->errhandler = object_retain(handler);
    lock_release(&lock);
    object_release(previous);
    if (object_get_handle(owner) == MPI_COMM_SELF)
        self_handler_was_set = true;
    return MPI_SUCCESS;
}

int errhandler_get(struct errhandler_owner *owner, struct errhandler **handler)
{
    *handler = retain_handler(owner);
    return MPI_SUCCESS;
}

static void abort_job(int code, const char *function_name)
{
    char string[MPI_MAX_ERROR_STRING], message[2 * MPI_MAX_ERROR_STRING];
    if (error_get_message(code, string) == 0)
        snprintf(string, sizeof string, "error code %d", code);
    snprintf(message, sizeof message, "%s: %s", function_name, string);
    int class = error_get_class(code);
    error_abort(class > MPI_SUCCESS && class <= MPI_ERR_ABI ? class : MPI_ERR_OTHER, message);
}

static void invoke_handler(struct errhandler *handler, enum object_kind kind, void *handle,
                           int *code, const char *function_name)
{
    struct callback callback = handler->callback;
    if (callback.function)
        callback.abi->handle_error(callback.function, kind, handle, code);
    else if (handler != &errors_return)
        abort_job(*code, function_name);
}

static bool invoke_owner_handler(struct errhandler_owner *owner, int *code,
                                 const char *function_name)
{
    struct errhandler *handler = retain_handler(owner);
    if (handler)
        invoke_handler(handler, owner->object.kind, object_get_handle(owner), code, function_name);
    object_release(handler);
    return handler != NULL;
}

/* MPI 4.0 moved errors without an owner from MPI_COMM_WORLD to MPI_COMM_SELF. Older applications
 * set only the handler of MPI_COMM_WORLD, so it applies until that of MPI_COMM_SELF is set. */
static struct errhandler_owner *get_default_owner(void)
{
    MPI_Comm comm = self_handler_was_set ? MPI_COMM_SELF : MPI_COMM_WORLD;
    return (struct errhandler_owner *)predefined_objects[handle_to_bits(comm)];
}

/* Returns `code`, which the handler may have modified. */
static int dispatch_error(struct errhandler_owner *owner, int code, const char *function_name)
{
    if (!invoke_owner_handler(owner, &code, function_name) &&
        !invoke_owner_handler(get_default_owner(), &code, function_name))
        invoke_handler(errhandler_get_initial(), OBJECT_COMM, MPI_COMM_NULL, &code, function_name);
    return code;
}

int errhandler_call(struct errhandler_owner *owner, int code, const char *function_name)
{
    dispatch_error(owner, code, function_name);
    return MPI_SUCCESS;
}

void error_redirect(struct errhandler_owner *owner)
{
    object_release(redirected_owner);
    redirected_owner = object_retain(owner);
}

int error_raise(struct errhandler_owner *owner, int code, const char *function_name)
{
    struct errhandler_owner *retained = redirected_owner;
    redirected_owner = NULL;
    code = dispatch_error(owner ? owner : retained, error_set_function_name(code, function_name),
                          function_name);
    object_release(retained);
    /* Applications compare with MPI_ERR_IN_STATUS directly, without MPI_Error_class. */
    return error_get_class(code) == MPI_ERR_IN_STATUS ? MPI_ERR_IN_STATUS : code;
}

struct errhandler_owner *errhandler_get_temporary_owner(struct errhandler *handler,
                                                        enum object_kind owner_kind)
{
    static _Thread_local struct errhandler_owner temporary_owner;
    if (!is_valid_for_kind(handler, owner_kind))
        return NULL;
    temporary_owner.object.kind = owner_kind;
    void *handle = owner_kind == OBJECT_SESSION ? (void *)MPI_SESSION_NULL : (void *)MPI_COMM_NULL;
    temporary_owner.object.handle = (uint32_t)handle_to_bits(handle);
    temporary_owner.errhandler = handler;
    return &temporary_owner;
}
