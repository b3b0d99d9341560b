"""Finds the other MPIs' installed headers and libraries, and compiles against them."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parents[2]
PREFIX = Path(os.environ["TEST_PREFIX"]).resolve()
LIBRARIES = {"mpich": "libmpi.so.12", "openmpi": "libmpi.so.40", "msmpi": "msmpi.lib"}
MINGW = "x86_64-w64-mingw32-"
sys.path.insert(0, str(TESTS.parent / "api/generator"))


def get_reference_prefix(abi):
    """The prefix of its installation. The test is skipped if there is none."""
    prefix = Path(os.environ.get("TOOLS", ""), abi).absolute()
    prefix /= "Library" * (abi == "msmpi")
    if not (prefix / "lib" / LIBRARIES[abi]).exists():
        print(
            "skipped: `make reference` installs MPICH and Open MPI, and `make test-windows` MS-MPI"
        )
        sys.exit(77)
    return prefix


def run(*command, **options):
    options = {"text": True, "timeout": 50, "stdout": subprocess.PIPE, "check": True} | options
    return subprocess.run(command, **options).stdout


def get_compiler(abi, name="gcc"):
    return MINGW + name if abi == "msmpi" else name


def build_program(abi, source, program, *flags, compiler="gcc"):
    """Links as conda-forge does: on Linux with an RPATH, and binding every symbol at load."""
    lib = get_reference_prefix(abi) / "lib"
    options = f"-Wl,-z,now,--disable-new-dtags,--allow-shlib-undefined,-rpath,{lib}"
    linking = [lib / "msmpi.lib"] if abi == "msmpi" else [options, f"-L{lib}", "-lmpi"]
    includes = [f"-I{get_reference_prefix(abi)}/include", f"-I{lib}", f"-I{TESTS}"]
    run(get_compiler(abi, compiler), "-w", *includes, source, "-o", program, *flags, *linking)
    return program
