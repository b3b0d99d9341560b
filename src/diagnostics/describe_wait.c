/* Describes a blocked wait for a deadlock or status report. Runs only on request from mpiexec. */
#include "coll/coll.h"
#include "comm/comm_internal.h"
#include "core/name.h"
#include "diagnostics/blocked_wait.h"
#include "diagnostics/call_tracking.h"
#include "io/api.h"
#include "io/file.h"
#include "os/thread/lock_guard.h"
#include "pt2pt/protocol/protocol.h"
#include "rma/window.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { MAX_LISTED_REQUESTS = 2, MAX_MATCH_PATTERNS = 64 };

static PRINTF_LIKE(3) void append_format(char *string, size_t capacity, const char *format, ...)
{
    size_t length = strlen(string);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(string + length, capacity - length, format, arguments);
    va_end(arguments);
}

#define APPEND(array, ...) append_format(array, sizeof(array), __VA_ARGS__)

struct short_string {
    char string[MPI_MAX_OBJECT_NAME];
};

static struct short_string format_comm(const struct comm *comm)
{
    struct short_string name = {""};
    name_get(&comm->details->name, name.string, &(int){0});
    if (!*name.string) /* the context id is the same on all members */
        APPEND(name.string, "communicator #%04x of %d ranks", (unsigned)(comm->context >> 48),
               comm->size);
    return name;
}

static struct short_string format_window(const struct win *win)
{
    struct short_string name;
    name_get(&win->name, name.string, &(int){0});
    return *name.string ? name : (struct short_string){"a window"};
}

static struct short_string format_envelope(const char *role, int rank, bool has_tag, int tag)
{
    struct short_string result = {""};
    if (rank == MPI_ANY_SOURCE)
        APPEND(result.string, "%s any rank", role);
    else
        APPEND(result.string, "%s rank %d", role, rank);
    if (has_tag && tag == MPI_ANY_TAG)
        APPEND(result.string, ", any tag");
    else if (has_tag)
        APPEND(result.string, ", tag %d", tag);
    return result;
}

/* A message that would complete the wait. */
struct expected_message {
    struct envelope envelope;
    int peer; /* NO_PEER for any */
};

struct wait_analysis {
    struct wait_report *report;
    bool lists_requests;
    int64_t listed_count;
    struct expected_message expected[MAX_MATCH_PATTERNS];
    int expected_count;

    /* The unexpected message that is most similar to an expected one. */
    enum match_similarity {
        NO_MESSAGE,
        UNRELATED,
        OTHER_SOURCE,
        OTHER_COMMUNICATOR,
        OTHER_TAG
    } similarity;
    struct envelope nearest;
    int64_t nearest_size;
    struct short_string nearest_comm;
};

static void add_expected_message(struct wait_analysis *analysis, const struct comm *comm,
                                 int source, int tag)
{
    if (analysis->expected_count < MAX_MATCH_PATTERNS && source < comm->remote_size)
        analysis->expected[analysis->expected_count++] = (struct expected_message){
            {comm->context, source, tag},
            source < 0 ? NO_PEER : group_get_peer(comm->remote_group, source)};
}

/* Appends the name of the call's object, and returns the object if it is a communicator. */
static struct comm *describe_call_object(struct wait_report *report,
                                         const struct mpi_function_info *function,
                                         const void *handle)
{
    struct object_pool *pools[] = {
        [CALL_ON_COMM] = &comm_pool, [CALL_ON_WIN] = &win_pool, [CALL_ON_FILE] = &file_pool};
    void *object = object_find(pools[function->object_kind], handle);
    if (object)
        APPEND(report->call, " on %s",
               function->object_kind == CALL_ON_FILE  ? ((struct file *)object)->name
               : function->object_kind == CALL_ON_WIN ? format_window(object).string
                                                      : format_comm(object).string);
    return function->object_kind == CALL_ON_COMM ? object : NULL;
}

/* Waiters do not know who holds a window lock, so the holder reports it. */
static void describe_locks(struct object *object, void *argument)
{
    struct wait_report *report = argument;
    const struct win *win = object_find(&win_pool, object_get_handle(object));
    if (!win)
        return;
    LOCK_GUARD(&win->vci->lock);
    for (int rank = 0; rank < win->size && !*report->hint; rank++)
        if (win->targets[rank].lock_request.state == LOCK_REQUEST_HELD)
            APPEND(report->hint, "the lock of target rank %d of a window", rank);
}

static void describe_call(struct wait_analysis *analysis)
{
    struct wait_report *report = analysis->report;
    const struct mpi_function_info *function =
        current_call_record ? last_call_get_function(current_call_record) : NULL;
    APPEND(report->call, "%s", function ? function->name : "MPI");
    analysis->lists_requests = !function || !function->rank_label;
    if (!function)
        return;
    const void *handle = (const void *)(uintptr_t)(load_relaxed(&current_call_record->call) >> 32);
    int rank = (int)load_relaxed(&current_call_record->arguments),
        tag = (int)(load_relaxed(&current_call_record->arguments) >> 32);
    if (function->rank_label && (rank >= 0 || rank == MPI_ANY_SOURCE))
        APPEND(report->arguments, "%s",
               format_envelope(function->rank_label, rank, function->has_tag, tag).string);
    struct comm *comm = describe_call_object(report, function, handle);
    if (!comm)
        return;
    if (function->rank_label && !strcmp(function->rank_label, "from"))
        add_expected_message(analysis, comm, rank, tag);
    struct coll_call_info call_info;
    if (coll_get_blocked_call(comm, &call_info)) {
        analysis->lists_requests = false;
        report->coll_id = call_info.call_id;
        report->coll_signature = call_info.signature;
        if (call_info.operation)
            APPEND(report->arguments, "%s%s", *report->arguments ? ", " : "", call_info.operation);
        if (call_info.bytes)
            APPEND(report->arguments, "%s%" PRId64 " bytes", *report->arguments ? ", " : "",
                   call_info.bytes);
    }
}

