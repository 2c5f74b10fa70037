"""The report of `diff`."""

from collections.abc import Iterator

from onerow.commands.diff.command import DiffResult, Sample
from onerow.core.errors import counted, listed, shown
from onerow.core.terminal import blank_key_lines, output_lines, percent

_MOST_COLUMNS = 20


def lines(result: DiffResult) -> Iterator[str]:
    heading = f"{result.old} -> {result.new}" + (f", by {listed(result.key)}" if result.key else "")
    if result.added or result.removed or result.changed:
        counts = f"{result.added:,} added, {result.removed:,} removed, {result.changed:,} changed"
        yield f"{heading}: {counts}, {result.unchanged:,} unchanged."
    else:
        yield f"{heading}: the same {counted(result.unchanged, 'row')}."
    for label, names in ((result.new, result.added_columns), (result.old, result.removed_columns)):
        if names:
            yield f"Columns only in {label}, and not compared: {listed(names)}."
    yield from _column_lines(result)
    if result.samples:
        yield "For example:"
        yield from map(_sample_line, result.samples)
    for label, repeated in ((result.old, result.repeated_old), (result.new, result.repeated_new)):
        if repeated:
            yield f"{label}: {counted(repeated, 'row repeats', 'rows repeat')} another, and counted once."
    yield from blank_key_lines(result.blank_keys)
    if result.output:
        yield from output_lines(result.output, dry_run=result.dry_run)


def _column_lines(result: DiffResult) -> Iterator[str]:
    matched = result.changed + result.unchanged
    if result.changed_columns:
        yield "Changed columns:"
    for name, rows in list(result.changed_columns.items())[:_MOST_COLUMNS]:
        yield f"  {rows:>9,}  {percent(rows, matched):>6}  {name}"
    if (more := len(result.changed_columns) - _MOST_COLUMNS) > 0:
        yield f"  and {more:,} more, which --json lists"
    if matched > 10 and (always := [name for name, rows in result.changed_columns.items() if rows == matched]):
        yield f"Every row differs in {listed(always)}. If that is a load stamp, leave it out with --ignore."


def _sample_line(sample: Sample) -> str:
    key = listed((f"{name}={shown(value, 30)}" for name, value in sample.key.items()), 4)
    changes = (f"{name} {shown(old, 30)} -> {shown(new, 30)}" for name, (old, new) in sample.columns.items())
    return f"  {sample.change:<8} {key}" + (f": {listed(changes, 3)}" if sample.columns else "")
