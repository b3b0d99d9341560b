#include "programs/profile_summary.h"

#include "util/memory.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char corrupt_message[] = "it is damaged or truncated";

static double decode_counter(struct control_frame *frame)
{
    return (double)control_get_int64(frame, 0, INT64_MAX);
}

static void add_call(struct profile_summary *summary, struct rank_totals *rank,
                     struct control_frame *frame)
{
    const char *name = control_get_string(frame);
    int index = 0;
    while (index < summary->call_count && strcmp(summary->calls[index].name, name) != 0)
        index++;
    frame->is_malformed |= index == MAX_PROFILED_CALLS || strlen(name) >= CALL_NAME_SIZE;
    if (frame->is_malformed)
        return;
    struct call_totals *call = &summary->calls[index];
    summary->call_count += index == summary->call_count;
    memcpy(call->name, name, strlen(name) + 1);
    call->count += decode_counter(frame);
    double time_ns = decode_counter(frame), wait_ns = fmin(decode_counter(frame), time_ns);
    call->bytes += decode_counter(frame);
    call->time_ns += time_ns;
    call->wait_ns += wait_ns;
    rank->time_ns += time_ns;
    rank->wait_ns += wait_ns;
}

/* Resamples one bin onto the common timeline; ranks differ in start time and bin width. */
static void add_bin(struct profile_summary *summary, int row, double start_ns, double end_ns,
                    struct control_frame *frame)
{
    double time_ns = fmin(decode_counter(frame), end_ns - start_ns),
           wait_ns = fmin(decode_counter(frame), time_ns);
    double width = summary->duration_ns / TIME_BIN_COUNT;
    for (int bin = (int)fmin(start_ns / width, TIME_BIN_COUNT);
         end_ns > start_ns && bin < TIME_BIN_COUNT && bin * width < end_ns; bin++) {
        double fraction =
            (fmin(end_ns, (bin + 1) * width) - fmax(start_ns, bin * width)) / (end_ns - start_ns);
        summary->timeline[row][bin].active_ns += fraction * (end_ns - start_ns);
        summary->timeline[row][bin].time_ns += fraction * time_ns;
        summary->timeline[row][bin].wait_ns += fraction * wait_ns;
    }
}

/* `frame` must be positioned at the bin width. */
static void add_rank(struct profile_summary *summary, struct control_frame *frame)
{
    struct rank_totals *rank = &summary->ranks[frame->header.rank];
    int row = profile_summary_get_row(summary, frame->header.rank);
    double width = decode_counter(frame), start = rank->start_ns - summary->start_ns;
    for (int calls = control_get_int(frame, 0, MAX_PROFILED_CALLS); calls > 0; calls--)
        add_call(summary, rank, frame);
    for (int peers = control_get_int(frame, 0, summary->size); peers > 0 && !frame->is_malformed;
         peers--) {
        int peer = control_get_int(frame, 0, summary->size - 1),
            column = profile_summary_get_row(summary, peer);
        summary->traffic[row][column].messages += decode_counter(frame);
        summary->traffic[row][column].bytes += decode_counter(frame);
        double wait_ns = decode_counter(frame);
        summary->ranks[peer].caused_wait_ns += wait_ns;
        rank->peer_wait_ns += wait_ns;
    }
    for (int i = 0; i < SIZE_CLASS_COUNT; i++)
        summary->size_histogram[i] += decode_counter(frame);
    for (int i = 0; i < TIME_BIN_COUNT; i++)
        add_bin(summary, row, start + fmin(i * width, rank->duration_ns),
                start + fmin((i + 1) * width, rank->duration_ns), frame);
}

static int compare_calls(const void *first, const void *second)
{
    const struct call_totals *a = first, *b = second;
    return (a->time_ns < b->time_ns) - (a->time_ns > b->time_ns);
}