static void describe_request(struct wait_analysis *analysis, const struct request *request)
{
    struct wait_report *report = analysis->report;
    struct envelope envelope = request->entry.envelope;
    bool is_send = request->ops == &send_request_ops,
         is_transfer = is_send || request->ops == &receive_request_ops;
    if (is_transfer ? envelope.context % CONTEXT_OFFSET_COUNT != CONTEXT_PT2PT
                    : !request->ops->forbids_active_free ||
                          !load_relaxed(&request->object.user_handle_count))
        return;
    report->pending_send_count += is_send;
    report->pending_receive_count += is_transfer && !is_send;
    if (is_transfer && request->stage == RECEIVE_POSTED)
        add_expected_message(analysis, request->comm, envelope.source, envelope.tag);
    if (!analysis->lists_requests || analysis->listed_count++ >= MAX_LISTED_REQUESTS)
        return;
    struct short_string summary = {"a collective or partitioned operation"};
    if (is_send)
        summary = format_envelope(
            "send to", group_get_rank(request->comm->remote_group, request->endpoint->peer), true,
            envelope.tag);
    else if (is_transfer)
        summary = format_envelope("receive from", envelope.source, true, envelope.tag);
    APPEND(report->arguments, "%s%s on %s", *report->arguments ? "; " : "", summary.string,
           format_comm(request->comm).string);
}

static enum match_similarity compute_similarity(const struct unexpected_message *message,
                                                const struct expected_message *expected)
{
    const struct envelope *envelope = &message->envelope;
    bool is_same_context = envelope->context == expected->envelope.context;
    bool is_same_tag =
        expected->envelope.tag == MPI_ANY_TAG || expected->envelope.tag == envelope->tag;
    if (expected->peer == message->peer || expected->peer == NO_PEER)
        return is_same_context ? OTHER_TAG : OTHER_COMMUNICATOR;
    return is_same_context && is_same_tag ? OTHER_SOURCE : UNRELATED;
}

static void score_unexpected_message(struct wait_analysis *analysis,
                                     const struct unexpected_message *message)
{
    if (message->envelope.context % CONTEXT_OFFSET_COUNT != CONTEXT_PT2PT)
        return;
    analysis->report->unexpected_count++;
    enum match_similarity best_similarity = UNRELATED;
    for (int i = 0; i < analysis->expected_count; i++)
        best_similarity =
            max64(best_similarity, compute_similarity(message, &analysis->expected[i]));
    if (best_similarity > analysis->similarity) {
        analysis->similarity = best_similarity;
        analysis->nearest = message->envelope;
        analysis->nearest_size = message->size;
    }
}

static void name_comm_if_nearest(struct object *object, void *argument)
{
    struct wait_analysis *analysis = argument;
    struct comm *comm = object ? object_find(&comm_pool, object_get_handle(object)) : NULL;
    if (comm && comm->context == analysis->nearest.context)
        analysis->nearest_comm = format_comm(comm);
}

static void describe_nearest_message(struct wait_analysis *analysis)
{
    static const char *const explanations[] = {[UNRELATED] = "no receive is posted for it",
                                               [OTHER_SOURCE] = "only the source differs",
                                               [OTHER_COMMUNICATOR] = "the communicator differs",
                                               [OTHER_TAG] = "only the tag differs"};
    analysis->nearest_comm = (struct short_string){"another communicator"};
    name_comm_if_nearest(object_find(&comm_pool, MPI_COMM_WORLD), analysis);
    name_comm_if_nearest(object_find(&comm_pool, MPI_COMM_SELF), analysis);
    pool_for_each(&comm_pool, name_comm_if_nearest, analysis);
    APPEND(analysis->report->hint, "a message of %" PRId64 " bytes %s on %s: %s",
           analysis->nearest_size,
           format_envelope("from", analysis->nearest.source, true, analysis->nearest.tag).string,
           analysis->nearest_comm.string, explanations[analysis->similarity]);
}

void wait_report_describe(struct wait_report *report, struct vci *wait_vci,
                          struct wait_condition *wait)
{
    int peer = wait_get_awaited_peer(wait_vci, wait);
    report->awaited_rank = peer < job.size ? peer : NO_PEER;

    struct wait_analysis analysis = {.report = report};
    describe_call(&analysis);
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        LOCK_GUARD(&vci->lock);
        for (struct request *request = vci->all_requests; request; request = request->next_in_vci)
            if (request->ops && request->comm && load_relaxed(&request->state) == REQUEST_ACTIVE)
                describe_request(&analysis, request);
    }
    if (analysis.listed_count > MAX_LISTED_REQUESTS)
        APPEND(report->arguments, "; %" PRId64 " more",
               analysis.listed_count - MAX_LISTED_REQUESTS);
    for (struct vci *vci = vcis; vci < vcis + VCI_COUNT; vci++) {
        LOCK_GUARD(&vci->lock);
        list_for_each (node, &vci->unexpected.entries)
            score_unexpected_message(&analysis,
                                     CONTAINER_OF(node, struct unexpected_message, node));
    }
    if (analysis.similarity > UNRELATED)
        describe_nearest_message(&analysis);
    pool_for_each(&win_pool, describe_locks, report);
    if (analysis.similarity == UNRELATED && !*report->hint)
        describe_nearest_message(&analysis);
    process_locate_mpi_caller(report->module, sizeof report->module, &report->call_address);
}
