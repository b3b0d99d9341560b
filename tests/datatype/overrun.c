/* overrun CALL COUNT MISSING: rank 1 passes CALL a buffer of COUNT doubles of which the last
 * MISSING are not allocated. application_sanitizer.sh builds it with AddressSanitizer.
 * helper: program linux */
#include "check.h"

#include <stdbool.h>

static bool is_call(char **arguments, const char *name) { return strcmp(arguments[1], name) == 0; }

int main(int argument_count, char **arguments)
{
    int rank, count = atoi(arguments[2]);
    MPI_Init(&argument_count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double *valid = calloc(count, sizeof *valid), *window_memory;
    double *tested = calloc(count - rank * atoi(arguments[3]), sizeof *tested);
    MPI_Datatype strided;
    MPI_Type_vector(count / 2 + 1, 1, 2, MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    MPI_Win window;
    MPI_Win_allocate(count * (MPI_Aint)sizeof *valid, sizeof *valid, MPI_INFO_NULL, MPI_COMM_WORLD,
                     &window_memory, &window);
    MPI_Win_fence(0, window);

    int peer = 1 - rank, source = is_call(arguments, "send");
    if (is_call(arguments, "receive") || is_call(arguments, "send")) {
        if (rank == source)
            MPI_Send(tested, count, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(tested, count, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (is_call(arguments, "strided")) {
        MPI_Bcast(tested, 1, strided, 0, MPI_COMM_WORLD);
    } else if (is_call(arguments, "allreduce")) {
        MPI_Allreduce(valid, tested, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    } else if (is_call(arguments, "get")) {
        MPI_Get(tested, count, MPI_DOUBLE, peer, 0, count, MPI_DOUBLE, window);
    } else if (is_call(arguments, "fetch")) {
        MPI_Get_accumulate(valid, count, MPI_DOUBLE, tested, count, MPI_DOUBLE, peer, 0, count,
                           MPI_DOUBLE, MPI_SUM, window);
    } else if (is_call(arguments, "reduce_local")) {
        MPI_Reduce_local(valid, tested, count, MPI_DOUBLE, MPI_SUM);
    } else if (is_call(arguments, "pack")) {
        MPI_Pack(valid, count, MPI_DOUBLE, tested, count * (int)sizeof *valid, &(int){0},
                 MPI_COMM_WORLD);
    } else {
        FAIL("unknown call %s", arguments[1]);
    }
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    MPI_Type_free(&strided);
    free(tested);
    free(valid);
    return MPI_Finalize();
}
