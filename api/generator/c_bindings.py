"""Generates the C entry points. src/bindings/c/argument_checks.h has the checks that they call."""

import re
from dataclasses import replace
from string import Template

from call_records import emit_record_statements, get_function_id
from signature import (
    ATTRIBUTES,
    CALLBACK_ABI_PARAMETER,
    HANDLES,
    OPAQUE,
    SCOPES,
    WIDENED,
    format_declaration,
    format_private_signature,
    format_signature,
    get_value_type,
    is_callback,
    takes_callback_abi,
)
from spec import Chapter, Function, Parameter

NEGATIVE_ERRORS = {
    "count": "MPI_ERR_COUNT",
    "number": "MPI_ERR_COUNT",
    "size": "MPI_ERR_ARG",
    "length": "MPI_ERR_ARG",
}


def format_null_handle(parameter: Parameter) -> str:
    return f"MPI_{parameter.kind.upper()}_NULL"


class Body:
    """The statements before and after a binding. A parameter NAME that needs conversion is declared
    as NAME_arg, and the binding sees a variable NAME."""

    def __init__(self, function: Function, argument_error_code: str | None) -> None:
        self.function = function
        self.argument_error_code = argument_error_code
        self.by_name = {p.name: p for p in function.parameters}
        self.before: list[str] = []
        self.after: list[str] = []
        self.converted: set[str] = set()

        scope = function.scope or self.get_default_scope()
        words = re.findall(r"(?<![>.\w])\w+", scope or "")
        for parameter in function.parameters:
            if parameter.name in words:
                self.add(parameter)
        if scope:
            self.before.append(f"*errhandler_owner = {scope};")
        for parameter in sorted(function.parameters, key=self.get_check_order):
            if parameter.name not in words:
                self.add(parameter)

    def get_default_scope(self) -> str | None:
        inputs = [p for p in self.function.parameters if not p.qualifiers & {"out", "raw"}]
        scopes = [p.name for p in inputs if p.kind in SCOPES]
        scopes += [f"{p.name}->session" for p in inputs if p.kind == "group"]
        return f"(struct errhandler_owner *){scopes[0]}" if scopes else None

    @staticmethod
    def get_check_order(p: Parameter) -> tuple[bool, bool, bool]:
        """Orders parameters after those that their lengths and conditions may use."""
        return p.kind == "buffer", p.length is not None, p.condition is not None

    def check(self, p: Parameter, name: str, *arguments: str) -> None:
        call = f'arg_{name}("{p.name}", {", ".join(arguments)})'
        line = (
            f"if ({call}) return {self.argument_error_code};"
            if self.argument_error_code
            else f"TRY({call});"
        )
        if (on_check_error := self.function.on_check_error) and p.name not in re.findall(
            r"\w+", on_check_error
        ):
            line = f"{{ int check_error = {call}; if (check_error) return {on_check_error}; }}"
        self.before.append(f"if ({p.condition}) {line}" if p.condition else line)

    def convert(self, p: Parameter, variable: str) -> str:
        """Declares the converted variable, and returns the name of the caller's argument."""
        self.converted.add(p.name)
        self.before.append(f"{variable};")
        return f"{p.name}_arg"

    def require(self, p: Parameter, address: str) -> None:
        if "optional" not in p.qualifiers:
            self.check(p, "check_pointer", address)

    def add(self, p: Parameter) -> None:
        if p.kind == "buffer":
            self.add_buffer(p)
        elif p.kind in ATTRIBUTES:
            self.add_attribute(p)
        elif p.kind in {"string", "F08_status"}:
            self.require(p, p.name)
        elif p.kind == "status":
            if "out" not in p.qualifiers:
                self.require(p, p.name)
        elif p.length is not None:
            self.add_array(p)
        elif p.kind in HANDLES and "raw" not in p.qualifiers:
            self.add_handle(p)
        elif p.is_output:
            self.add_output(p)
        elif "raw" not in p.qualifiers and p.kind not in OPAQUE:
            self.add_input(p)

    def add_attribute(self, p: Parameter) -> None:
        arguments = f"callback_abi->attribute_form, {p.name}_arg"
        if p.is_output:
            self.require(p, self.convert(p, f"struct attribute_reader {p.name} = {{{arguments}}}"))
        else:
            self.convert(p, f"struct attribute_value {p.name} = attribute_from_form({arguments})")

    def add_input(self, p: Parameter) -> None:
        if is_callback(p):
            members = f"(callback_function *){p.name}_arg, callback_abi"
            argument = self.convert(p, f"struct callback {p.name} = {{{members}}}")
            self.require(p, f"(const void *){argument}")
        elif p.kind in WIDENED:
            value = f"({p.condition}) ? {p.name}_arg : 0" if p.condition else f"{p.name}_arg"
            self.convert(p, f"int64_t {p.name} = {value}")
        if p.kind in NEGATIVE_ERRORS:
            self.check(p, "check_not_negative", p.name, NEGATIVE_ERRORS[p.kind])
        elif p.kind in {"destination", "source", "root"}:
            self.check(p, f"check_{p.kind}", p.name, "comm")
        elif p.kind in {"tag", "any_tag"}:
            self.check(p, f"check_{p.kind}", p.name)

    def is_narrow(self, p: Parameter) -> bool:
        return p.kind in WIDENED and get_value_type(p, self.function.large) == "int"

    def add_output(self, p: Parameter) -> None:
        if not self.is_narrow(p):
            self.require(p, p.name)
            return
        argument = self.convert(p, f"int64_t *{p.name} = &(int64_t){{0}}")
        self.require(p, argument)
        if "inout" in p.qualifiers:
            self.before.append(f"*{p.name} = *{argument};")
        if "exact" in p.qualifiers:
            self.after.append(f'TRY(arg_check_fits_int("{p.name}", *{p.name}));')
        self.after.append(f"*{argument} = *{p.name} > INT_MAX ? MPI_UNDEFINED : (int)*{p.name};")

    def get_count_parameter(self, datatype: Parameter) -> Parameter | None:
        """Returns the count of the buffer that has this datatype."""
        counts = [
            b.buffer_parameters[0]
            for b in self.function.parameters
            if datatype.name in b.buffer_parameters
        ]
        return self.by_name.get(counts[0]) if counts else None

    def add_handle(self, p: Parameter) -> None:
        struct = f"struct {p.kind} *"
        if "out" in p.qualifiers:
            argument = self.convert(p, f"{struct}*{p.name} = &({struct}){{NULL}}")
            self.require(p, argument)
            publish = "request_publish" if p.kind == "request" else "object_publish"
            self.before.append(f"if ({argument}) *{argument} = {format_null_handle(p)};")
            self.after.append(f"if ({argument} && *{p.name}) *{argument} = {publish}(*{p.name});")
            if "optional" in p.qualifiers:
                self.before.append(f"else {p.name} = NULL;")
            return
        handle = self.convert(p, f"{struct}{p.name} = NULL")
        if p.is_output:
            self.check(p, "check_pointer", handle)
            handle = f"*{handle}"
        tests = [f"({p.condition})"] if p.condition else []
        tests += [f"{handle} != {format_null_handle(p)}"] if "optional" in p.qualifiers else []
        present = replace(p, condition=" && ".join(tests))
        find = f"{p.name} = object_find(&{p.kind}_pool, {handle})"
        count = self.get_count_parameter(p)
        if count and count.length is None:
            find = f"{p.name} = arg_get_buffer_type({handle}, {count.name}_arg)"
        self.check(present, "check_handle", find, f"OBJECT_{p.kind.upper()}", handle)
        if "committed" in p.qualifiers:
            self.check(present, "check_committed", p.name)
        if "freed" in p.qualifiers:
            self.after.append(f"{handle} = {format_null_handle(p)};")

    def add_array(self, p: Parameter) -> None:
        if not p.length:
            return
        argument, scratch = p.name, f"&{p.name}_scratch"
        holds_objects = p.kind in HANDLES and "raw" not in p.qualifiers
        if holds_objects or self.is_narrow(p):
            element = f"struct {p.kind} *" if holds_objects else "const int64_t "
            self.before.append(f"ARG_SCRATCH({p.name}_scratch);")
            argument = self.convert(p, f"{element}*{p.name} = NULL")
        if "optional" not in p.qualifiers:
            self.check(p, "check_array", argument, p.length)
        if self.is_narrow(p):
            self.check(p, "widen_array", argument, p.length, scratch, f"&{p.name}")
        elif holds_objects:
            self.add_objects(p, argument, p.length, scratch)
        if p.kind in NEGATIVE_ERRORS and p.kind in WIDENED and not p.is_output:
            self.check(p, "check_none_negative", p.name, p.length, NEGATIVE_ERRORS[p.kind])

    def add_objects(self, p: Parameter, argument: str, length: str, scratch: str) -> None:
        objects = f"(void ***)&{p.name}"
        if p.is_output:
            self.check(p, "allocate_objects", length, scratch, objects)
            self.after.append(f"arg_publish_all({p.name}, {length}, {argument});")
        elif counts := self.get_count_parameter(p):
            self.check(p, "find_block_types", argument, counts.name, length, scratch, f"&{p.name}")
        else:
            nullable = format_null_handle(p) if "optional" in p.qualifiers else "NULL"
            pool = f"&{p.kind}_pool"
            self.check(p, "find_objects", argument, length, pool, nullable, scratch, objects)

    def add_buffer(self, p: Parameter) -> None:
        if not p.buffer_parameters:
            return
        count, datatype = p.buffer_parameters[0], p.buffer_parameters[-1]
        blocks = self.by_name[count].length if count in self.by_name else None
        if p.block_count:
            self.check(p, "check_equal_blocks", p.name, count, p.block_count, datatype)
        elif not blocks:
            self.check(p, "check_buffer", p.name, count, datatype)
        else:
            displacements = p.buffer_parameters[1] if len(p.buffer_parameters) == 3 else "NULL"
            types = (datatype, "1") if self.by_name[datatype].length else (f"&{datatype}", "0")
            self.check(p, "check_blocks", p.name, count, displacements, blocks, *types)


