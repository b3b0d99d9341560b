"""Writes mpif.h and the source of the modules mpi and mpi_f08."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from string import Template

from fortran_types import (
    INTEGER_KINDS,
    NOT_IN_F08,
    STRING_KINDS,
    get_fortran_forms,
    get_integer_type,
    has_buffer,
    has_ierror,
    retains_buffer,
)
from signature import HANDLES, WIDENED, is_callback
from spec import (
    TEMPLATE_DIRECTORY,
    ConstantGroup,
    Function,
    Parameter,
    parse_parameters,
    read_callbacks,
    read_constants,
)

FILES = ["include/mpif.h", "share/tutti/fortran/mpi.f90", "share/tutti/fortran/mpi_f08.f90"]
HANDLE_TYPES = sorted(f"MPI_{kind.title()}" for kind in HANDLES)
ONLY_C = re.compile(r"MPI_[TF]_.*|MPIX_.*")
UNCHECKED = "!GCC$ ATTRIBUTES NO_ARG_CHECK :: {0}\n!DIR$ IGNORE_TKR {0}\ntype(*) :: {0}(*)"
SYNC_REG = Function("F_sync_reg", parse_parameters("inout async buffer buf"), "void", None, "", [])
# Removed in MPI 3.0, but used by legacy programs. No datatype has one of these combiners.
REMOVED = [
    ConstantGroup("datatype", "MPI_Datatype", {"MPI_LB": 0x3FE, "MPI_UB": 0x3FF}),
    ConstantGroup(
        "combiner",
        "int",
        {
            f"MPI_COMBINER_{name}_INTEGER": value
            for value, name in enumerate(["HVECTOR", "HINDEXED", "STRUCT"], 181)
        },
    ),
]
RESULTS = {"double": "real(selected_real_kind(15))", "MPI_Aint": "integer(MPI_ADDRESS_KIND)"}
# An invalid handle, for which src/runtime/fortran_kinds.c has the error message.
UNSUPPORTED_DATATYPE = 0x3FC
WIDER_REALS = ["MPI_REAL8", "MPI_LONG_DOUBLE", "MPI_REAL16"]
WIDER_COMPLEXES = ["MPI_COMPLEX16", "MPI_C_LONG_DOUBLE_COMPLEX", "MPI_COMPLEX32"]
# The datatypes that replace each one when a compiler flag widens its type to 8, 10 or 16 bytes,
# with the prefix of the selectors in fortran/kinds.part. Programs pass REAL*8 data as
# MPI_DOUBLE_PRECISION, so a wider DOUBLE PRECISION is an error rather than a buffer overrun.
PROMOTIONS = {
    "MPI_REAL": ("TUTTI_R", WIDER_REALS),
    "MPI_COMPLEX": ("TUTTI_R", WIDER_COMPLEXES),
    "MPI_2REAL": ("TUTTI_R", ["MPI_2DOUBLE_PRECISION", "unsupported"]),
    "MPI_REAL4": ("TUTTI_S", WIDER_REALS),
    "MPI_COMPLEX8": ("TUTTI_S", WIDER_COMPLEXES),
    **{
        name: ("TUTTI_D", [name, "unsupported"])
        for name in ["MPI_DOUBLE_PRECISION", "MPI_DOUBLE_COMPLEX", "MPI_2DOUBLE_PRECISION"]
    },
}


@dataclass
class Interface:
    """One procedure's interface. `as_pointer` gives addresses as TYPE(C_PTR), as mpi_f08 does."""

    function: Function
    is_f08: bool
    as_pointer: bool = False
    is_abstract: bool = False

    def format_type(self, p: Parameter) -> str:
        if p.kind == "logical" or (p.name.startswith("logical_") and p.kind == "pointer"):
            return "logical"
        if p.kind in STRING_KINDS:
            return "character(len=*)"
        if p.kind == "F08_status":
            return "type(MPI_Status)"
        if p.kind in HANDLES | {"status"}:
            return f"type(MPI_{p.kind.title()})" if self.is_f08 else "integer"
        if p.kind == "pointer":
            return "type(c_ptr)" if self.is_f08 or self.as_pointer else RESULTS["MPI_Aint"]
        kind = INTEGER_KINDS.get(get_integer_type(p, self.function.large) or "")
        return f"integer({kind})" if kind else "integer"

    def format_bounds(self, p: Parameter) -> str:
        inner = {"range": ["3"], "string_lists": ["count"], "Fint": ["MPI_STATUS_SIZE"]}
        inner["status"] = [] if self.is_f08 else inner["Fint"]
        is_list = p.kind not in {"string", "Fint"} and p.length is not None
        bounds = inner.get(p.kind, []) + ["*"] * (is_list or p.kind in STRING_KINDS - {"string"})
        return f"({', '.join(bounds)})" if bounds else ""

    def format_attributes(self, p: Parameter) -> str:
        """An output that may be a sentinel, or whose MPI_ERROR is kept, has no intent."""
        if self.is_abstract:
            return ", value" * (p.kind == "pointer")
        if not self.is_f08:
            return ""
        if not p.is_output or self.function.name == "Abi_set_fortran_booleans":
            return ", intent(in)"
        if p.kind in {"status", "weights"} or p.name == "array_of_errcodes":
            return ""
        return ", intent(out)" if "out" in p.qualifiers else ", intent(inout)"

    def declare_buffer(self, p: Parameter) -> str:
        """TARGET tells the compiler that MPI keeps the address."""
        if not self.is_f08:
            return UNCHECKED.format(p.name)
        retained = ", asynchronous, target" * (
            retains_buffer(self.function) or self.function.name == SYNC_REG.name
        )
        return f"type(*), dimension(..){', intent(in)' * (not p.is_output)}{retained} :: {p.name}"

    def declare(self, p: Parameter) -> str:
        if p.kind == "buffer" or (p.name == "buffer_addr" and not self.is_f08):
            return self.declare_buffer(p)
        if is_callback(p):
            name = f"MPI_{p.kind}{'_c' * (self.function.large and p.kind in WIDENED)}"
            return f"procedure({name}) :: {p.name}" if self.is_f08 else f"external :: {p.name}"
        return (
            f"{self.format_type(p)}{self.format_attributes(p)} :: {p.name}{self.format_bounds(p)}"
        )

    def emit_interface(self, name: str) -> str:
        function = self.function
        names = [p.name for p in function.parameters]
        lines = [self.declare(p) for p in function.parameters]
        if has_ierror(function):
            names.append("ierror")
            optional = self.is_f08 and not self.is_abstract
            lines.append(f"integer{', optional, intent(out)' * optional} :: ierror")
        unit = "function" if function.result in RESULTS else "subroutine"
        if function.result in RESULTS:
            lines.append(f"{RESULTS[function.result]} :: {name}")
        used = sorted(set(re.findall(r"\((MPI_\w+)", " ".join(lines))))
        label = f" bind(C,name='tutti_{name}')" * (self.is_f08 and retains_buffer(function))
        head = [f"{unit} {name}({', '.join(names)}){label}"]
        head += ["use, intrinsic :: iso_c_binding, only: c_ptr"] * ("c_ptr" in " ".join(lines))
        head += [f"import :: {', '.join(used)}"] * bool(used)
        return "\n".join([*map(wrap_line, head), *lines, f"end {unit}"])


