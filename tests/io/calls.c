/* Names, modes, hints, views, pointers, large counts, and concurrent calls.
 * test: ranks=1,3 threaded
 * test: ranks=4 env=TUTTI_PRETEND_HOSTS=2 threaded */
#include "io/fixture.h"

#include <pthread.h>
#include <sys/stat.h>

static char data[4 * MiB], read_buffer[4 * MiB];

static void test_names(void)
{
    char max_length_name[256] = {0};
    memset(max_length_name, 'n', 255);
    const char *names[][2] = {{"ufs:plain", "plain"},
                              {"12:30 a%s.dat", "12:30 a%s.dat"},
                              {"ufs:nfs:x", "nfs:x"},
                              {max_length_name, max_length_name}};
    for (int i = 0; i < (ON_WINDOWS ? 1 : 4); i++) {
        MPI_File file = open_file(names[i][0], MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY);
        CHECK(access(names[i][1], F_OK) == 0);
        CHECK_SUCCESS(MPI_File_close(&file));
        CHECK(file == MPI_FILE_NULL);
        CHECK(rank > 0 || MPI_File_delete(names[i][0], MPI_INFO_NULL) == MPI_SUCCESS);
    }
    MPI_File file = open_scratch_file();
    CHECK(chdir("/") == 0);
    CHECK_SUCCESS(MPI_File_close(&file));
    CHECK(chdir(test_directory) == 0 && access("scratch", F_OK) != 0);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void check_hint(MPI_File file, const char *key, const char *expected)
{
    MPI_Info info_used;
    char value[100] = "";
    CHECK_SUCCESS(MPI_File_get_info(file, &info_used));
    MPI_Info_get_string(info_used, key, &(int){sizeof value}, value, &(int){0});
    CHECK_TEXT(value, expected);
    MPI_Info_free(&info_used);
}

static void test_hints_and_sizes(void)
{
    MPI_Info hints;
    MPI_File file;
    struct stat status;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "file_perm", "0600");
    MPI_Info_set(hints, "cb_buffer_size", rank ? "100" : "8192");
    CHECK_SUCCESS(
        MPI_File_open(MPI_COMM_WORLD, "f", MPI_MODE_CREATE | MPI_MODE_RDWR, hints, &file));
    MPI_Info_set(hints, "cb_buffer_size", "nonsense");
    MPI_Info_set(hints, "collective_buffering", "false");
    CHECK_SUCCESS(MPI_File_set_info(file, hints));
    MPI_Info_free(&hints);
    check_hint(file, "filename", "f");
    check_hint(file, "cb_buffer_size", "8192");
    check_hint(file, "collective_buffering", "false");

    CHECK_SUCCESS(MPI_File_preallocate(file, 100000));
    CHECK_SUCCESS(MPI_File_preallocate(file, 10));
    CHECK(stat("f", &status) == 0 && status.st_size == 100000);
#if defined(__linux__)
    CHECK((status.st_mode & 0777) == 0600 && status.st_blocks * 512 >= 100000);
#endif
    CHECK_SUCCESS(MPI_File_close(&file));

    MPI_Offset individual_position, shared_position;
    file = open_file("f", MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_DELETE_ON_CLOSE);
    MPI_File_get_position(file, &individual_position);
    MPI_File_get_position_shared(file, &shared_position);
    CHECK(individual_position == 100000 && shared_position == 100000);
    CHECK_SUCCESS(MPI_File_close(&file));
}

