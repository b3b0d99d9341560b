"""Flags that change the size of a type give correct results, or an error that names the flag."""

# test: unsanitized timeout=180
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

BINDINGS = {"mpif.h": "include 'mpif.h'", "mpi": "use mpi", "mpi_f08": "use mpi_f08"}
PROGRAM = """program reduce
  {binding}
  {declaration} :: values(4)
  integer :: error_code
  values = [1, 2, 3, 4]
  call MPI_Init(error_code)
  call MPI_Allreduce(MPI_IN_PLACE, values, 4, {datatype}, MPI_SUM, MPI_COMM_WORLD, error_code)
  if (abs(MPI_Wtick() - 0.25) >= 0.25) error stop 'MPI_Wtick'
  print '(4i1)', int(values)
  call MPI_Finalize(error_code)
end program
"""
REAL_8 = "-fdefault-real-8"
DOUBLE_8 = "-fdefault-real-8 -fdefault-double-8"


def query_wrapper(option):
    return shlex.split(subprocess.check_output(["mpifort", option], text=True))


LINK_FLAGS = query_wrapper("--showme:link")
COMPILE_FLAGS = query_wrapper("--showme:compile")
COMPILERS = {
    "wrapper": ["mpifort"],
    "build_system": ["gfortran", *COMPILE_FLAGS],
    "plain": ["gfortran", *(flag for flag in COMPILE_FLAGS if flag.startswith("-I"))],
}


def build_and_run(compiler, binding, flags, declaration="real", datatype="MPI_REAL"):
    source = PROGRAM.format(binding=BINDINGS[binding], declaration=declaration, datatype=datatype)
    Path("reduce.f90").write_text(source)
    build = [*COMPILERS[compiler], *flags.split(), "reduce.f90", *LINK_FLAGS]
    result = subprocess.run(build, text=True, capture_output=True)
    if result.returncode != 0:
        return result
    return subprocess.run(["mpiexec", "-n", "2", "./a.out"], text=True, capture_output=True)


def expect_sums(*arguments):
    result = build_and_run(*arguments)
    assert (result.returncode, result.stdout) == (0, "2468\n2468\n"), (arguments, result)


def expect_error(compiler, binding, flag, *arguments):
    result = build_and_run(compiler, binding, flag, *arguments)
    assert result.returncode != 0 and flag in result.stderr, (compiler, binding, result)


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    os.environ["XDG_CACHE_HOME"] = directory
    expect_sums("plain", "mpif.h", "-std=f2008 -Wall -Werror")
    expect_sums("plain", "mpif.h", REAL_8)
    expect_sums("plain", "mpif.h", "-fdefault-real-16", "complex", "MPI_COMPLEX")
    expect_sums("plain", "mpif.h", "-freal-4-real-8", "real(4)", "MPI_REAL4")
    expect_error("plain", "mpif.h", REAL_8, "double precision", "MPI_DOUBLE_PRECISION")
    for flag in ["-fdefault-integer-8", "-finteger-4-integer-8", "-freal-8-real-16"]:
        expect_error("plain", "mpif.h", flag)
        expect_error("wrapper", "mpi", flag)
    expect_error("wrapper", "mpi_f08", "-i8")

    expect_sums("wrapper", "mpi", DOUBLE_8)
    expect_sums("wrapper", "mpi_f08", DOUBLE_8)
    expect_sums("wrapper", "mpi", DOUBLE_8, "real", "MPI_DOUBLE_PRECISION")
    expect_sums("build_system", "mpi", DOUBLE_8, "real", "MPI_DOUBLE_PRECISION")
    expect_sums("build_system", "mpi_f08", REAL_8, "real", "MPI_REAL8")
    expect_sums("build_system", "mpif.h", REAL_8)
    expect_error("build_system", "mpi", REAL_8)
    expect_error("plain", "mpi_f08", REAL_8)

    Path("serial.f90").write_text("end\n")
    subprocess.run(["mpifort", "-fdefault-integer-8", "-c", "serial.f90"], check=True)
