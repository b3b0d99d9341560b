/* A call before MPI_Init or after MPI_Finalize returns an error that names the cause.
 * test: env=TUTTI_INITIAL_ERRHANDLER=mpi_errors_return */
#include "check.h"

static void check_message(int code, const char *text)
{
    char message[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, message, &length);
    if (!strstr(message, text))
        FAIL("the message is \"%s\"", message);
}

int main(void)
{
    int value;
    check_message(MPI_Comm_rank(MPI_COMM_WORLD, &value), "MPI_Init has not been called");
    check_message(MPI_Type_size(MPI_INT, &value), "MPI_Init has not been called");
    MPI_Init(NULL, NULL);
    MPI_Finalize();
    check_message(MPI_Barrier(MPI_COMM_WORLD), "MPI_Finalize has been called");
}
