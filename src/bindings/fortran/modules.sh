#!/bin/sh
# Module files belong to one compiler, and to one version of it. This script makes them from the
# sources beside it.
#
#   modules.sh build DIRECTORY COMPILER...   makes them in DIRECTORY, with modules.o and `compiler`
#   modules.sh find COMPILER ARGUMENT...     prints a line with extra flags for that command, and then
#                                            the modules' directory in the cache, unless they are installed
#
# For `find`, COMPILER is one argument, which is split at blanks.
set -eu

sources=$(cd "$(dirname "$0")" && pwd)

# The library reads the array descriptors of gfortran only, and mpi_f08 needs them.
build_modules() {
    directory=$1
    compiler=$(command -v "$2")
    shift 2
    case $compiler in
    /*) set -- "$compiler" "$@" ;;
    *) set -- "$PWD/$compiler" "$@" ;;
    esac
    cd "$directory"
    "$@" --version >compiler
    cat "$sources/mpi.f90" >modules.f90
    if grep -q '^GNU Fortran' compiler; then
        cat "$sources/mpi_f08.f90" >>modules.f90
    fi
    "$@" -O2 -fPIC -w -c modules.f90 >&2
    rm modules.f90
}

# Sets `real_flags` to the arguments that change the sizes of reals in a supported way, and
# `unsupported_flag` to one that changes the size of INTEGER or REAL*8.
parse_kind_flags() {
    real_flags='' unsupported_flag='' previous=''
    for argument; do
        case $previous in
        -s | -integer[-_]size | -real[-_]size | -double[-_]size) argument="$previous $argument" ;;
        esac
        case $argument in
        -fdefault-integer-8 | -finteger-4-integer-8 | -freal-8-real-* | -i2 | -i8 | -double | \
            -integer[-_]size?16 | -integer[-_]size?64 | -qintsize=[28] | -CcdII8 | \
            -s*integer64 | -s*default64)
            unsupported_flag=$argument ;;
        -fno-default-integer-8) unsupported_flag=${unsupported_flag#-fdefault-integer-8} ;;
        -fdefault-real-* | -fno-default-real-* | -fdefault-double-8 | -fno-default-double-8 | \
            -freal-4-real-* | -r4 | -r8 | -r16 | -Mr8 | -autodouble | -real[-_]size?* | \
            -double[-_]size?* | -qrealsize=* | -qautodbl=* | -CcdRR8 | -s*real64)
            real_flags="$real_flags $argument" ;;
        esac
        previous=$argument
    done
}

# Source files that do not use MPI may have any sizes.
reject_sources_using_mpi() {
    for argument; do
        case $argument in
        *.[fF] | *.[fF][0-9][0-9] | *.for | *.FOR | *.fpp | *.FPP | *.ftn | *.FTN) ;;
        *) continue ;;
        esac
        if grep -qsiE '^[^!]*(\<use\>[^!]*\<mpi(_f08)?\>|include.*mpif\.h)' -- "$argument"; then
            echo "mpifort: $argument uses MPI, which does not support $unsupported_flag:" \
                "INTEGER must have 4 bytes and REAL*8 must have 8" >&2
            exit 1
        fi
    done
}

# Parallel builds may race here; each builds in a temporary directory, and the first rename wins.
find_or_build() {
    compiler_command=$1
    shift
    set -f
    parse_kind_flags $compiler_command "$@"
    [ -z "$unsupported_flag" ] || reject_sources_using_mpi "$@"
    set -- $compiler_command
    identity=$("$@" --version)
    set -- "$@" $real_flags
    set +f
    flags=''
    case $identity in
    "GNU Fortran ("*") "[1-9][0-9].*)
        flags=-fallow-argument-mismatch
        # A build system may add flags later. MPI_Init finds those in the executable.
        [ -n "$real_flags" ] || flags="$flags -frecord-gcc-switches"
        ;;
    esac
    echo "$flags"
    identity=$identity$real_flags
    if [ -f "$sources/compiler" ] && [ "$identity" = "$(cat "$sources/compiler")" ]; then
        return
    fi
    key=$(printf %s "$identity" | cat - "$sources"/*.f90 | cksum | tr ' ' -)
    directory=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/modules/$key
    if [ ! -d "$directory" ]; then
        mkdir -p "${directory%/*}"
        temporary=$(mktemp -d "$directory.XXXXXX")
        trap 'rm -rf "$temporary"' EXIT
        (build_modules "$temporary" "$@")
        ar rcs "$temporary/libmpi_modules.a" "$temporary/modules.o"
        mv -T "$temporary" "$directory" 2>/dev/null || [ -d "$directory" ]
    fi
    printf %s "$directory"
}

subcommand=$1
shift
case $subcommand in
build) build_modules "$@" ;;
find) find_or_build "$@" ;;
esac
