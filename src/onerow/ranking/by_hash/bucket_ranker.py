"""Ranks one bucket of rows in NumPy. It drops a row only if a better row's key is seen to be equal by value."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa

from onerow.core.arrays import Array, to_arrow, to_numpy

SCRAMBLER = 0x9E3779B97F4A7C15  # odd, so multiplying by it loses nothing


class RowState(IntEnum):
    PENDING = 0
    KEPT = 1
    DROPPED = 2
    NEEDS_SQL = 3
    NOT_INPUT = 4


@dataclass(frozen=True)
class RankedBucket:
    states: Array
    tie_losers: Array  # the rows that are dropped by position alone
    tie_winners: Array  # for each of those, the row that is kept


@dataclass(frozen=True)
class BucketRanker:
    """Rows in the order of their positions. Two rows have one key if their `hashes` and their `keys` are equal."""

    hashes: Array
    keys: list[pa.Array] | None  # None if they are not carried; then no row is dropped here
    ranks: Array | None  # a higher rank is never a worse row

    def rank(self, later_wins: bool | None) -> RankedBucket:
        """Rows that share the best rank are left to SQL, unless `later_wins` says how position picks one."""
        count, nobody = len(self.hashes), np.empty(0, np.intp)
        group = _leaders(self.hashes)
        if self.keys is None:
            alone = np.bincount(group, minlength=count).take(group) == 1
            return RankedBucket(np.where(alone, RowState.KEPT, RowState.NEEDS_SQL).astype(np.uint8), nobody, nobody)
        best = np.arange(count)
        if self.ranks is not None:
            highest = self.ranks.copy()
            np.maximum.at(highest, group, self.ranks)
            best = np.flatnonzero(self.ranks == highest.take(group))
        best_group = group.take(best)
        picks = np.full(count, count if later_wins is False else -1)
        (np.minimum if later_wins is False else np.maximum).at(picks, best_group, best)
        winners = picks.take(best_group)
        states = np.full(count, RowState.DROPPED, np.uint8)
        states[winners] = RowState.KEPT
        tied = np.flatnonzero(winners != best)
        tie_losers, tie_winners = best[tied], winners[tied]
        if later_wins is None:
            states[tie_losers] = states[tie_winners] = RowState.NEEDS_SQL
        if len(collisions := self._unlike_their_leaders(self.keys, group)):
            states[np.isin(group, group[collisions])] = RowState.NEEDS_SQL
        decided = states[tie_losers] == RowState.DROPPED
        return RankedBucket(states, tie_losers[decided], tie_winners[decided])

    @staticmethod
    def _unlike_their_leaders(keys: list[pa.Array], group: Array) -> Array:
        """Rows whose key is not seen to equal their group's. NaN never is, and so goes to SQL."""
        if not keys:
            return np.empty(0, np.intp)
        import pyarrow.compute as pc

        followers = np.flatnonzero(group != np.arange(len(group)))
        own, leaders = to_arrow(followers), to_arrow(group.take(followers))
        equal = np.ones(len(followers), bool)
        for key in keys:
            one, other = key.take(own), key.take(leaders)
            same = pc.equal(one, other)
            if key.null_count:
                same = pc.coalesce(same, pc.and_(one.is_null(), other.is_null()))
            equal &= to_numpy(same, bool)
        return followers[~equal]


def _leaders(hashes: Array) -> Array:
    """For each row, the row that represents all with its hash. A hash table is three times as fast as a sort."""
    bits = (2 * len(hashes)).bit_length()
    table = np.empty(1 << bits, np.int32)

    def claim(scrambled: Array, rows: Array) -> Array:
        slots = (scrambled >> np.uint64(64 - bits)).view(np.int64)
        table[slots] = rows
        return table.take(slots).astype(np.intp)

    leaders = claim(hashes, np.arange(len(hashes), dtype=np.int32))
    rows = np.flatnonzero(hashes.take(leaders) != hashes)
    scrambled = hashes.take(rows)
    while len(rows):  # those whose slot another hash took try again, at other slots
        scrambled *= np.uint64(SCRAMBLER)
        leaders[rows] = claimed = claim(scrambled, rows)
        displaced = hashes.take(claimed) != hashes.take(rows)
        rows, scrambled = rows[displaced], scrambled[displaced]
    return leaders
