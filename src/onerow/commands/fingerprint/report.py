"""The report of `fingerprint`."""

from collections.abc import Iterator

from onerow.commands.fingerprint.command import FingerprintResult
from onerow.core.errors import counted, listed


def lines(result: FingerprintResult) -> Iterator[str]:
    verb = "would add" if result.dry_run else "added"
    numbered = ", with repeats numbered" if result.occurrence else ""
    yield (
        f"{result.source}: {verb} {result.column} to {counted(result.rows, 'row')}, "
        f"over {listed(result.covered)}{numbered}."
    )
    if result.blank_keys:
        yield f"{counted(result.blank_keys, 'row has', 'rows have')} a blank key."
    if result.dry_run:
        yield "Nothing was written."
    elif result.output not in (None, "-"):
        yield f"Wrote {result.output}."
