"""Programs for another MPI run on Tutti's libraries alone, and other programs are unaffected."""

# test: unsanitized arg=mpich
# test: unsanitized arg=openmpi
# test: unsanitized arg=fortran
# test: unsanitized arg=non_mpi_programs
import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from reference_mpi import LIBRARIES, PREFIX, TESTS, build_program, get_reference_prefix, run

HELLO = """#include <mpi.h>
#include <stdlib.h>
int main(void) { MPI_Init(0, 0); MPI_Finalize(); return system("cat /proc/$PPID/maps"); }"""
WEAK = "-Wl,-z,dynamic-undefined-weak"
LOADER = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"


def write_source(text):
    Path("source.c").write_text(text)
    return "source.c"


def find_mpi_libraries(maps):
    return {Path(path) for path in re.findall(r"/\S*/libmpi[^/\s]*", maps)}


def test_abi(abi):
    expected = {PREFIX / "lib/libmpi_abi.so.1", PREFIX / "lib/tutti" / LIBRARIES[abi]}
    run(
        "mpiexec",
        "-n",
        "2",
        build_program(abi, TESTS / "bindings/abi/application.c", "./application"),
    )
    run("mpiexec", "-n", "3", build_program(abi, TESTS / "bindings/abi/revoke.c", "./revoke", WEAK))
    if abi == "openmpi":
        run(
            "mpiexec",
            "-n",
            "1",
            "./application",
            ":",
            "-n",
            "1",
            PREFIX / "tests/bindings/abi/application",
        )

    # An executable that is not position-independent has Open MPI's objects at low addresses.
    run(
        "mpiexec",
        "-n",
        "2",
        build_program(abi, TESTS / "bindings/abi/application.c", "./fixed", "-fno-pic", "-no-pie"),
    )

    hello = build_program(abi, write_source(HELLO), "./hello")
    assert find_mpi_libraries(run("tutti", "run", hello)) == expected
    assert find_mpi_libraries(run("mpiexec", "-n", "1", "sh", "-c", hello)) == expected
    lib = get_reference_prefix(abi) / "lib"
    environment = os.environ | {"LD_LIBRARY_PATH": str(lib)}
    for name in ("libmpi.so", lib / "libmpi.so", (lib / "libmpi.so").resolve()):
        maps = run("tutti", "run", sys.executable, "-c", LOADER, name, env=environment)
        assert find_mpi_libraries(maps) == expected, name
    run("mpiexec", "-n", "1", "valgrind", "-q", "--error-exitcode=1", hello)


def test_fortran():
    if not shutil.which("gfortran"):
        print("skipped: there is no gfortran")
        sys.exit(77)
    application = TESTS / "bindings/abi/application.F90"
    for abi, flags in [
        ("mpich", ["-lmpifort", "-fallow-argument-mismatch", "-DAGREE"]),
        ("openmpi", ["-lmpi_mpifh", "-fallow-argument-mismatch", "-DAGREE"]),
        ("openmpi", ["-lmpi_usempif08", "-lmpi_mpifh", "-DF08"]),
    ]:
        run(
            "mpiexec",
            "-n",
            "2",
            build_program(abi, application, "./application", *flags, compiler="gfortran"),
        )
    # The modules of conda-forge's MPICH are for a newer gfortran than Debian's.
    if shutil.which("mpifort.mpich") and glob.glob("/usr/include/*/mpich/mpi_f08.mod"):
        run("mpifort.mpich", "-DF08", application, "-o", "debian")
        run("mpiexec", "-n", "2", "./debian")


def test_non_mpi_programs():
    assert "libtutti_swap" in run("mpiexec", "-n", "1", "tutti", "run", "printenv", "LD_AUDIT")
    assert "LD_AUDIT" not in run("mpiexec", "-n", "1", "-env", "TUTTI_SWAP", "0", "env")
    assert run("tutti", "run", "tutti", "run", "printenv", "LD_AUDIT").count("swap") == 1
    missing = subprocess.run(["tutti", "run", "./missing"], capture_output=True, text=True)
    assert missing.returncode == 127 and "cannot run './missing'" in missing.stderr

    run("mpicc", write_source(HELLO), "-o", "native")
    assert "libtutti_swap" not in run("mpiexec", "-n", "1", "env", "A=1", "./native")
    # These need more thread-local storage than an audited process has, or misread it.
    for sanitizer in ("thread", "address", "leak"):
        run("mpicc", f"-fsanitize={sanitizer}", "source.c", "-o", "checked")
        assert "libtutti_swap" in run("mpiexec", "-n", "1", "sh", "-c", "exec ./checked")

    Path("libmpi_other.so").write_text("no library")
    attempt = [sys.executable, "-c", LOADER, "./libmpi_other.so"]
    failed = subprocess.run(["tutti", "run", *attempt], capture_output=True, text=True)
    assert "libmpi_other.so: file too short" in failed.stderr, failed.stderr


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    if sys.argv[1] == "non_mpi_programs":
        test_non_mpi_programs()
    elif sys.argv[1] == "fortran":
        test_fortran()
    else:
        test_abi(sys.argv[1])
