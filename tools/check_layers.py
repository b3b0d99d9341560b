"""check_layers.py SOURCE [BUILD]: checks that each layer depends only on earlier ones.

A dependency is an include, a symbol that an object file in BUILD leaves to the linker, or a global
pointer through which a later layer installs a hook. Only the platform layers may be non-portable.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = (
    *("util", "cpu", "os", "core", "control", "bootstrap", "gpu", "datatype", "op", "transport"),
    *("progress", "pt2pt", "coll", "comm", "rma", "io", "dpm", "tools", "diagnostics", "runtime"),
    *("bindings", "ld_audit", "programs"),
)
PLATFORM_LAYERS = ("util", "cpu", "os", "ld_audit")
GENERATED_LAYER = "bindings"
GENERATED_INCLUDES = ("tutti.h", "abi")
PORTABLE_HEADERS = re.compile(
    r"(mpi|assert|complex|ctype|errno|fenv|float|inttypes|limits|locale|math|setjmp|signal|stdalign"
    r"|stdarg|stdatomic|stdbool|stddef|stdint|stdio|stdlib|string|time|wchar|wctype)\.h"
)
# `T *name`, `_Atomic(T *) name`, `T (*name)(...)` and `_Atomic(T (*)(...)) name`.
GLOBAL_POINTER = re.compile(r"^extern [^;{]*?(?:\(\*(\w+)\)\([^;]*|[*)] ?(\w+));", re.MULTILINE)
ASSIGNMENT = re.compile(r"^\s*(\w+) = |(?:store|exchange)\w*\(&(\w+),")


def get_layer(path: Path, source: Path) -> str:
    return path.relative_to(source).parts[0]


def check_include(layer: str, line: str) -> Iterator[str]:
    if project := re.match(r'\s*#\s*include "([^/"]*)', line):
        is_generated = layer == GENERATED_LAYER and project[1] in GENERATED_INCLUDES
        if not is_generated and project[1] not in LAYERS[: LAYERS.index(layer) + 1]:
            yield f"{layer} may include only itself and earlier layers, as LAYER/FILE.h"
    elif layer not in PLATFORM_LAYERS:
        system = re.match(r"\s*#\s*include <(.*?)>", line)
        if system and not PORTABLE_HEADERS.fullmatch(system[1]):
            yield f"only a platform layer may include <{system[1]}>, which is not ISO C"
        if re.match(r"\s*#\s*if", line):
            yield "only a platform layer may compile conditionally"


def check_hook(layer: str, line: str, pointer_layers: dict[str, str]) -> Iterator[str]:
    for name in map("".join, ASSIGNMENT.findall(line)):
        if pointer_layers.get(name, layer) != layer:
            yield f"{layer} assigns {name} of {pointer_layers[name]}; use a registration function"


def check_sources(source: Path) -> Iterator[str]:
    texts = {path: path.read_text() for path in sorted(source.rglob("*.[ch]"))}
    pointer_layers = {
        function or variable: get_layer(path, source)
        for path, text in texts.items()
        for function, variable in GLOBAL_POINTER.findall(text)
    }
    for path, text in texts.items():
        layer = get_layer(path, source)
        for number, line in enumerate(text.splitlines(), 1):
            for error in (*check_include(layer, line), *check_hook(layer, line, pointer_layers)):
                yield f"{path}:{number}: {error}"


def check_symbols(source: Path, build: Path) -> Iterator[str]:
    """Checks the library's objects; a failed link already shows what a program lacks."""
    root = build / "CMakeFiles/objects.dir"
    layers: dict[str, str] = {}
    for path in root.rglob("*.c.o"):
        directory, *parts = path.relative_to(root).with_suffix("").parts
        if directory == "src" and source.joinpath(*parts).exists():  # else the object is stale
            layers[str(path)] = parts[0]
        elif directory != "src":
            layers[str(path)] = GENERATED_LAYER
    if not layers:
        raise SystemExit(f"{root} has no object files")
    listing = subprocess.check_output(["nm", "-APg", *layers], text=True)
    symbols = re.findall(r"^(.*): (\S+) (\w)", listing, re.MULTILINE)
    definitions = {name: layers[file] for file, name, kind in symbols if kind not in "Uw"}
    for file, name, _ in symbols:
        layer = layers[file]
        if LAYERS.index(definitions.get(name, layer)) > LAYERS.index(layer):
            yield f"{file}: {layer} references {name}, which {definitions[name]} defines"


def main(source: Path, build: Path | None = None) -> int:
    errors = [*check_sources(source), *(check_symbols(source, build) if build else ())]
    sys.stderr.writelines(f"{error}\n" for error in errors)
    return bool(errors)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
