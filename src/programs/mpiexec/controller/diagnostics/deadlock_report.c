/* Formats a snapshot as a deadlock or status report, grouping ranks by call site. */
#include "os/io/ipc_stream.h"
#include "os/io/platform_defaults.h"
#include "os/process/subprocess.h"
#include "programs/mpiexec/controller/diagnostics/diagnostics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GROUPS = 16,
    MAX_RANGES = 6,
    MAX_HINTS = 2,
    MAX_COLUMN_WIDTH = 64,
    MAX_WAIT_CHAIN_LENGTH = 64
};

struct report_entry {
    int rank;
    struct rank_snapshot snapshot;
    struct report_group *group;
};

struct report_group {
    struct report_entry **members; /* in order of rank */
    int size;
    int waiter_count; /* ranks of other groups that wait for one of these */
    struct byte_buffer columns[3];
};

static bool ignores_arguments; /* set when there would be too many groups otherwise */

#define SANITIZE(array) ((array)[sizeof(array) - 1] = '\0', format_sanitize(array))

static void describe_non_waiting_rank(struct rank_snapshot *snapshot)
{
    char *call = snapshot->report.call;
    const char *state = snapshot->is_stopped ? "stopped" : "not waiting in MPI";
    if (*snapshot->last_calls)
        snprintf(call, sizeof snapshot->report.call, "%s; last call %.120s", state,
                 snapshot->last_calls);
    else
        snprintf(call, sizeof snapshot->report.call, "%s; has not called MPI_Init", state);
}

static struct rank_snapshot get_rank_snapshot(const struct job_state *job, int rank,
                                              uint32_t query_id)
{
    if (!job->snapshots || job->snapshots[rank].query_id != query_id)
        return job->ranks[rank].has_exited
                   ? (struct rank_snapshot){.report = {.awaited_rank = NO_RANK, .call = "exited"}}
                   : (struct rank_snapshot){
                         .report = {.awaited_rank = NO_RANK, .call = "no reply from its host"}};
    struct rank_snapshot snapshot = job->snapshots[rank];
    struct wait_report *report = &snapshot.report;
    SANITIZE(snapshot.last_calls);
    SANITIZE(report->call);
    SANITIZE(report->arguments);
    SANITIZE(report->hint);
    report->module[sizeof report->module - 1] = '\0';
    if (!snapshot.has_replied)
        describe_non_waiting_rank(&snapshot);
    if (!snapshot.has_replied || report->awaited_rank < 0 || report->awaited_rank >= job->spec.size)
        report->awaited_rank = NO_RANK;
    return snapshot;
}

static int compare_call_sites(const struct report_entry *first, const struct report_entry *second)
{
    const struct wait_report *a = &first->snapshot.report, *b = &second->snapshot.report;
    int order = strcmp(a->call, b->call);
    order = order ? order : strcmp(a->module, b->module);
    order =
        order ? order : (a->call_address > b->call_address) - (a->call_address < b->call_address);
    return order || ignores_arguments ? order : strcmp(a->arguments, b->arguments);
}

static int compare_entries(const void *first, const void *second)
{
    const struct report_entry *a = *(struct report_entry *const *)first,
                              *b = *(struct report_entry *const *)second;
    int order = compare_call_sites(a, b);
    return order ? order : a->rank - b->rank;
}

static int build_groups(struct report_entry **order, int size, struct report_group *groups)
{
    qsort((void *)order, (size_t)size, sizeof(struct report_entry *), compare_entries);
    int count = 0;
    for (int i = 0; i < size; i++) {
        if (i == 0 || compare_call_sites(order[i - 1], order[i]))
            groups[count++] = (struct report_group){.members = order + i};
        groups[count - 1].size++;
        order[i]->group = &groups[count - 1];
    }
    return count;
}

/* Skips ranks in the same collective, where a rank waits for a neighbor that may also wait. */
static int find_awaited_rank(const struct report_entry *entries, const struct report_entry *waiter)
{
    const struct wait_report *report = &waiter->snapshot.report;
    int rank = report->awaited_rank;
    for (int chain_length = 0;
         report->coll_id && rank != NO_RANK && chain_length < MAX_WAIT_CHAIN_LENGTH;
         chain_length++) {
        const struct wait_report *next = &entries[rank].snapshot.report;
        if (next->coll_id != report->coll_id || next->coll_signature != report->coll_signature)
            return rank;
        rank = next->awaited_rank;
    }
    return report->coll_id ? NO_RANK : rank;
}

/* Returns the end of the wait-for chain from `waiter`; in a cycle, the first awaited rank. */
static int find_root_cause_rank(const struct report_entry *entries,
                                const struct report_entry *waiter)
{
    int first = find_awaited_rank(entries, waiter);
    for (int rank = first, chain_length = 0;
         rank != NO_RANK && chain_length < MAX_WAIT_CHAIN_LENGTH; chain_length++) {
        int next = find_awaited_rank(entries, &entries[rank]);
        if (next == NO_RANK)
            return rank;
        rank = next;
    }
    return first;
}

