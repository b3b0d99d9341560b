#!/usr/bin/env bash
# test-networks.sh BUILD [CTEST ARGUMENT...]: runs the MPI tests between simulated hosts, over TCP and
# over the software providers of Debian's and conda-forge's UCX and libfabric, all on loopback.
set -euo pipefail
arguments=(--test-dir "$1" -L mpi --output-on-failure "${@:2}")
export TUTTI_PRETEND_HOSTS=2 TUTTI_PRETEND_PLACEMENT=cyclic
export UCX_TLS=tcp UCX_NET_DEVICES=lo FI_PROVIDER=tcp FI_TCP_IFACE=lo

run_tests() {
    echo "== $*"
    env "$@" ctest "${arguments[@]}"
}

run_tests TUTTI_NETWORK=tcp
# The libraries never see more than a few MiB at once, and their own pools grow for a long time.
arguments+=(-E 'huge|flow_control,empty|mixed,1')
for network in ucx libfabric; do
    run_tests TUTTI_NETWORK=$network
    run_tests TUTTI_NETWORK=$network LD_LIBRARY_PATH="$TOOLS/networks/lib"
done