def wrap_line(line: str) -> str:
    return " &\n".join(textwrap.wrap(line, 100))


def emit_interface_block(name: str, bodies: list[str]) -> str:
    return "\n".join([f"interface {name}".strip(), *bodies, "end interface"])


def emit_mpi_interface(function: Function, prefix: str) -> str:
    name = prefix + function.name
    plain = Interface(function, is_f08=False).emit_interface(name)
    if not any(p.name == "baseptr" for p in function.parameters):
        return emit_interface_block("", [plain])
    return emit_interface_block(
        name, [plain, Interface(function, False, as_pointer=True).emit_interface(f"{name}_cptr")]
    )


def emit_f08_interfaces(forms: list[Function], prefix: str) -> Iterator[str]:
    """Procedure arguments cannot resolve an overload, so a large form with one keeps its _c."""
    suffix = "_f08ts" if has_buffer(forms[0]) else "_f08"
    is_overloaded = not any(map(is_callback, forms[0].parameters))
    for group in [forms] if is_overloaded else [[form] for form in forms]:
        bodies = [
            Interface(form, is_f08=True).emit_interface(prefix + form.name + suffix)
            for form in group
        ]
        yield emit_interface_block(prefix + group[0].name, bodies)


def format_promoted_handle(name: str, handles: dict[str, int]) -> str:
    """A constant expression that selects the datatype by the sizes in the source file that uses it.
    It has no MERGE, which Fortran 95 does not allow there."""
    selector, replacements = PROMOTIONS[name]
    values = [
        UNSUPPORTED_DATATYPE if choice == "unsupported" else handles[choice]
        for choice in [name, *replacements]
    ]
    steps = enumerate((wider - narrower for narrower, wider in pairwise(values)), 1)
    return f"{values[0]}" + "".join(f"{step:+}*{selector}{index}" for index, step in steps if step)


