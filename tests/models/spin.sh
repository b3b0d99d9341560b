#!/bin/sh
# Spin finds no error in the models of the window lock, the ring and the sleep-and-wake protocol, and
# does find one when any of their rules is removed.
# test: arg=locks unsanitized timeout=300
# test: arg=ring unsanitized timeout=300
# test: arg=sleep unsanitized timeout=300
set -eu
model=$(cd "$(dirname "$0")" && pwd)/$1.pml
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
cd "$work_directory"

# check_model ERRORS SPIN_FLAGS [COMPILER_FLAGS VERIFIER_FLAGS]
check_model() {
    spin $2 -a "$model"
    cc -w ${3:--DSAFETY} -o pan pan.c
    ./pan -m500000 -w20 ${4:-} >report
    if ! grep -q "errors: $1\$" report || grep -q 'depth too small' report; then
        echo "with $2, expected $1 errors:"
        cat report
        exit 1
    fi
}

case $1 in
locks)
    for scenario in 1 2 3; do
        check_model 0 -DSCENARIO=$scenario
    done
    for scenario in 4 5 6; do
        check_model 0 -DSCENARIO=$scenario "-DNP -DNOREDUCE" "-l -f"
    done
    check_model 1 "-DSCENARIO=1 -DWITHOUT_BACKOFF"
    check_model 1 "-DSCENARIO=2 -DWITHOUT_BYPASS"
    ;;
ring)
    check_model 0 ""
    for rule in RELEASE DATA_LIMIT OPEN_PACKET READ_BEFORE_CONSUME; do
        check_model 1 -DWITHOUT_$rule
    done
    ;;
sleep)
    check_model 0 ""
    check_model 0 -DPOLLING
    for rule in SHORT_SLEEP CLOCK COUNT; do
        check_model 1 -DWITHOUT_$rule
    done
    check_model 1 "-DPOLLING -DWITHOUT_WATCHER_WAKE"
    ;;
esac
