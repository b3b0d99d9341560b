/* Writes the --profile and --trace files as the ranks' frames arrive. */
#include "os/io/ipc_stream.h"
#include "os/process/exec.h"
#include "programs/mpiexec/controller/diagnostics/diagnostics.h"
#include "programs/profile_summary.h"
#include "util/fatal.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { MAX_TABLE_ROWS = 8 };

static struct {
    FILE *profile, *trace;
    int64_t trace_start_ns; /* the trace's time 0 */
    bool has_dropped_calls;
} writer;

static void require_written(bool is_written, const char *path)
{
    if (!is_written)
        error_fatal("cannot write %s: %s", path, strerror(errno));
}

static FILE *create_file(const char *path)
{
    FILE *file = stdio_create_file(path);
    require_written(file, path);
    return file;
}

static void write_frame(struct byte_buffer out)
{
    control_end_frame(&out);
    fwrite(byte_buffer_front(&out), 1, byte_buffer_size(&out), writer.profile);
    byte_buffer_free(&out);
}

static void begin_trace(char *command)
{
    writer.trace = create_file(OPTION_STRING(TRACE));
    format_sanitize(command);
    fputs("{\"displayTimeUnit\":\"ns\",\"otherData\":{\"command\":\"", writer.trace);
    for (; *command; command++)
        fprintf(writer.trace, "%s%c", strchr("\"\\", *command) ? "\\" : "", *command);
    fputs("\"},\"traceEvents\":[", writer.trace);
    for (int rank = 0; rank < options.spec.size; rank++)
        fprintf(writer.trace,
                "%s\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"args\":{\"name\":\"rank "
                "%d\"}}",
                rank ? "," : "", rank + 1, rank);
    writer.trace_start_ns = clock_realtime_ns();
}

static void check_output_paths(void)
{
    const char *profile = OPTION_STRING(PROFILE), *trace = OPTION_STRING(TRACE);
    if (trace && path_is_same_file(profile, trace))
        error_fatal("the profile %s and the trace %s are the same file", profile, trace);
    for (int i = 0; i < options.spec.app_count; i++) {
        const char *app = *options.spec.apps[i].arguments.items;
        if (path_is_same_file(profile, app) || (trace && path_is_same_file(trace, app)))
            error_fatal("--profile or --trace would overwrite the program %s", app);
    }
}

void profile_writer_init(void)
{
    if (!OPTION_STRING(PROFILE))
        return;
    string_list_set_variable_format(&options.spec.environment, PROFILE_VARIABLE "=%c",
                                    OPTION_STRING(TRACE) ? RECORD_TRACE : RECORD_PROFILE);
    struct byte_buffer command = {0};
    const struct string_list *arguments = &options.spec.apps->arguments;
    for (int i = 0; i < arguments->count; i++)
        format_append(&command, "%s%s", i ? " " : "", arguments->items[i]);
    check_output_paths();
    writer.profile = create_file(OPTION_STRING(PROFILE));
    check_output_paths(); /* again, because only existing files can be compared */
    fprintf(writer.profile, PROFILE_MAGIC "%d\n", PROFILE_VERSION);
    struct byte_buffer out = CONTROL_FRAME(0, NO_ADDRESS, options.spec.size);
    control_put_string(&out, byte_buffer_front(&command));
    write_frame(out);
    if (OPTION_STRING(TRACE))
        begin_trace(byte_buffer_front(&command));
    byte_buffer_free(&command);
    /* Flush now, so that forked agents do not inherit buffered data. */
    require_written(fflush(writer.profile) == 0, OPTION_STRING(PROFILE));
    require_written(!writer.trace || fflush(writer.trace) == 0, OPTION_STRING(TRACE));
}

void profile_writer_handle_profile(struct job_state *job, struct control_frame *frame)
{
    if (!writer.profile || job->spec.index)
        return;
    struct byte_buffer out = CONTROL_FRAME(0, (struct control_header){.rank = frame->header.rank});
    byte_buffer_append(&out, frame->payload, frame->header.size);
    write_frame(out);
}

