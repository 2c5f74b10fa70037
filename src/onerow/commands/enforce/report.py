"""The report of `enforce`."""

from collections.abc import Iterator

from onerow.commands.enforce.command import EnforceResult
from onerow.core.errors import listed


def lines(result: EnforceResult) -> Iterator[str]:
    state = "already has" if not result.created else "would get" if result.dry_run else "now has"
    yield f"{result.target} {state} the unique index {result.index} on {listed(result.key)}."
    if result.dry_run:
        yield "Nothing was written."
