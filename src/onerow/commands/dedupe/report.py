"""The report of `dedupe`."""

from collections.abc import Iterator

from onerow.commands.dedupe.command import DedupeResult
from onerow.core.errors import counted, listed
from onerow.core.terminal import group_lines, output_lines, percent


def lines(result: DedupeResult) -> Iterator[str]:
    yield f"{result.source}: {counted(result.rows_in, 'row')} in, {result.rows_out:,} out."
    if result.removed:
        would, did = ("Would hide", "The view hides") if result.view else ("Would remove", "Removed")
        verb = would if result.dry_run else did
        yield f"{verb} {result.removed:,} ({percent(result.removed, result.rows_in)}): {_reason(result)}."
    else:
        soon = "" if result.within is None else f" within {_duration(result.within)}"
        yield f"No duplicates{' of ' + _keys(result) if result.key else ''}{soon}."
    if result.largest_groups:
        yield "Largest groups:"
        yield from group_lines(result.largest_groups)
    yield from _in_place(result)
    yield from output_lines(result.output, dry_run=result.dry_run)
    if result.dry_run:
        return
    if result.view:
        yield f"Created the view {result.view}."
    if result.removed_to not in (None, "-"):
        yield f"The removed rows are in {result.removed_to}."
    if result.map_to not in (None, "-"):
        yield f"The map from removed ids to kept ids is in {result.map_to}."
    if result.index:
        yield f"The unique index {result.index} keeps duplicates out."
    if result.run:
        yield f"This was run {result.run}. `onerow undo` reverses it; `onerow runs --purge` deletes its backup."


def _in_place(result: DedupeResult) -> Iterator[str]:
    changes = (
        ("Would rewrite", "Rewrote", result.files_rewritten, "file"),
        ("Would repoint", "Repointed", result.repointed, "referring row"),
        ("Would remove", "Removed", result.merged_children, "duplicate child row"),
        ("Would update", "Updated", result.filled, "kept row"),
    )
    for would, did, number, noun in changes:
        if number:
            yield f"{would if result.dry_run else did} {counted(number, noun)}."


def _duration(seconds: float) -> str:
    """In the largest unit that gives a whole number."""
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds and not seconds % length:
            return f"{seconds / length:,.0f}{unit}"
    return f"{seconds:,.15g}s"


def _keys(result: DedupeResult) -> str:
    if not result.or_keys:
        return listed(result.key)
    return " or ".join(key[0] if len(key) == 1 else f"({listed(key)})" for key in [result.key, *result.or_keys])


def _reason(result: DedupeResult) -> str:
    if result.window:
        age = "older" if result.keep == "last" else "newer"
        return f"{age} batches ({result.batch_col}) of the same {listed(result.window)}"
    if result.batch_col:
        return f"rows that another batch ({result.batch_col}) also holds"
    if result.within is not None:
        rows = f"rows of the same {_keys(result)}" if result.key else "copies"
        return f"{rows} at most {_duration(result.within)} apart by {result.order_by[0]}, keeping the {result.keep}"
    if not result.key:
        return "copies of another row"
    return f"other rows of the same {_keys(result)}, keeping the {result.keep}" + (
        f" by {listed(result.order_by)}" if result.order_by else ""
    )
