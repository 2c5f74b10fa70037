"""One reading of a table: what a row stands for, and what tells the rows of one key apart."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onerow.core.arrays import Array
from onerow.profiling.fields import Field
from onerow.profiling.names import Hint
from onerow.profiling.sample import Pairs, Sample, distinct, random_neighbours
from onerow.profiling.traits import RANDOM_IDS, Trait

MOST_MEASURES = 20
_MOST_PAIRS = 2000
_NUMBERS = (Trait.MEASURE, Trait.NUMBER, Trait.SMALL, Trait.YEAR)
_LOAD_HINTS = (Hint.LOAD, Hint.SNAPSHOT, Hint.BATCH)


@dataclass(frozen=True)
class Explanation:
    """With no key, rows are the same only if all their contents are."""

    sample: Sample
    key: tuple[Field, ...] = ()
    stamp: Field | None = None  # tells the loads or the versions of a key apart
    loose: bool = False  # the key is spelt in several ways
    real_repeats: bool = False  # identical rows of one load are real, like several units on one order
    within: int | None = None  # seconds. Rows of one key are duplicates only if their stamps are this close

    @cached_property
    def batch(self) -> Field | None:
        """The field that tells loads apart, whether or not a key repeats between them."""
        if self.stamp and self.stamp.may_be_batch and not self.within:
            return self.stamp
        known = (field for field in self.sample.fields if field.is_load_metadata and field not in self.key)
        stamps = [field for field in known if (field.is_named_load or not field.column) and field.may_be_batch]
        return max(stamps, key=lambda f: (f.distinct > 1, f.column is not None, f.is_moment), default=None)

    @cached_property
    def row_ids(self) -> list[Field]:
        """Ids and hashes that differ where the key repeats, and so must have been made by a load."""
        rows = self.sample.size
        if not (self.stamp or self.key) or (self.key and self.sample.groups(self.key) == rows):
            return []
        groups = self.sample.groups(self.key)
        return [
            field
            for field in self.sample.columns
            if field not in self.key and field is not self.stamp and not field.is_load_metadata
            if field.is_row_id
            or (field.trait is Trait.HASH and field.place and self.key and field.distinct > max(groups, 10))
        ]

    @cached_property
    def load_metadata(self) -> list[Field]:
        """Columns that describe the load, which differ between two deliveries of one row."""
        columns = self.sample.columns
        made = {*self.row_ids, *(twins_of(self.sample, self.batch) if self.batch else [])}
        metadata = [field for field in columns if (field.is_load_metadata or field in made) and field not in self.key]
        return metadata if len(metadata) < len(columns) else []

    @cached_property
    def contents(self) -> list[Field]:
        metadata = set(self.load_metadata)
        return [field for field in self.sample.columns if field not in metadata]

    @cached_property
    def attributes(self) -> list[Field]:
        """What a row says about its key."""
        return [f for f in self.contents if not (f in self.key or f is self.stamp or f.is_named_update)]

    @cached_property
    def content_labels(self) -> Array:
        return self.sample.row_labels(self.contents)

    @cached_property
    def labels(self) -> Array:
        """Equal for the rows of one key."""
        if not self.key:
            return self.content_labels
        labels = self.sample.labels(field.loose_codes if self.loose else field.codes for field in self.key)
        if self.within and self.stamp and self.stamp.numbers is not None:
            order = np.lexsort((self.stamp.numbers, labels))
            follows = (np.diff(labels[order]) == 0) & (np.diff(self.stamp.numbers[order]) <= self.within)
            labels[order] = np.cumsum(np.r_[True, ~follows])
        blank = blank_rows(self.key)
        return np.where(blank, self.content_labels, labels) if blank.any() else labels

    @cached_property
    def groups(self) -> int:
        return distinct(self.labels)

    @property
    def is_unique(self) -> bool:
        """Whether no key repeats in the sample."""
        return self.groups == self.sample.size

    @cached_property
    def load_labels(self) -> Array:
        """Equal for the rows of one key that have one stamp."""
        return self.sample.labels([self.labels, self.stamp.batch_codes]) if self.stamp else self.labels

    @cached_property
    def duplicates(self) -> int:
        """How many of the sample's rows are redundant."""
        if not self.real_repeats:
            return self.sample.size - self.groups
        _, firsts, copies = np.unique(self.load_labels, return_index=True, return_counts=True)
        fullest = np.zeros(self.sample.size, np.int64)
        np.maximum.at(fullest, np.unique(self.labels[firsts], return_inverse=True)[1], copies)
        return self.sample.size - int(fullest.sum())

    @property
    def outcome(self) -> tuple[int, bool]:
        return self.duplicates, self.real_repeats

    @cached_property
    def order(self) -> tuple[Field, ...]:
        """The fields that say which row of a key is newest. A load's random id does not, but its time does."""
        clocks = (field for field in self.contents if field.is_named_update and not field.blank.any())
        order = []
        for stamp in filter(None, (self.stamp or next(clocks, None), None if self.within else self.batch)):
            twins = [field for field in (stamp, *twins_of(self.sample, stamp)) if field.trait not in RANDOM_IDS]
            order += sorted(twins, key=lambda field: not field.is_moment)[:1]
        return tuple(field for field in dict.fromkeys(order) if self.key and field not in self.key)

    @cached_property
    def versions(self) -> "Differences":
        """Between rows of one key that have different stamps."""
        first, second = random_neighbours(self.labels)
        apart = self.load_labels[first] != self.load_labels[second]
        return Differences(self.sample, (first[apart], second[apart]), self.attributes)

    @cached_property
    def conflicts(self) -> "Differences":
        """Between rows of one key that differ, although they have one stamp."""
        first, second = random_neighbours(self.load_labels)
        differ = self.content_labels[first] != self.content_labels[second]
        fields = [field for field in self.contents if field not in self.key]
        return Differences(self.sample, (first[differ], second[differ]), fields)

    @cached_property
    def multivalued(self) -> tuple[Field, ...]:
        """The one field, with at most one companion, in which the rows of a key differ."""
        varying = [] if self.is_unique else self.conflicts.varying()
        is_edit = any(field.is_moment or field.trait in _NUMBERS or field.hint is Hint.STATE for field in varying)
        is_list = varying and self.conflicts.rates[varying[0]] == 1 and len(varying) <= min(2, len(self.attributes) / 2)
        return tuple(varying) if is_list and not is_edit else ()

    @cached_property
    def measures(self) -> list[Field]:
        measures = [field for field in self.contents if field.is_additive and (self.within or field not in self.key)]
        # Money first, since that is what people ask about.
        return sorted(measures, key=lambda field: all(map(str.isdigit, field.values[:50])))[:MOST_MEASURES]

    @cached_property
    def date(self) -> Field | None:
        """The day that a row is about."""
        moments = [field for field in (*self.key, *self.attributes) if field.is_moment]
        return min(moments, key=lambda field: (field not in self.key, field.trait is Trait.TIME), default=None)


