"""The report of `snapshot`."""

from collections.abc import Iterator

from onerow.commands.snapshot.command import SnapshotResult
from onerow.core.errors import counted, listed
from onerow.core.terminal import percent
from onerow.incremental.report import detail_lines, outcome_lines


def lines(result: SnapshotResult) -> Iterator[str]:
    yield f"{result.source} -> {result.target}: {counted(result.rows_in, 'row')} in (by {listed(result.key)})."
    yield from outcome_lines(
        {
            "new": result.new,
            "changed": result.changed,
            "unchanged": result.unchanged,
            "repeated within a snapshot": result.repeated,
            "suppressed: the key was erased": result.suppressed,
        }
    )
    if result.inactive:
        yield f"{counted(result.inactive, 'key')} left the source, and went inactive."
    yield from detail_lines(result, result.blank_keys)
    saved = percent(result.snapshot_rows - result.stored_rows, result.snapshot_rows)
    yield (
        f"The history holds {counted(result.snapshots, 'snapshot')} of {counted(result.snapshot_rows, 'row')} in all "
        f"as {counted(result.stored_rows, 'version')}: {saved} saved."
    )
    if result.dry_run:
        yield "Nothing was written."
