# A real file system that is too small, in a mount namespace of the test's own.
# test:
set -eu
directory=$(mktemp -d)
trap 'rmdir "$directory"' EXIT
unshare -rm mount -t tmpfs tiny "$directory" || exit 77
unshare -rm bash -ec '
    mount -t tmpfs -o size=256k tiny "$1"
    mpiexec -n 3 "$TEST_HELPERS/faults" "$1"
    TUTTI_PRETEND_HOSTS=2 mpiexec -n 3 "$TEST_HELPERS/faults" "$1"' - "$directory"
