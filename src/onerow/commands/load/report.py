"""The report of `load`."""

from collections.abc import Iterator

from onerow.commands.load.command import LoadResult
from onerow.core.errors import counted, listed
from onerow.incremental.report import detail_lines, outcome_lines


def lines(result: LoadResult) -> Iterator[str]:
    by = f" by {listed(result.key)}" if result.key and result.mode in ("upsert", "distinct", "unseen") else ""
    yield f"{result.source} -> {result.target}: {counted(result.rows_in, 'row')} in ({result.mode}{by})."
    yield from outcome_lines(
        {
            "inserted": result.inserted,
            "updated": result.updated,
            "unchanged" if result.mode == "upsert" else "already stored": result.unchanged,
            "stale: older than what is stored": result.stale,
            "repeated within the batch": result.repeated,
            "deleted": result.deleted,
            "suppressed: the key was erased": result.suppressed,
            "rejected" if result.dry_run else f"rejected: see {result.rejects}": result.rejected,
        }
    )
    if result.replaced:
        yield f"{'Replaced' if result.inserted else 'Deleted'} {counted(result.replaced, 'stored row')}."
    yield from detail_lines(result, result.blank_keys)
    if result.dry_run:
        yield "Nothing was written."
    elif result.created:
        yield f"Created {result.target}."
