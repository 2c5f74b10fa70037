"""The report of `cdc`."""

from collections.abc import Iterator

from onerow.commands.cdc.command import CdcResult
from onerow.core.errors import counted


def lines(result: CdcResult) -> Iterator[str]:
    yield (
        f"{result.target}: {counted(result.rows_in, 'event')} in; {result.inserted:,} inserted, "
        f"{result.updated:,} updated, {result.deleted:,} deleted."
    )
    others = {
        "unchanged": result.unchanged,
        "older than what is stored": result.stale,
        "followed by a newer event of the same key": result.repeated,
        "suppressed: the key was erased": result.suppressed,
        "skipped: not a change to this table": result.skipped,
        "unreadable, and written to --rejects": result.rejected,
    }
    yield from (f"  {count:>9,} {label}" for label, count in others.items() if count)
    if result.key_changes:
        yield f"{counted(result.key_changes, 'event')} changed a key, and so counted twice: as a delete and an insert."
    if result.truncates:
        yield f"{counted(result.truncates, 'truncate')} removed {counted(result.truncated, 'stored row')}."
    if result.versions > 0:
        yield f"The history has {counted(result.versions, 'more version')}."
    if result.files_skipped:
        yield f"Skipped {counted(result.files_skipped, 'file')} applied before."
    if result.dry_run:
        yield "Nothing was written."
