"""What one row of a table stands for, and what tells the rows of one key apart."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onerow.core.arrays import Array
from onerow.profiling.fields import Field
from onerow.profiling.names import Hint
from onerow.profiling.sample import Sample
from onerow.profiling.traits import Trait

MOST_MEASURES = 20


@dataclass(frozen=True)
class Model:
    """With no key, rows are the same only if all their contents are."""

    sample: Sample
    key: tuple[Field, ...] = ()
    batch: Field | None = None  # tells loads apart
    order: tuple[Field, ...] = ()  # says which row of a key is newest
    multivalued: tuple[Field, ...] = ()
    tags: tuple[Field, ...] = ()  # ids and hashes that a load gave to each row
    loose: bool = False  # the key is spelt in several ways
    weak: bool = False  # the rows of one key differ so much that they may be different things
    event_time: Field | None = None  # a time that may as well be the rest of the key, as in a series or a log

    @cached_property
    def load_metadata(self) -> list[Field]:
        """Columns that describe the load, which differ between two batches of one row."""
        twins = batch_columns_of(self.sample, self.batch) if self.batch else []
        metadata = [f for f in self.sample.columns if f.is_load_metadata or f in self.tags or f in twins]
        return (
            [field for field in metadata if field not in self.key] if len(metadata) < len(self.sample.columns) else []
        )

    @cached_property
    def contents(self) -> list[Field]:
        return [field for field in self.sample.columns if field not in self.load_metadata]

    @cached_property
    def labels(self) -> Array:
        """Equal for the rows of one key."""
        if not self.key:
            return self.content_labels
        labels = self.sample.labels(field.loose_codes if self.loose else field.codes for field in self.key)
        blank = blank_rows(self.key)
        return np.where(blank, self.content_labels, labels) if blank.any() else labels

    @cached_property
    def content_labels(self) -> Array:
        return self.sample.labels(field.codes for field in self.contents)

    @cached_property
    def groups(self) -> int:
        return len(np.unique(self.labels))

    @property
    def is_unique(self) -> bool:
        """Whether no key repeats in the sample."""
        return self.groups == self.sample.size

    @property
    def other_reading(self) -> str | None:
        if self.event_time is None:
            return None
        key = " + ".join(names([*self.key, self.event_time]))
        return f"if {self.event_time.name} says when each row happened, this is a series or a log, whose key is {key}"

    @cached_property
    def measures(self) -> list[Field]:
        spoken_for = (*self.key, *self.order, *self.multivalued)
        measures = [
            field
            for field in self.contents
            if field.trait in (Trait.MEASURE, Trait.SMALL) and field not in spoken_for
            if field.hint not in (Hint.UNSUMMABLE, Hint.UPDATE)
        ]
        # Money first, since that is what people ask about.
        return sorted(measures, key=lambda field: not any("." in value for value in field.values[:50]))[:MOST_MEASURES]

    @cached_property
    def date(self) -> Field | None:
        """The day that a row is about."""
        moments = [f for f in (*self.key, *self.contents) if f.is_moment and f not in self.order]
        return min(moments, key=lambda field: (field not in self.key, field.trait is Trait.TIME), default=None)


def repeating_addresses(model: Model) -> list[Field]:
    """Email columns that repeat, though seldom, under a key that is only a counter and so may hide duplicates."""
    if len(model.key) != 1 or model.key[0].trait is not Trait.SERIAL:
        return []
    addresses = (field for field in model.contents if field.values and all("@" in text for text in field.values))
    filled = {field: field.loose_codes[~field.blank] for field in addresses}
    return [field for field, codes in filled.items() if len(codes) / 2 <= len(np.unique(codes)) < len(codes)]


def blank_rows(key: Iterable[Field]) -> Array:
    return np.asarray(np.logical_and.reduce([field.blank for field in key]))


def batch_columns_of(sample: Sample, batch: Field) -> list[Field]:
    """The columns that have one value for each batch, such as a load's id beside its time."""
    if batch.distinct == 1 or sample.size < 3 * batch.distinct:  # any column could match by chance
        return [batch]
    return [
        field
        for field in sample.columns
        if field.distinct == batch.distinct and np.array_equal(field.codes, batch.codes)
        if field is batch or field.trait is not Trait.MEASURE
    ]


def names(fields: Iterable[Field]) -> list[str]:
    return [field.name for field in fields]
