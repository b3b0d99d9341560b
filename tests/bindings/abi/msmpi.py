"""Programs that are built against MS-MPI's header and import library run on Tutti's msmpi.dll."""

# test: windows quick
import os
import re
import tempfile
from pathlib import Path

from reference_mpi import MINGW, PREFIX, TESTS, build_program, get_reference_prefix, run

LOADER = r"""#include <mpi.h>
#include <stdio.h>
#include <windows.h>
int main(void)
{
    char name[256];
    int count = 0;
    MPI_Init(0, 0);
    for (; scanf("%255s", name) == 1; count++)
        if (!GetProcAddress(GetModuleHandleA("msmpi.dll"), name))
            puts(name);
    printf("%d\n", count);
    return MPI_Finalize();
}"""

# What Microsoft's static Fortran library expects of Visual C++'s runtime.
VISUAL_RUNTIME = """
.globl _fltused, __guard_dispatch_icall_fptr
.data; _fltused: __guard_dispatch_icall_fptr: .quad dispatch
.text; dispatch: jmp *%rax
"""


def test_symbols():
    listing = run(f"{MINGW}nm", get_reference_prefix("msmpi") / "lib/msmpi.lib")
    names = set(re.findall(r" I __imp_(\S+)", listing))
    # The DLL has other manglings of the Fortran names too, for import libraries that others make.
    table = run(f"{MINGW}objdump", "-p", get_reference_prefix("msmpi") / "bin/msmpi.dll")
    names |= set(re.findall(r"(?im)^\s*\[ *\d+\] (p?(?:ms)?mpi_\w+)$", table))
    Path("loader.c").write_text(LOADER)
    found = run("wine", build_program("msmpi", "loader.c", "loader.exe"), input="\n".join(names))
    assert len(names) > 3000 and found.split() == [str(len(names))], found


def test_fortran():
    """gfortran cannot import a common block as Intel's compiler does, so its output is made to."""
    flags = [
        "-w",
        "-fallow-argument-mismatch",
        "-fallow-invalid-boz",
        f"-I{get_reference_prefix('msmpi')}/include",
    ]
    code = run(f"{MINGW}gfortran", *flags, "-S", TESTS / "bindings/abi/application.F90", "-o", "-")
    address = r"leaq\s+(?:(\d+)\+)?(mpi(?:priv|fcmb)._)\(%rip\), (%\w+)"
    code = re.sub(address, r"movq __imp_\2(%rip), \3; leaq \1(\3), \3", code)
    Path("application.s").write_text(code + VISUAL_RUNTIME)
    bindings = get_reference_prefix("msmpi") / "lib/msmpifec.lib"
    program = build_program(
        "msmpi", "application.s", "fortran.exe", "-static", bindings, compiler="gfortran"
    )
    run("wine", "mpiexec", "-n", "2", program)


def test_destructor():
    # It must share its host's C runtime, or their output would be in two buffers.
    flags = ["-shared", "-D_UCRT", f"-specs={TESTS.parent}/cmake/windows-ucrt.specs"]
    plugin = build_program("msmpi", TESTS / "runtime/plugin.c", Path.cwd() / "plugin.dll", *flags)
    helpers = PREFIX / "tests/runtime"
    environment = os.environ | {"TEST_HELPERS": str(helpers)}
    script = TESTS / "runtime/destructor.sh"
    run("bash", script, os.path.relpath(plugin, helpers), env=environment)


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    test_symbols()
    run(
        "wine",
        "mpiexec",
        "-n",
        "2",
        build_program("msmpi", TESTS / "bindings/abi/application.c", "application.exe"),
    )
    test_fortran()
    test_destructor()
