"""How much some columns look like a table's key."""

from collections import Counter
from functools import cached_property
from math import log, log1p, prod

import numpy as np

from onerow.profiling.explanation import Differences, Explanation, blank_rows
from onerow.profiling.features.values import Features, log_size, mean, under
from onerow.profiling.fields import Field
from onerow.profiling.names import Hint, names_a_history, words_of
from onerow.profiling.sample import Sample, neighbours
from onerow.profiling.traits import Trait

_KEY_HINTS = (Hint.SEQUENCE, Hint.PERIOD)


class KeyEvidence:
    """`columns` are those of the sample that could be part of a key."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        columns = [field for field in sample.columns if field.cost or field.trait is Trait.MEASURE]
        own = [f for f in columns if not (f.name[:1] == "_" or f.is_named_update or f.hint is Hint.BATCH)]
        self.columns = own or columns
        self._shapes: dict[tuple[Field, ...], Features] = {}

    def of(self, explanation: Explanation) -> Features:
        if explanation.key not in self._shapes:
            self._shapes[explanation.key] = self._shape(explanation.key)
        return self._shapes[explanation.key] | self._needs(explanation)

    def _shape(self, key: tuple[Field, ...]) -> Features:
        sample = self.sample
        if not key:
            return under("no key", {
                "always": 1,
                "rows": log_size(sample.size),
                "has an amount": any(field.is_additive for field in self.columns),
                "has a time": any(field.is_moment and not field.is_named_update for field in self.columns),
            })  # fmt: skip
        parts = Counter[str]()
        for field in key:
            parts.update(self._parts[field])
        groups, last = sample.groups(key), max(field.place for field in key)
        skipped = [field for field in self.columns if field.place < last and field not in key and field.distinct > 1]
        shape = {
            "always": 1,
            "rows": log_size(groups),
            "skips nothing": not skipped,
            "skipped columns": log1p(len(skipped)),
            "skips an id": any(field.is_id for field in skipped),
            "unlikely by chance": min(log1p(groups**2 / 2 * prod(field.chance for field in key)), 8) / 4,
            "blank rows": float(blank_rows(key).mean()) if groups else 0.0,
        }
        if len(key) == 1:
            return under("part", dict(parts)) | under("single key", {**parts, **shape})
        shape |= {
            "parts": log(len(key)),
            "fills its grid": min(groups / prod(field.distinct for field in key), 1),
            "only ids and periods": all(f.is_id or f.is_moment or f.hint in _KEY_HINTS for f in key),
            "has two times": sum(field.is_moment for field in key) > 1,
            "a table of histories": self.is_history and any(field.is_moment for field in key),
        }
        return under("part", dict(parts)) | under("compound key", shape)

    def _needs(self, explanation: Explanation) -> Features:
        """A part that few rows need, and without which rows are near copies, may be a stamp or an edited column."""
        sample, key, stamp = self.sample, explanation.key, explanation.stamp
        features: Features = {}
        for field in (field for field in key if field.is_moment or field.hint is Hint.BATCH):
            is_spare = sample.groups(f for f in self.columns if f is not field and (f.cost or 9) < 3) == sample.size
            features["a named stamp is in the key, needlessly"] = is_spare and field not in self.columns
            if field in (sample.columns[0], sample.columns[-1]) and field.is_off_the_hour:
                features["an outer time is in the key, needlessly"] = is_spare
                features["an outer time is the whole key"] = len(key) == 1
        if len(key) > 1:
            batch = stamp if stamp and stamp.may_be_batch else None
            needed = {f: 1 - sample.groups(set(key) - {f}, batch) / sample.groups(key, batch) for f in key}
            weakest = min(reversed(key), key=needed.__getitem__)
            rest = Explanation(sample, tuple(field for field in key if field is not weakest), stamp)
            pairs = Differences(sample, neighbours(rest.labels), [f for f in rest.attributes if f is not weakest])
            alike = mean(pairs.agreement.values()) * (rest.groups < explanation.groups)
            is_dimension = weakest.is_id or weakest.is_moment or weakest.hint in _KEY_HINTS
            features |= {
                "share that needs the weakest part": needed[weakest],
                "a part is seldom needed": needed[weakest] < 0.1,
                "a plain part is seldom needed": needed[weakest] < 0.35 and not is_dimension,
                "a plain part is not needed within a load": bool(batch) and not (needed[weakest] or is_dimension),
                "rows are alike without a part": alike,
                "rows are alike without a plain part": alike * (not is_dimension),
                "many columns are alike without a part": alike * log1p(len(pairs.agreement)),
            }
        return under("needs", features)

    @cached_property
    def is_history(self) -> bool:
        hints = {field.hint for field in self.sample.columns if field.is_moment}
        return names_a_history(self.sample.table_name) or {Hint.START, Hint.END} <= hints

    @cached_property
    def _parts(self) -> dict[Field, Features]:
        sample, table = self.sample, {word.rstrip("s") for word in words_of(self.sample.table_name)}
        rows = max(sample.groups(Explanation(sample).contents), 1)
        firsts = {
            "the first id": next((field for field in self.columns if field.hint is Hint.ID), None),
            "the first time": next((field for field in self.columns if field.is_moment), None),
        }

        def described(field: Field) -> Features:
            words, rank = words_of(field.name), sum(other.place < field.place for other in self.columns)
            numbers = field.numbers if field.numbers is not None and not field.is_moment else np.zeros(0)
            return {
                "always": 1,
                f"holds {field.trait.value}": 1,
                f"named as {field.hint.value if field.hint else 'nothing known'}": 1,
                "named id": words in (["id"], ["pk"], ["uuid"]),
                "named after the table": field.hint is Hint.ID and bool(table & set(words[:-1])),
                "is the first column": field in self.columns[:1],
                "is the last column": field in self.columns[-1:],
                "place": log1p(rank),
                "search cost": field.cost or 5,
                "has blanks": field.blank.sum() > 0.01 * len(field.blank),
                "distinct share": min(field.distinct / rows, 1),
                "is stored in runs": field.is_in_runs and field.distinct < rows / 2,
                "counts without gaps": len(numbers) > 0 and np.nanmax(numbers) - np.nanmin(numbers) < field.distinct,
                "has one width": len(set(map(len, field.values[:100]))) == 1,
                "looks like an id": field.is_id,
                "looks like a load time": field.is_off_the_hour and field.may_be_batch,
            } | {name: field is first for name, first in firsts.items()}

        return {field: described(field) for field in sample.columns}
