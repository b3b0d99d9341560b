"""Our constants, layouts and signatures are those of MPICH's mpi_abi.h, where it is installed."""

# test: unsanitized
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# The MPI Forum's reference header gives these an int count and a _c form; MPICH has yet to follow.
KNOWN_DIFFERENCES = {"MPI_Psend_init", "MPI_Precv_init"}

actual = Path(os.environ["TEST_PREFIX"], "include/mpi.h")
prefixes = [Path(os.environ.get("TOOLS", ""), "mpich"), Path(os.environ.get("CONDA_PREFIX", ""))]
reference = next((found for prefix in prefixes for found in prefix.glob("include/mpi_abi.h")), None)
if not reference:
    print("skipped: `make reference` installs MPICH's header")
    sys.exit(77)

text = re.sub(r"(?s)/\*.*?\*/", "", reference.read_text())
constants = re.findall(r"(?m)^#define (MPI_\w+) +\S", text) + re.findall(r"(MPI_\w+) +=", text)
constants = [name for name in constants if not re.fullmatch("MPI_ABI_(Aint|Offset|Count)", name)]
prototypes = re.findall(r"(?m)^(\w+ P?(MPI_\w+)\(.*\);)", text)
callbacks = re.findall(r"(?m)^typedef \w+ \(MPI_\w+\)\(.*\);", text)
assert len(constants) > 300 and len(prototypes) > 1200 and len(callbacks) > 20


def read_abi_values(header, directory):
    """The value and size of every constant, and the layout of the types."""
    lines = [
        f'printf("{name} %lld %zu\\n", (long long)({name}), sizeof({name}));' for name in constants
    ]
    layout = [f"sizeof(MPI_{name})" for name in ("Aint", "Offset", "Count", "Status")]
    layout += [f"offsetof(MPI_Status, MPI_{name})" for name in ("SOURCE", "TAG", "ERROR")]
    lines += [f'printf("{expression} %zu\\n", {expression});' for expression in layout]
    source = f"#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {''.join(lines)} }}"
    program = Path(directory, "abi_values")
    command = ["cc", "-include", header, "-xc", "-", "-o", program]
    subprocess.run(command, input=source, text=True, check=True)
    return set(subprocess.check_output(program, text=True).splitlines())


with tempfile.TemporaryDirectory() as directory:
    difference = read_abi_values(actual, directory) ^ read_abi_values(reference, directory)
assert not difference, sorted(difference)

# C accepts a declaration a second time only with the same type. Naming each function first shows
# that our header has it.
shared = [(line, name) for line, name in prototypes if name not in KNOWN_DIFFERENCES]
uses = [f"__typeof__({name}) *use{number};" for number, (_, name) in enumerate(shared)]
source = "\n".join(uses + [line for line, _ in shared] + callbacks)
command = ["cc", "-fsyntax-only", "-include", actual, "-xc", "-"]
subprocess.run(command, input=source, text=True, check=True)
