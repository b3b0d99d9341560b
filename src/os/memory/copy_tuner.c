#include "os/memory/copy_tuner.h"

#include "os/thread/clock.h"

enum { CALIBRATION_BYTES = 4 * KiB, CALIBRATION_INTERVAL_BYTES = MiB };

/* The minimum of two samples filters out interrupts and page faults. */
static int64_t get_best_time_ns(const struct copy_tuner *tuner, bool is_nontemporal)
{
    return min64(tuner->times_ns[is_nontemporal][0], tuner->times_ns[is_nontemporal][1]);
}

static NOINLINE void run_calibration(struct copy_tuner *tuner, char *destination,
                                     const char *source)
{
    bool is_nontemporal = load_relaxed(&tuner->calibration_count) % 2;
    int64_t *times_ns = tuner->times_ns[is_nontemporal], start_ns = clock_now_ns();
    (is_nontemporal ? copy_nontemporal : copy_simd)(destination, source, CALIBRATION_BYTES);
    /* The atomic read-modify-write drains the preceding stores, so the timing includes them. */
    atomic_fetch_add(&tuner->calibration_count, 1);
    times_ns[1] = times_ns[0];
    times_ns[0] = clock_now_ns() - start_ns;
    tuner->bytes_since_calibration = 0;
    /* Calibration misses the reader's cost of non-temporal stores, so require them to be 25%
     * faster. */
    if (is_nontemporal)
        tuner->use_nontemporal =
            4 * get_best_time_ns(tuner, true) < 3 * get_best_time_ns(tuner, false);
}

void copy_tuner_copy(struct copy_tuner *tuner, char *destination, const char *source, int64_t bytes)
{
    if (bytes >= cpu_config.shm_rep_movsb_min_bytes && cpu_has_fast_rep_movsb()) {
        copy_rep_movsb(destination, source, bytes);
        return;
    }
    tuner->bytes_since_calibration += bytes;
    if (unlikely(tuner->bytes_since_calibration > CALIBRATION_INTERVAL_BYTES) &&
        bytes > CALIBRATION_BYTES + MAX_SMALL_COPY_BYTES) {
        run_calibration(tuner, destination, source);
        destination += CALIBRATION_BYTES, source += CALIBRATION_BYTES, bytes -= CALIBRATION_BYTES;
    }
    bool is_nontemporal = tuner->use_nontemporal && bytes >= cpu_config.nontemporal_min_bytes;
    (is_nontemporal ? copy_nontemporal : copy_simd)(destination, source, bytes);
}
