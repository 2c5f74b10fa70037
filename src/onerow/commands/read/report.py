"""The report of `read`."""

from collections.abc import Iterator

from onerow.commands.read.command import ReadResult
from onerow.core.errors import counted


def lines(result: ReadResult) -> Iterator[str]:
    yield f"{result.source}: {counted(result.rows, 'row')}."
    if result.dry_run:
        yield "Nothing was written."
    elif result.output not in (None, "-"):
        yield f"Wrote {result.output}."
