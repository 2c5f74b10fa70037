"""The lines that the reports of `load` and `snapshot` share."""

from collections.abc import Iterator, Mapping, Sequence

from onerow.core.errors import listed


def outcome_lines(counts: Mapping[str, int]) -> Iterator[str]:
    width = len(f"{max(counts.values()):,}")
    yield from (f"  {count:>{width},} {outcome}" for outcome, count in counts.items() if count)


def column_lines(added: Sequence[str], widened: Mapping[str, str]) -> Iterator[str]:
    if added:
        yield f"New columns: {listed(added)}."
    if widened:
        yield f"Widened: {listed(f'{name} to {native}' for name, native in widened.items())}."
