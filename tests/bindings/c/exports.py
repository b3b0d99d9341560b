"""The library exports every entry under its three names, what Fortran needs, and
nothing else."""

# test: unsanitized
import os
import re
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "api/generator"))
from signature import get_chapter_forms
from spec import read_chapters

library = Path(os.environ["TEST_PREFIX"], "lib/libmpi_abi.so.1")
forms = [form for chapter in read_chapters() for form in get_chapter_forms(chapter)]
entries = {form.name for form in forms if not form.is_extension}
expected = {("W", f"MPI_{name}") for name in entries} | {("T", f"PMPI_{name}") for name in entries}
expected |= {("W", "MPIX_Query_cuda_support"), ("T", "PMPIX_Query_cuda_support")}
symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
exported = {tuple(line.split()[1:]) for line in symbols.splitlines()}
(version,) = (name for kind, name in exported if kind == "A")
expected |= {("A", version)} | {("T", f"tutti_{form.name}@@{version}") for form in forms}
for header in Path(__file__).parents[3].glob("src/bindings/fortran/*.h"):
    names = re.findall(r"EXPORTED .*?(\w+)\(", header.read_text())
    expected |= {("T", f"{name}@@{version}") for name in names}
assert entries and exported == expected, sorted(exported ^ expected)

dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
assert "[libmpi_abi.so.1]" in dynamic and "NODELETE" in dynamic, dynamic
needed = {line.split("[")[1].split(".")[0] for line in dynamic.splitlines() if "NEEDED" in line}
assert all(name in ("libc", "libm") or name.startswith("ld-") for name in needed), needed
