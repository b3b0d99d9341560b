/* MPI-IO rows, on a file in the working directory. */
#include "harness.h"

#include <stdlib.h>

static const char path[] = "bench.tmp";
static MPI_File file;
static double *data, round_number;
static int count;

static void write_read_all(void)
{
    data[count - 1] = ++round_number + rank;
    MPI_File_write_at_all(file, 0, data, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    data[count - 1] = 0;
    MPI_File_read_at_all(file, 0, data, count, MPI_DOUBLE, MPI_STATUS_IGNORE);
    check_result(data[count - 1] == round_number + rank, "collective write then read");
}

static void write_ordered(void)
{
    round_number++;
    MPI_File_write_ordered(file, data, 8, MPI_DOUBLE, MPI_STATUS_IGNORE);
}

static void open_file(void)
{
    int error =
        MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    check_result(error == MPI_SUCCESS, "open");
}

static void open_close(void)
{
    open_file();
    MPI_File_close(&file);
}

/* Ranks own alternating runs of `run` doubles. */
static void measure_interleaved(const char *name, int run, int total)
{
    MPI_Datatype view;
    int runs = total / run;
    count = runs * run;
    MPI_Type_create_subarray(2, (int[]){runs, run * rank_count}, (int[]){runs, run},
                             (int[]){0, run * rank}, MPI_ORDER_C, MPI_DOUBLE, &view);
    MPI_Type_commit(&view);
    MPI_File_set_view(file, 0, MPI_DOUBLE, view, "native", MPI_INFO_NULL);
    measure_step(name, 1, write_read_all);
    MPI_Type_free(&view);
}

void run_group_io(void)
{
    data = allocate_buffer(8 * MiB);
    if (rank == 0)
        MPI_File_delete(path, MPI_INFO_NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    measure_step("open-close", 1, open_close);
    open_file();
    measure_step("ordered-64B", 1, write_ordered);
    MPI_Offset size;
    MPI_File_sync(file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_get_size(file, &size);
    check_result(size == (MPI_Offset)round_number * rank_count * 64, "ordered writes");
    /* Otherwise the rows below would pay for however many small pages that one had time to write.
     */
    MPI_File_set_size(file, 0);
    measure_interleaved("blocks-4MiB", randomize_size(512 * KiB), randomize_size(512 * KiB));
    measure_interleaved("rows-4MiB", randomize_size(256), randomize_size(512 * KiB));
    measure_interleaved("cyclic-512KiB", randomize_size(2), randomize_size(64 * KiB));
    MPI_File_close(&file);
    if (rank == 0)
        MPI_File_delete(path, MPI_INFO_NULL);
    free(data);
}