static void test_views(void)
{
    MPI_File file = open_scratch_file();
    MPI_Datatype vector, etype, filetype;
    MPI_Offset offset;
    MPI_Aint extent;
    char datarep[MPI_MAX_DATAREP_STRING];
    MPI_Type_vector(2, 2, 3, MPI_LONG, &vector);
    set_view(file, 10, MPI_LONG, vector, "external32");
    MPI_Type_free(&vector);
    CHECK_SUCCESS(MPI_File_get_view(file, &offset, &etype, &filetype, datarep));
    CHECK(offset == 10 && etype == MPI_LONG);
    CHECK_TEXT(datarep, "external32");
    CHECK_SUCCESS(MPI_File_get_type_extent(file, filetype, &extent));
    CHECK_EQUAL(extent, 20);
    MPI_Type_free(&filetype);
    CHECK_SUCCESS(MPI_File_get_type_extent(file, MPI_DOUBLE_INT, &extent));
    CHECK_EQUAL(extent, 12);
    CHECK_SUCCESS(MPI_File_get_byte_offset(file, 6, &offset));
    CHECK_EQUAL(offset, 10 + 20 + 12);
    CHECK_SUCCESS(MPI_File_set_size(file, 10 + 20 + 10));
    CHECK_SUCCESS(MPI_File_seek(file, -1, MPI_SEEK_END));
    CHECK_SUCCESS(MPI_File_get_position(file, &offset));
    CHECK_EQUAL(offset, 5);

    /* A read that ends inside a converted structure delivers its whole members. */
    struct {
        double value;
        int index;
    } written[2] = {{1.5, 7}, {2.5, 8}}, results[2] = {{0, 0}, {0, -1}};
    MPI_Status status;
    set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32");
    CHECK_SUCCESS(MPI_File_write_at_all(file, 0, written, 2, MPI_DOUBLE_INT, &status));
    CHECK_SUCCESS(MPI_File_set_size(file, 22));
    CHECK_SUCCESS(MPI_File_read_at_all(file, 0, results, 2, MPI_DOUBLE_INT, &status));
    CHECK_EQUAL(get_element_count(&status, MPI_DOUBLE_INT), 3);
    CHECK(results[0].value == 1.5 && results[0].index == 7 && results[1].value == 2.5 &&
          results[1].index == -1);
    CHECK_SUCCESS(MPI_File_close(&file));
}

/* The buffer's pages are never touched, so it takes no memory. */
static void test_large_counts(void)
{
    const MPI_Count large_count = (MPI_Count)5 << 30;
    char *buffer = allocate_zero_pages(large_count);
    CHECK(buffer);
    MPI_Status status;
    MPI_File file = open_scratch_file();
    CHECK_SUCCESS(MPI_File_write_at_all(file, large_count, "abc", 3, MPI_CHAR, &status));
    CHECK_SUCCESS(
        MPI_File_read_at_all_c(file, large_count - 1, buffer, large_count, MPI_CHAR, &status));
    CHECK_EQUAL(get_element_count(&status, MPI_CHAR), 4);
    CHECK_TEXT(buffer + 1, "abc");
    CHECK_SUCCESS(MPI_File_close(&file));
    if (ON_WINDOWS || !*getenv("TEST_SANITIZE")) {
        file = open_file(NULL_DEVICE, MPI_MODE_WRONLY);
        CHECK_SUCCESS(MPI_File_write_all_c(file, buffer, large_count, MPI_CHAR, &status));
        CHECK_EQUAL(get_element_count(&status, MPI_CHAR), large_count);
        CHECK_SUCCESS(MPI_File_close(&file));
    }
}

static void test_initiation_is_local(void)
{
    MPI_File file = open_scratch_file();
    MPI_Request requests[3];
    if (rank == 0) {
        CHECK_SUCCESS(MPI_File_iwrite(file, data, MiB, MPI_CHAR, requests));
        CHECK_EQUAL(read_without_mpi("scratch", read_buffer, 1), 0);
        CHECK_SUCCESS(MPI_Wait(requests, MPI_STATUS_IGNORE));
    }
    /* Each rank initiates its writes only after the previous rank has initiated its own. */
    set_interleaved_view(file, 3);
    memset(data, 'a' + rank, 900);
    if (rank > 0)
        MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < 3; i++)
        CHECK_SUCCESS(MPI_File_iwrite_all(file, data, 300, MPI_CHAR, &requests[i]));
    if (rank + 1 < rank_count)
        MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
    for (int i = 0; i < 3; i++)
        CHECK_SUCCESS(MPI_Wait(&requests[(i + rank) % 3], MPI_STATUS_IGNORE));
    read_without_mpi("scratch", read_buffer, sizeof read_buffer);
    for (int i = 0; i < 900 * rank_count; i++)
        CHECK_EQUAL(read_buffer[i], 'a' + i / 3 % rank_count);
    CHECK_SUCCESS(MPI_File_close(&file));
}

enum { THREAD_COUNT = 3, RECORD_COUNT = 40, SEGMENT_COUNT = 50 };
static MPI_File shared_file;

static void *append_records(void *argument)
{
    for (int i = 0; i < RECORD_COUNT; i++) {
        int record = (rank * THREAD_COUNT + *(int *)argument) * RECORD_COUNT + i;
        CHECK_SUCCESS(MPI_File_write_shared(shared_file, &record, 1, MPI_INT, MPI_STATUS_IGNORE));
    }
    return NULL;
}

