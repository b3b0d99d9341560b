/* Reads a saved profile and aggregates it for mpiexec's table and for `tutti report`.
 *
 * A profile file is the line "Tutti profile VERSION", a frame with the job's size and command, and
 * frames with CONTROL_PROFILE payloads, of which the last for each rank is used. */
#pragma once

#include "control/profile_format.h"
#include "control/protocol.h"
#include "programs/format.h"

#define PROFILE_MAGIC "Tutti profile "
#define DEFAULT_PROFILE "tutti.profile"

/* Ranks are aggregated into at most MAX_PLOT_ROWS rows per plot. */
enum { MAX_PLOT_ROWS = 64, CALL_NAME_SIZE = 64, MAX_PROFILED_CALLS = 1024 };

/* Totals are doubles, so that no input can overflow them. */
struct call_totals {
    char name[CALL_NAME_SIZE];
    double count, time_ns, wait_ns, bytes;
};

struct rank_totals {
    bool is_present;
    double start_ns, duration_ns, time_ns, wait_ns;
    double caused_wait_ns, peer_wait_ns; /* others waiting for it; it waiting for others */
};

struct profile_summary {
    char *command;
    int size, present_count, row_count;
    struct rank_totals *ranks;
    double start_ns, duration_ns;
    double total_time_ns, time_ns, wait_ns;       /* over all ranks: total, in MPI, waiting */
    struct call_totals calls[MAX_PROFILED_CALLS]; /* by descending time */
    int call_count;
    double size_histogram[SIZE_CLASS_COUNT];
    struct {
        double messages, bytes;
    } traffic[MAX_PLOT_ROWS][MAX_PLOT_ROWS];
    struct {
        double active_ns, time_ns, wait_ns;
    } timeline[MAX_PLOT_ROWS][TIME_BIN_COUNT];

    double min_compute_ns, mean_compute_ns, max_compute_ns; /* per rank, outside MPI */
    int busiest_rank, bottleneck_rank;                      /* the latter is -1 if there is none */
};

static inline int profile_summary_get_row(const struct profile_summary *summary, int rank)
{
    return (int)((int64_t)rank * summary->row_count / summary->size);
}

/* Returns NULL and sets `*error_message` if `path` is not a readable profile of this version. */
struct profile_summary *profile_summary_read(const char *path, const char **error_message);
void profile_summary_free(struct profile_summary *summary);

/* Appends sentences on MPI time, load imbalance and waiting, each preceded by `separator`. */
void profile_summary_append_analysis(struct byte_buffer *output,
                                     const struct profile_summary *summary, const char *separator);

static inline double compute_percent(double part, double whole)
{
    return whole > 0 ? 100 * part / whole : 0;
}
