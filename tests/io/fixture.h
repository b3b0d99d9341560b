/* Fixture of the file tests: a temporary working directory, and helpers that check their calls. */
#pragma once

#include "system.h"

#include <fcntl.h>

enum { KiB = 1024, MiB = 1024 * 1024 };

static int rank, rank_count;
static char test_directory[256];

/* Creates the directory in `parent`. MPI must be initialized. */
static inline void enter_test_directory(const char *parent)
{
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    CHECK(rank > 0 || make_temporary_directory(test_directory, sizeof test_directory, parent));
    MPI_Bcast(test_directory, sizeof test_directory, MPI_CHAR, 0, MPI_COMM_WORLD);
    CHECK(chdir(test_directory) == 0);
}

/* Checks that the directory is empty, so that no test leaves an auxiliary file. */
static inline void leave_test_directory(void)
{
    CHECK(chdir("/") == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(rank > 0 || rmdir(test_directory) == 0);
}

static inline MPI_File open_file(const char *name, int amode)
{
    MPI_File file;
    CHECK_SUCCESS(MPI_File_open(MPI_COMM_WORLD, name, amode, MPI_INFO_NULL, &file));
    return file;
}

static inline MPI_File open_scratch_file(void)
{
    return open_file("scratch", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
}

static inline void set_view(MPI_File file, MPI_Offset displacement, MPI_Datatype etype,
                            MPI_Datatype filetype, const char *datarep)
{
    MPI_Type_commit(&filetype);
    CHECK_SUCCESS(MPI_File_set_view(file, displacement, etype, filetype, datarep, MPI_INFO_NULL));
}

/* Assigns segments of `segment_bytes` to the ranks round-robin. */
static inline void set_interleaved_view(MPI_File file, int segment_bytes)
{
    MPI_Datatype filetype;
    MPI_Type_create_subarray(1, (int[]){segment_bytes * rank_count}, &segment_bytes,
                             (int[]){segment_bytes * rank}, MPI_ORDER_C, MPI_BYTE, &filetype);
    set_view(file, 0, MPI_BYTE, filetype, "native");
    MPI_Type_free(&filetype);
}

static inline MPI_Count get_element_count(const MPI_Status *status, MPI_Datatype type)
{
    MPI_Count count;
    MPI_Get_elements_c(status, type, &count);
    return count;
}

static inline MPI_Offset get_file_size(MPI_File file)
{
    MPI_Offset size;
    CHECK_SUCCESS(MPI_File_get_size(file, &size));
    return size;
}

/* Returns the number of bytes read. */
static inline int64_t read_without_mpi(const char *name, void *buffer, size_t capacity)
{
    FILE *file = fopen(name, "rb");
    CHECK(file);
    int64_t count = (int64_t)fread(buffer, 1, capacity, file);
    fclose(file);
    return count;
}
