"""How the rows that share a key differ, compared with chance."""

from collections.abc import Sequence

import numpy as np

from onerow.profiling.fields import Field
from onerow.profiling.sample import Pairs


class Differences:
    """How pairs of rows differ in some fields. `rates` are among the pairs that differ at all."""

    def __init__(self, pairs: Pairs, fields: Sequence[Field]) -> None:
        unequal = {field: field.codes[pairs[0]] != field.codes[pairs[1]] for field in fields}
        differing = np.logical_or.reduce([np.zeros(len(pairs[0]), bool), *unequal.values()])
        self.pairs, self.differing = len(pairs[0]), int(differing.sum())
        self.counts = {field: int(np.count_nonzero(flags)) for field, flags in unequal.items()}
        self.rates = {field: count / max(self.differing, 1) for field, count in self.counts.items()}
        self.informative = [field for field in fields if field.chance < 0.7]

    def persists(self, field: Field, least: float = 0.6) -> bool:
        """Whether the pairs agree in a field beyond chance."""
        return 1 - self.counts[field] / max(self.pairs, 1) / (1 - field.chance) >= least

    def varying(self) -> list[Field]:
        return [field for field, count in self.counts.items() if count]
