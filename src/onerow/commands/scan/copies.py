"""Identical rows within one batch: a load that ran twice, real line items, or plain copies."""

from functools import cached_property

import numpy as np

from onerow.core.arrays import Array
from onerow.profiling.model import Model
from onerow.profiling.names import Hint
from onerow.profiling.traits import Trait

_LEAST_BATCH = 5  # fewer repeated rows than this could stand together by chance
_FEW_KEYS = 20


class Copies:
    def __init__(self, model: Model) -> None:
        self.model, sample = model, model.sample
        batch = [model.batch.batch_codes] if model.batch else []
        labels = sample.labels([model.content_labels, *batch])
        _, firsts, places, counts = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
        self._original, self._is_repeated = firsts[places], counts[places] > 1
        self._is_copy = self._original != np.arange(sample.size)
        self.count = int(self._is_copy.sum())

    @cached_property
    def replayed_share(self) -> float:
        """How many of the copies belong to a batch that is there twice."""
        model = self.model
        slices = [np.zeros(model.sample.size, np.int64)]
        slices += [field.batch_codes for field in (model.batch, model.date) if field]
        replayed = np.logical_or.reduce([self._in_repeated_run(), *map(self._in_repeated_slice, slices)])
        share = float((replayed & self._is_copy).sum() / max(self.count, 1))
        return 1.0 if share > 0.95 else share

    @property
    def may_be_real(self) -> bool:
        return bool(self.count) and self.replayed_share < 1 and self._are_like_lines()

    def _in_repeated_slice(self, codes: Array) -> Array:
        rows = np.bincount(codes, ~self._is_copy)
        lone = np.bincount(codes, ~self._is_repeated)
        return np.asarray(((rows >= _LEAST_BATCH) & (lone == 0))[codes])

    def _in_repeated_run(self) -> Array:
        """Copies that follow each other as their originals do."""
        continues = np.r_[False, (np.diff(self._original) == 1) & self._is_copy[1:] & self._is_copy[:-1]]
        runs = np.cumsum(~continues[: len(self._original)])
        originals = len(self._original) - self.count
        return np.asarray(np.bincount(runs)[runs] >= min(_LEAST_BATCH, max(originals, 2)))

    def _are_like_lines(self) -> bool:
        """Whether rows count or price something, and have no id of their own."""
        key, measures = self.model.key, self.model.measures
        has_versions = len(key) == 1 and any(field in self.model.contents for field in self.model.order)
        if not measures or has_versions or (len(key) == 1 and key[0].is_own_id):
            return False
        if not key or any(field.hint is Hint.QUANTITY for field in measures):
            return True
        priced = any(field.hint is Hint.AMOUNT or field.trait is Trait.SMALL for field in measures)
        if len(key) == 1:
            return bool(key[0].doubt) or (priced and self.model.groups < _FEW_KEYS)
        # A report has one row for each thing and day, so its copies are never real.
        return priced or not any(field.is_moment for field in key)
