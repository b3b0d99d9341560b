# The exit status and output of the scenarios in lifecycle.c.
# test: threaded
# test: windows quick
source "$(dirname "$0")/../expect.sh"
program=$TEST_HELPERS/lifecycle

expect 0 'finalizing 1 ranks' "$program" unmatched_init
expect 0 $'finalizing 2 ranks\nfinalizing 2 ranks' mpiexec -n 2 "$program" unmatched_init
expect 7 '*rank 1*' mpiexec -n 2 "$program" failure_after_unmatched_init

wrapped=(sh -c '"$0" size; exit' "$program")
[[ ! ${TEST_RUNNER-} ]] || wrapped=(cmd /c "Z:${program//\//\\}" size)
expect 0 $'2\n2' mpiexec -n 2 "${wrapped[@]}"

expect 15 'tutti: rank 1: MPI_Recv: message truncated: rank 0 sent 32 bytes with tag 7, the buffer holds 16' \
    mpiexec -n 2 "$program" truncation
expect 16 'tutti: *MPI_Finalize: MPI_Init has not been called' "$program" out_of_order
TUTTI_INITIAL_ERRHANDLER=mpi_errors_return expect 0 '' "$program" out_of_order
expect 0 '' mpiexec -n 2 -initial-errhandler mpi_errors_return "$program" out_of_order

expect 0 '' mpiexec -n 2 "$program" leaks
TUTTI_REPORT_LEAKS=1 expect 0 1 "$program" size
TUTTI_REPORT_LEAKS=1 expect 0 'tutti: rank 0: MPI_Finalize: not freed: 2 communicators, 1 group, 1 message, 2 requests
tutti: rank 0: at exit: not freed: 1 datatype, 1 info object, 1 keyval, 1 operation, 1 MPI_Alloc_mem block' \
    "$program" leaks
TUTTI_REPORT_LEAK=1 expect 13 'tutti: *MPI_Init: TUTTI_REPORT_LEAK is not a setting; did you mean TUTTI_REPORT_LEAKS\?' \
    "$program" size
