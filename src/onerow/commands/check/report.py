"""The report of `check`."""

from collections.abc import Iterator

from onerow.commands.check.command import CheckResult
from onerow.core.errors import counted, listed
from onerow.core.terminal import group_lines, percent


def lines(result: CheckResult) -> Iterator[str]:
    by = f" by {listed(result.key)}" if result.key else ""
    if not result.duplicates:
        yield f"{result.source}: passed. No duplicates{by} in {counted(result.rows, 'row')}."
    else:
        allowed = f"; {result.max_rate * 100:g}% is allowed" if result.max_rate else ""
        yield (
            f"{result.source}: {'passed' if result.passed else 'failed'}. {counted(result.duplicates, 'duplicate')}"
            f"{by} in {counted(result.rows, 'row')} ({percent(result.duplicates, result.rows)}{allowed})."
        )
        noun = "key" if result.key else "row"
        yield f"{counted(result.repeated_keys, f'{noun} repeats', f'{noun}s repeat')}, most of all:"
        yield from group_lines(result.samples)
    if result.blank_keys:
        yield f"{counted(result.blank_keys, 'row has', 'rows have')} a blank key."
