"""Which of the ties that the fast path broke by position were between differing rows."""

from typing import TypeAlias

import numpy as np

from onerow.core.arrays import Array, to_numpy
from onerow.io.mask import Mask
from onerow.io.sources import Source
from onerow.rules.classify import Rule
from onerow.sqlgen.trees import POSITION, Expr, alias, call, column, sql

TieBreaks: TypeAlias = tuple[Array, Array]  # the positions that were dropped, and for each the one that was kept
_MANY_TIED = 0.1  # of all rows


def differing_winners(source: Source, rule: Rule, tie_breaks: list[TieBreaks], length: int) -> Array:
    """The positions of the kept rows that differ from a row that they tied with."""
    if not any(len(losers) for losers, _ in tie_breaks):
        return np.empty(0, np.int64)
    source.session.step("Comparing tied rows")
    # In a table, even an ignored column takes part in breaking the tie.
    contents = rule.identity.contents() if source.ordered else [term.value for term in rule.order.tiebreak]
    is_winner, tied = np.zeros(length, bool), np.zeros(length, bool)
    for losers, winners in tie_breaks:
        tied[losers] = tied[winners] = is_winner[winners] = True
    differs = np.zeros(length, bool)
    # Comparing values holds the rows in memory. Where many tie, a first pass rules out those whose hashes differ.
    if np.count_nonzero(tied) > _MANY_TIED * length:
        hashes = _hashes(source, contents, tied)
        for losers, winners in tie_breaks:
            differs[winners[hashes[losers] != hashes[winners]]] = True
            tied[losers] = ~differs[winners]
        del hashes
    if (undecided := tied & ~differs).any():
        differs[_ends_of_differing(source, rule, contents, undecided)] = True
    return np.flatnonzero(differs & is_winner)


def _hashes(source: Source, contents: list[Expr], wanted: Array) -> Array:
    """By position."""
    rows = Mask.of(wanted).applied_to(source, sparse=True)
    query = sql("SELECT _onerow_position, $hash FROM $rows AS r", hash=call("hash", *contents), rows=rows)
    hashes = np.zeros(len(wanted), np.uint64)
    with source.engine.batches(query) as batches:
        for batch in batches:
            hashes[to_numpy(batch.column(0), np.int64)] = to_numpy(batch.column(1), np.uint64)
    return hashes


def _ends_of_differing(source: Source, rule: Rule, contents: list[Expr], wanted: Array) -> Array:
    """The first and the last position of each key whose `wanted` rows differ. One of the two is its kept row."""
    key = [alias(part, f"_onerow_key_{index}") for index, part in enumerate(rule.identity.key_parts())]
    query = sql(
        """SELECT min(earliest), max(latest) FROM (
               SELECT $key, min($position) AS earliest, max($position) AS latest FROM $rows AS r GROUP BY $values
           ) AS v GROUP BY $names HAVING count(*) > 1""",
        key=key,
        names=[column(part.alias) for part in key],
        values=[*rule.identity.key_parts(), *contents],
        position=column(POSITION),
        rows=Mask.of(wanted).applied_to(source, sparse=True),
    )
    return np.array(source.engine.fetch(query), np.int64).ravel()