def emit_public_names(function: Function) -> str:
    """Defines MPI_X and PMPI_X, given tutti_X."""
    name = function.name
    if function.is_extension:
        return ""
    if not takes_callback_abi(function):
        return f"DEFINE_PMPI_ALIAS({name});\nDEFINE_MPI_ALIAS(MPI_{name});\n"
    arguments = [p.name for p in function.parameters]
    arguments.append("&callback_abi_c_large" if function.large else "&callback_abi_c")
    return f"""EXPORTED {format_signature(function, "PMPI_")}
{{
    return tutti_{name}({", ".join(arguments)});
}}
DEFINE_MPI_ALIAS(MPI_{name});
"""


def emit_entry_point(function: Function, chapter: Chapter) -> str:
    name = function.name
    call = f'"{function.public_name}"'
    substitutions = {"large": str(function.large).lower(), "call": call}
    binding = Template(function.binding).substitute(substitutions)
    head = f"EXPORTED {format_private_signature(function)}"
    if function.result:
        return f"{head} {{ return {binding}; }}\n{emit_public_names(function)}"

    body = Body(function, chapter.argument_error_code)
    parameters = [p for p in function.parameters if p.kind != "..."]
    declarations = ["struct errhandler_owner **errhandler_owner"] + [
        format_declaration(p, function.large, p.name + "_arg" * (p.name in body.converted))
        for p in parameters
    ]
    arguments = ["&errhandler_owner"] + [p.name for p in parameters]
    if takes_callback_abi(function):
        declarations.append(CALLBACK_ABI_PARAMETER)
        arguments.append("callback_abi")
    lines = [emit_placeholder(p) for p in function.absent]
    lines += [*body.before, f"TRY({binding});", *body.after, "return MPI_SUCCESS;"]
    scope = (
        f"errhandler_owner ? errhandler_owner : {chapter.fallback}"
        if chapter.fallback
        else "errhandler_owner"
    )
    on_error = (
        "error_code" if chapter.argument_error_code else f"error_raise({scope}, error_code, {call})"
    )
    statements = "".join(f"    {line}\n" for line in lines)
    record_statements = "".join(f"    {line}\n" for line in emit_record_statements(function))
    argument = ", ".join(arguments[1:])
    tracked_parameters = [format_declaration(p, function.large, p.name) for p in parameters]
    tracked_parameters += [CALLBACK_ABI_PARAMETER] * takes_callback_abi(function)
    return f"""ALWAYS_INLINE int run_{name}({", ".join(declarations)})
{{
{statements}}}

{head};
static NOINLINE int tracked_{name}({", ".join(tracked_parameters) or "void"})
{{
    call_tracking_enter({get_function_id(function)});
    return call_tracking_leave(tutti_{name}({argument}));
}}

{head}
{{
    struct last_call_record *call_record = current_call_record;
    if (unlikely(!call_record))
        return tracked_{name}({argument});
{record_statements}    struct errhandler_owner *errhandler_owner = NULL;
    int error_code = run_{name}({", ".join(arguments)});
    return likely(!error_code) ? MPI_SUCCESS : {on_error};
}}
{emit_public_names(function)}"""


def emit_placeholder(p: Parameter) -> str:
    """Declares a zero variable for a parameter that only the entry's other forms have."""
    value = f"struct {p.kind} *" if p.kind in HANDLES else "int64_t "
    value = "MPI_Status " if p.kind == "status" else value
    return f"{value}{'*' * p.is_output}{p.name} = 0;"
