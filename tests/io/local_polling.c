/* Rank 0 serves the shared pointer and the atomic-mode lock while it only polls the file.
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 timeout=30 */
#include "io/fixture.h"

enum method {
    READ_AT,
    IREAD_AT,
    GET_SIZE,
    SEEK_TO_END,
    GET_POSITION_SHARED,
    OPEN_CLOSE,
    METHOD_COUNT
};

static bool is_write_visible(MPI_File file, enum method method)
{
    char value = 0;
    MPI_Offset offset = 0;
    MPI_Request request;
    if (method == READ_AT) {
        MPI_File_read_at(file, 0, &value, 1, MPI_CHAR, MPI_STATUS_IGNORE);
    } else if (method == IREAD_AT) {
        MPI_File_iread_at(file, 0, &value, 1, MPI_CHAR, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (method == GET_SIZE) {
        offset = get_file_size(file);
    } else if (method == SEEK_TO_END) {
        MPI_File_seek(file, 0, MPI_SEEK_END);
        MPI_File_get_position(file, &offset);
    } else if (method == GET_POSITION_SHARED) {
        MPI_File_get_position_shared(file, &offset);
    } else {
        CHECK_SUCCESS(
            MPI_File_open(MPI_COMM_SELF, "scratch", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
        MPI_File_sync(file);
        MPI_File_close(&file);
        read_without_mpi("scratch", &value, 1);
    }
    return value == 1 || offset == 1;
}

int main(void)
{
    MPI_Init(NULL, NULL);
    enter_test_directory("/tmp");
    for (int step = 0; step < 2 * METHOD_COUNT; step++) {
        MPI_File file = open_scratch_file();
        MPI_File_set_atomicity(file, step >= METHOD_COUNT);
        if (rank == 1) {
            usleep(10000); /* lets rank 0 leave the collective call */
            CHECK_SUCCESS(MPI_File_write_shared(file, &(char){1}, 1, MPI_CHAR, MPI_STATUS_IGNORE));
        }
        while (rank == 0 && !is_write_visible(file, step % METHOD_COUNT)) {
        }
        CHECK_SUCCESS(MPI_File_close(&file));
    }
    leave_test_directory();
    MPI_Finalize();
    return 0;
}
