"""Minimal unique column sets, smallest first.

Any two rows give a set of columns in which they differ, and every key holds a column of each such set. So a
candidate that misses a known set grows by that set's columns; one that misses none is tried on the sample, and
then on all rows. Each failure brings a new pair of rows, and so a new set.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from onerow.profiling import sample as sampling
from onerow.profiling.fields import Field
from onerow.profiling.sample import Sample, columns_of, hash_of, neighbours
from onerow.sqlgen.trees import sql

_PAIRS_A_FAILURE = 8


class KeySearch:
    """Iterate for the keys among `fields`. Afterwards `searched` is the size up to which none was missed."""

    def __init__(self, sample: Sample, fields: Sequence[Field], max_size: int, deadline: float) -> None:
        self.sample, self.max_size, self.deadline = sample, max_size, deadline
        self.fields = sorted(fields, key=lambda field: key_cost([field]))
        self.searched, self.complete = 0, False
        self._differences: list[frozenset[int]] = []
        self._keys: set[tuple[int, ...]] = set()

    def leave_out(self, key: Sequence[Field]) -> None:
        """Pass over a key that is already known, and every set that holds it."""
        if set(key) <= set(self.fields):
            self._keys.add(tuple(sorted(map(self.fields.index, key))))

    def __iter__(self) -> Iterator[tuple[Field, ...]]:
        level: set[tuple[int, ...]] = {(at,) for at in range(len(self.fields))}
        while level and self.searched < self.max_size:
            failures = []
            for candidate in sorted(level):
                if time.monotonic() > self.deadline:
                    return
                if self._holds_key(candidate):
                    continue
                if (missed := self._missed(candidate)) is not None:
                    failures.append((candidate, missed))
                    continue
                self._keys.add(candidate)
                yield tuple(sorted((self.fields[at] for at in candidate), key=lambda field: field.place))
            self.searched += 1
            level = set()
            if frozenset() in self._differences:  # two rows are identical
                break
            for candidate, missed in failures:
                if time.monotonic() > self.deadline:
                    return
                level.update(tuple(sorted((*candidate, at))) for at in missed)
        self.complete = all(map(self._holds_key, level))

    def _holds_key(self, candidate: tuple[int, ...]) -> bool:
        if 2 ** len(candidate) > len(self._keys):
            return any(map(set(candidate).issuperset, self._keys))
        return any(part in self._keys for size in range(len(candidate) + 1) for part in combinations(candidate, size))

    def _missed(self, candidate: tuple[int, ...]) -> frozenset[int] | None:
        """A set of columns in which two rows differ that agree in the candidate; None if it is a key."""
        known = next((columns for columns in self._differences if columns.isdisjoint(candidate)), None)
        if known is not None:
            return known
        differences = self._differences_in(self.sample, candidate)
        if not differences and not self.sample.whole:
            source = self.sample.source
            place = hash_of(source, columns_of(self.fields[at] for at in candidate))
            rows = sampling.clashing(source, place, sql("count(*) > 1"))
            differences = self._differences_in(self.sample.redrawn(rows), candidate)
        self._differences = sorted(
            {*self._differences, *differences}, key=lambda columns: (len(columns), sorted(columns))
        )
        return min(differences, key=len, default=None)

    def _differences_in(self, sample: Sample, candidate: tuple[int, ...]) -> list[frozenset[int]]:
        codes = [sample.columns[field.place].codes for field in self.fields]
        first, second = neighbours(sample.labels(codes[at] for at in candidate))
        if not len(first):
            return []
        unequal = np.array([part[first] != part[second] for part in codes])
        closest = np.argsort(unequal.sum(axis=0), kind="stable")[:_PAIRS_A_FAILURE]
        differences = (frozenset(np.flatnonzero(unequal[:, pair]).tolist()) for pair in closest)
        return [columns for columns in differences if columns.isdisjoint(candidate)]


def key_cost(key: Sequence[Field]) -> float:
    """Lower for a likelier key."""
    return sum(field.cost or (20 if field.is_load_metadata else 8) for field in key)
