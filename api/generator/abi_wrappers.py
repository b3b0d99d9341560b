"""Generates an ABI's wrappers, which convert arguments, call the core and convert results. A
parameter NAME that needs conversion is declared as NAME_arg, and the core gets a variable NAME."""

import re
from string import Template

from abi_description import NATIVE, Abi
from abi_values import POINTERS, TRANSLATED
from signature import (
    ATTRIBUTES,
    CALLBACK_ABI_PARAMETER,
    HANDLES,
    format_declaration,
    get_value_type,
    takes_callback_abi,
)
from spec import Function, Parameter

# Kinds that share another kind's conversion, then overrides for single parameters.
KIND_ALIASES = {"destination": "rank", "source": "rank", "root": "rank", "any_tag": "tag"}
KIND_ALIASES |= {"T_cb_safety": "cb_safety", "T_source_order": "source_order"}
KINDS = {("File_set_view", "disp"): "view_displacement"}
LENGTHS = {("T_event_get_info", "array_of_datatypes"): "num_elements ? *num_elements : 0"}
GET_COMM_PROPERTIES = "struct comm_properties properties = tutti_comm_facts(comm);"
COMM_PROPERTIES = {
    "comm->rank": "rank",
    "comm->remote_size": "remote_size",
    "comm_is_inter(comm)": "is_inter",
}
COMM_PROPERTIES |= {"coll_get_neighbor_source_count(comm)": "sources"}
COMM_PROPERTIES |= {"coll_get_neighbor_destination_count(comm)": "destinations"}


def substitute_abi_types(text: str) -> str:
    kinds = "|".join(kind.title() for kind in HANDLES | {"status"})
    return re.sub(rf"\bMPI_({kinds})\b", lambda match: f"abi_{match[1].lower()}", text)


def format_abi_signature(function: Function, name: str, has_callback_abi: bool = False) -> str:
    declarations = [format_declaration(p, function.large, p.name) for p in function.parameters]
    declarations += [CALLBACK_ABI_PARAMETER] * has_callback_abi
    return substitute_abi_types(
        f"{function.result or 'int'} {name}({', '.join(declarations) or 'void'})"
    )


