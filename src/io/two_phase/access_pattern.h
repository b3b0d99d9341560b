/* Chooses between independent and two-phase I/O for a collective access. The functions are local;
 * given equal inputs, all ranks decide alike. */
#pragma once

#include "io/transfer.h"

/* One rank's part of a collective access; allgathered. */
struct rank_access_pattern {
    int64_t bytes, segment_count;
    int64_t start, end; /* file offsets; both 0 if unknown */
};

/* The `segment_count` of a range whose offsets do not ascend, which two-phase I/O cannot handle. */
enum { NONMONOTONIC = -1 };

/* The sum of all ranks' patterns. Zero-initialize it. */
struct access_pattern {
    double bytes, segment_count;
    double span_sum; /* of each rank's `end` - `start` */
    int64_t start, end;
    bool is_nonmonotonic, is_remote;
};

/* Without `has_start`, the position of `transfer` is not known yet. */
struct rank_access_pattern access_pattern_describe(const struct io_transfer *transfer,
                                                   bool has_start);
void access_pattern_add(struct access_pattern *pattern, const struct rank_access_pattern *part);

/* Whether two-phase I/O is expected to be faster than independent accesses. */
bool access_pattern_favors_two_phase(const struct file *file, const struct access_pattern *pattern);
