#include "io/transfer.h"

#include "core/cvar.h"

#include <stdlib.h>

enum { MAX_STEP_SEGMENTS = 4096 };

static int64_t get_segment_end(const struct datatype_segment *segment)
{
    return segment->displacement + segment->length;
}

/* These return the bytes transferred. Writes touch only the segments. */
static int64_t write_segments(struct io_transfer *transfer, const struct datatype_segment *segments,
                              int count, const char *source)
{
    struct file *file = transfer->file;
    int64_t total = 0, transferred_bytes = 0;
    for (int i = 0; i < count && !transfer->error; i++, total += transferred_bytes) {
        int system_error = disk_write(&file->disk, segments[i].displacement, source + total,
                                      segments[i].length, &transferred_bytes);
        transfer->error = file_make_error("write", file->name, system_error);
    }
    return total;
}

static int64_t read_range(struct io_transfer *transfer, int64_t offset, int64_t bytes,
                          char *destination)
{
    struct file *file = transfer->file;
    int64_t transferred_bytes = 0;
    transfer->error = file_make_error(
        "read", file->name, disk_read(&file->disk, offset, destination, bytes, &transferred_bytes));
    transfer->is_at_eof = transferred_bytes < bytes;
    return transferred_bytes;
}

/* Counts the leading `segments` that are cheaper to read in one request, gaps included. */
static int count_sievable_segments(bool is_local, const struct datatype_segment *segments,
                                   int count)
{
    int64_t max_gap_bytes =
        is_local ? CVAR_VALUE(io_local_gap_bytes) : CVAR_VALUE(io_remote_gap_bytes);
    int64_t limit = segments->displacement + (is_local ? CVAR_VALUE(io_local_sieve_bytes)
                                                       : CVAR_VALUE(io_remote_sieve_bytes));
    int sieved_count = 1;
    for (int64_t end = get_segment_end(segments);
         sieved_count < count && segments->length <= max_gap_bytes; sieved_count++) {
        const struct datatype_segment *next = &segments[sieved_count];
        if (next->displacement < end || get_segment_end(next) > min64(limit, end + max_gap_bytes))
            break;
        end = get_segment_end(next);
    }
    return sieved_count;
}

static int64_t read_with_sieving(struct io_transfer *transfer,
                                 const struct datatype_segment *segments, int count,
                                 char *destination)
{
    int64_t start = segments->displacement, bytes = get_segment_end(&segments[count - 1]) - start,
            total = 0;
    char *sieve_buffer = byte_buffer_reserve_aligned(&transfer->sieve_buffer, bytes);
    int64_t end = start + read_range(transfer, start, bytes, sieve_buffer);
    for (const struct datatype_segment *segment = segments;
         segment < segments + count && segment->displacement < end; segment++) {
        int64_t length = min64(segment->length, end - segment->displacement);
        copy_bytes(destination + total, sieve_buffer + (segment->displacement - start),
                   (size_t)length);
        total += length;
    }
    return total;
}

static int64_t read_segments(struct io_transfer *transfer, const struct datatype_segment *segments,
                             int count, char *destination)
{
    int64_t total = 0;
    for (int i = 0, sieved_count = 0; i < count && !transfer->is_at_eof && !transfer->error;
         i += sieved_count) {
        sieved_count =
            count_sievable_segments(transfer->file->disk.is_local, segments + i, count - i);
        total += sieved_count > 1
                     ? read_with_sieving(transfer, segments + i, sieved_count, destination + total)
                     : read_range(transfer, segments[i].displacement, segments[i].length,
                                  destination + total);
    }
    return total;
}

static int64_t transfer_segments(struct io_transfer *transfer,
                                 const struct datatype_segment *segments, int count, char *memory)
{
    return transfer->stream.is_write ? write_segments(transfer, segments, count, memory)
                                     : read_segments(transfer, segments, count, memory);
}

static int64_t transfer_staged(struct io_transfer *transfer,
                               const struct datatype_segment *segments, int count)
{
    struct io_stream *stream = &transfer->stream;
    int64_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += segments[i].length;
    char *staging = byte_buffer_reserve_aligned(&transfer->staging, bytes);
    if (stream->is_write)
        transfer->error = io_stream_copy(stream, transfer->transferred_bytes, bytes, staging);
    int64_t transferred_bytes = transfer_segments(transfer, segments, count, staging);
    int error = stream->is_write ? MPI_SUCCESS
                                 : io_stream_copy(stream, transfer->transferred_bytes,
                                                  transferred_bytes, staging);
    io_transfer_record_error(transfer, error);
    return error ? 0 : transferred_bytes;
}

void io_transfer_progress(struct io_transfer *transfer)
{
    const struct file_view *view = &transfer->file->view;
    char *memory = io_stream_get_direct_address(&transfer->stream, transfer->transferred_bytes);
    int64_t bytes = min64(transfer->stream.size - transfer->transferred_bytes,
                          memory ? CVAR_VALUE(io_step_bytes) : CVAR_VALUE(io_staging_bytes));
    struct datatype_segment inline_segments[FLATTEN_SEGMENT_LIMIT], *segments = inline_segments;
    int capacity = FLATTEN_SEGMENT_LIMIT;
    if (view_estimate_segment_count(view, bytes) >= capacity) {
        capacity = MAX_STEP_SEGMENTS;
        segments = (void *)byte_buffer_reserve(&transfer->segments, capacity * sizeof *segments);
    }
    int count = view_list_segments(view, transfer->start + transfer->transferred_bytes, bytes,
                                   segments, capacity);
    transfer->transferred_bytes += memory ? transfer_segments(transfer, segments, count, memory)
                                          : transfer_staged(transfer, segments, count);
}

int64_t io_transfer_finish(struct io_transfer *transfer)
{
    int64_t bytes = 0;
    io_transfer_record_error(
        transfer, io_stream_close(&transfer->stream, transfer->transferred_bytes, &bytes));
    free(transfer->segments.data);
    free(transfer->staging.data);
    free(transfer->sieve_buffer.data);
    return bytes;
}
