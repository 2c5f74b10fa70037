"""One column of a sample, with its values as small integers, and the part that it could play."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from onerow.core.arrays import Array
from onerow.profiling import traits
from onerow.profiling.names import ADDITIVE, Hint, hint_of, words_of
from onerow.profiling.traits import IDS, RANDOM_IDS, Trait
from onerow.rules.identity import EACH_FILE
from onerow.rules.numbers import Marks, number_format
from onerow.rules.value_formats import UNITS, ValueFormat
from onerow.sqlgen.schema import Column, Kind

MOST_BATCHES = 2000
ISO_DAY = len("2026-01-31")

# How unlike a part of a key each trait is. Any other trait is unique only by accident.
_COSTS = {
    Trait.SERIAL: 1.0,
    Trait.DAY: 1.05,
    Trait.YEAR: 1.05,
    Trait.CODE: 1.2,
    Trait.RANDOM: 1.2,
    Trait.SMALL: 1.5,
    Trait.LABEL: 1.8,
    Trait.TIME: 2.5,
    Trait.HASH: 3.1,
    Trait.NUMBER: 3.2,
    Trait.PROSE: 3.5,
}


def encode(cells: Sequence[object]) -> tuple[list[object], Array]:
    """The distinct cells, and each cell's place among them."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


class Field:
    """`column` is None for the file that a row came from. A `hint` outranks what its name suggests."""

    def __init__(
        self,
        column: Column | None,
        cells: Sequence[str | None],
        place: int,
        hint: Hint | None = None,
        marks: Marks | None = None,
    ) -> None:
        self.column, self.cells, self.place = column, cells, place
        self.name = column.name if column else EACH_FILE
        self.marks = marks if marks and column and column.kind is Kind.TEXT else Marks()
        self.hint = hint or hint_of(self.name)
        distinct, self.codes = encode(cells)
        self.distinct = len(distinct)
        self._counts = np.bincount(self.codes, minlength=1)
        filled = np.array([bool(value and str(value).strip()) for value in distinct], bool)
        self.values = [str(value) for value, is_filled in zip(distinct, filled, strict=True) if is_filled]
        self.blank = ~filled[self.codes]
        self.trait, numbers = traits.read(
            self.values, self._counts[: len(filled)][filled], self.hint, self.marks, leads=not place
        )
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
        cells = dict.fromkeys(self.cells)
        loose = [cell and " ".join(unicodedata.normalize("NFC", cell).lower().split()) for cell in cells]
        return np.asarray(encode(loose)[1][self.codes])

    @cached_property
    def has_spellings(self) -> bool:
        is_text = self.column is not None and self.column.kind is Kind.TEXT and self.numbers is None
        return is_text and self.loose_codes.max(initial=0) + 1 < self.distinct

    @property
    def is_moment(self) -> bool:
        return self.trait in (Trait.DAY, Trait.TIME)

    @property
    def is_iso(self) -> bool:
        """Whether it holds times as ISO 8601 writes them, which begin with their day and sort as text."""
        return self.is_moment and self.values[0][4:5] == "-"

    @cached_property
    def is_id(self) -> bool:
        """By its name, as a first column of numbers, or as codes such as P-0042 that seldom repeat."""
        numbered = self.trait in (Trait.SERIAL, Trait.CODE) and self.is_numbered
        stands_out = not self.place or (self.trait is Trait.CODE and self.chance < 2 / len(self.codes))
        return self.hint is Hint.ID or self.trait in RANDOM_IDS or self.is_address or (numbered and stands_out)

    @property
    def is_numbered(self) -> bool:
        return all(re.search("[0-9]", value) for value in self.values[:50])

    @cached_property
    def number_format(self) -> ValueFormat | None:
        """Of the values that have a digit, since a few may be like n/a."""
        looks = self.values[:: len(self.values) // 500 + 1]
        return number_format([value.strip() for value in looks if re.search("[0-9]", value)], self.marks)

    @cached_property
    def is_address(self) -> bool:
        return bool(self.values) and all("@" in value for value in self.values[:50])

    @property
    def is_row_id(self) -> bool:
        return self.distinct == len(self.codes) and (self.is_id or self.trait in IDS) and not self.is_address

    @cached_property
    def is_additive(self) -> bool:
        """Whether there is evidence that its sum means something: its name, a currency sign, or cents."""
        if self.trait is not Trait.MEASURE or self.number_format is None or self.number_format.unit == "%":
            return False
        is_money = re.compile(rf".*[{UNITS}].*|[^.]*(\.[0-9]{{1,2}})?|.*,[0-9]{{2}}").fullmatch
        unnamed = self.hint in (None, Hint.DESCRIPTION, Hint.EVENT_TIME)
        return self.hint in ADDITIVE or (unnamed and all(is_money(value.strip()) for value in self.values[:200]))

    @cached_property
    def is_shared(self) -> bool:
        """Whether many rows share each value, as the rows of a batch do."""
        rows = len(self.codes)
        most = rows / 2 if self.hint is Hint.LOAD else rows / 5
        return self.distinct <= min(MOST_BATCHES, max(most, min(rows / 1.5, 6))) and not self.blank.all()

    @cached_property
    def is_in_runs(self) -> bool:
        """Whether the rows of each value were stored together."""
        return bool(np.count_nonzero(np.diff(self.batch_codes)) < 1.5 * (self.batch_codes.max(initial=0) + 1))

    @cached_property
    def is_off_the_hour(self) -> bool:
        """A load starts when it starts; a reporting period starts on the hour, and ends just before it."""
        seconds = self.numbers[~self.blank] if self.trait is Trait.TIME and self.numbers is not None else np.empty(0)
        return bool(((seconds + 1) % 900 > 1).any())

    @cached_property
    def day_codes(self) -> Array | None:
        """For a time that comes in one short burst a day, as when each row of a load is stamped, each row's day."""
        if self.trait is not Trait.TIME or self.numbers is None or not self.is_iso:
            return None
        days, codes = encode([cell and cell[:ISO_DAY] for cell in self.cells])
        gaps = np.diff(np.sort(self.numbers[~self.blank]))
        busy = gaps[gaps < 1200].sum()
        bursts = np.count_nonzero(gaps >= 1200) + 1
        few = 1 < len(days) <= len(codes) / (2 if self.is_named_load else 5) and len(days) < self.distinct / 1.5
        return codes if few and bursts <= 1.2 * len(days) and busy < 1800 * bursts else None

    @property
    def batch_codes(self) -> Array:
        return self.codes if self.day_codes is None else self.day_codes

    @property
    def may_be_batch(self) -> bool:
        is_shared = self.is_shared and (self.trait is Trait.TIME or not self.is_named_update)
        return is_shared or self.column is None or self.day_codes is not None

    @cached_property
    def is_named_load(self) -> bool:
        """Whether the name says that a loader wrote it, and the values could be a load's."""
        is_counter = self.trait in (*IDS, Trait.CODE, Trait.SMALL) and words_of(self.name)[-1:] == ["id"]
        return self.hint is Hint.TOOL_STAMP or (
            self.hint is Hint.LOAD and (self.is_moment or (is_counter and self.is_shared))
        )

    @cached_property
    def is_named_update(self) -> bool:
        is_counter = self.trait in (Trait.SMALL, Trait.SERIAL) and self.name.lower() in ("version", "revision", "rev")
        return is_counter or (self.hint is Hint.UPDATE and self.is_moment)

    @cached_property
    def is_load_metadata(self) -> bool:
        """Whether it is known to describe the load, and not the thing that was loaded."""
        hashed = self.hint is Hint.HASH and self.trait is Trait.HASH and bool(self.place)
        return self.column is None or self.is_named_load or self.hint is Hint.TOOL_FIELD or hashed

    @property
    def is_named_stamp(self) -> bool:
        return self.is_named_load or self.is_named_update or self.column is None

    @cached_property
    def cost(self) -> float | None:
        """How unlike a part of a key this is, which decides the order of a search. None if it is no part of one."""
        if self.trait not in _COSTS or self.is_load_metadata:
            return None
        cost = _COSTS[Trait.CODE] if self.trait is Trait.TIME and self.is_shared else _COSTS[self.trait]
        if self.hint in (Hint.ID, Hint.SEQUENCE, Hint.PERIOD):
            cost = min(cost, _COSTS[Trait.CODE]) - 0.25
        cost += self.is_named_update + self.name.startswith("_")
        return float(cost + 0.3 * self.blank.any() + 0.03 * min(self.place, 20) - 0.2 * (not self.place))

    @property
    def doubt(self) -> str | None:
        """Why the field is no part of a real key."""
        if self.is_load_metadata:
            return f"{self.name} is written by the load"
        return f"{self.name} is {self.trait.value}" if self.cost is None or self.cost > 3 else None
