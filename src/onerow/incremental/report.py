"""The lines that the reports of `load` and `snapshot` share."""

from collections.abc import Iterator, Mapping

from onerow.core.errors import counted, listed
from onerow.incremental.load_run import LoadRunResult


def outcome_lines(counts: Mapping[str, int]) -> Iterator[str]:
    width = len(f"{max(counts.values()):,}")
    yield from (f"  {count:>{width},} {outcome}" for outcome, count in counts.items() if count)


def detail_lines(result: LoadRunResult, blank_keys: int) -> Iterator[str]:
    if blank_keys:
        yield f"{counted(blank_keys, 'row has', 'rows have')} a blank key."
    if result.files_skipped:
        yield f"Skipped {counted(result.files_skipped, 'file')} loaded before."
    if result.added_columns:
        yield f"New columns: {listed(result.added_columns)}."
    if result.money_columns:
        columns = listed(f"{name} ({sign})" for name, sign in result.money_columns.items())
        yield f"Read as decimals, without the currency sign: {columns}."
    if result.widened_columns:
        yield f"Widened: {listed(f'{name} to {native}' for name, native in result.widened_columns.items())}."
