# Jobs run with no network, no space in /dev/shm, no TMPDIR, no privileges, and neither CMA
# nor membarrier. A network socket would kill them.
# test: unsanitized
set -eu
unshare -rmn mount -t tmpfs tiny /dev/shm || exit 77
unshare -rmn bash -ec '
    mount -t tmpfs -o size=4k,ro tiny /dev/shm
    for program in order threads; do
        TMPDIR=/nonexistent unshare --map-user=1000 "$TEST_HELPERS/seccomp_filter" \
            mpiexec -n 3 "$TEST_HELPERS/$program"
    done'