/* A rank that others wait for may itself be waiting, so its own wait time is subtracted. */
static void compute_statistics(struct profile_summary *summary)
{
    double max_delay_ns = 0;
    summary->min_compute_ns = INFINITY;
    summary->bottleneck_rank = -1;
    for (int index = 0; index < summary->size; index++) {
        const struct rank_totals *rank = &summary->ranks[index];
        if (!rank->is_present)
            continue;
        double compute_ns = fmax(rank->duration_ns - rank->time_ns, 0);
        summary->total_time_ns += fmax(rank->duration_ns, rank->time_ns);
        summary->time_ns += rank->time_ns;
        summary->wait_ns += rank->wait_ns;
        summary->mean_compute_ns += compute_ns / summary->present_count;
        summary->min_compute_ns = fmin(summary->min_compute_ns, compute_ns);
        if (compute_ns >= summary->max_compute_ns) {
            summary->max_compute_ns = compute_ns;
            summary->busiest_rank = index;
        }
        if (rank->caused_wait_ns - rank->peer_wait_ns > max_delay_ns) {
            max_delay_ns = rank->caused_wait_ns - rank->peer_wait_ns;
            summary->bottleneck_rank = index;
        }
    }
    if (max_delay_ns < summary->duration_ns / 100)
        summary->bottleneck_rank = -1;
    qsort(summary->calls, (size_t)summary->call_count, sizeof *summary->calls, compare_calls);
    for (int i = 0; i < summary->call_count; i++)
        format_sanitize(summary->calls[i].name);
}

/* Reads the next frame into `buffer`, replacing its content. Returns whether it is well-formed. */
static bool read_frame(FILE *file, struct byte_buffer *buffer, struct control_frame *frame)
{
    struct control_header header;
    if (fread(&header, sizeof header, 1, file) != 1 || header.size > MAX_CONTROL_FRAME_SIZE)
        return false;
    byte_buffer_free(buffer);
    byte_buffer_append(buffer, &header, sizeof header);
    buffer->end += fread(byte_buffer_reserve(buffer, header.size + 1), 1, header.size + 1, file);
    return control_parse_frame(buffer, frame) == PARSE_OK;
}

static void skip_counters(struct control_frame *frame, int count)
{
    while (count-- > 0 && !frame->is_malformed)
        decode_counter(frame);
}

static bool is_valid_rank_frame(struct control_frame frame, int rank_count)
{
    skip_counters(&frame, 3);
    for (int calls = control_get_int(&frame, 0, MAX_PROFILED_CALLS); calls > 0; calls--) {
        control_get_string(&frame);
        skip_counters(&frame, 4);
    }
    skip_counters(&frame, 4 * control_get_int(&frame, 0, rank_count));
    skip_counters(&frame, SIZE_CLASS_COUNT + 2 * TIME_BIN_COUNT);
    return !frame.is_malformed && frame.offset == frame.header.size && frame.header.rank >= 0 &&
           frame.header.rank < rank_count;
}

struct rank_frame {
    struct control_frame frame;
    struct byte_buffer buffer; /* which `frame` points into */
};

/* Reads each rank's start and duration, and stores its last frame in `frames`. */
static bool index_rank_frames(struct profile_summary *summary, FILE *file,
                              struct rank_frame *frames)
{
    double end = 0;
    summary->start_ns = INFINITY;
    while (ungetc(getc(file), file) != EOF) {
        struct rank_frame next = {0};
        if (!read_frame(file, &next.buffer, &next.frame) ||
            !is_valid_rank_frame(next.frame, summary->size)) {
            byte_buffer_free(&next.buffer);
            return false;
        }
        int index = next.frame.header.rank;
        struct rank_totals *rank = &summary->ranks[index];
        summary->present_count += !rank->is_present;
        rank->is_present = true;
        rank->start_ns = decode_counter(&next.frame);
        rank->duration_ns = decode_counter(&next.frame);
        summary->start_ns = fmin(summary->start_ns, rank->start_ns);
        end = fmax(end, rank->start_ns + rank->duration_ns);
        byte_buffer_free(&frames[index].buffer);
        frames[index] = next;
    }
    summary->duration_ns = fmax(end - summary->start_ns, 1);
    return true;
}

