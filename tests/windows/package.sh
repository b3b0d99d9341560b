# The zip file works wherever it is unpacked, with nothing but Windows and a compiler's defaults.
# test: windows quick timeout=180
source "$(dirname "$0")/../expect.sh"
source=$(realpath "$(dirname "$0")/../..")
directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
cd "$directory"
unset WINEPATH

python3 -m zipfile -e "$(python3 -B "$source/tools/package.py" "$TEST_PREFIX" .)" 'mön dossier'
prefix=$(echo "$directory/mön dossier"/*)
system='api-ms-win-.*|advapi32|iphlpapi|kernel32|mpi_abi|mswsock|ntdll|shell32|ws2_32'
imports=$(x86_64-w64-mingw32-objdump -p "$prefix"/bin/* | grep 'DLL Name')
TEST_RUNNER= expect 1 '' grep -viE ": ($system)\.dll$" <<<"$imports"

compile() { x86_64-w64-mingw32-gcc -I"$prefix/include" -I"$source/tests" "$@"; }
compile "$source/examples/poisson.c" -o poisson.exe "$prefix/lib/mpi_abi.lib"
expect 0 '*4 ranks*' "$prefix/bin/mpiexec" -n 4 poisson

compile "$source"/tests/tools/trace[dr].c -o traced.exe -L"$prefix/lib" -lmpi_abi
calls='Init Comm_dup Comm_rank Isend Recv Wait Allreduce Finalize '
expect 0 "$calls*$calls*" "$prefix/bin/mpiexec" -n 2 traced