static void *write_and_read_segments(void *argument)
{
    char values[SEGMENT_COUNT], results[SEGMENT_COUNT];
    memset(values, 1 + rank * THREAD_COUNT + *(int *)argument, SEGMENT_COUNT);
    for (int i = 0; i < 20; i++) {
        CHECK_SUCCESS(
            MPI_File_write_at(shared_file, 0, values, SEGMENT_COUNT, MPI_CHAR, MPI_STATUS_IGNORE));
        CHECK_SUCCESS(
            MPI_File_read_at(shared_file, 0, results, SEGMENT_COUNT, MPI_CHAR, MPI_STATUS_IGNORE));
        CHECK(memcmp(results, results + 1, SEGMENT_COUNT - 1) == 0);
    }
    return NULL;
}

static void run_threads(void *(*thread_function)(void *))
{
    static int thread_indices[THREAD_COUNT] = {0, 1, 2};
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++)
        CHECK(pthread_create(&threads[i], NULL, thread_function, &thread_indices[i]) == 0);
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
}

/* Every record has its own offset, in any mix of shared and ordered accesses. */
static void test_shared_pointer(void)
{
    shared_file = open_scratch_file();
    run_threads(append_records);
    int total = rank_count * (THREAD_COUNT * RECORD_COUNT + 3), values[3];
    for (int i = 0; i < 3; i++)
        values[i] = total - 1 - 3 * rank - i;
    MPI_Request requests[2];
    CHECK_SUCCESS(MPI_File_iwrite_shared(shared_file, &values[0], 1, MPI_INT, &requests[0]));
    CHECK_SUCCESS(MPI_File_write_ordered_begin(shared_file, &values[1], 1, MPI_INT));
    CHECK_SUCCESS(MPI_File_iwrite_shared(shared_file, &values[2], 1, MPI_INT, &requests[1]));
    CHECK_SUCCESS(MPI_File_write_ordered_end(shared_file, &values[1], MPI_STATUS_IGNORE));
    CHECK_SUCCESS(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE));
    CHECK_SUCCESS(MPI_File_sync(shared_file));
    int *records = calloc((size_t)total + 1, sizeof(int));
    CHECK_EQUAL(read_without_mpi("scratch", records, (total + 1) * sizeof(int)),
                total * sizeof(int));
    memset(read_buffer, 0, (size_t)total);
    for (int i = 0; i < total; i++)
        CHECK(records[i] >= 0 && records[i] < total && read_buffer[records[i]]++ == 0);
    free(records);
    CHECK_SUCCESS(MPI_File_close(&shared_file));
}

static void test_atomic_mode(void)
{
    MPI_Datatype vector;
    shared_file = open_scratch_file();
    MPI_Type_create_resized(MPI_CHAR, 0, 10000, &vector);
    set_view(shared_file, 0, MPI_CHAR, vector, "native");
    MPI_Type_free(&vector);
    CHECK_SUCCESS(MPI_File_set_atomicity(shared_file, 1));
    run_threads(write_and_read_segments);
    CHECK_EQUAL(get_file_size(shared_file), (SEGMENT_COUNT - 1) * 10000 + 1);
    CHECK_SUCCESS(MPI_File_close(&shared_file));
}

/* Leaves files open with writes in progress. Even ranks leave both to finalize, while odd ranks
 * close them in the opposite order. */
static void leave_files_open(void)
{
    MPI_File files[2];
    memset(data, 'a' + rank, 100000);
    for (int i = 0; i < 2; i++) {
        MPI_Request request;
        files[i] = i ? open_scratch_file() : open_file("left", MPI_MODE_CREATE | MPI_MODE_WRONLY);
        set_interleaved_view(files[i], 10);
        CHECK_SUCCESS(MPI_File_iwrite_all(files[i], data, 100000, MPI_CHAR, &request));
    }
    for (int i = 1; i >= 0 && rank % 2; i--)
        CHECK_SUCCESS(MPI_File_close(&files[i]));
}

int main(void)
{
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
    enter_test_directory("/tmp");
    test_names();
    test_hints_and_sizes();
    test_views();
    test_large_counts();
    test_initiation_is_local();
    test_shared_pointer();
    test_atomic_mode();
    leave_files_open();
    CHECK(rank == 0 || chdir("/") == 0); /* Windows cannot remove a directory in use */
    CHECK_SUCCESS(MPI_Finalize());
    if (rank > 0)
        return 0;
    CHECK_EQUAL(read_without_mpi("left", read_buffer, sizeof read_buffer), 100000 * rank_count);
    for (int i = 0; i < 100000 * rank_count; i++)
        CHECK_EQUAL(read_buffer[i], 'a' + i / 10 % rank_count);
    CHECK(unlink("left") == 0 && chdir("/") == 0 && rmdir(test_directory) == 0);
    return 0;
}