/* Ids start at 1, because Perfetto treats pid and tid 0 as the kernel. */
void profile_writer_handle_trace(struct job_state *job, struct control_frame *frame)
{
    if (!writer.trace || job->spec.index)
        return;
    double start = (double)max64(control_get_int64(frame, 0, INT64_MAX) - writer.trace_start_ns, 0);
    writer.has_dropped_calls |= control_get_int64(frame, 0, INT64_MAX) > 0;
    while (frame->offset < frame->header.size && !frame->is_malformed) {
        const char *name =
            mpi_function_table[control_get_int(frame, 1, mpi_function_count - 1)].name;
        int thread = control_get_int(frame, 0, INT_MAX - 1);
        double times[3]; /* begin, duration and wait */
        for (size_t i = 0; i < ARRAY_LENGTH(times); i++)
            times[i] = (double)control_get_int64(frame, 0, INT64_MAX) / MICROSECOND;
        fprintf(writer.trace,
                ",\n{\"ph\":\"X\",\"name\":\"%s\",\"pid\":%d,\"tid\":%" PRId64
                ",\"ts\":%.3f,\"dur\":%.3f,"
                "\"args\":{\"waited_us\":%.3f,\"bytes_sent\":%" PRId64 "}}",
                name, frame->header.rank + 1,
                (int64_t)thread * job->spec.size + frame->header.rank + 1,
                start / MICROSECOND + times[0], times[1], times[2],
                control_get_int64(frame, 0, INT64_MAX));
    }
}

static void append_table(struct byte_buffer *output, const struct profile_summary *summary)
{
    format_append(output, "profile of %d rank%s over %s\n  %-26s %10s %9s %7s %8s %9s",
                  summary->size, summary->size > 1 ? "s" : "",
                  format_time(summary->duration_ns).string, "Call", "Count", "Time", "Share",
                  "Waiting", "Sent");
    for (int i = 0; i < summary->call_count && i < MAX_TABLE_ROWS; i++) {
        const struct call_totals *call = &summary->calls[i];
        format_append(output, "\n  %-26s %10.0f %9s %6.1f%% %7.0f%% %9s", call->name, call->count,
                      format_time(call->time_ns).string,
                      compute_percent(call->time_ns, summary->total_time_ns),
                      compute_percent(call->wait_ns, call->time_ns),
                      format_size(call->bytes).string);
    }
    profile_summary_append_analysis(output, summary, "\n  ");
}

static bool close_file(FILE *file, const char *path, struct byte_buffer *output)
{
    const char *error_message =
        ferror(file)
            ? "a write failed; check the free disk space and the file size limit (ulimit -f)"
            : NULL;
    error_message = fclose(file) ? strerror(errno) : error_message;
    if (error_message)
        format_append(output, "%scannot write %s: %s", byte_buffer_size(output) ? "; " : "", path,
                      error_message);
    return !error_message;
}

static bool close_and_summarize(struct byte_buffer *output)
{
    const char *profile = OPTION_STRING(PROFILE), *trace = OPTION_STRING(TRACE);
    if (trace)
        fputs("\n]}\n", writer.trace);
    bool is_saved = !trace || close_file(writer.trace, trace, output);
    is_saved &= !profile || close_file(writer.profile, profile, output);
    if (!profile || !is_saved)
        return is_saved;
    const char *error_message;
    struct profile_summary *summary = profile_summary_read(profile, &error_message);
    if (!summary) {
        format_append(output, "no profile in %s: %s", profile, error_message);
        return true;
    }
    append_table(output, summary);
    profile_summary_free(summary);
    format_append(output, "\n  Saved in %s; `tutti report` converts it to HTML.", profile);
    if (trace)
        format_append(output, "\n  %s has %s, for Perfetto.", trace,
                      writer.has_dropped_calls ? "only each rank's earlier calls" : "every call");
    return true;
}

bool profile_writer_finalize(void)
{
    struct byte_buffer output = {0};
    bool is_saved = close_and_summarize(&output);
    output_print_message(byte_buffer_front(&output));
    byte_buffer_free(&output);
    return is_saved;
}
