"""Generates an ABI's types, constants and conversions, and the data that its library exports."""

from collections.abc import Iterator
from itertools import count

from abi_description import NATIVE, Abi, add_prefix
from signature import HANDLES

FLAGS = {"access_mode", "assertion"}
POINTERS = {"buffer": "void *", "weights": "int *", "T_pvar_handle": "MPI_T_pvar_handle"}
WIDE = {"view_displacement": "MPI_Offset"}
PLAIN = {"rank", "tag", "thread_level", "order", "distribution", "block_size", "combiner"}
PLAIN |= {"typeclass", "comparison", "topology", "split_type", "keyval", "lock_type", "flavor"}
PLAIN |= {"model", "whence", "verbosity", "object_binding", "variable_scope", "variable_class"}
PLAIN |= {"cb_safety", "source_order"}
TRANSLATED = FLAGS | PLAIN | POINTERS.keys() | WIDE.keys() | {"error"}


def make_value_maps(abi: Abi, group: str) -> tuple[dict[int, int], dict[int, int]]:
    """Returns the maps to and from native values. A value that is valid on only one side is swapped
    with one that is unused there, so that an invalid argument stays invalid."""
    members = [c for c in abi.get_group(group) if c.name != "MPI_ERR_LASTCODE"]
    from_native = {c.native: c.value for c in reversed(members)}
    if group == "block_size":  # the native default is a valid size, which the core takes negated
        from_native |= {-native: native for native in from_native}
    to_native = {value: native for native, value in from_native.items()}
    unused_values = sorted(to_native.keys() - from_native.keys())
    to_native |= dict(
        zip(sorted(from_native.keys() - to_native.keys()), unused_values, strict=True)
    )
    from_native = {native: value for value, native in to_native.items()}
    to_native |= {c.value: c.native for c in members}
    if group == "keyval":
        offset = int(abi.get_pairs("layout")["FORTRAN_KEYVAL_OFFSET"])
        to_native |= {c.value + offset: c.native for c in members if c.native}
    for missing, replacement in abi.get_pairs("error_substitutes").items():
        if NATIVE[add_prefix(missing)][0] == group:
            from_native[NATIVE[add_prefix(missing)][1]] = abi.get_value(add_prefix(replacement))
    return to_native, from_native


def emit_translator(name: str, c_type: str, changes: dict[int, int], flags: bool) -> str:
    changes = {old: new for old, new in sorted(changes.items()) if old != new}
    if flags:
        bits = "".join(f" | (value & {old} ? {new} : 0)" for old, new in changes.items())
        body = f"return (value & ~{sum(changes)}){bits};"
    elif changes:
        cases = "".join(
            f"case {old}: return ({c_type})(intptr_t){new}; " for old, new in changes.items()
        )
        first, span = min(changes), max(changes) - min(changes)
        body = f"if (likely((uint64_t)((intptr_t)value - {first}) > {span})) return value;\n"
        body += f"    switch ((intptr_t)value) {{ {cases}default: return value; }}"
    else:
        body = "return value;"
    return f"static inline {c_type} {name}({c_type} value)\n{{\n    {body}\n}}"


def emit_translators(abi: Abi) -> Iterator[str]:
    for kind in sorted(TRANSLATED):
        name = "standard_error" if kind == "error" else kind
        c_type = (POINTERS | WIDE).get(kind, "int")
        to_native, from_native = make_value_maps(
            abi, "tool_handle" if kind == "T_pvar_handle" else kind
        )
        yield emit_translator(f"{name}_to_native", c_type, to_native, kind in FLAGS)
        yield emit_translator(f"{name}_from_native", c_type, from_native, kind in FLAGS)


def find_perfect_hash(keys: set[int]) -> tuple[int, int]:
    """Returns a multiplier, and the number of top bits of the product that are unique per key."""
    for bits in count(len(keys).bit_length()):
        for attempt in range(1, 2000, 2):
            factor = attempt * 0x9E3779B1 % 2**32
            if len({key * factor % 2**32 >> 32 - bits for key in keys}) == len(keys):
                return factor, bits
    raise AssertionError


