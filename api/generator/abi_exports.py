"""abi_exports.py NAME FILE NM OBJECT...: writes the .def file of an ABI's DLL, which exports both C
and Fortran functions, the latter with each Windows compiler's name mangling."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from abi_description import Abi
from abi_fortran import expand_pattern


def get_mangled_names(symbol: str) -> Iterator[str]:
    if re.fullmatch(r"p?(ms)?mpix?_[a-z0-9_]+_", symbol):
        for name in {symbol[:-1], "p" + symbol[:-1].removeprefix("p")}:
            yield from (name, f"{name}_", f"{name}__", name.upper())
    elif re.match(r"P?(MS)?MPI[XR]?_", symbol):
        yield symbol


def emit_def_file(abi: Abi, listing: str) -> str:
    symbols = re.findall(r"(?m)^\w+ [TDBR] (\w+)$", listing)
    exports = {name: symbol for symbol in symbols for name in get_mangled_names(symbol)}
    exports |= {
        name: s for names, s in abi.get_pairs("exports").items() for name in expand_pattern(names)
    }
    return "EXPORTS\n" + "".join(f'"{name}" = {symbol}\n' for name, symbol in exports.items())


if __name__ == "__main__":
    name, file, *command = sys.argv[1:]
    Path(file).write_text(emit_def_file(Abi(name), subprocess.check_output(command, text=True)))
