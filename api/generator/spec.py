"""Parses the constants and functions in api/spec. api/README.md gives the grammar."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

SPEC_DIRECTORY = Path(__file__).parents[1] / "spec"
TEMPLATE_DIRECTORY = Path(__file__).parents[1] / "templates"
QUALIFIERS = {"out", "inout", "freed", "optional", "raw", "committed", "exact", "large", "async"}
ENTRY = re.compile(
    r"(?P<names>[\w/]+)\((?P<parameters>.*?)\)(?P<info> \+info)?(?: -> (?P<result>\w+))?"
    r"(?: @ (?P<scope>.+?))?(?: = (?P<binding>.+))?"
)
PARAMETER = re.compile(r"(?P<words>[\w. ]+?)(?:\[(?P<length>.*?)\])?(?: if (?P<condition>.+))?")


@dataclass
class ConstantGroup:
    name: str
    c_type: str
    values: dict[str, int]


@dataclass
class Parameter:
    name: str
    kind: str
    qualifiers: set[str]
    length: str | None  # None for a scalar
    condition: str | None

    @property
    def is_output(self) -> bool:
        return bool(self.qualifiers & {"out", "inout", "freed"})

    @property
    def buffer_parameters(self) -> list[str]:
        """The names of a buffer's count, displacements and datatype."""
        words = self.length.split() if self.kind == "buffer" and self.length else []
        return [word.partition("*")[0] for word in words]

    @property
    def block_count(self) -> str:
        """The number of equal blocks in a buffer as a C expression, or "" for one block."""
        return (self.length or " ").split(" ")[0].partition("*")[2]


@dataclass
class Function:
    name: str  # without MPI_
    parameters: list[Parameter]
    result: str | None  # None for an error code
    scope: str | None
    binding: str
    absent: list[Parameter]  # parameters of the entry's other forms
    on_check_error: str = ""  # evaluated instead of the binding if an argument check fails
    large: bool = False
    is_extension: bool = False

    @property
    def public_name(self) -> str:
        return f"MPI{'X' * self.is_extension}_{self.name}"


@dataclass
class Chapter:
    name: str
    includes: list[str] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)
    fallback: str | None = None
    argument_error_code: str | None = None
    is_extension: bool = False


def read_statements(path: Path) -> Iterator[str]:
    """Drops comments, and joins each indented line to the line before it."""
    text = re.sub(r"(?m)^ *#.*\n", "", path.read_text())
    return filter(None, re.sub(r"\n +", " ", text).splitlines())


def read_constants() -> Iterator[ConstantGroup]:
    for statement in read_statements(SPEC_DIRECTORY / "constants.api"):
        group, c_type, *members = statement.split()
        values, value = {}, 0
        for member in members:
            name, _, literal = member.partition("=")
            value = int(literal, 0) if literal else value + 1
            values[name if name.startswith("MPIX_") else f"MPI_{name}"] = value
        yield ConstantGroup(group, c_type.rstrip(":"), values)


def split_outside_parentheses(text: str) -> list[str]:
    pieces = [""]
    for piece in text.split(","):
        if pieces[-1].count("(") > pieces[-1].count(")"):
            pieces[-1] += "," + piece
        else:
            pieces.append(piece.strip())
    return list(filter(None, pieces))


def parse_parameter(text: str) -> Parameter:
    if not (match := PARAMETER.fullmatch(text)):
        raise ValueError(
            f"invalid parameter '{text}': expected QUALIFIERS KIND NAME[LENGTH] if CONDITION"
        )
    *words, name = match["words"].split()
    kinds = [word for word in words if word not in QUALIFIERS]
    if len(kinds) > 1:
        raise ValueError(f"'{kinds[0]}' is not a qualifier")
    kind = kinds[0] if kinds else name
    return Parameter(name, kind, QUALIFIERS & set(words), match["length"], match["condition"])


def parse_parameters(text: str) -> list[Parameter]:
    parameters = [parse_parameter(piece) for piece in split_outside_parentheses(text)]
    uses = Counter(part for buffer in parameters for part in buffer.buffer_parameters)
    conditions = {
        part: buffer.condition for buffer in parameters for part in buffer.buffer_parameters
    }
    return [
        replace(p, condition=p.condition or conditions[p.name]) if uses[p.name] == 1 else p
        for p in parameters
    ]


def select_form(text: str, form: int) -> str:
    def choose(match: re.Match[str]) -> str:
        return re.split(r"(?<!\|)\|(?!\|)", match[1])[form].strip()

    return re.sub(r"\[\[(.*?)\]\]", choose, text).strip()


def parse_entry(statement: str) -> Iterator[Function]:
    if not (match := ENTRY.fullmatch(statement)):
        raise ValueError("expected a function entry or a directive")
    blocking = parse_parameters(match["parameters"])
    common = [p for p in blocking if p.name != "status"]
    info = parse_parameters("optional info" if match["info"] else "")
    request = parse_parameters("out request")
    names = match["names"].split("/")
    forms = [blocking, common + request, common + info + request][: len(names)]
    all_parameters = {p.name: p for form in forms for p in form}
    for form, (name, parameters) in enumerate(zip(names, forms, strict=True)):
        binding, _, on_check_error = select_form(match["binding"] or "", form).partition(" else ")
        absent = [p for p in all_parameters.values() if p not in parameters]
        yield Function(
            name, parameters, match["result"], match["scope"], binding, absent, on_check_error
        )


def read_statement(chapter: Chapter, macros: dict[str, str], statement: str) -> None:
    word, _, rest = Template(statement).safe_substitute(macros).partition(" ")
    if word == "include":
        chapter.includes.append(rest)
    elif word == "fallback":
        chapter.fallback = rest
    elif word == "return_errors":
        chapter.argument_error_code = rest
    elif word == "extension":
        chapter.is_extension = True
    elif word == "let":
        name, _, macros[name] = rest.partition(" = ")
    elif word == "for":
        head, _, body = rest.partition(": ")
        names, _, *tuples = head.split()
        for values in tuples:
            bound = dict(zip(names.split(","), values.split(","), strict=True))
            read_statement(chapter, bound, body)
    else:
        forms = parse_entry(f"{word} {rest}".strip())
        chapter.functions += [replace(form, is_extension=chapter.is_extension) for form in forms]


def read_chapter(path: Path) -> Chapter:
    chapter = Chapter(path.stem)
    macros: dict[str, str] = {}
    for statement in read_statements(path):
        try:
            read_statement(chapter, macros, statement)
        except (ValueError, IndexError) as error:
            raise SystemExit(f"{path}: {error}\n    {statement}") from None
    return chapter


def read_chapters() -> Iterator[Chapter]:
    for path in sorted(SPEC_DIRECTORY.glob("functions/*.api")):
        chapter = read_chapter(path)
        if names := [function.name for function in chapter.functions if not function.binding]:
            raise SystemExit(f"{path}: no binding for {', '.join(names)}")
        yield chapter


def read_callbacks() -> list[Function]:
    return read_chapter(SPEC_DIRECTORY / "callbacks.api").functions
