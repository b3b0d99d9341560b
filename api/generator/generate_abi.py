"""generate_abi.py NAME OUTPUT_DIRECTORY: writes the sources of an ABI's libraries there."""

import re
import sys
from pathlib import Path

import abi_fortran
from abi_description import Abi
from abi_values import emit_data, emit_header
from abi_wrappers import emit_wrapper, format_abi_signature, format_private_name
from generate import write_if_changed
from signature import format_private_signature, get_chapter_forms, takes_callback_abi
from spec import read_chapters


def main(abi: Abi, output: Path) -> None:
    write_if_changed(output / "abi/values.h", emit_header(abi))
    write_if_changed(output / "data.c", emit_data(abi))
    write_if_changed(output / "fortran.c", abi_fortran.emit_source(abi))
    write_if_changed(output / "aliases.ld", abi_fortran.emit_linker_aliases(abi))
    core = {
        f"tutti_{f.name}": format_private_signature(f)
        for c in read_chapters()
        for f in get_chapter_forms(c)
    }
    declarations = ["#pragma once", '#include "bindings/abi/abi.h"']
    for chapter, forms in abi.get_functions():
        calls = "\n".join(emit_wrapper(abi, form) for form in forms)
        # Declaring only what is used avoids recompiling a chapter when another changes.
        used = sorted(core.keys() & set(re.findall(r"tutti_\w+", calls)))
        lines = [
            '#include "bindings/abi/wrapper_support.h"',
            *(f"{core[name]};" for name in used),
            calls,
        ]
        write_if_changed(output / f"{chapter}.c", "\n".join(lines))
        declarations += [
            f"{format_abi_signature(f, format_private_name(abi, f), takes_callback_abi(f))};"
            for f in forms
        ]
    write_if_changed(output / "abi/functions.h", "\n".join([*declarations, ""]))


if __name__ == "__main__":
    main(Abi(sys.argv[1]), Path(sys.argv[2]))
