"""One column of a sample, with its values as small integers, and the part that it could play."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from onerow.core.arrays import Array
from onerow.profiling import traits
from onerow.profiling.names import Hint, hint_of
from onerow.profiling.traits import Trait
from onerow.rules.identity import EACH_FILE
from onerow.sqlgen.schema import Column, Kind

MOST_BATCHES = 2000
ISO_DAY = len("2026-01-31")

# How unlike a part of a key each trait is. Any other trait is unique only by accident.
_COSTS = {
    Trait.SERIAL: 1.0,
    Trait.DAY: 1.05,
    Trait.CODE: 1.2,
    Trait.RANDOM: 1.2,
    Trait.SMALL: 1.5,
    Trait.LABEL: 1.8,
    Trait.HASH: 3.5,
    Trait.TIME: 4.5,
}


def encode(cells: Sequence[object]) -> tuple[list[object], Array]:
    """The distinct cells, and each cell's place among them."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


class Field:
    """`column` is None for the file that a row came from."""

    def __init__(self, column: Column | None, cells: Sequence[str | None], place: int) -> None:
        self.column, self.cells, self.place = column, cells, place
        self.name = column.name if column else EACH_FILE
        self.hint = hint_of(self.name)
        distinct, self.codes = encode(cells)
        self.distinct = len(distinct)
        self._counts = np.bincount(self.codes, minlength=1)
        filled = np.array([bool(value and str(value).strip()) for value in distinct], bool)
        self.values = [str(value) for value, is_filled in zip(distinct, filled, strict=True) if is_filled]
        self.blank = ~filled[self.codes]
        self.trait, numbers = traits.read(self.values, self._counts[: len(filled)][filled], self.hint, leads=not place)
        if column and column.kind in (Kind.NESTED, Kind.BOOLEAN):
            self.trait = Trait.CODE if column.kind is Kind.BOOLEAN else Trait.OTHER
        self.numbers: Array | None = None  # for each row; seconds, if the field holds times
        if numbers is not None:
            by_code = np.full(self.distinct, np.nan)
            by_code[filled] = numbers
            self.numbers = by_code[self.codes]

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def chance(self) -> float:
        """How often two rows agree in this field by chance."""
        rows = len(self.codes)
        return float((self._counts * (self._counts - 1)).sum() / max(rows * (rows - 1), 1))

    @cached_property
    def loose_codes(self) -> Array:
        """Codes that are equal whatever the case, spaces and Unicode form."""
        return encode([cell and " ".join(unicodedata.normalize("NFC", cell).lower().split()) for cell in self.cells])[1]

    @property
    def is_moment(self) -> bool:
        return self.trait in (Trait.DAY, Trait.TIME)

    @property
    def is_own_id(self) -> bool:
        """Whether the name says that it is this table's id, where order_id may be another's."""
        return self.name.strip("_ ").lower() in ("id", "pk", "uuid")

    @property
    def may_be_measure(self) -> bool:
        """Whether it holds numbers that are neither named as ids nor as long as telephone numbers."""
        if self.trait is Trait.SERIAL:
            return self.hint is not Hint.ID and min(map(len, self.values)) < 7
        return self.trait in (Trait.MEASURE, Trait.SMALL)

    @property
    def is_iso(self) -> bool:
        """Whether it holds times as ISO 8601 writes them, which begin with their day and sort as text."""
        return self.is_moment and self.values[0][4:5] == "-"

    @property
    def is_shared(self) -> bool:
        """Whether many rows share each value, as the rows of a batch do."""
        rows = len(self.codes)
        return self.distinct <= min(MOST_BATCHES, max(rows / 5, min(rows / 1.5, 6))) and not self.blank.all()

    @cached_property
    def is_in_runs(self) -> bool:
        """Whether the rows of each value were stored together."""
        return bool(np.count_nonzero(np.diff(self.codes)) < 1.5 * self.distinct)

    @cached_property
    def day_codes(self) -> Array | None:
        """For a time that differs from row to row but comes in one short burst a day, each row's day."""
        if self.trait is not Trait.TIME or self.is_shared or self.numbers is None or not self.is_iso:
            return None
        days, codes = encode([cell and cell[:ISO_DAY] for cell in self.cells])
        gaps = np.diff(np.sort(self.numbers[~self.blank]))
        busy = gaps[gaps < 3600].sum()
        bursts = np.count_nonzero(gaps >= 3600) + 1
        few = 1 < len(days) <= len(codes) / (2 if self.is_named_load else 10)
        return codes if few and bursts <= 1.2 * len(days) and busy < 1800 * bursts else None

    @property
    def batch_codes(self) -> Array:
        return self.codes if self.day_codes is None else self.day_codes

    @property
    def is_named_load(self) -> bool:
        """Whether the name says that a loader wrote it, and the values could be a load's."""
        named = self.hint is Hint.LOAD and (self.is_moment or (self.is_shared and self.trait is not Trait.MEASURE))
        return self.hint is Hint.TOOL_STAMP or named

    @property
    def is_named_update(self) -> bool:
        return self.hint is Hint.UPDATE and (self.is_moment or self.trait in (Trait.SMALL, Trait.SERIAL))

    @property
    def is_load_metadata(self) -> bool:
        """Whether it is known to describe the load, and not the thing that was loaded."""
        hashed = self.hint is Hint.HASH and self.trait is Trait.HASH and bool(self.place)
        return self.column is None or self.is_named_load or self.hint is Hint.TOOL_FIELD or hashed

    @cached_property
    def is_stamp(self) -> bool:
        """Whether it looks like the time or the id of a load, by name or by value."""
        if self.column is None or self.is_named_load or self.day_codes is not None:
            return self.is_shared or self.day_codes is not None or self.column is None
        if self.trait is Trait.TIME and self.numbers is not None:
            # A load starts when it starts; a reporting period starts on the hour, and ends just before it.
            return self.is_shared and bool(((self.numbers[~self.blank] + 1) % 900 > 1).any())
        return False

    @property
    def is_bare_time(self) -> bool:
        """Whether it holds times that neither its name nor its values tie to a load or a change."""
        return self.is_moment and not (self.is_stamp or self.is_load_metadata or self.is_named_update)

    @cached_property
    def cost(self) -> float | None:
        """How unlike a part of a key this is; None if it is no part of one."""
        if self.trait not in _COSTS or self.is_load_metadata or (self.is_named_update and self.is_moment):
            return None
        cost = _COSTS[self.trait]
        if self.trait is Trait.TIME and self.is_shared:
            cost = 2.2 if self.is_stamp else _COSTS[Trait.CODE]
        if self.trait is Trait.RANDOM and self.place > 2:  # where loaders put their own
            cost = 2.4
        if self.hint is Hint.ID:
            cost = min(cost, _COSTS[Trait.CODE]) - 0.25
        return float(cost + 0.3 * self.blank.any() + 0.03 * min(self.place, 10) - 0.2 * (not self.place))

    @property
    def doubt(self) -> str | None:
        """Why the field is no part of a real key."""
        if self.is_load_metadata:
            return f"{self.name} is written by the load"
        return f"{self.name} is {self.trait.value}" if self.cost is None or self.cost > 3 else None
