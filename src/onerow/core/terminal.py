"""Plain text for a terminal."""

import re
from collections.abc import Iterable, Iterator

from onerow.core.errors import counted, listed, shown
from onerow.core.results import Group, Result

_CONTROLS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def render(result: Result) -> str:
    return "".join(inert(line).replace("\n", r"\n") + "\n" for line in report_lines(result))


def script(result: Result) -> str:
    """The result's SQL. A text that ends with a line break is a whole file, and needs no semicolon."""
    return "".join(text + ("\n" if text.endswith("\n") else ";\n") for text in result.statements)


def report_lines(result: Result) -> list[str]:
    return [*result.lines(), *(f"! {text}" for text in result.warnings)]


def inert(text: str) -> str:
    """Text in which a cell or a name cannot move the cursor or change colours."""
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text)


def inert_block(text: str) -> str:
    """`inert` for rows or SQL, whose tabs and line ends are harmless."""
    return "\t".join(map(inert, text.replace("\r\n", "\n").split("\t")))


def percent(part: float, whole: float) -> str:
    share = part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}".replace(".0%", "%")


def output_lines(output: str | None, *, dry_run: bool) -> Iterator[str]:
    if dry_run:
        yield "Nothing was written."
    elif output not in (None, "-"):
        yield f"Wrote {output}."


def blank_key_lines(rows: int) -> Iterator[str]:
    if rows:
        yield f"{counted(rows, 'row has', 'rows have')} a blank key."


def group_lines(groups: Iterable[Group]) -> Iterable[str]:
    for group in groups:
        yield f"  {group.rows:>7,} rows  " + listed(
            (f"{name}={shown(value, 30)}" for name, value in group.key.items()), 4
        )
