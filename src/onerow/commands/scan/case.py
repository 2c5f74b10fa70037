"""What the detectors look at, and what they return."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from math import ceil, fsum, log10
from statistics import median
from typing import Any, TypeAlias

import numpy as np

from onerow.commands.scan.tally import Entry, Tally
from onerow.core.arrays import Array
from onerow.core.errors import listed
from onerow.profiling.copies import Copies
from onerow.profiling.explanation import Explanation, names
from onerow.profiling.fields import ISO_DAY, Field
from onerow.rules.classify import Rule

Options: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Inflation:
    """A measure's total."""

    stored: float
    deduplicated: float


@dataclass(frozen=True)
class Arrival:
    """When the first and the last duplicate arrived, as values of a column."""

    by: str
    first: str
    last: str


@dataclass
class Finding:
    cause: str
    rows: int
    evidence: str
    fix: str | None = None
    prevention: str | None = None  # a load that would not have caused it
    weak: bool = False


@dataclass(kw_only=True)
class JoinFinding(Finding):
    """Its `fix` is the repaired query."""

    relation: str  # the table whose rows repeat on the join columns
    on: list[str]
    factor: float  # how many times a row is counted, on average
    inflation: dict[str, Inflation] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    value: str | None  # as the tally has it
    rows: Array  # in the sample


class Case:
    """Patterns show in the explanation's sample; counts come from the tally. A row is claimed by one cause only."""

    def __init__(self, explanation: Explanation, options: Options, rule: Rule, tally: Tally) -> None:
        self.explanation, self.tally = explanation, tally
        self.options, self.rule = options, rule  # under which the rows were counted
        self.duplicates = tally.rows(lambda entry: not entry.kept)
        self.unstable: tuple[Field, ...] = ()  # the parts of a given key that the real key lacks
        self.copies = Copies(explanation)
        self._unclaimed = Counter({entry: entry.rows for entry in tally.entries if entry.follows})

    def claim(self, wanted: Callable[[Entry], bool], share: float = 1) -> int:
        """Take a share of the repeated rows that no earlier detector took."""
        taken = Counter({entry: round(rows * share) for entry, rows in self._unclaimed.items() if wanted(entry)})
        self._unclaimed -= taken
        return taken.total()

    @property
    def inflation(self) -> dict[str, Inflation]:
        entries = self.tally.entries
        return {
            measure.name: Inflation(
                _total([entry.sums[at] for entry in entries], measure),
                _total([entry.sums[at] for entry in entries if entry.kept], measure),
            )
            for at, measure in enumerate(self.explanation.measures)
        }

    @property
    def arrival(self) -> Arrival | None:
        """The first and the last stamp under which a key came again."""
        stamp, labels = self.explanation.stamp or self.explanation.batch, self.explanation.labels
        if not (stamp and self.duplicates) or (stamp.column and not (stamp.is_moment or stamp.may_be_batch)):
            return None
        clock = stamp.codes if stamp.numbers is None else np.nan_to_num(stamp.numbers)
        order = np.lexsort((clock, labels))
        is_later = stamp.may_be_batch | (np.diff(clock[order]) > 0)  # a copy has the update time of its original
        again = order[1:][(np.diff(labels[order]) == 0) & is_later]
        ends = [again[pick(clock[again])] for pick in (np.argmin, np.argmax) if len(again)]
        cells = [self.label(stamp.cells[row]) if stamp.column is None else stamp.cells[row] or "NULL" for row in ends]
        return Arrival(stamp.name, *cells) if cells else None

    @property
    def key_text(self) -> str:
        return listed(names(self.explanation.key)) if self.explanation.key else "row"

    @cached_property
    def batches(self) -> list[Batch]:
        """Those that the sample holds, oldest first."""
        field = self.explanation.batch
        if field is None:
            return []
        codes = field.batch_codes
        order = np.argsort(codes, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(order) else []
        clock = next((f.numbers for f in (field, *reversed(self.explanation.order)) if f.numbers is not None), None)
        if clock is not None:
            parts.sort(key=lambda rows: np.nan_to_num(clock[rows[0]]))
        width = None if field.day_codes is None else ISO_DAY
        return [Batch(cell and cell[:width], rows) for rows in parts for cell in [field.cells[rows[0]]]]

    def label(self, batch: str | None) -> str:
        files = self.explanation.sample.source.files
        if files and batch and self.explanation.batch and self.explanation.batch.column is None:
            path = files.files[int(batch)].path
            return path.name if path and not files.files[0].partitions else files.files[int(batch)].label
        return batch or "NULL"

    @property
    def batch_text(self) -> str:
        field = self.explanation.batch
        return field.name if field and field.column else "file"

    def sent_again(self, earlier: Batch, later: Batch) -> Array:
        """For each row of a batch, whether another holds its key."""
        return np.isin(self.explanation.labels[earlier.rows], self.explanation.labels[later.rows])

    @cached_property
    def replays(self) -> dict[str | None, str | None]:
        """Each batch that a later one repeats row for row, with that later one."""
        totals: dict[str | None, Counter[str]] = {batch.value: Counter() for batch in self.batches}
        for entry in self.tally.entries:
            if not entry.is_copy:
                totals.setdefault(entry.batch, Counter()).update(rows=entry.rows, checksum=entry.checksum)
        latest = {(total["rows"], total["checksum"]): value for value, total in totals.items()}
        twins = {value: latest[total["rows"], total["checksum"]] for value, total in totals.items()}
        return {value: twin for value, twin in twins.items() if value != twin}


def _total(sums: list[float], measure: Field) -> float:
    """Exact for integers and decimals. The last digits of a sum of floats depend on the order of its terms."""
    exact = all(isinstance(value, int | Decimal) for value in sums)
    sizes = [] if measure.numbers is None else [size for size in abs(measure.numbers).tolist() if 0 < size < 1e300]
    places = 8 - ceil(log10(median(sizes or [1])))  # so that a ledger which balances gives 0
    total = sum(sums) if exact else round(float(f"{fsum(sums):.12g}"), max(places, 2))
    return int(total) if total == int(total) else float(total)
