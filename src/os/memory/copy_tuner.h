/* Chooses the fastest way to copy into shared memory that another core will read.
 *
 * The destination lines are usually in the reader's cache from their last use. SIMD stores fetch
 * each line first, which is slow from a distant core. Non-temporal stores avoid that, but the
 * reader then misses to DRAM. A fast `rep movsb` avoids both costs. Without it, the other two
 * methods are timed alternately at run time, because schedulers and hypervisors migrate threads. */
#pragma once

#include "cpu/copy.h"

/* Zero-initialize before use. */
struct copy_tuner {
    int64_t bytes_since_calibration;
    int64_t times_ns[2][2]; /* last two samples, for SIMD and non-temporal stores */
    atomic_uint calibration_count;
    bool use_nontemporal;
};

/* Requires `bytes` > MAX_SMALL_COPY_BYTES. `destination` must be cache-line aligned, and the rest
 * of its last line may be overwritten. A later release store publishes the data. */
void copy_tuner_copy(struct copy_tuner *tuner, char *destination, const char *source,
                     int64_t bytes);