class Body:
    def __init__(self, abi: Abi, function: Function) -> None:
        self.abi = abi
        self.function = function
        self.before: list[str] = []
        self.after: list[str] = []
        self.converted: set[str] = set()
        # Arrays come last, because their lengths use the other parameters.
        for parameter in sorted(
            function.parameters, key=lambda p: p.length is not None and p.kind != "buffer"
        ):
            self.add(parameter)

    def convert(self, p: Parameter, before: str, after: str = "") -> None:
        self.converted.add(p.name)
        names = {"native": p.name, "argument": f"{p.name}_arg", "value": f"{p.name}_value"}
        self.before.append(Template(before).substitute(names))
        self.after += [Template(after).substitute(names)] if after else []

    def add(self, p: Parameter) -> None:
        kind = KINDS.get((self.function.name, p.name), KIND_ALIASES.get(p.kind, p.kind))
        if kind == "status":
            self.add_status(p)
        elif kind == "string":
            self.add_string(p)
        elif kind in ATTRIBUTES and p.is_output:
            keyval = next(q.name for q in self.function.parameters if q.kind == "keyval")
            call = f"attribute_from_native({keyval}, callback_abi, {p.name})"
            self.after.append(f"if (!call_result && *flag) {call};")
        elif kind in ("buffer", "weights"):
            self.convert(p, f"void *$native = {kind}_to_native(({POINTERS[kind]})$argument);")
        elif kind in HANDLES | TRANSLATED and p.length is None:
            self.add_scalar(p, kind)
        elif kind in HANDLES | TRANSLATED and kind != "error":
            self.add_array(p, kind)

    def add_scalar(self, p: Parameter, kind: str) -> None:
        c_type = get_value_type(p, self.function.large)
        if not p.is_output:
            self.convert(p, f"{c_type} $native = {kind}_to_native($argument);")
            return
        # Only what the core changed is written back: the rest may be read-only, or freed.
        start = f"({c_type})UNSET_VALUE"
        if "out" not in p.qualifiers:
            start = f"$argument ? {kind}_to_native(*$argument) : {start}"
        self.convert(
            p,
            f"{c_type} ${{value}}_before = {start}, $value = ${{value}}_before, "
            "*$native = $argument ? &$value : NULL;",
            f"if ($value != ${{value}}_before) *$argument = {kind}_from_native($value);",
        )

    def format_length(self, p: Parameter) -> str:
        """Returns the array length, with communicator fields read from struct comm_properties."""
        length = LENGTHS.get((self.function.name, p.name), p.length or "0")
        length = f"({p.condition}) ? {length} : 0" if p.condition else length
        for native, member in COMM_PROPERTIES.items():
            length = length.replace(native, f"properties.{member}")
        if "properties." in length and GET_COMM_PROPERTIES not in self.before:
            self.before.append(GET_COMM_PROPERTIES)
        return length

    def add_elements(
        self, p: Parameter, c_type: str, is_requested: str, fill: str, store: str
    ) -> None:
        """Converts through a scratch array; `fill` and `store` are statements about element i."""
        each = "for (int64_t i = 0; i < ${value}_count; i++)"
        self.convert(
            p,
            f"int64_t ${{value}}_count = {is_requested} ? ({self.format_length(p)}) : 0;\n"
            f"    SCRATCH({c_type}, $native, {is_requested}, ${{value}}_count, "
            f'"MPI_{self.function.name}");\n'
            f"    {each} {fill};",
            f"{each} {store};" if p.is_output else "",
        )

    def add_array(self, p: Parameter, kind: str) -> None:
        c_type = get_value_type(p, self.function.large)
        fill = f"$native[i] = {kind}_to_native($argument[i])"
        store = f"$argument[i] = {kind}_from_native($native[i])"
        if "out" in p.qualifiers:
            fill = f"$native[i] = ({c_type})UNSET_VALUE"
            store = f"if ($native[i] != ({c_type})UNSET_VALUE) {store}"
        self.add_elements(p, c_type, "$argument", fill, store)

    def add_status(self, p: Parameter) -> None:
        is_requested = "status_is_requested($argument)"
        if p.length is not None:
            sets_success = self.function.name in self.abi.get_words("success_in_statuses")
            status = "status_default_to_success(&$native[i])" if sets_success else "(&$native[i])"
            store = f"status_from_native({status}, &$argument[i])"
            self.add_elements(
                p, "MPI_Status", is_requested, "status_mark_unset(&$native[i])", store
            )
        elif p.is_output:
            before = (
                f"MPI_Status $value, *$native = {is_requested} ? status_mark_unset(&$value) : NULL;"
            )
            self.convert(p, before, "if ($native) status_from_native($native, $argument);")
        else:
            filled = "status_to_native($argument, &$value)"
            self.convert(p, f"MPI_Status $value, *$native = {is_requested} ? {filled} : NULL;")
            if any(q.kind == "error" for q in self.function.parameters):
                self.before.append(f"if ({p.name}) status_error_to_native({p.name}_arg, {p.name});")

    def add_string(self, p: Parameter) -> None:
        if not p.is_output or p.length not in NATIVE:
            return
        limit = self.abi.get_value(p.length)
        if limit < NATIVE[p.length][1]:
            has_length = any(q.name == "resultlen" for q in self.function.parameters)
            self.convert(
                p,
                f'char $value[{p.length}] = "", *$native = $argument ? $value : NULL;',
                f"if (!call_result) string_from_native($value, $argument, {limit}, "
                f"{'resultlen' if has_length else 'NULL'});",
            )


def format_private_name(abi: Abi, function: Function) -> str:
    return f"tutti_{abi.name}_{function.name}"


def emit_public_names(abi: Abi, function: Function) -> str:
    name, private = function.name, format_private_name(abi, function)
    if takes_callback_abi(function):
        arguments = [p.name for p in function.parameters]
        arguments.append("&abi_callbacks_large" if function.large else "&abi_callbacks")
        head = format_abi_signature(function, f"public_{name}")
        text = f"static {head} {{ return {private}({', '.join(arguments)}); }}\n"
        private = f"public_{name}"
    else:
        text = ""
    names = [function.public_name] + [
        f"MPIX_{x}" for x, new in abi.get_pairs("renamed").items() if new == name
    ]
    if name in abi.get_words("absent"):
        return f"EXPORT_AS_NULL(MPI_{name});\n"
    return text + "".join(f"EXPORT_WITH_PMPI({public}, {private});\n" for public in names)


def emit_wrapper(abi: Abi, function: Function) -> str:
    body = Body(abi, function)
    declarations = [
        format_declaration(p, function.large, p.name + "_arg" * (p.name in body.converted))
        for p in function.parameters
    ]
    declarations += [CALLBACK_ABI_PARAMETER] * takes_callback_abi(function)
    result = function.result or "int"
    head = f"{result} {format_private_name(abi, function)}({', '.join(declarations) or 'void'})"
    kind = "error" if result == "int" else result.removeprefix("MPI_").lower()
    binding = Template(function.binding).substitute(call=f'"MPI_{function.name}"')
    lines = [*body.before, f"{result} call_result = {binding};", *body.after]
    lines.append(
        f"return {kind}_from_native(call_result);"
        if kind in HANDLES | {"error"}
        else "return call_result;"
    )
    statements = "".join(f"    {line}\n" for line in lines)
    return f"{substitute_abi_types(head)}\n{{\n{statements}}}\n{emit_public_names(abi, function)}"
