"""The functions that Fortran has, and the Fortran types of their parameters."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from signature import HANDLES, get_c_forms, get_value_type, is_callback
from spec import Function, Parameter

ONLY_C = re.compile(r"T_.*|.*_(toint|fromint|c2f|f2c|c2f08|f082c)")
NOT_IN_F08 = re.compile(r"Attr_.*|Keyval_.*")
NO_COMMAND_LINE = {"Init", "Init_thread", "Info_create_env"}
STRING_KINDS = {"string", "strings", "string_lists"}
INTEGER_KINDS = {
    "MPI_Aint": "MPI_ADDRESS_KIND",
    "MPI_Count": "MPI_COUNT_KIND",
    "MPI_Offset": "MPI_OFFSET_KIND",
}


def get_integer_type(p: Parameter, large: bool) -> str | None:
    """The C type of a parameter that is an INTEGER or a LOGICAL in the mpi module."""
    if p.kind in {"attribute", "state"}:
        return "MPI_Aint"
    if p.kind in HANDLES | {"old_attribute", "old_state", "Fint", "weights"}:
        return "int"
    if p.kind in STRING_KINDS | {"buffer", "pointer", "status", "F08_status"} or is_callback(p):
        return None
    return get_value_type(p, large)


def has_ierror(function: Function) -> bool:
    return not function.result and function.name != "Pcontrol"


def has_buffer(function: Function) -> bool:
    return any(p.kind == "buffer" for p in function.parameters)


def retains_buffer(function: Function) -> bool:
    """Whether the call uses the buffer address after it returns. gfortran passes a temporary copy
    of a section such as array%component, except to a BIND(C) procedure."""
    retained = any(p.kind == "request" or "async" in p.qualifiers for p in function.parameters)
    return retained and has_buffer(function) and has_ierror(function)


def get_overload_key(form: Function) -> list[object]:
    """Returns the properties that distinguish the specific procedures of a generic name."""
    return [
        (get_integer_type(p, form.large) == "int", is_callback(p) and form.large)
        for p in form.parameters
    ]


def get_fortran_forms(functions: Iterable[Function]) -> Iterator[list[Function]]:
    """For each function, its form with default integers and any large-count form, which keeps
    its _c. There is none if only kinds of one size, such as those of extents, would differ."""
    for function in functions:
        if ONLY_C.fullmatch(function.name):
            continue
        dropped = {"..."} | ({"argc", "argv"} if function.name in NO_COMMAND_LINE else set())
        parameters = [p for p in function.parameters if p.name not in dropped]
        result = None if function.result == "int" else function.result
        forms = list(get_c_forms(replace(function, parameters=parameters, result=result)))
        yield forms[:1] if get_overload_key(forms[0]) == get_overload_key(forms[-1]) else forms
