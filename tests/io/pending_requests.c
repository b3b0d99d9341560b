/* Many pending requests of each kind transfer the right data, and one kind does not block another.
 * test: ranks=1,2 timeout=60
 * test: ranks=2 env=TUTTI_IO_ACTIVE_ACCESSES=1 env=TUTTI_IO_IMMEDIATE_BYTES=0
 * test: ranks=3 env=TUTTI_PRETEND_HOSTS=2 timeout=60 */
#include "io/fixture.h"

enum access_kind { INDEPENDENT, SHARED, COLLECTIVE, KIND_COUNT };
enum { REQUEST_COUNT = 500 };

static int values[REQUEST_COUNT];
static MPI_Request requests[REQUEST_COUNT];

static void start_requests(MPI_File file, enum access_kind kind, bool is_write)
{
    for (int index = 0; index < REQUEST_COUNT; index++) {
        int *value = &values[index];
        MPI_Offset offset = (MPI_Offset)index * rank_count + rank;
        MPI_Request *request = &requests[index];
        *value = is_write ? (int)offset : -1;
        if (kind == SHARED && is_write)
            MPI_File_iwrite_shared(file, value, 1, MPI_INT, request);
        else if (kind == SHARED)
            MPI_File_iread_shared(file, value, 1, MPI_INT, request);
        else if (is_write)
            (kind == COLLECTIVE ? MPI_File_iwrite_at_all : MPI_File_iwrite_at)(file, offset, value,
                                                                               1, MPI_INT, request);
        else
            (kind == COLLECTIVE ? MPI_File_iread_at_all : MPI_File_iread_at)(file, offset, value, 1,
                                                                             MPI_INT, request);
    }
}

static void wait_in_reverse_order(void)
{
    for (int index = REQUEST_COUNT - 1; index >= 0; index--) {
        MPI_Status status;
        MPI_Wait(&requests[index], &status);
        CHECK_EQUAL(get_element_count(&status, MPI_INT), 1);
    }
}

static MPI_File open_int_file(bool is_atomic)
{
    MPI_File file = open_scratch_file();
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, is_atomic);
    return file;
}

static void test_write_then_read(enum access_kind kind, bool is_atomic)
{
    MPI_File file = open_int_file(is_atomic);
    start_requests(file, kind, true);
    wait_in_reverse_order();
    MPI_File_sync(file);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    start_requests(file, kind, false);
    MPI_Waitall(REQUEST_COUNT, requests, MPI_STATUSES_IGNORE);
    int *read_counts = calloc((size_t)rank_count * REQUEST_COUNT, sizeof *read_counts);
    for (int index = 0; index < REQUEST_COUNT; index++) {
        CHECK(values[index] >= 0 && values[index] < rank_count * REQUEST_COUNT);
        CHECK(kind == SHARED || values[index] == index * rank_count + rank);
        read_counts[values[index]]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, read_counts, rank_count * REQUEST_COUNT, MPI_INT, MPI_SUM,
                  MPI_COMM_WORLD);
    for (int index = 0; index < rank_count * REQUEST_COUNT; index++)
        CHECK_EQUAL(read_counts[index], 1);
    free(read_counts);
    MPI_File_close(&file);
}

/* The other ranks start their collective requests only after rank 0's independent ones complete. */
static void test_independent_overtakes_collective(void)
{
    MPI_File file = open_int_file(true);
    if (rank == 0) {
        MPI_Request independent[2];
        int results[2];
        start_requests(file, COLLECTIVE, true);
        MPI_File_iread_at(file, 0, &results[0], 1, MPI_INT, &independent[0]);
        MPI_File_iread_shared(file, &results[1], 1, MPI_INT, &independent[1]);
        MPI_Waitall(2, independent, MPI_STATUSES_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank > 0)
        start_requests(file, COLLECTIVE, true);
    wait_in_reverse_order();
    CHECK_EQUAL(get_file_size(file), sizeof(int) * rank_count * REQUEST_COUNT);
    MPI_File_close(&file);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    enter_test_directory("/tmp");
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        test_write_then_read(kind, false);
        test_write_then_read(kind, true);
    }
    test_independent_overtakes_collective();
    leave_test_directory();
    MPI_Finalize();
    return 0;
}
