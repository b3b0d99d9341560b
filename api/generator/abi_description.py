"""Parses the description of another MPI's ABI. api/spec/abi/README.md gives the grammar."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from string import Template

from signature import HANDLES, get_c_forms, get_chapter_forms, takes_callback_abi
from spec import (
    SPEC_DIRECTORY,
    Chapter,
    Function,
    read_chapters,
    read_constants,
    read_statement,
    read_statements,
)

MEMBER = re.compile(
    r"(?P<name>\w+)(?:=(?P<value>-?\w+))?(?::(?P<symbol>\w+))?(?:>(?P<native_name>\w+))?"
)

# The group and value of each native constant. The core has a few that mpi.h lacks.
NATIVE = {name: (g.name, value) for g in read_constants() for name, value in g.values.items()}
NATIVE |= {"MPI_LB": ("datatype", 0x3FE), "MPI_UB": ("datatype", 0x3FF)}
NATIVE |= {
    "MPIX_ERR_REVOKED": ("error", 100),
    "MPIX_C_FLOAT16": ("datatype", 0x3FD),
    "MPIX_COMM_TYPE_NEIGHBORHOOD": ("split_type", 229),
}


@dataclass
class Constant:
    name: str  # as in the ABI's header
    value: int  # of a handle, its number in Fortran
    group: str
    native: int
    symbol: str | None  # the object whose address is the handle


def add_prefix(name: str, prefix: str = "MPI_") -> str:
    return name if re.match(r"(O|MS)?MPI[XR]?_", name) else prefix + name


def format_native_call(function: Function) -> str:
    arguments = [p.name for p in function.parameters if p.kind != "..."]
    arguments += ["callback_abi"] * takes_callback_abi(function)
    return f"tutti_{function.name}({', '.join(arguments)})"


def read_overrides() -> tuple[dict[str, Function], dict[str, str]]:
    """Returns the entries of calls.api, and the bindings of its `wrap` statements, by name."""
    chapter = Chapter("overrides")
    wraps: dict[str, str] = {}
    macros: dict[str, str] = {}
    for statement in read_statements(SPEC_DIRECTORY / "abi/calls.api"):
        if statement.startswith("wrap "):
            names, _, binding = statement.removeprefix("wrap ").partition(" = ")
            wraps |= dict.fromkeys(names.split(), binding)
        else:
            read_statement(chapter, macros, statement)
    return {function.name: function for function in chapter.functions}, wraps


class Abi:
    def __init__(self, name: str) -> None:
        self.name = name
        lines = (
            line.partition(": ") for line in read_statements(SPEC_DIRECTORY / f"abi/{name}.api")
        )
        self.lists = {key: words.split() for key, _, words in lines}
        self.constants = [*self.parse_constants("handles"), *self.parse_constants("constants")]

    def get_words(self, key: str) -> list[str]:
        return self.lists.get(key, [])

    def get_pairs(self, key: str) -> dict[str, str]:
        """Parses the KEY=VALUE words of `key`. A word with no value maps to itself."""
        return {word.split("=")[0]: word.split("=")[-1] for word in self.get_words(key)}

    def parse_constants(self, key: str) -> Iterator[Constant]:
        value = 0
        for word in self.get_words(key):
            if not (match := MEMBER.fullmatch(word)):
                raise SystemExit(f"abi/{self.name}.api: invalid constant '{word}'")
            value = int(match["value"], 0) if match["value"] else value + 1
            group, native = NATIVE[add_prefix(match["native_name"] or match["name"])]
            prefix = self.get_pairs("object_prefixes").get(group)
            symbol = prefix and prefix + (match["symbol"] or match["name"].lower())
            yield Constant(add_prefix(match["name"]), value, group, native, symbol)

    def get_group(self, name: str) -> list[Constant]:
        return [constant for constant in self.constants if constant.group == name]

    def get_handles(self) -> list[Constant]:
        return [constant for constant in self.constants if constant.group in HANDLES]

    def get_value(self, name: str) -> int:
        return next(constant.value for constant in self.constants if constant.name == name)

    def get_functions(self) -> Iterator[tuple[str, list[Function]]]:
        """Yields the C library's functions by chapter, each bound to a call with native values."""
        overrides, wraps = read_overrides()
        for chapter in read_chapters():
            forms = [form for form in get_chapter_forms(chapter) if form.name not in overrides]
            bindings = [Template(wraps.get(f.name.removesuffix("_c"), "$native")) for f in forms]
            bound = [
                replace(form, binding=binding.substitute(native=format_native_call(form)))
                for form, binding in zip(forms, bindings, strict=True)
            ]
            yield chapter.name, bound
        yield "overrides", [form for entry in overrides.values() for form in get_c_forms(entry)]
