"""An installation that has been moved serves its wrappers' users and the common build systems."""

# test: unsanitized timeout=120
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

PROGRAM = """
#include <mpi.h>
#include <stdio.h>
int main(void) {
    int size;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("%d\\n", size);
    return MPI_Finalize();
}
"""
FORTRAN = """
use mpi_f08
call MPI_Init()
call MPI_Comm_size(MPI_COMM_WORLD, n)
print '(i0)', n
call MPI_Finalize()
end
"""
CMAKE = """
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(MPI 5.0 REQUIRED)
add_executable(user user.c)
target_link_libraries(user MPI::MPI_C)
"""
MESON = """
project('user', 'c')
executable('user', 'user.c', dependencies: dependency('mpi', method: 'config-tool'))
"""
AUTOCONF = """
AC_INIT([user], [1])
AC_PROG_CC([mpicc])
AC_CHECK_FUNC([MPI_Init], [], [AC_MSG_ERROR([no MPI_Init])])
AC_CHECK_HEADER([mpi.h], [], [AC_MSG_ERROR([no mpi.h])])
"""


def run(*command, status=0, **variables):
    result = subprocess.run(command, env=os.environ | variables, text=True, capture_output=True)
    assert result.returncode == status, (command, result.stdout, result.stderr)
    return result.stderr if status else result.stdout


def move_installation(old, new):
    os.environ["PATH"] = f"{new}/bin:{os.environ['PATH']}"
    return old.rename(new)


def check_program(prefix, program):
    assert run("mpirun", "-n", "2", program) == "2\n2\n"
    assert f"=> {prefix}/lib" in run("ldd", program)


def test_wrappers(prefix):
    run("mpicc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-c", "user.c")
    run("mpicc", "user.o", "-o", "user")
    check_program(prefix, "./user")
    shutil.copy("user.c", "user.cpp")
    run("sh", "-c", run("mpicxx", "-show", "-pedantic", "-Werror", "user.cpp", "-o", "shown"))
    check_program(prefix, "./shown")
    Path("user.f90").write_text(FORTRAN)
    run("mpifort", "user.f90", "-o", "fortran")
    check_program(prefix, "./fortran")
    assert run("sh", "-c", f"printf %s {run('mpicc', '--showme:incdirs')}") == f"{prefix}/include"


def test_query_options(prefix):
    assert shlex.split(run("mpicc", "--showme:compile")) == [f"-I{prefix}/include"]
    assert "-lmpi_abi" in run("mpicc", "-showme:link")
    assert "-lmpi_abi" not in run("mpicc", "-show", "-c", "user.c")
    assert run("mpicc", "--showme:command", TUTTI_CC="ccache gcc") == "ccache gcc\n"
    assert run("mpic++", "--showme:command", "-cxx=clang++") == "clang++\n"
    assert "--showme:link" in run("mpicc", "--showme:lnk", status=2)
    assert "no-such-cc" in run("mpicc", "user.c", status=127, TUTTI_CC="no-such-cc")
    run("mpicc", "-v")


def test_build_systems(prefix):
    Path("meson.build").write_text(MESON)
    run("meson", "setup", "meson")
    run("ninja", "-C", "meson")
    check_program(prefix, "meson/user")

    Path("configure.ac").write_text(AUTOCONF)
    run("autoconf")
    run("./configure")

    flags = run(
        "pkg-config", "--cflags", "--libs", "tutti", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
    )
    run("cc", "user.c", "-o", "packaged", *shlex.split(flags))
    check_program(prefix, "./packaged")


def test_cmake(prefix):
    Path("CMakeLists.txt").write_text(CMAKE)
    run("cmake", "-G", "Ninja", "-B", "cmake")
    run("ninja", "-C", "cmake")
    check_program(prefix, "cmake/user")


with tempfile.TemporaryDirectory() as name:
    directory = Path(name).resolve()
    os.chdir(directory)
    Path("user.c").write_text(PROGRAM)
    run("cmake", "--install", os.environ["TEST_PREFIX"], "--prefix", directory / "first")
    prefix = move_installation(directory / "first", directory / "moved")
    assert (prefix / "lib/libmpi.so").samefile(prefix / "lib/libmpi_abi.so.1")
    test_build_systems(prefix)
    prefix = move_installation(prefix, directory / "with space")
    test_query_options(prefix)
    test_cmake(prefix)
    test_wrappers(move_installation(prefix, directory / "a,b $c `d` 'e'"))