def emit_handle_kind(abi: Abi, kind: str) -> str:
    natives = {c.value: c.native for c in abi.get_group(kind)}
    factor, bits = find_perfect_hash(set(natives))
    rows = (f"[{k * factor % 2**32 >> 32 - bits}] = {{{k:#x}, {n:#x}}}" for k, n in natives.items())
    c_type = "void *" if abi.get_words("objects") else "int"
    c_type = "intptr_t" if kind in abi.get_words("pointers") else c_type
    return f"""typedef {c_type} abi_{kind};
#define C_TYPE_{kind.title()} abi_{kind}
#define C_VALUE_{kind.upper()}_NULL {kind}_from_native(MPI_{kind.upper()}_NULL)
#define OF_KIND_{kind.title()}(suffix) {kind}##suffix
static const struct handle_table_row {kind}_numbers[{1 << bits}] = {{{", ".join(rows)}}};
HANDLE_KIND({kind}, MPI_{kind.title()}, {factor}u, {bits})"""


def emit_predefined_handles(abi: Abi) -> Iterator[str]:
    """Emits the tables indexed by native handle. A handle that the ABI lacks maps to null."""
    first = {c.native: c for c in reversed(abi.get_handles())}
    substitutes = {
        native: first.get(native) or first[NATIVE[f"MPI_{kind.upper()}_NULL"][1]]
        for kind, native in NATIVE.values()
        if kind in HANDLES
    }
    numbers = ", ".join(f"[{native:#x}] = (int){c.value:#x}" for native, c in substitutes.items())
    yield f"const int ABI_SYMBOL(numbers)[PREDEFINED_LIMIT] = {{{numbers}}};"
    if sizes := abi.get_pairs("objects"):
        for c in abi.get_handles():
            yield f"uintptr_t {c.symbol}[{sizes[c.group]} / sizeof(uintptr_t)] = {{{c.native:#x}}};"
        addresses = ", ".join(f"[{native:#x}] = {c.symbol}" for native, c in substitutes.items())
        yield f"void *const ABI_SYMBOL(addresses)[PREDEFINED_LIMIT] = {{{addresses}}};"


def emit_header(abi: Abi) -> str:
    lines = ["#pragma once", f"#define ABI_SYMBOL(name) tutti_{abi.name}_##name"]
    lines.append(f'#define ABI_SENTINELS "bindings/abi/{abi.name}/sentinels.h"')
    lines += [f"#define ABI_{key} {value}" for key, value in abi.get_pairs("layout").items()]
    lines += [f"#define ABI_{c.name.removeprefix('MPI_')} ((int){c.value})" for c in abi.constants]
    lines.append(
        f'#include "bindings/abi/{"pointer" if abi.get_words("objects") else "integer"}_handles.h"'
    )
    lines += [emit_handle_kind(abi, kind) for kind in sorted(HANDLES)]
    return "\n".join([*lines, *emit_translators(abi), ""])


def emit_extensions(abi: Abi) -> Iterator[str]:
    yield "DEFINE_STUB(MPIX_Query_cuda_support, (void), tutti_supports_cuda())"
    for name in abi.get_words("variables"):
        yield f"VARIABLE({name});"
    for key in ("copy_functions", "null_copy_functions", "null_delete_functions"):
        yield from (f"{key.removesuffix('s').upper()}({name})" for name in abi.get_words(key))
    for key in ("always_false", "unsupported", "unsupported_on_comm"):
        yield from (f"{key.upper()}({add_prefix(name, 'MPIX_')})" for name in abi.get_words(key))


def emit_data(abi: Abi) -> str:
    return "\n".join(
        [
            '#include "bindings/abi/extensions.h"',
            *emit_predefined_handles(abi),
            *emit_extensions(abi),
            "",
        ]
    )
