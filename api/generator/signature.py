"""Maps parameter kinds to C types, and formats function signatures."""

from collections.abc import Iterator
from dataclasses import replace

from spec import Chapter, Function, Parameter, read_constants

SCOPES = {"comm", "file", "session", "win"}
HANDLES = SCOPES | {"datatype", "errhandler", "group", "info", "message", "op", "request"}

# The kinds whose type differs in the _c form.
WIDENED = {
    "count": ("int", "MPI_Count"),
    "size": ("int", "MPI_Count"),
    "stride": ("int", "MPI_Count"),
    "displacement": ("int", "MPI_Aint"),
    "extent": ("MPI_Aint", "MPI_Count"),
    "User_function": ("MPI_User_function *", "MPI_User_function_c *"),
    "Datarep_conversion_function": (
        "MPI_Datarep_conversion_function *",
        "MPI_Datarep_conversion_function_c *",
    ),
}

# The kinds that are passed by address whatever their direction, with what they point to. Were
# weights or statuses declared as arrays, GCC would warn about their sentinels.
POINTEE_TYPES = {"buffer": "void", "string": "char", "status": "MPI_Status", "weights": "int"}
POINTEE_TYPES |= {"F08_status": "MPI_F08_status"}
ATTRIBUTES = {"attribute", "old_attribute"}
OPAQUE = ATTRIBUTES | {"pointer", "state", "old_state"}

CALLBACK_ABI_PARAMETER = "const struct callback_abi *callback_abi"

INTEGERS = {"int", "logical", "index", "color", "range", "number", "length"}
INTEGERS |= {"destination", "source", "root", "any_tag"}
INTEGERS |= {group.name for group in read_constants() if group.c_type == "int"}

TYPES = dict.fromkeys(INTEGERS, "int")
TYPES |= {kind: f"MPI_{kind.title()}" for kind in HANDLES}
TYPES |= {"aint": "MPI_Aint", "offset": "MPI_Offset", "wide": "MPI_Count"}
TYPES |= {"strings": "char **", "string_lists": "char ***"}


def is_callback(parameter: Parameter) -> bool:
    return parameter.kind.endswith("_function")


def get_value_type(parameter: Parameter, large: bool) -> str:
    kind = parameter.kind
    if kind in WIDENED:
        return WIDENED[kind][large]
    if kind[0].isupper():
        return f"MPI_{kind} *" if is_callback(parameter) else f"MPI_{kind}"
    if kind not in TYPES:
        raise SystemExit(f"the parameter '{parameter.name}' has the unknown kind '{kind}'")
    return TYPES[kind]


def format_declaration(parameter: Parameter, large: bool, name: str) -> str:
    const = "" if parameter.is_output else "const "
    if parameter.kind == "...":
        return "..."
    if parameter.kind in OPAQUE:
        return f"void *{name}"
    if parameter.kind in POINTEE_TYPES:
        return f"{const}{POINTEE_TYPES[parameter.kind]} *{name}"
    if parameter.kind == "range":
        return f"int {name}[][3]"
    value = get_value_type(parameter, large)
    if parameter.length is not None:
        return f"{const}{value} {name}[]"
    return f"{value} {'*' * parameter.is_output}{name}".replace("* ", "*")


def format_signature(function: Function, prefix: str) -> str:
    declarations = [format_declaration(p, function.large, p.name) for p in function.parameters]
    return (
        f"{function.result or 'int'} {prefix}{function.name}({', '.join(declarations) or 'void'})"
    )


def takes_callback_abi(function: Function) -> bool:
    return any(is_callback(p) or p.kind in ATTRIBUTES for p in function.parameters)


def format_private_signature(function: Function) -> str:
    plain = format_signature(function, "tutti_")
    return f"{plain[:-1]}, {CALLBACK_ABI_PARAMETER})" if takes_callback_abi(function) else plain


def get_c_forms(function: Function) -> Iterator[Function]:
    """The function with int counts, and its _c form if it has one."""
    only_large = [p for p in function.parameters if "large" in p.qualifiers]
    parameters = [p for p in function.parameters if p not in only_large]
    yield replace(function, parameters=parameters, absent=function.absent + only_large)
    if any(p.kind in WIDENED for p in function.parameters):
        yield replace(function, name=f"{function.name}_c", large=True)


def get_chapter_forms(chapter: Chapter) -> list[Function]:
    return [form for entry in chapter.functions for form in get_c_forms(entry)]
