"""Generates the call records that entry points store; see src/diagnostics/call_tracking.h."""

from functools import cache

from spec import Function, Parameter, read_chapters

SCOPES = ("comm", "win", "file")
ROLES = {"source": "from", "destination": "to", "root": "root", "rank": "target"}


@cache
def read_all_functions() -> list[Function]:
    return [function for chapter in read_chapters() for function in chapter.functions]


@cache
def get_function_ids() -> dict[str, int]:
    return {function.name: number for number, function in enumerate(read_all_functions(), 1)}


def get_function_id(function: Function) -> int:
    return get_function_ids()[function.name.removesuffix("_c")]


def get_scalar_inputs(function: Function, *kinds: str) -> list[Parameter]:
    """Returns the scalar inputs of these kinds; none if the function has a request parameter."""
    if any(p.kind == "request" for p in function.parameters):
        return []
    plain = [p for p in function.parameters if not p.is_output and p.length is None]
    return [p for p in plain if p.kind in kinds]


def get_recorded_arguments(function: Function) -> list[Parameter]:
    """Returns the single rank that the call may block on, followed by its tag, if any."""
    ranks = get_scalar_inputs(function, *ROLES)
    is_window_call = function.name.startswith("Win_")
    if len(ranks) != 1 or (ranks[0].kind == "rank" and not is_window_call):
        return []
    return ranks + get_scalar_inputs(function, "tag", "any_tag")


def emit_record_statements(function: Function) -> list[str]:
    scopes = get_scalar_inputs(function, *SCOPES)
    scope = f"(uint32_t)(uintptr_t){scopes[0].name}" if scopes else "0"
    fields = {"call": f"{get_function_id(function)}, {scope}"}
    if names := [p.name for p in get_recorded_arguments(function)]:
        fields["arguments"] = f"{names[0]}, {[*names, 0][1]}"
    return [
        f"store_relaxed(&call_record->{field}, call_record_pack({values}));"
        for field, values in fields.items()
    ]


def emit_function_table() -> str:
    rows = ["{0}"]
    for function in read_all_functions():
        recorded = get_recorded_arguments(function)
        role = f'"{ROLES[recorded[0].kind]}"' if recorded else "NULL"
        scopes = [p.kind.upper() for p in get_scalar_inputs(function, *SCOPES)] or ["COMM"]
        rows.append(
            f'{{"{function.public_name}", {role}, {int(len(recorded) > 1)}, CALL_ON_{scopes[0]}}}'
        )
    return "".join(f"{row},\n" for row in rows)
