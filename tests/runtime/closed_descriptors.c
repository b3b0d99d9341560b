/* The library never takes descriptors 0 to 2 for itself after the application has closed them.
 * test: linux
 * test: linux ranks=2
 * test: linux ranks=2 env=TUTTI_PRETEND_HOSTS=2 */
#include "check.h"

#include <errno.h>
#include <unistd.h>

/* Standard error is closed, so the exit status names the descriptor. */
static void check_standard_descriptors(void)
{
    enum { FIRST_STATUS = 10 };
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (write(descriptor, "", 0) == 0 || errno != EBADF)
            _Exit(FIRST_STATUS + descriptor);
}

int main(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        close(descriptor);
    MPI_Init(NULL, NULL);
    check_standard_descriptors();

    int process = getpid();
    char path[64], port[MPI_MAX_PORT_NAME];
    MPI_Bcast(&process, 1, MPI_INT, 0, MPI_COMM_WORLD);
    snprintf(path, sizeof path, "closed_descriptors.%d", process);
    MPI_File file;
    CHECK_SUCCESS(MPI_File_open(MPI_COMM_WORLD, path,
                                MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                                MPI_INFO_NULL, &file));
    MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Publish_name(path, MPI_INFO_NULL, port);
    check_standard_descriptors();
    MPI_Unpublish_name(path, MPI_INFO_NULL, port);
    MPI_Close_port(port);
    MPI_File_close(&file);
    return MPI_Finalize();
}