static int compare_groups(const void *first, const void *second)
{
    const struct report_group *a = first, *b = second;
    if (a->waiter_count != b->waiter_count)
        return b->waiter_count - a->waiter_count;
    return a->size != b->size ? a->size - b->size : a->members[0]->rank - b->members[0]->rank;
}

static int compare_ranks(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* Such as "ranks 0-1,3". Ranks may repeat. */
static void append_rank_ranges(struct byte_buffer *output, int *ranks, int count)
{
    qsort(ranks, (size_t)count, sizeof *ranks, compare_ranks);
    format_append(output, ranks[0] == ranks[count - 1] ? "rank " : "ranks ");
    for (int first = 0, last, range_count = 0; first < count; first = last + 1) {
        for (last = first; last + 1 < count && ranks[last + 1] <= ranks[last] + 1;)
            last++;
        if (range_count++ == MAX_RANGES) {
            format_append(output, ",...");
            return;
        }
        format_append(output, "%s%d", first ? "," : "", ranks[first]);
        if (ranks[last] > ranks[first])
            format_append(output, "-%d", ranks[last]);
    }
}

/* Such as "solver.c:71", or else "solver+0x12d4". */
static void append_source_location(struct byte_buffer *output, const struct wait_report *report)
{
    static struct wait_report cached_report; /* groups often differ only in their arguments */
    static char line[256];
    if (!*report->module)
        return;
    if (report->call_address != cached_report.call_address ||
        strcmp(report->module, cached_report.module) != 0) {
        cached_report = *report;
        char address[32];
        snprintf(address, sizeof address, "%#" PRIx64, cached_report.call_address);
        subprocess_capture_output(
            (char *[]){"addr2line", "-s", "-e", cached_report.module, address, NULL}, NO_FD, line,
            sizeof line);
        char *colon = strchr(line, ':');
        if (colon && colon[1] >= '1' && colon[1] <= '9')
            colon[1 + strspn(colon + 1, "0123456789")] = '\0';
        else
            snprintf(line, sizeof line, "%.200s+%s", path_get_basename(cached_report.module),
                     address);
        format_sanitize(line);
    }
    format_append(output, "%s", line);
}

static void fill_columns(struct report_group *group, int *ranks)
{
    const struct wait_report *report = &group->members[0]->snapshot.report;
    bool shares_arguments = *report->arguments;
    for (int i = 0; i < group->size; i++) {
        ranks[i] = group->members[i]->rank;
        shares_arguments &=
            !strcmp(group->members[i]->snapshot.report.arguments, report->arguments);
    }
    append_rank_ranges(&group->columns[0], ranks, group->size);
    format_append(&group->columns[1], "%s", report->call);
    if (shares_arguments)
        format_append(&group->columns[1], " (%s)", report->arguments);
    format_append(&group->columns[2], "%s", "");
    append_source_location(&group->columns[2], report);
}

static void append_awaited_ranks(struct byte_buffer *output, const struct report_group *group,
                                 const struct report_entry *entries, int *ranks)
{
    int count = 0;
    for (int i = 0; i < group->size; i++)
        if ((ranks[count] = find_awaited_rank(entries, group->members[i])) != NO_RANK)
            count++;
    if (count) {
        format_append(output, "waiting for ");
        append_rank_ranges(output, ranks, count);
    }
}

static void append_status(struct byte_buffer *output, const struct report_group *group)
{
    int64_t age_ns = INT64_MAX, receive_count = 0, send_count = 0, unexpected_count = 0;
    for (int i = 0; i < group->size; i++) {
        const struct rank_snapshot *snapshot = &group->members[i]->snapshot;
        age_ns = min64(age_ns, snapshot->age_ns);
        receive_count += snapshot->report.pending_receive_count;
        send_count += snapshot->report.pending_send_count;
        unexpected_count += snapshot->report.unexpected_count;
    }
    if (group->members[0]->snapshot.query_id)
        format_append(output, "\n      for %.1f s", (double)age_ns / SECOND);
    if (group->members[0]->snapshot.has_replied)
        format_append(output,
                      "; pending receives %" PRId64 ", pending sends %" PRId64
                      ", unreceived messages %" PRId64,
                      receive_count, send_count, unexpected_count);
}

static void append_hints(struct byte_buffer *output, const struct report_group *group)
{
    for (int i = 0, hint_count = 0; i < group->size && hint_count < MAX_HINTS; i++) {
        const struct report_entry *member = group->members[i];
        if (*member->snapshot.report.hint && ++hint_count)
            format_append(output, "\n      rank %d holds %s", member->rank,
                          member->snapshot.report.hint);
    }
    const struct rank_snapshot *snapshot = &group->members[0]->snapshot;
    int rank = group->members[0]->rank,
        other_thread_count = snapshot->thread_count - snapshot->report.blocked_thread_count;
    if (snapshot->report.blocked_thread_count && other_thread_count > 0)
        format_append(output, "\n      rank %d has %d more thread%s, which could still call MPI",
                      rank, other_thread_count, other_thread_count > 1 ? "s" : "");
    if (snapshot->has_dynamic_peers)
        format_append(output, "\n      rank %d could still receive from another job", rank);
    if (snapshot->is_traced)
        format_append(output, "\n      rank %d is in a debugger", rank);
}

static void append_advice(struct byte_buffer *output, const struct report_group *groups, int count)
{
    bool has_send = false, has_mismatch = false;
    for (const struct report_group *group = groups; group < groups + count; group++) {
        const struct wait_report *report = &group->members[0]->snapshot.report;
        has_send |= string_starts_with(report->call, "MPI_Send ");
        for (const struct report_group *other = groups; other < group && !has_mismatch; other++) {
            const struct wait_report *other_report = &other->members[0]->snapshot.report;
            has_mismatch = report->coll_id && report->coll_id == other_report->coll_id &&
                           report->coll_signature != other_report->coll_signature;
            if (has_mismatch)
                format_append(output,
                              "\n  The collective calls of rank %d and rank %d do not match.",
                              other->members[0]->rank, group->members[0]->rank);
        }
    }
    if (has_send)
        format_append(output,
                      "\n  MPI_Send may wait until its message is received; MPI_Sendrecv and "
                      "MPI_Isend let two ranks send at once.");
}

static void append_groups(struct byte_buffer *output, struct report_group *groups, int count,
                          const struct report_entry *entries, int *ranks, enum report_kind kind)
{
    int widths[ARRAY_LENGTH(groups->columns)] = {0};
    for (struct report_group *group = groups; group < groups + count; group++) {
        fill_columns(group, ranks);
        for (size_t i = 0; i < ARRAY_LENGTH(widths); i++)
            widths[i] = (int)max64(
                widths[i], min64((int64_t)byte_buffer_size(&group->columns[i]), MAX_COLUMN_WIDTH));
    }
    for (struct report_group *group = groups; group < groups + count; group++) {
        format_append(output, "\n  ");
        for (size_t i = 0; i < ARRAY_LENGTH(widths); i++) {
            format_append(output, "%-*s  ", widths[i], byte_buffer_front(&group->columns[i]));
            byte_buffer_free(&group->columns[i]);
        }
        append_awaited_ranks(output, group, entries, ranks);
        while (output->data[output->end - 1] == ' ')
            output->data[--output->end] = '\0';
        if (kind == REPORT_STATUS)
            append_status(output, group);
        append_hints(output, group);
    }
    if (kind == REPORT_DEADLOCK)
        append_advice(output, groups, count);
}

void deadlock_report_append(struct byte_buffer *output, const struct job_state *job,
                            uint32_t query_id, enum report_kind kind)
{
    int size = job->spec.size, *ranks = allocate((size_t)size, sizeof *ranks);
    struct report_entry *entries = allocate((size_t)size, sizeof *entries);
    struct report_entry **order =
        (struct report_entry **)allocate((size_t)size, sizeof(struct report_entry *));
    struct report_group *groups = allocate((size_t)size, sizeof *groups);
    for (int rank = 0; rank < size; rank++) {
        entries[rank] =
            (struct report_entry){.rank = rank, .snapshot = get_rank_snapshot(job, rank, query_id)};
        order[rank] = &entries[rank];
    }
    ignores_arguments = false;
    int count = build_groups(order, size, groups);
    ignores_arguments = count > MAX_GROUPS / 2;
    if (ignores_arguments)
        count = build_groups(order, size, groups);
    for (struct report_entry *waiter = entries; waiter < entries + size; waiter++) {
        int awaited_rank = find_root_cause_rank(entries, waiter);
        if (awaited_rank != NO_RANK && entries[awaited_rank].group != waiter->group)
            entries[awaited_rank].group->waiter_count++;
    }
    qsort(groups, (size_t)count, sizeof *groups, compare_groups);

    if (job->spec.index)
        format_append(output, "\n  In the spawned job %d:", job->spec.index);
    append_groups(output, groups, (int)min64(count, MAX_GROUPS), entries, ranks, kind);
    if (count > MAX_GROUPS)
        format_append(output, "\n  and %d more groups of ranks", count - MAX_GROUPS);
    free(groups);
    free((void *)order);
    free(entries);
    free(ranks);
}
