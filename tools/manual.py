"""manual.py TEMPLATE PROGRAM VERSION PAGE: fills in a manual page from the program's --help."""

import re
import subprocess
import sys
from pathlib import Path


def escape_roff(text: str) -> str:
    return "\\&" + " ".join(text.split()).replace("\\", "\\e").replace("-", "\\-")


def format_help_items(program: str) -> str:
    """In the help, an item is indented by two, and its explanation by more."""
    text = subprocess.check_output([program, "--help"], text=True)
    items = re.findall(r"(?m)^  (\S.*)\n((?:   +\S.*\n)+)", text)
    return "\n".join(
        f".TP\n\\fB{escape_roff(option)}\\fR\n{escape_roff(description)}"
        for option, description in items
    )


def main(template: str, program: str, version: str, output_path: str) -> None:
    text = Path(template).read_text().replace("@VERSION@", version)
    if "@HELP@" in text:
        text = text.replace("@HELP@", format_help_items(program))
    Path(output_path).write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
