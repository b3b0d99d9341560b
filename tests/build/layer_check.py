"""The layer check accepts downward dependencies, and reports each kind of upward one."""

# test: unsanitized
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKER = Path(__file__).parents[2] / "tools/check_layers.py"
HOOKS = ("void (*hook)(int status)", "_Atomic(bool (*)(void)) hook", "const struct ops *hook")


def run_checker(files, compiles=False):
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            source = Path(directory, "src", name)
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_text(text + "\n")
            if compiles:
                output = Path(directory, f"CMakeFiles/objects.dir/src/{name}.o")
                output.parent.mkdir(parents=True, exist_ok=True)
                subprocess.run(["cc", "-c", source, "-o", output], check=True)
        command = [sys.executable, CHECKER, f"{directory}/src", *[directory] * compiles]
        result = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert bool(result.returncode) == bool(result.stderr), result
    return result.stderr


for layer, line, expected in [
    ("pt2pt", '#include "transport/peer.h"', ""),
    ("pt2pt", '#include "pt2pt/api.h"', ""),
    ("pt2pt", '#include "comm/comm.h"', "earlier layers"),
    ("pt2pt", '#include "../comm/comm.h"', "earlier layers"),
    ("os", '#include "core/error.h"', "earlier layers"),
    ("os", "#include <unistd.h>", ""),
    ("os", "#ifdef _WIN32", ""),
    ("io", "#include <stdio.h>", ""),
    ("io", "#include <unistd.h>", "not ISO C"),
    ("io", "#  ifdef _WIN32", "conditionally"),
]:
    errors = run_checker({f"{layer}/file.c": line})
    assert expected in errors and bool(errors) == bool(expected), (line, errors)

for hook in HOOKS:
    for assignment in ("    hook = &value;", "    atomic_store(&hook, value);"):
        header = {"core/hook.h": f"extern {hook};"}
        assert run_checker(header | {"core/hook.c": assignment}) == ""
        assert "rma assigns hook of core" in run_checker(header | {"rma/hook.c": assignment})

USE, DEFINITION = "extern int pool; int get_pool(void) { return pool; }", "int pool = 1;"
assert run_checker({"comm/use.c": USE, "core/pool.c": DEFINITION}, compiles=True) == ""
errors = run_checker({"core/use.c": USE, "comm/pool.c": DEFINITION}, compiles=True)
assert "core references pool, which comm defines" in errors, errors
