"""What the detectors look at, and what they return."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onerow.commands.scan.copies import Copies
from onerow.commands.scan.tally import Entry, Tally
from onerow.core.arrays import Array
from onerow.core.errors import listed
from onerow.profiling.fields import ISO_DAY, Field
from onerow.profiling.model import Model, names


@dataclass
class Finding:
    cause: str
    rows: int
    evidence: str
    fix: str | None = None
    prevention: str | None = None  # a load that would not have caused it
    weak: bool = False


@dataclass(frozen=True)
class Batch:
    value: str | None  # as the tally has it
    rows: Array  # in the sample


class Case:
    """Patterns show in the model's sample; counts come from the tally. A row is claimed by one cause only."""

    def __init__(self, model: Model, tally: Tally, unstable: tuple[Field, ...] = ()) -> None:
        self.model, self.tally = model, tally
        self.unstable = unstable  # the parts of a given key that the real key lacks
        self.copies = Copies(model)
        self._unclaimed = Counter({entry: entry.rows for entry in tally.entries if entry.follows})

    def claim(self, wanted: Callable[[Entry], bool], share: float = 1) -> int:
        """Take a share of the repeated rows that no earlier detector took."""
        taken = Counter({entry: round(rows * share) for entry, rows in self._unclaimed.items() if wanted(entry)})
        self._unclaimed -= taken
        return taken.total()

    @property
    def key_text(self) -> str:
        return listed(names(self.model.key)) if self.model.key else "row"

    @cached_property
    def batches(self) -> list[Batch]:
        """Those that the sample holds, oldest first."""
        field = self.model.batch
        if field is None:
            return []
        codes = field.batch_codes
        order = np.argsort(codes, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(order) else []
        clock = next((f.numbers for f in (field, *reversed(self.model.order)) if f.numbers is not None), None)
        if clock is not None:
            parts.sort(key=lambda rows: np.nan_to_num(clock[rows[0]]))
        width = None if field.day_codes is None else ISO_DAY
        return [Batch(cell and cell[:width], rows) for rows in parts for cell in [field.cells[rows[0]]]]

    def label(self, batch: str | None) -> str:
        files = self.model.sample.source.files
        if files and batch and self.model.batch and self.model.batch.column is None:
            path = files.files[int(batch)].path
            return path.name if path and not files.files[0].partitions else files.files[int(batch)].label
        return batch or "NULL"

    @property
    def batch_text(self) -> str:
        field = self.model.batch
        return field.name if field and field.column else "file"

    def sent_again(self, earlier: Batch, later: Batch) -> Array:
        """For each row of a batch, whether another holds its key."""
        return np.isin(self.model.labels[earlier.rows], self.model.labels[later.rows])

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
