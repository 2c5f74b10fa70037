"""What the HTML report shows beside the findings: counts for its charts, and a few groups of rows."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from onerow.commands.scan.case import Case
from onerow.commands.scan.tally import LARGEST_SIZE
from onerow.profiling.fields import Field

_GROUPS, _ROWS, _COLUMNS = 3, 7, 10


@dataclass(frozen=True)
class Bar:
    label: str
    kept: int
    duplicates: int


@dataclass(frozen=True)
class SampleGroup:
    """Rows of one key, oldest first. Each cell comes with whether it differs from the one above."""

    columns: list[str]
    rows: list[list[tuple[str | None, bool]]]
    size: int


def by_batch(case: Case) -> list[Bar]:
    counts: dict[str | None, Counter[bool]] = defaultdict(Counter, {d.value: Counter() for d in case.batches})
    for entry in sorted(case.tally.entries, key=lambda entry: entry.batch or ""):
        counts[entry.batch][entry.kept] += entry.rows
    return [Bar(case.label(value), rows[True], rows[False]) for value, rows in counts.items()]


def by_date(case: Case) -> list[Bar]:
    date, days = case.explanation.date, case.tally.days
    if date is None or date.numbers is None:
        return []
    # Only ISO dates sort as text.
    times = {} if date.is_iso else dict(zip(date.cells, date.numbers, strict=True))
    known = sorted((day for day in days if day), key=lambda day: (times.get(day, 0), day))
    return [Bar(day, days[day][True], days[day][False]) for day in known]


def by_size(case: Case) -> list[Bar]:
    sizes = case.tally.sizes
    return [
        Bar("1", sizes[1], 0) if size == 1 else Bar(f"{size}+" if size == LARGEST_SIZE else str(size), 0, sizes[size])
        for size in range(1, max(sizes, default=0) + 1)
    ]


def sample_groups(case: Case) -> list[SampleGroup]:
    """The groups with the most variants of a row."""
    explanation = case.explanation
    members = defaultdict(list)
    for row, label in enumerate(explanation.labels.tolist()):
        members[label].append(row)
    repeated = [rows for rows in members.values() if len(rows) > 1]
    repeated.sort(key=lambda rows: (-min(len(set(explanation.content_labels[rows])), 3), -min(len(rows), _ROWS)))
    return [_group(case, rows) for rows in repeated[:_GROUPS]]


def _group(case: Case, rows: list[int]) -> SampleGroup:
    explanation = case.explanation
    clocks = [np.nan_to_num(field.numbers) for field in explanation.order if field.numbers is not None]
    shown = sorted(rows, key=lambda row: [clock[row] for clock in clocks])[-_ROWS:]
    first = sorted(explanation.sample.fields, key=lambda f: (f not in explanation.key, len(set(f.codes[shown])) == 1))
    fields = sorted(first[:_COLUMNS], key=lambda field: field.place)

    def cell(field: Field, row: int, above: int) -> tuple[str | None, bool]:
        text = field.cells[row]
        return text if field.column else case.label(text), text != field.cells[above]

    cells = [[cell(f, row, above) for f in fields] for row, above in zip(shown, shown[:1] + shown, strict=False)]
    return SampleGroup([field.name if field.column else "file" for field in fields], cells, len(rows))
