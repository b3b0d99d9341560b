# Valgrind finds no error and no memory of any kind left, with no suppressions at all.
# test: unsanitized
source "$(dirname "$0")/../expect.sh"
valgrind=(valgrind --quiet --read-inline-info=no --error-exitcode=9 --default-suppressions=no --leak-check=full
    --show-leak-kinds=all --errors-for-leak-kinds=all)

expect 0 '' mpiexec -n 2 "${valgrind[@]}" "$TEST_HELPERS/lifecycle" leaks
expect 0 '' "${valgrind[@]}" "$TEST_HELPERS/lifecycle" sessions
expect 0 'finalizing 1 ranks' "${valgrind[@]}" "$TEST_HELPERS/lifecycle" unmatched_init