class Differences:
    """How often pairs of rows differ in some fields."""

    def __init__(self, sample: Sample, pairs: Pairs, fields: Sequence[Field]) -> None:
        self.pairs = len(pairs[0])
        first, second = (rows[:: self.pairs // _MOST_PAIRS + 1] for rows in pairs)
        unequal = (sample.matrix[:, first] != sample.matrix[:, second])[[field.place for field in fields]]
        self.rates = dict(zip(fields, (unequal.sum(axis=1) / max(len(first), 1)).tolist(), strict=True))
        self.changed = unequal.sum(axis=0)  # how many fields, for each pair
        # From 0, for agreement by chance alone, to 1. A field that is nearly constant says nothing.
        self.agreement = {f: max(1 - rate / (1 - f.chance), 0) for f, rate in self.rates.items() if f.chance < 0.8}

    def varying(self) -> list[Field]:
        """The most changeable first."""
        return sorted((field for field, rate in self.rates.items() if rate), key=lambda field: -self.rates[field])


def blank_rows(key: Iterable[Field]) -> Array:
    return np.asarray(np.logical_and.reduce([field.blank for field in key]))


def twins_of(sample: Sample, batch: Field) -> list[Field]:
    """The batch's field, and any load time or load id that has one value for each batch."""
    return [
        field
        for field in sample.columns
        if field is batch
        or (
            1 < field.distinct == batch.distinct <= sample.size / 3  # with fewer rows, any column could match
            and (field.is_off_the_hour or field.trait is Trait.RANDOM or field.hint in _LOAD_HINTS)
            and np.array_equal(field.codes, batch.codes)
        )
    ]


def names(fields: Iterable[Field]) -> list[str]:
    return [field.name for field in fields]
