"""mpifort serves build systems and other compilers, and the modules reject invalid calls."""

# test: unsanitized timeout=120
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAM = """
program user
  use mpi_f08
  integer :: numbers(4) = 1
  class(*), allocatable :: anything
  call MPI_Init()
  anything = MPI_COMM_WORLD
  call MPI_Allreduce(MPI_IN_PLACE, numbers(::2), 2, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD)
  if (MPI_COMM_WORLD /= MPI_COMM_NULL) print '(4i1)', numbers
  call MPI_Finalize()
end program
"""
CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(user Fortran)
find_package(MPI 5.0 REQUIRED COMPONENTS Fortran)
foreach(binding F77_HEADER F90_MODULE F08_MODULE)
  if(NOT MPI_Fortran_HAVE_${binding})
    message(FATAL_ERROR "no ${binding}")
  endif()
endforeach()
add_executable(user user.f90)
target_link_libraries(user MPI::MPI_Fortran)
"""
# gfortran under another name, and so with no modules installed for it.
COMPILER_WRAPPER = """#!/bin/sh
[ "$1" != --version ] || { echo "GNU Fortran (wrapped) 12.0.0"; exit; }
exec gfortran "$@"
"""
INVALID_CALLS = [
    ("mpi", "MPI_Comm_rank(MPI_COMM_WORLD, i)", "Missing actual argument"),
    ("mpi", "MPI_Send(i, 1.0, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, i)", "Type mismatch"),
    ("mpi_f08", "MPI_Comm_rank(MPI_INTEGER, i)", "no specific subroutine"),
    ("mpi_f08", "MPI_Comm_rank(communicator=MPI_COMM_WORLD, rank=i)", "no specific subroutine"),
]


def run(*command, status=0):
    result = subprocess.run(command, text=True, capture_output=True)
    assert result.returncode == status, (command, result.stdout, result.stderr)
    return result.stderr if status else result.stdout


def check_program(program):
    assert run("mpiexec", "-n", "2", program) == "2121\n2121\n"


def test_invalid_calls():
    for module, call, expected_error in INVALID_CALLS:
        Path("wrong.f90").write_text(f"use {module}\ncall {call}\nend\n")
        assert expected_error in run("mpif90", "-fsyntax-only", "wrong.f90", status=1)
    assert "no-such-fc" in run("mpif77", "-fc=no-such-fc", "user.f90", status=127)


def test_cmake():
    Path("CMakeLists.txt").write_text(CMAKE)
    run("cmake", "-G", "Ninja", "-B", "cmake")
    run("ninja", "-C", "cmake")
    check_program("cmake/user")


def test_other_compiler(compiler):
    """Two first uses at once leave one new directory of modules."""
    cache = Path("cache/tutti/modules")
    before = len(list(cache.glob("*")))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: run("mpifort", f"-fc={compiler}", "user.f90", "-o", name), "ab"))
    assert len(list(cache.glob("*"))) == before + 1
    check_program("./a")


with tempfile.TemporaryDirectory(suffix=" with space") as directory:
    os.chdir(directory)
    os.environ["XDG_CACHE_HOME"] = f"{directory}/cache"
    Path("user.f90").write_text(PROGRAM)
    test_invalid_calls()
    test_cmake()
    assert not Path("cache").exists()

    # `make reference` installs a newer one.
    other = Path(os.environ.get("TOOLS", ""), "gfortran/bin/gfortran")
    if not other.exists():
        other = Path("wrapped")
        other.write_text(COMPILER_WRAPPER)
        other.chmod(0o755)
    test_other_compiler(os.path.join(".", other))
