"""Generates the C functions that Fortran calls, for any ABI. The conversions that they use are in
src/bindings/fortran/library/arguments.h."""

from collections.abc import Iterator
from dataclasses import dataclass

from fortran_types import (
    NO_COMMAND_LINE,
    NOT_IN_F08,
    STRING_KINDS,
    get_fortran_forms,
    get_integer_type,
    has_buffer,
    has_ierror,
    retains_buffer,
)
from signature import HANDLES, SCOPES, is_callback, takes_callback_abi
from spec import Function, Parameter

LENGTHS = {
    "comm->remote_size": "get_comm_properties(comm).remote_size",
    "coll_get_neighbor_source_count(comm)": "get_comm_properties(comm).sources",
    "coll_get_neighbor_destination_count(comm)": "get_comm_properties(comm).destinations",
}
AT_ROOT = "*root == get_comm_properties(comm).rank"
SENTINELS = {"status": "convert_status", "weights": "convert_weights"}


@dataclass
class Dialect:
    """The linker names of an ABI's mpi_f08: {name} is in lower case, {ts} is `ts` if buffers are
    passed by descriptor, and `large` is None if there are no large-count forms."""

    plain: str = "{name}_f08{ts}_"
    large: str | None = "{name}_c_f08{ts}_"
    profiling_prefix: str = "pmpi_"
    has_f08: bool = True
    has_descriptors: bool = True
    has_bind_c: bool = False  # true for the native module, which has BIND(C) interfaces


