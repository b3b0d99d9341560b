# A PMPI tool sees each of the application's calls exactly once, however it is attached.
# test: unsanitized
source "$(dirname "$0")/../expect.sh"
source_directory=$(dirname "$0")
calls='Init Comm_dup Comm_rank Isend Recv Wait Allreduce Finalize '

check_calls() { expect 0 "$calls*$calls" mpiexec -n 2 "$@" && expect 0 16 count_words "$@"; }
count_words() { mpiexec -n 2 "$@" | wc -w; }

check_calls env LD_PRELOAD="$TEST_HELPERS/libtracer.so" "$TEST_HELPERS/traced"

mpicc "$source_directory/traced.c" -o "$TEST_HELPERS/linked" -L"$TEST_HELPERS" -ltracer -Wl,-rpath,"$TEST_HELPERS"
check_calls "$TEST_HELPERS/linked"

mpicc "$source_directory/traced.c" "$source_directory/tracer.c" -I"$source_directory/.." -o "$TEST_HELPERS/built_in"
check_calls "$TEST_HELPERS/built_in"

# The library refers to none of its own MPI names, so that holds for every call.
count_references() { objdump --dynamic-reloc "$TEST_PREFIX/lib/libmpi_abi.so.1" | grep -c ' MPI_'; }
expect 1 0 count_references
