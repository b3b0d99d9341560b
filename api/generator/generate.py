"""generate.py OUTPUT_DIRECTORY: writes the headers, entry points and Fortran sources there."""

import sys
from pathlib import Path
from string import Template

from c_bindings import emit_entry_point
from call_records import emit_function_table
from fortran_bindings import Dialect, emit_fortran_bindings
from fortran_module import emit_fortran_sources
from signature import format_private_signature, format_signature, get_c_forms, get_chapter_forms
from spec import (
    TEMPLATE_DIRECTORY,
    Chapter,
    ConstantGroup,
    read_callbacks,
    read_chapters,
    read_constants,
)


def emit_constants(group: ConstantGroup) -> str:
    if group.c_type == "enum":
        members = ",\n".join(f"    {name} = {value}" for name, value in group.values.items())
        return f"typedef enum MPI_T_{group.name} {{\n{members}\n}} MPI_T_{group.name};"
    form = "({value})" if group.c_type == "int" else "(({type}){value:#x})"
    return "\n".join(
        f"#define {name} {form.format(type=group.c_type, value=value)}"
        for name, value in group.values.items()
    )


def emit_prototypes(chapter: Chapter) -> str:
    forms = get_chapter_forms(chapter)
    return "\n".join(
        f"{format_signature(form, prefix)};" for prefix in ("MPI_", "PMPI_") for form in forms
    )


def emit_private_header(chapters: list[Chapter]) -> str:
    lines = ["#pragma once", '#include "core/callback.h"']
    lines += [
        f"{format_private_signature(form)};" for c in chapters for form in get_chapter_forms(c)
    ]
    return "".join(f"{line}\n" for line in lines)


def emit_chapter(chapter: Chapter) -> str:
    includes = "".join(
        f'#include "{header}"\n' for header in ["bindings/c/argument_checks.h", *chapter.includes]
    )
    forms = get_chapter_forms(chapter)
    banner = f"/* Generated from api/spec/functions/{chapter.name}.api. */"
    return "\n".join([banner, includes, *(emit_entry_point(form, chapter) for form in forms)])


def write_if_changed(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main(output: Path) -> None:
    template = Template((TEMPLATE_DIRECTORY / "mpi.h.in").read_text())
    constants = "\n\n".join(map(emit_constants, read_constants()))
    chapters = list(read_chapters())
    callbacks = [form for callback in read_callbacks() for form in get_c_forms(callback)]
    standard = [chapter for chapter in chapters if not chapter.is_extension]
    header = template.substitute(
        constants=constants,
        callbacks="\n".join(f"typedef {format_signature(form, 'MPI_')};" for form in callbacks),
        functions="\n\n".join(map(emit_prototypes, standard)),
    )
    write_if_changed(output / "include/mpi.h", header)
    write_if_changed(output / "private/tutti.h", emit_private_header(chapters))
    write_if_changed(output / "private/control/mpi_function_table.def", emit_function_table())
    for chapter in chapters:
        write_if_changed(output / f"entries/{chapter.name}.c", emit_chapter(chapter))
    functions = [function for chapter in standard for function in chapter.functions]
    write_if_changed(
        output / "fortran/native.c", emit_fortran_bindings(functions, Dialect(has_bind_c=True))
    )
    for relative_path, text in emit_fortran_sources(functions).items():
        write_if_changed(output / relative_path, text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
