"""An ABI's constants, layouts, signatures and symbols are those of its own MPI."""

# test: unsanitized arg=mpich
# test: unsanitized arg=openmpi
# test: windows quick arg=msmpi
import re
import sys
import tempfile
from pathlib import Path

from reference_mpi import LIBRARIES, PREFIX, build_program, get_compiler, get_reference_prefix, run

# isort: split
from abi_description import NATIVE, Abi
from abi_wrappers import format_abi_signature
from signature import HANDLES

abi = Abi(sys.argv[1])
include = get_reference_prefix(abi.name) / "include"
layout = {key: int(value, 0) for key, value in abi.get_pairs("layout").items()}
has_objects = bool(abi.get_words("objects"))
is_msmpi = abi.name == "msmpi"
preamble = "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n"
preamble += "#include <mpi-ext.h>\n" * (include / "mpi-ext.h").exists()


def preprocess(*flags):
    return run(get_compiler(abi.name), "-E", f"-I{include}", *flags, "-xc", "-", input=preamble)


def read_symbols(library):
    rows = [line.split() for line in run("nm", "-DS", "--defined-only", library).splitlines()]
    return {row[-1]: int(row[1], 16) if len(row) == 4 else 0 for row in rows}


def test_constants(directory):
    words = set(re.findall(r"\w+", preprocess("-dD")))
    described = {c.name for c in abi.constants} | {f"MPI_{v}" for v in abi.get_words("variables")}
    values = {NATIVE[name] for name in described & NATIVE.keys()}
    values |= {(c.group, c.native) for c in abi.constants}
    # Types that the ABI's compilers lack are other names of the null one.
    words -= set(re.findall(r"#define (\w+) MPI_DATATYPE_NULL\b", preprocess("-dD")))
    missing = {name for name in NATIVE.keys() & words if NATIVE[name] not in values}
    assert all(NATIVE[name][0] == "callback" or "_ABI_" in name for name in missing), missing

    # Open MPI's header hides what MPI 3.0 removed, and names some objects that it does not use.
    known = [c for c in abi.constants if c.name in words]
    known = [c for c in known if not c.symbol or c.name != "MPI_C_COMPLEX"]
    unknown = {c.name for c in abi.constants} - words
    undeclared = "SESSION_NULL|F_.*" if is_msmpi else "REAL2|COMPLEX4|INTEGER16|LB|UB"
    assert all(re.fullmatch(f"MPI_({undeclared})", name) for name in unknown), unknown
    assertions = [
        f"(void *){c.name} == (void *)&{c.symbol}"
        if c.symbol
        else f"(int)(size_t)({c.name}) == (int){c.value}"
        for c in known
    ]
    low, high, flag = ("_ucount", "_ucount", "_cancelled")
    if not has_objects:
        low, high, flag = ("count_lo", "count_hi_and_cancelled", "count_hi_and_cancelled")
    if is_msmpi:
        low, high, flag = ("internal[0]", "internal[1]", "internal[1]")
    indices = {f"MPI_{name}": abi.get_value(f"MPI_F_{name}") for name in ("SOURCE", "TAG", "ERROR")}
    indices |= {low: layout["STATUS_COUNT_LOW"], flag: layout["STATUS_CANCELLED"]}
    assertions += [
        f"offsetof(MPI_Status, {name}) == 4 * {index}" for name, index in indices.items()
    ]
    assertions.append(
        f"offsetof(MPI_Status, {high}) + sizeof((MPI_Status *)0)->{high} "
        f"== 4 * {layout['STATUS_COUNT_HIGH'] + 1}"
    )
    assertions.append(f"sizeof(MPI_Status) == 4 * {abi.get_value('MPI_F_STATUS_SIZE')}")
    assertions += [f"sizeof(MPI_{name}) == 8" for name in ("Aint", "Offset", "Count")]
    for kind in HANDLES - ({"session"} if is_msmpi else set()):
        wide = has_objects or kind in abi.get_words("pointers")
        assertions.append(f"sizeof(MPI_{kind.title()}) == {8 if wide else 4}")
    checks = "".join(f'if (!({assertion})) puts("{assertion}");\n' for assertion in assertions)
    source = directory / "constants.c"
    source.write_text(f"{preamble}int main(void) {{ {checks} }}")
    launch = ["wine"] if is_msmpi else ["tutti", "run"]
    mismatches = run(*launch, build_program(abi.name, source, directory / "constants.exe"))
    assert len(assertions) > 250 and not mismatches, mismatches


def test_fortran_handles():
    text = "".join(path.read_text(errors="ignore") for path in include.glob("mpif*.h"))
    text = re.sub(r"z'(\w+)'", r"0x\1", text)
    reference = dict(re.findall(r"(?i)parameter *\((MPI_\w+) *= *(-?\d+|0x\w+)\)", text))
    shared = [c for c in abi.get_handles() if c.name in reference]
    mismatches = [c for c in shared if (int(reference[c.name], 0) - c.value) % 2**32]
    assert len(shared) > 70 and not mismatches, mismatches


def test_signatures():
    """Compares each parameter's class in the calling callback_abi, and what a pointer points to."""

    def classify_parameters(text):
        text = re.sub(r"\b(const|MPICH_\w+)\b|\(\s*\*\s*\)", "", text)
        text = re.sub(r"\babi_(\w+)", lambda match: f"MPI_{match[1].title()}", text)
        text = re.sub(r"MPI_Fint", "int", re.sub(r"\bMPI_(Aint|Offset|Count)\b", "long", text))
        classes = []
        for parameter in text.split(","):
            base = re.match(r"\s*([\w.]+)", parameter)[1]
            is_pointer = bool(re.search(r"[*\[]", parameter))
            classes.append(
                "pointer" if "_function" in base or "_fn" in base else (base, is_pointer)
            )
        return classes

    declared = re.findall(r"\b(MPI_\w+)\s*\(([^()]*)\)", re.sub(r"\s+", " ", preprocess("-P")))
    reference = dict(declared)
    actual = {
        f"MPI_{form.name}": format_abi_signature(form, "").partition("(")[2][:-1]
        for _, forms in abi.get_functions()
        for form in forms
    }
    # The wrappers take every status type as a plain pointer, since the layouts are equal.
    shared = {
        name for name in actual.keys() & reference.keys() if not re.match(r"MPI_Status_\w+2", name)
    }
    mismatches = {
        name: reference[name]
        for name in shared
        if classify_parameters(actual[name]) != classify_parameters(reference[name])
    }
    assert len(shared) > 300 and not mismatches, mismatches


def test_symbols():
    reference = read_symbols(get_reference_prefix(abi.name) / "lib" / LIBRARIES[abi.name])
    actual = read_symbols(PREFIX / "lib/tutti" / LIBRARIES[abi.name])
    native = read_symbols(PREFIX / "lib/libmpi_abi.so.1")
    # A name that only the core had would be found there, and given the wrong handles.
    expected = {name for name in native if re.match("P?MPI_", name)}
    standard = set(re.findall(r"\w+", (PREFIX / "include/mpi.h").read_text()))
    extra = reference.keys() - standard
    expected |= {name for name in extra if re.match("P?MPIX_|OMPI_C_|P?MPI_[A-Z][a-z]", name)}
    assert expected <= actual.keys(), sorted(expected - actual.keys())
    objects = [c.symbol for c in abi.get_handles() if c.symbol]
    assert all(actual[name] == reference[name] for name in objects)


with tempfile.TemporaryDirectory() as scratch:
    test_constants(Path(scratch))
test_fortran_handles()
test_signatures()
if not is_msmpi:  # msmpi.py loads those
    test_symbols()
