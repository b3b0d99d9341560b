/* The aggregator's file access in two-phase I/O: reads or writes one block for a batch of requests.
 * These calls block in the file system, so no VCI lock may be held. */
#pragma once

#include "io/file.h"
#include "io/two_phase/aggregator_request.h"
#include "util/byte_buffer.h"

struct aggregator_block {
    int64_t offset;
    struct byte_buffer buffer, valid_bitmap;
};

/* Writes exactly the requested bytes, with one system call per contiguous range. Returns 0 or an
 * errno value; on failure lowers `*failed_offset` to the first offset that may be unwritten. */
int aggregator_write_block(struct aggregator_block *block, struct disk_file *disk,
                           const struct aggregator_request *requests, int count,
                           int64_t *failed_offset);

/* Fills the requests with one read, and truncates their `bytes` at the end of the file. Returns 0
 * or an errno value. */
int aggregator_read_block(struct aggregator_block *block, struct disk_file *disk,
                          struct aggregator_request *requests, int count);
