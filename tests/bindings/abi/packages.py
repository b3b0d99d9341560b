"""Each package compiles and runs a job away from the checkout, and conflicts with no other MPI.
With the argument `git`, as from `make test-pip`, pip builds the committed sources instead."""

# test: unsanitized timeout=120
import ctypes
import os
import shutil
import sys
import tempfile
from pathlib import Path

from reference_mpi import PREFIX, TESTS, run

SOURCE = TESTS.parent


def compile_and_run(prefix, directory="bin", suffix=""):
    mpicc, mpiexec = (prefix / directory / f"{name}{suffix}" for name in ("mpicc", "mpiexec"))
    run(mpicc, f"-I{TESTS}", TESTS / "bindings/abi/application.c", "-o", "application")
    assert f"=> {prefix}/" in next(
        x for x in run("ldd", "application").splitlines() if "libmpi" in x
    )
    run(mpiexec, "-n", "2", "./application")
    loader = "import ctypes; ctypes.CDLL('libmpi.so.40'); print(open('/proc/self/maps').read())"
    maps = run(mpiexec, "-n", "1", sys.executable, "-c", loader)
    assert all(f" {prefix}/" in line for line in maps.splitlines() if "/libmpi" in line), maps


def test_python(requirement):
    prefix = Path("environment").absolute()
    os.environ["DEB_PYTHON_INSTALL_LAYOUT"] = "deb"  # or Debian's Python adds local/ to the prefix
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--disable-pip-version-check",
        "install",
        "-q",
        "--no-index",
    ]
    run(
        *pip,
        "--ignore-installed",
        "--no-warn-script-location",
        "--prefix",
        prefix,
        requirement,
        timeout=900,
    )
    compile_and_run(prefix)

    # What mpi4py does to choose among its builds.
    assert [path.name for path in prefix.glob("lib/libmpi.so*")] == ["libmpi.so.12"]
    library, major = ctypes.CDLL(str(prefix / "lib/libmpi.so.12")), ctypes.c_int()
    library.MPI_Abi_get_version(ctypes.byref(major), ctypes.byref(ctypes.c_int()))
    assert major.value == -1 and not hasattr(library, "ompi_mpi_comm_self")


def test_tarball(path):
    run("tar", "xf", path)
    (prefix,) = Path.cwd().glob("tutti-*")
    prefix = prefix.rename(prefix.with_name("moved here"))
    compile_and_run(prefix)
    assert "map\\-by" in (prefix / "share/man/man1/mpirun.1").read_text()
    assert "tutti run" in (prefix / "share/man/man1/tutti.1").read_text()

    def complete(function, *words):
        script = f'. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); {function}'
        script += '; echo "${COMPREPLY[@]}"'
        completions = prefix / "share/bash-completion/completions"
        return run("bash", "-c", script, completions / "mpiexec", *words).split()

    assert complete("_tutti_mpiexec", "mpiexec", "-genv", "A", "B", "-l", "--bi") == ["--bind-to"]
    assert "printenv" in complete("_tutti_mpiexec", "mpiexec", "-n", "2", "printe")
    assert not complete("_tutti_mpiexec", "mpiexec", "program", "--bi")
    assert complete("_tutti", "tutti", "ru") == ["run"]
    assert complete("_tutti", "tutti", "info", "--m") == ["--markdown"]


def test_deb(path):
    root = Path("root").absolute()
    run("dpkg-deb", "-x", path, root)
    compile_and_run(root, "usr/bin", ".tutti")
    files = [file.relative_to(root) for file in root.rglob("*") if not file.is_dir()]
    assert all("tutti" in str(file) and (root / file).exists() for file in files), files


with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    if sys.argv[1:] == ["git"]:
        test_python(f"git+{SOURCE.as_uri()}")
    else:
        run(sys.executable, "-B", SOURCE / "tools/package.py", PREFIX, "packages")
        test_tarball(*Path("packages").glob("*.tar.gz"))
        test_python(*Path("packages").glob("*.whl"))
        if shutil.which("dpkg-deb"):
            test_deb(*Path("packages").glob("*.deb"))