static bool read_job_frame(struct profile_summary *summary, FILE *file)
{
    struct byte_buffer buffer = {0};
    struct control_frame job;
    bool is_found = read_frame(file, &buffer, &job);
    if (is_found) {
        summary->size = control_get_int(&job, 1, MAX_JOB_SIZE);
        summary->command = duplicate_string(control_get_string(&job));
        format_sanitize(summary->command);
    }
    byte_buffer_free(&buffer);
    return is_found && !job.is_malformed;
}

static const char *parse_profile(struct profile_summary *summary, FILE *file)
{
    if (!read_job_frame(summary, file))
        return corrupt_message;
    summary->row_count = (int)min64(summary->size, MAX_PLOT_ROWS);
    summary->ranks = allocate((size_t)summary->size, sizeof *summary->ranks);
    struct rank_frame *frames = allocate((size_t)summary->size, sizeof *frames);
    bool is_valid = index_rank_frames(summary, file, frames);
    for (int rank = 0; rank < summary->size; rank++) {
        if (!summary->ranks[rank].is_present)
            continue;
        if (is_valid)
            add_rank(summary, &frames[rank].frame);
        is_valid &= !frames[rank].frame.is_malformed;
        byte_buffer_free(&frames[rank].buffer);
    }
    free(frames);
    if (!is_valid || !summary->present_count)
        return is_valid ? "it has no rank that reached MPI_Finalize" : corrupt_message;
    compute_statistics(summary);
    return NULL;
}

static const char *check_format_line(FILE *file)
{
    char line[32];
    if (!fgets(line, sizeof line, file) || strncmp(line, PROFILE_MAGIC, strlen(PROFILE_MAGIC)) != 0)
        return "it is not a profile from mpiexec --profile";
    if (strtol(line + strlen(PROFILE_MAGIC), NULL, 10) != PROFILE_VERSION)
        return "it is in the format of another version of Tutti";
    return NULL;
}

struct profile_summary *profile_summary_read(const char *path, const char **error_message)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        *error_message = strerror(errno);
        return NULL;
    }
    struct profile_summary *summary = allocate(1, sizeof *summary);
    *error_message = check_format_line(file);
    *error_message = *error_message ? *error_message : parse_profile(summary, file);
    *error_message = ferror(file) ? strerror(errno) : *error_message;
    fclose(file);
    if (*error_message)
        profile_summary_free(summary);
    return *error_message ? NULL : summary;
}

void profile_summary_free(struct profile_summary *summary)
{
    free(summary->command);
    free(summary->ranks);
    free(summary);
}

void profile_summary_append_analysis(struct byte_buffer *output,
                                     const struct profile_summary *summary, const char *separator)
{
    if (summary->present_count < summary->size)
        format_append(output, "%sOnly %d of the %d ranks reached MPI_Finalize and are included.",
                      separator, summary->present_count, summary->size);
    format_append(output,
                  "%sIn MPI: %.1f%% of the ranks' time, %.1f%% waiting and %.1f%% transferring.",
                  separator, compute_percent(summary->time_ns, summary->total_time_ns),
                  compute_percent(summary->wait_ns, summary->total_time_ns),
                  compute_percent(summary->time_ns - summary->wait_ns, summary->total_time_ns));
    format_append(
        output, "%sImbalance: %.0f%%. Outside MPI rank %d took %s, the mean %s and the minimum %s.",
        separator,
        compute_percent(summary->max_compute_ns - summary->mean_compute_ns,
                        summary->mean_compute_ns),
        summary->busiest_rank, format_time(summary->max_compute_ns).string,
        format_time(summary->mean_compute_ns).string, format_time(summary->min_compute_ns).string);
    if (summary->bottleneck_rank < 0)
        format_append(output, "%sNo single rank keeps the others waiting.", separator);
    else
        format_append(output, "%sThe others wait most for rank %d: %s in all.", separator,
                      summary->bottleneck_rank,
                      format_time(summary->ranks[summary->bottleneck_rank].caused_wait_ns).string);
}
