"""Which of the ties that the sieve broke by position were between differing rows."""

from typing import TypeAlias

import numpy as np

from onerow.core.arrays import Array, to_numpy
from onerow.io.mask import Mask
from onerow.io.sources import Source
from onerow.sqlgen.trees import POSITION, Expr, call, column, sql

Beaten: TypeAlias = tuple[Array, Array]  # the positions that lost by position alone, and for each the one that won


def differing_winners(source: Source, contents: list[Expr], beaten: list[Beaten], length: int) -> Array:
    """The positions of the winners that differ from a row that they beat."""
    if not any(len(losers) for losers, _ in beaten):
        return np.empty(0, np.int32)
    source.session.step("Comparing tied rows")
    tied = np.zeros(length, bool)
    for losers, winners in beaten:
        tied[losers] = tied[winners] = True
    query = sql(
        "SELECT $position, $hash FROM $rows AS r",
        position=column(POSITION),
        hash=call("hash", *contents),
        rows=Mask.of(tied).applied_to(source, sparse=True),
    )
    hashes = np.zeros(length, np.uint64)
    with source.engine.batches(query) as batches:
        for batch in batches:
            hashes[to_numpy(batch.column(0), np.int64)] = to_numpy(batch.column(1), np.uint64)
    return np.concatenate([np.unique(winners[hashes[losers] != hashes[winners]]) for losers, winners in beaten])
