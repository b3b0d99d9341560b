#!/usr/bin/env bash
# setup.sh TARGET: lists and installs the missing dependencies of a Makefile target.
set -euo pipefail

# Each is COMMAND:PACKAGE, or one word if Debian's package has the command's name.
build=(cc:gcc c++:g++ cmake ninja:ninja-build python3 libhwloc-dev)
test=(pip3:python3-pip spin gfortran pkg-config meson autoconf valgrind ps:procps ip:iproute2 clang
    libclang-rt-dev libucx0 libfabric1)
windows=(x86_64-w64-mingw32-gcc:gcc-mingw-w64-x86-64-win32 cmake ninja:ninja-build python3)
lint=(clang-format clang-tidy mypy)
# Some of these start daemons, so only `make cluster` installs them.
cluster=(ip:iproute2 ssh:openssh-client sshd:openssh-server munged:munge slurmctld slurmd
    srun:slurm-client mpiexec.hydra:mpich libmpich-dev mpiexec.openmpi:openmpi-bin libpmix-dev)

is_installed() {
    command -v "${1%:*}" >/dev/null ||
        [[ $(dpkg-query -Wf '${db:Status-Status}' "${1#*:}" 2>/dev/null) == installed ]]
}

install_from_debian() {
    local tool missing=() sudo=()
    for tool; do
        is_installed "$tool" || missing+=("${tool#*:}")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "tutti: please install the equivalents of these Debian packages: ${missing[*]}" >&2
        exit 1
    fi
    echo "tutti: installing Debian's packages: ${missing[*]}"
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -q
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qy --no-install-recommends "${missing[@]}"
}

# install_from_conda NAME FILE [PACKAGE...]: puts the packages in $TOOLS/NAME; or else the package
# of that name, without its dependencies.
install_from_conda() {
    [[ ! -e $TOOLS/$1/$2 ]] || return 0
    local packages=("${@:3}")
    (($# > 2)) || packages=(--no-deps "$1")
    if ! command -v micromamba >/dev/null; then
        echo "tutti: $1 comes from conda-forge: please put micromamba on PATH" >&2
        exit 1
    fi
    echo "tutti: installing conda-forge's ${3:+${*:3} as }$1 in $TOOLS/$1"
    micromamba create -qy -p "$TOOLS/$1" --override-channels -c conda-forge "${packages[@]}"
}

case $1 in
build) install_from_debian "${build[@]}" ;;
test) install_from_debian "${build[@]}" "${test[@]}" ;;
lint)
    install_from_debian "${build[@]}" "${lint[@]}"
    command -v ruff >/dev/null || install_from_conda ruff bin/ruff
    ;;
networks)
    install_from_debian "${build[@]}" "${test[@]}"
    install_from_conda networks lib/libucp.so.0 ucx libfabric
    ;;
aarch64) install_from_debian "${build[@]}" gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user ;;
windows) install_from_debian "${windows[@]}" ;;
wine)
    install_from_debian "${windows[@]}" wine64 gfortran-mingw-w64-x86-64-win32
    CONDA_SUBDIR=win-64 install_from_conda msmpi Library/lib/msmpi.lib
    ;;
list-optional) printf '%s\n' "${cluster[@]:1}" "${lint[@]}" "${windows[0]}" wine wine64 ruff micromamba ;;
cluster) install_from_debian "${cluster[@]}" ;;
reference)
    install_from_conda mpich include/mpi_abi.h
    install_from_conda openmpi include/mpi.h
    install_from_conda gfortran bin/gfortran gfortran
    ;;
esac