def get_constants(c_types: set[str]) -> Iterator[tuple[str, str, str]]:
    """Each constant of these C types, with its type and its value in Fortran."""
    for group in [*read_constants(), *REMOVED]:
        for name, value in group.values.items():
            if group.c_type not in c_types or ONLY_C.fullmatch(name):
                continue
            if name in PROMOTIONS:
                yield name, group.c_type, format_promoted_handle(name, group.values)
            else:
                yield name, group.c_type, str(value - name.startswith("MPI_MAX_"))


def emit_integer_constants(c_types: set[str]) -> str:
    """Emits declarations that are valid in both fixed and free source form."""
    return "\n".join(
        f"      INTEGER {name}\n      PARAMETER ({name}={value})"
        for name, _, value in get_constants(c_types)
    )


def get_predefined_callbacks() -> Iterator[tuple[str, str]]:
    for group in read_constants():
        if group.name == "callback":
            yield from ((name, group.c_type.rstrip("*")) for name in group.values)


def emit_handle_definitions() -> dict[str, str]:
    types = [f"type, bind(C) :: {name}\ninteger :: MPI_VAL\nend type" for name in HANDLE_TYPES]
    interfaces, functions = [], []
    for operator, word in [("==", "equal"), ("/=", "unequal")]:
        names = [f"{word}_{name}" for name in HANDLE_TYPES]
        interfaces.append(
            emit_interface_block(f"operator({operator})", [f"module procedure {n}" for n in names])
        )
        interfaces += [f"private :: {name}" for name in names]
        functions += [
            f"elemental logical function {name}(left, right)\n"
            f"type({handle}), intent(in) :: left, right\n"
            f"{name} = left%MPI_VAL {operator} right%MPI_VAL\nend function"
            for name, handle in zip(names, HANDLE_TYPES, strict=True)
        ]
    return {"handle_types": "\n".join(types + interfaces), "comparisons": "\n".join(functions)}


def emit_fortran_sources(functions: list[Function]) -> dict[str, str]:
    """Returns the text of each file, by its path relative to the installation prefix."""
    functions = [*functions, SYNC_REG]
    entries = [
        (forms, prefix) for forms in get_fortran_forms(functions) for prefix in ("MPI_", "PMPI_")
    ]
    callbacks = [form for forms in get_fortran_forms(read_callbacks()) for form in forms]
    abstract = [
        Interface(f, True, is_abstract=True).emit_interface(f"MPI_{f.name}") for f in callbacks
    ]
    has_interface = {f"MPI_{form.name}" for form in callbacks}
    parts = emit_handle_definitions() | {
        "integers": emit_integer_constants({"int"}),
        "integer_handles": emit_integer_constants(set(HANDLE_TYPES)),
        "typed_handles": "\n".join(
            f"type({handle}), parameter :: {name} = {handle}({value})"
            for name, handle, value in get_constants(set(HANDLE_TYPES))
        ),
        "externals": "\n".join(
            f"      EXTERNAL {name}" for name, _ in get_predefined_callbacks() if name[-2:] != "_C"
        ),
        "callback_types": "abstract " + emit_interface_block("", abstract),
        "procedures": "\n".join(
            f"procedure({kind}) :: {name}"
            for name, kind in get_predefined_callbacks()
            if kind in has_interface
        ),
        "mpi_interfaces": "\n".join(
            emit_mpi_interface(forms[0], prefix) for forms, prefix in entries
        ),
        "f08_interfaces": "\n".join(
            text
            for forms, prefix in entries
            if not NOT_IN_F08.fullmatch(forms[0].name)
            for text in emit_f08_interfaces(forms, prefix)
        ),
    }
    for path in sorted(TEMPLATE_DIRECTORY.glob("fortran/*.part")):
        parts[path.stem] = Template(path.read_text()).substitute(parts)
    return {
        relative_path: Template(
            (TEMPLATE_DIRECTORY / f"fortran/{Path(relative_path).name}.in").read_text()
        ).substitute(parts)
        for relative_path in FILES
    }
