"""How identical rows within one load are laid out, which tells a load that ran twice from scattered repeats."""

from functools import cached_property

import numpy as np

from onerow.core.arrays import Array
from onerow.profiling.explanation import Explanation

_LEAST_BATCH = 5  # fewer repeated rows than this could stand together by chance


class Copies:
    def __init__(self, explanation: Explanation) -> None:
        self._explanation, sample = explanation, explanation.sample
        batch = [explanation.batch.batch_codes] if explanation.batch else []
        labels = sample.labels([explanation.content_labels, *batch])
        _, firsts, places, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
        self._original, self._is_repeated = firsts[places], counts[places] > 1
        self._is_copy = self._original != np.arange(sample.size)
        self.rows = np.flatnonzero(self._is_copy)
        self.count = len(self.rows)

    @cached_property
    def adjacent_share(self) -> float:
        """How many of the copies directly follow an identical row."""
        return float(np.count_nonzero(np.diff(self._original) == 0) / max(self.count, 1))

    @cached_property
    def replayed_share(self) -> float:
        """How many of the copies belong to a batch that is there twice."""
        slices = [np.zeros(len(self._original), np.int64)]
        slices += [field.batch_codes for field in (self._explanation.batch, self._explanation.date) if field]
        replayed = np.logical_or.reduce([self._in_repeated_run(), *map(self._in_repeated_slice, slices)])
        share = float((replayed & self._is_copy).sum() / max(self.count, 1))
        return 1.0 if share > 0.95 else share

    @property
    def are_replayed(self) -> bool:
        return self.replayed_share > 0.8

    def _in_repeated_slice(self, codes: Array) -> Array:
        rows = np.bincount(codes, ~self._is_copy)
        lone = np.bincount(codes, ~self._is_repeated)
        return np.asarray(((rows >= _LEAST_BATCH) & (lone == 0))[codes])

    def _in_repeated_run(self) -> Array:
        """Copies that follow each other as their originals do."""
        continues = np.r_[False, (np.diff(self._original) == 1) & self._is_copy[1:] & self._is_copy[:-1]]
        runs = np.cumsum(~continues[: len(self._original)])
        originals = len(self._original) - self.count
        return np.asarray(np.bincount(runs)[runs] >= min(_LEAST_BATCH, max(originals // 3, 2)))
