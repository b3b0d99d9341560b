"""Generates an ABI's Fortran library: the entry points, and the other symbols of its modules."""

import re
from collections.abc import Iterator
from zlib import crc32

from abi_description import Abi
from fortran_bindings import Dialect, emit_fortran_bindings
from signature import HANDLES
from spec import read_chapters

SHARED_ALIASES = {
    "__mpi_f08_callbacks_MOD_mpi_{comm,type,win}_dup_fn": "mpi_comm_dup_fn_",
    "__mpi_f08_callbacks_MOD_mpi_{comm,type,win}_null_copy_fn": "mpi_comm_null_copy_fn_",
    "__mpi_f08_callbacks_MOD_mpi_{comm,type,win}_null_delete_fn": "mpi_comm_null_delete_fn_",
    "__mpi_f08_callbacks_MOD_mpi_conversion_fn_null{,_c}": "mpi_conversion_fn_null_",
}


def expand_pattern(pattern: str) -> Iterator[str]:
    """Expands braces as a shell does, KIND to every handle kind, and RANK to every array rank."""
    pattern = pattern.replace("RANK", "{scalar" + "".join(f",r{n}" for n in range(1, 16)) + "}")
    pattern = pattern.replace("KIND", "{" + ",".join(sorted(HANDLES)) + "}")
    if match := re.search(r"\{([^{}]*)\}", pattern):
        for choice in match[1].split(","):
            yield from expand_pattern(pattern[: match.start()] + choice + pattern[match.end() :])
    else:
        yield pattern


def emit_vtable(module: str, kind: str, size: int) -> str:
    """Emits gfortran's vtable of a derived type: the hash of its name, its size, its parent, its
    default value, and its copy, finalize and deallocate procedures."""
    name = f"{module}_Mpi_{kind}"
    number = crc32(name.encode()) % 10**8
    return f"""static void copy_{name}(const void *from, void *to) {{ memcpy(to, from, {size}); }}
EXPORTED const void *__{module}_MOD___vtab_{name}[7] = {{
    (void *){number}, (void *){size}, NULL, (const char[{size}]){{0}}, copy_{name}}};"""


def emit_source(abi: Abi) -> str:
    settings = abi.get_pairs("fortran_dialect")
    dialect = Dialect(
        large=settings.get("large"),
        profiling_prefix=settings.get("profiling_prefix", "pmpi_"),
        has_f08="without_f08" not in settings,
        has_descriptors="descriptors" in settings,
    )
    functions = [f for c in read_chapters() for f in c.functions]
    lines = [emit_fortran_bindings(functions, dialect)]
    sizes = dict.fromkeys(sorted(HANDLES), 4) | {"status": 4 * abi.get_value("MPI_F_STATUS_SIZE")}
    for module in abi.get_words("fortran_type_modules"):
        lines += [emit_vtable(module, kind, size) for kind, size in sizes.items()]
    for prefix in abi.get_words("fortran_handle_prefixes"):
        lines += [
            f"EXPORTED int {prefix}{c.name.lower()} = {c.value:#x};" for c in abi.get_handles()
        ]
    return "\n".join([*lines, ""])


def emit_linker_aliases(abi: Abi) -> str:
    """Emits a linker script that defines the aliases."""
    pairs = (SHARED_ALIASES | abi.get_pairs("fortran_aliases")).items()
    return "".join(
        f"{name} = {target};\n" for names, target in pairs for name in expand_pattern(names)
    )
