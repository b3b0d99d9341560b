# An application's AddressSanitizer sees the library overrun a buffer, and reports no valid access.
# test: unsanitized timeout=120
tests=$(dirname "$0")/..
source "$tests/expect.sh"
program=$TEST_HELPERS/overrun-sanitized
mpicc -g -fsanitize=address -I"$tests" "$tests/datatype/overrun.c" -o "$program" || exit 77
export ASAN_OPTIONS=detect_leaks=0:symbolize=0

for call in receive send strided allreduce get fetch reduce_local pack; do
    for count in 3 20001; do
        expect 0 '' mpiexec -n 2 "$program" $call $count 0
        expect 1 '*AddressSanitizer: heap-buffer-overflow*' mpiexec -n 2 "$program" $call $count 1
    done
done
