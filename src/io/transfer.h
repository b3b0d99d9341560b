/* Independent I/O: moves one rank's data between a stream and a range of its view, in bounded
 * steps. Reads use data sieving; writes touch only the view's bytes. */
#pragma once

#include "io/data_stream.h"
#include "io/file.h"

struct io_transfer {
    struct file *file;
    struct io_stream stream;
    int64_t start;             /* the position in the view */
    int64_t transferred_bytes; /* a prefix of the stream */
    int64_t failed_offset;     /* the lowest file offset that this aggregator failed to write */
    bool is_at_eof;
    int error;
    struct byte_buffer segments, staging, sieve_buffer;
};

static inline bool io_transfer_is_complete(const struct io_transfer *transfer)
{
    return transfer->transferred_bytes == transfer->stream.size || transfer->is_at_eof ||
           transfer->error;
}

static inline void io_transfer_record_error(struct io_transfer *transfer, int error)
{
    transfer->error = transfer->error ? transfer->error : error;
}

/* Transfers a bounded amount of data without other ranks. No VCI lock may be held. */
void io_transfer_progress(struct io_transfer *transfer);

/* Frees the buffers and returns the bytes transferred, as counted in the user's buffer. */
int64_t io_transfer_finish(struct io_transfer *transfer);
