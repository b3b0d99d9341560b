#include "io/two_phase/access_pattern.h"

#include "core/cvar.h"

struct rank_access_pattern access_pattern_describe(const struct io_transfer *transfer,
                                                   bool has_start)
{
    const struct file_view *view = &transfer->file->view;
    int64_t bytes = transfer->error ? 0 : transfer->stream.size;
    struct rank_access_pattern pattern = {.bytes = bytes};
    if (bytes == 0)
        return pattern;
    bool is_monotonic = has_start ? view_is_monotonic(view, transfer->start, bytes)
                                  : view_is_monotonic(view, 0, INT64_MAX);
    pattern.segment_count = is_monotonic ? view_estimate_segment_count(view, bytes) : NONMONOTONIC;
    if (has_start) {
        pattern.start = view_get_file_offset(view, transfer->start);
        pattern.end = view_get_file_offset(view, transfer->start + bytes - 1) + 1;
    }
    return pattern;
}

void access_pattern_add(struct access_pattern *pattern, const struct rank_access_pattern *part)
{
    if (part->bytes == 0)
        return;
    pattern->start = pattern->bytes > 0 ? min64(pattern->start, part->start) : part->start;
    pattern->end = max64(pattern->end, part->end);
    pattern->bytes += (double)part->bytes;
    pattern->segment_count += (double)part->segment_count;
    pattern->span_sum += (double)(part->end - part->start);
    pattern->is_nonmonotonic |= part->segment_count == NONMONOTONIC;
}

bool access_pattern_favors_two_phase(const struct file *file, const struct access_pattern *pattern)
{
    int rank_count = file->comm->size;
    if (!file->hints[HINT_BUFFERING] || file->is_atomic || rank_count == 1 ||
        pattern->is_nonmonotonic || pattern->segment_count <= CVAR_VALUE(io_independent_segments))
        return false;
    int64_t span = pattern->end - pattern->start;
    int64_t round_count = span / (file->hints[HINT_BLOCK_SIZE] * file->hints[HINT_AGGREGATORS]);
    double large_segment_bytes = pattern->is_remote ? CVAR_VALUE(io_remote_segment_bytes)
                                                    : CVAR_VALUE(io_local_segment_bytes);
    bool segments_are_small = pattern->bytes < pattern->segment_count * large_segment_bytes;
    /* The ranks' ranges interleave, or each rank has about one segment. */
    bool segments_can_merge =
        pattern->span_sum > (double)span || pattern->segment_count <= rank_count;
    /* On average a round has a segment per rank, which amortizes its all-to-all. */
    bool rounds_are_dense = pattern->segment_count >= (double)round_count * rank_count;
    return segments_are_small && segments_can_merge && rounds_are_dense;
}
