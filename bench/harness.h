/* The benchmark's timing loop. Everything here is portable MPI-4 code. */
#ifndef BENCH_HARNESS_H
#define BENCH_HARNESS_H

#include <mpi.h>
#include <stddef.h>

extern int rank, rank_count;

/* Times `step`, which every rank calls in lockstep, and prints "name nanoseconds placement"
 * for each batch. One step counts as `operations` operations. */
void measure_step(const char *name, int operations, void (*step)(void));

/* Aborts the job, naming `description`, unless `condition` is true. */
void check_result(int condition, const char *description);

/* Returns `size` if the seed is 0, and otherwise a pseudorandom size below 2 * `size`. */
int randomize_size(int size);

/* Plain malloc memory, zeroed and resident. */
void *allocate_buffer(size_t bytes);

/* A row name such as "pingpong-4KiB"; valid until the next call. */
const char *format_row_name(const char *prefix, int bytes);

enum { KiB = 1024, MiB = 1024 * 1024 };

void run_group_launch(void), run_group_p2p(void), run_group_datatype(void),
    run_group_collective(void);
void run_group_rma(void), run_group_object(void), run_group_thread(void),
    run_group_oversubscribed(void), run_group_io(void);
void run_group_fortran(void);

#endif