class Call:
    """A call of the ABI's C function, and the statements around it. The converted value of a
    parameter NAME is in NAME_c."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.names = {p.name for p in function.parameters}
        self.before: list[str] = []
        self.after: list[str] = []
        self.arguments = [self.convert(p) for p in function.parameters]
        if function.name in NO_COMMAND_LINE:
            self.arguments = ["0", "NULL", *self.arguments]
        if function.name.startswith("Abi_get_fortran"):
            self.before.append("register_compiler_types();")
        if function.name in {"Init", "Init_thread", "Session_init"}:
            self.after.append("if (!error_code) tutti_disable_mismatched_datatypes();")
        if takes_callback_abi(function):
            is_old = any(p.kind.startswith("old_") for p in function.parameters)
            self.arguments.append(
                f"&callback_abi_fortran{'_old' * is_old}{'_large' * function.large}"
            )
        self.text = f"ABI_CALL({function.name})({', '.join(self.arguments)})"
        if any("&scratch" in line for line in [*self.before, self.text]):
            self.before.insert(0, "FORTRAN_SCRATCH(scratch);")

    def convert(self, p: Parameter) -> str:
        if p.kind in HANDLES:
            return self.convert_handle(p) if p.length is None else self.convert_handle_array(p)
        if p.kind in STRING_KINDS:
            return self.copy_string_to_fortran(p) if p.is_output else self.convert_string_input(p)
        if p.kind == "buffer":
            is_attached = p.name == "buffer" and not p.buffer_parameters
            return f"convert_{'attached_' * is_attached}buffer({p.name})"
        if p.kind in SENTINELS:
            return f"{SENTINELS[p.kind]}({p.name})"
        if p.kind.removeprefix("old_") in {"attribute", "state"}:
            return self.convert_attribute(p)
        if p.name == "array_of_errcodes":
            return f"convert_errcodes({p.name})"
        if p.kind == "Datarep_conversion_function":
            return f"convert_datarep_function({p.name})"
        if p.name == "buffer_addr":
            self.after.append(f"if (!error_code) convert_detached_buffer({p.name});")
        elif p.kind == "index":
            count = "1" if p.length is None else "*outcount"
            self.before.append(f"*{'outcount' if p.length else p.name} = ABI_VALUE(UNDEFINED);")
            self.after.append(f"convert_to_one_based({p.name}, {count});")
        elif any(o.length == f"*{p.name}" and o.kind == "string" for o in self.function.parameters):
            return f"&{p.name}_c"
        is_address = p.is_output or p.length is not None or is_callback(p)
        return f"(void *){p.name}" if is_address or p.kind == "F08_status" else f"*{p.name}"

    def convert_handle(self, p: Parameter) -> str:
        kind = p.kind.title()
        argument = f"HANDLE_TO_C({kind}, *{p.name})"
        if not p.is_output:
            return argument
        first = f"ABI_VALUE({kind.upper()}_NULL)" if "out" in p.qualifiers else argument
        self.before.append(f"ABI_TYPE({kind}) {p.name}_c = {first};")
        self.after.append(f"*{p.name} = HANDLE_FROM_C({kind}, {p.name}_c);")
        return f"&{p.name}_c"

    def format_length(self, p: Parameter) -> str:
        """Returns the array length, which is 0 if the call ignores the array."""
        length = f"*{p.length}" if p.length in self.names else LENGTHS[p.length or ""]
        if "root" in self.names:
            return f"{AT_ROOT} ? {length} : 0"
        return f"IS_SENTINEL(in_place, sendbuf) ? 0 : {length}" if p.name == "sendtypes" else length

    def convert_handle_array(self, p: Parameter) -> str:
        kind, array = p.kind.title(), f"{p.name}_c"
        each = f"for (int64_t i = 0; i < {p.name}_count; i++)"
        argument = f"HANDLE_TO_C({kind}, {p.name}[i])"
        first = f"ABI_VALUE({kind.upper()}_NULL)" if "out" in p.qualifiers else argument
        self.before += [
            f"int64_t {p.name}_count = {self.format_length(p)};",
            f"ABI_TYPE({kind}) *{array} = "
            f"fortran_scratch_allocate(&scratch, {p.name}_count, sizeof *{array});",
            f"{each} {array}[i] = {first};",
        ]
        if p.is_output:
            self.after.append(f"{each} {p.name}[i] = HANDLE_FROM_C({kind}, {array}[i]);")
        return array

    def convert_string_input(self, p: Parameter) -> str:
        argument = f"&scratch, {p.name}, {p.name}_length"
        if p.kind == "string":
            keeps_blanks = self.function.name.endswith(("_set_name", "_error_string"))
            return f"convert_{'name' if keeps_blanks else 'string'}({argument})"
        if "count" not in self.names:
            return f"{AT_ROOT} ? convert_argv({argument}) : NULL"
        helper = "strings" if p.kind == "strings" else "argvs"
        return f"{AT_ROOT} ? convert_{helper}({argument}, *count) : NULL"

    def format_found_condition(self) -> str:
        return "!error_code && *flag" if "flag" in self.names else "!error_code"

    def copy_string_to_fortran(self, p: Parameter) -> str:
        self.before.append(f"char {p.name}_c[MAX_STRING_LENGTH + 1];")
        copy = f"copy_string_to_fortran({p.name}, {p.name}_length, {p.name}_c);"
        if p.length and p.length.startswith("*"):  # In C the size includes the terminator.
            size = p.length[1:]
            self.before.append(
                f"int {size}_c = (int)min64(*{size}, MAX_STRING_LENGTH) + (*{size} > 0);"
            )
            copy = f"{{ if (*{size} > 0) {copy} *{size} = {size}_c - 1; }}"
        self.after.append(f"if ({self.format_found_condition()}) {copy}")
        return f"{p.name}_c"

    def convert_attribute(self, p: Parameter) -> str:
        if "request" in self.names:  # Generalized request callbacks get the variable itself.
            return p.name
        if not p.is_output:
            return f"(void *)(intptr_t)*{p.name}"
        self.before.append(f"void *{p.name}_c;")
        self.after.append(f"if ({self.format_found_condition()}) *{p.name} = (intptr_t){p.name}_c;")
        return f"&{p.name}_c"


def get_parameter_types(function: Function) -> dict[str, str]:
    types = {
        p.name: f"{get_integer_type(p, function.large) or 'void'} *" for p in function.parameters
    }
    types |= {"ierror": "int *"} if has_ierror(function) else {}
    return types | {
        f"{p.name}_length": "size_t " for p in function.parameters if p.kind in STRING_KINDS
    }


def emit_function(
    result: str, name: str, types: dict[str, str], lines: list[str], linkage: str = "static"
) -> str:
    declarations = ", ".join(c_type + name for name, c_type in types.items()) or "void"
    return "\n    ".join([f"{linkage} {result} {name}({declarations})\n{{", *lines]) + "\n}"


def emit_address_binding(function: Function) -> str:
    call = Call(function)
    if has_ierror(function):
        lines = [*call.before, f"int error_code = {call.text};", *call.after]
        lines.append("set_ierror(ierror, error_code);")
    else:
        lines = [f"{'return ' * bool(function.result)}{call.text};"]
    return emit_function(
        function.result or "void", function.name, get_parameter_types(function), lines
    )


def convert_section(function: Function, p: Parameter, setup: list[str]) -> str:
    """Returns the buffer address. A derived datatype replaces the section if that affects no other
    argument; otherwise the section is copied."""
    names = {other.name for other in function.parameters}
    is_collective = "comm" in names and not names & {"source", "dest", "position"}
    if p.buffer_parameters[:1] == ["1"] or (not p.buffer_parameters and "async" in p.qualifiers):
        must_be_contiguous = not p.buffer_parameters and "inout" in p.qualifiers
        base = f"((struct gfortran_descriptor *){p.name})->base"
        return f"tutti_section_whole(&sections, {p.name})" if must_be_contiguous else base
    if not p.buffer_parameters or is_collective or ("op" in names and "win" not in names):
        return f"tutti_section_copy(&sections, {p.name}, {int(p.is_output)})"
    count, datatype = p.buffer_parameters
    blocks = "*(int *)partitions" if "partitions" in names else "1"
    setup.append(
        f"replace_datatype(&sections, {p.name}, {blocks}, &{count}, {int(function.large)}, "
        f"&{datatype}, &(struct replacement){{0}});"
    )
    return f"((struct gfortran_descriptor *){p.name})->base"


def get_untyped_parameters(function: Function) -> dict[str, str]:
    types = get_parameter_types(function)
    return {name: "void *" if c_type.endswith("*") else c_type for name, c_type in types.items()}


def emit_bind_c_binding(function: Function, linked: str) -> str:
    """Emits BIND(C) entry points that call the symbol which a profiler may have overridden."""
    types = get_untyped_parameters(function)
    buffers = [p.name for p in function.parameters if p.kind == "buffer"]
    arguments = [f"convert_c_descriptor({n}, &{n}_storage)" if n in buffers else n for n in types]
    lines = [f"union descriptor_storage {name}_storage;" for name in buffers]
    return "\n".join(
        emit_function(
            "void", f"tutti_{prefix}{function.name}_f08ts", types, [*lines, call], "EXPORTED"
        )
        for prefix in ("MPI_", "PMPI_")
        for call in [f"{prefix.lower()}{linked}({', '.join(arguments)});"]
    )


def emit_descriptor_binding(function: Function, checks_kinds: bool) -> str:
    """Emits a fast path for contiguous arrays and an out-of-line slow path for sections.
    `checks_kinds` rejects a buffer whose reals are wider than its datatype."""
    name, types = function.name, get_untyped_parameters(function)
    buffers = [p for p in function.parameters if p.kind == "buffer"]

    def call(form: str) -> str:
        arguments = [form.format(n) if n in {p.name for p in buffers} else n for n in types]
        return f"{name}({', '.join(arguments)});"

    datatypes = {p.name for p in function.parameters if p.kind == "datatype" and p.length is None}
    checked = [
        f"{p.name}, {p.buffer_parameters[1]}"
        for p in buffers
        if checks_kinds and datatypes.intersection(p.buffer_parameters[1:2])
    ]
    lines = ["struct sections sections = {0};"]
    lines += [f"check_real_size(&sections, {arguments});" for arguments in checked]
    for p in buffers:
        address = convert_section(function, p, lines)
        lines.append(f"void *{p.name}_address = {address};")
    scopes = [p for p in function.parameters if p.kind in SCOPES and not p.is_output]
    scope = "NULL, OBJECT_COMM"
    for p in scopes[:1]:
        scope = f"HANDLE_TO_CORE({p.kind.title()}, *(int *){p.name}), OBJECT_{p.kind.upper()}"
    request = "MPI_REQUEST_NULL"
    if "request" in types:
        request = f"sections.error ? {request} : HANDLE_TO_CORE(Request, *(int *)request)"
    lines += [
        f"if (!sections.error) {call('{}_address')}",
        f'int error = tutti_sections_end(&sections, {request}, {scope}, "MPI_{name}");',
        "if (error) set_ierror(ierror, error_from_core(error));",
    ]
    contiguous = " && ".join(f"descriptor_is_contiguous({p.name})" for p in buffers)
    contiguous += "".join(f" && !has_wider_reals({arguments})" for arguments in checked)
    choice = [
        f"if (likely({contiguous})) {call('((struct gfortran_descriptor *){})->base')}",
        f"else {name}_sections({', '.join(types)});",
    ]
    slow = emit_function("COLD void", f"{name}_sections", types, lines)
    return f"{slow}\n{emit_function('void', f'{name}_descriptors', types, choice)}"


def emit_export(form: Function, suffix: str, name: str, profiling_prefix: str = "pmpi_") -> str:
    """Emits the linker names of the C function of `form` with `suffix`."""
    x = "x" * form.is_extension
    return f"FORTRAN_NAMES({form.name}{suffix}, mpi{x}_{name}, {profiling_prefix[:-1]}{x}_{name});"


def emit_legacy_exports(function: Function) -> Iterator[str]:
    """Emits the symbols of mpif.h and the mpi module, which do not return `buffer_addr`."""
    name, types = function.name, get_parameter_types(function)
    if "buffer_addr" in types:
        arguments = ", ".join("&(void *){NULL}" if n == "buffer_addr" else n for n in types)
        yield emit_function("void", f"{name}_old", types, [f"{name}({arguments});"])
    yield emit_export(function, "_old" * ("buffer_addr" in types), f"{name.lower()}_")
    if "baseptr" in types:
        yield emit_export(function, "", f"{name.lower()}_cptr_")


def emit_f08_exports(form: Function, dialect: Dialect) -> Iterator[str]:
    has_descriptors = dialect.has_descriptors and has_buffer(form)
    if has_descriptors:
        yield emit_descriptor_binding(form, checks_kinds=dialect.has_bind_c)
    pattern = (dialect.large if form.large else dialect.plain) or ""
    name = form.name.lower().removesuffix("_c" * form.large)
    linked = pattern.format(name=name, ts="ts" * has_descriptors)
    yield emit_export(form, "_descriptors" * has_descriptors, linked, dialect.profiling_prefix)
    if dialect.has_bind_c and retains_buffer(form):
        yield emit_bind_c_binding(form, linked)


def emit_fortran_bindings(functions: list[Function], dialect: Dialect) -> str:
    """The C source of the entry points of all three bindings."""
    pieces = [
        '/* Generated from the API table. */\n#include "bindings/fortran/library/arguments.h"'
    ]
    for forms in get_fortran_forms(functions):
        for form in forms if dialect.large else forms[:1]:
            pieces.append(emit_address_binding(form))
            pieces += [] if form.large else emit_legacy_exports(form)
            if dialect.has_f08 and not NOT_IN_F08.fullmatch(form.name):
                pieces += emit_f08_exports(form, dialect)
    return "\n\n".join(pieces) + "\n"
