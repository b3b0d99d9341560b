#include "core/attribute.h"
#include "core/cvar.h"
#include "pt2pt/api.h"
#include "runtime/api.h"

#include <stdio.h>
#include <string.h>

struct leak_report {
    struct session *session; /* NULL for the process */
    int64_t count;
    char message[MPI_MAX_ERROR_STRING];
};

static struct session *get_owning_session(struct object *object)
{
    struct comm *comm;
    switch (object->kind) {
    case OBJECT_COMM:
    case OBJECT_FILE:
    case OBJECT_WIN:
        return ((struct errhandler_owner *)object)->session;
    case OBJECT_GROUP:
        return ((struct group *)object)->session;
    case OBJECT_REQUEST:
        comm = ((struct request *)object)->comm;
        return comm ? comm->errhandler_owner.session : NULL;
    case OBJECT_MESSAGE:
        return ((struct message *)object)->comm->errhandler_owner.session;
    default:
        return NULL;
    }
}

static bool needs_freeing(struct object *object)
{
    if (object->kind == OBJECT_KEYVAL)
        return !keyval_is_freed(object);
    return object->kind != OBJECT_DATATYPE || !((struct datatype *)object)->is_permanent;
}

static void count_leaked_handles(struct object *object, void *argument)
{
    struct leak_report *report = argument;
    /* The acquire pairs with the release in object_publish. */
    int handle_count = atomic_load_explicit(&object->user_handle_count, memory_order_acquire);
    if (handle_count > 0 && get_owning_session(object) == report->session && needs_freeing(object))
        report->count += handle_count;
}

static void append_count(struct leak_report *report, const char *kind_name)
{
    size_t length = strlen(report->message);
    if (report->count > 0)
        snprintf(report->message + length, sizeof report->message - length, "%s%lld %s%s",
                 length ? ", " : "", (long long)report->count, kind_name,
                 report->count > 1 ? "s" : "");
    report->count = 0;
}

void leak_report_print(struct session *session, const char *phase)
{
    static atomic_int reporting_rank; /* outlives `job` */
    if (session)
        store_relaxed(&reporting_rank, job.rank);
    if (!cvar_get_value(cvar_find(&cvars.report_leaks)))
        return;
    struct leak_report report = {.session = session};
    for (enum object_kind kind = 0; kind < OBJECT_KIND_COUNT; kind++) {
        if (pool_get_by_kind(kind))
            pool_for_each(pool_get_by_kind(kind), count_leaked_handles, &report);
        append_count(&report, object_get_kind_name(kind));
    }
    report.count = session ? 0 : alloc_mem_get_block_count();
    append_count(&report, "MPI_Alloc_mem block");
    if (report.message[0])
        fprintf(stderr, "tutti: rank %d: %s: not freed: %s\n", load_relaxed(&reporting_rank), phase,
                report.message);
}
