"""The fast path: rank most rows from their key and one integer for their order, and leave the rest to SQL."""

from collections.abc import Set
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sqlglot import exp

from onerow.backends.duckdb import client
from onerow.core.arrays import Array, coalesced, to_numpy
from onerow.core.parallel import in_order, workers_within
from onerow.io.mask import MOST_ROWS, Mask
from onerow.io.sources import Source
from onerow.ranking.by_hash import buckets
from onerow.ranking.by_hash.bucket_ranker import SCRAMBLER, BucketRanker, RowState
from onerow.ranking.by_hash.narrow import NarrowKey, narrow_key, narrow_rank
from onerow.ranking.by_hash.ties import TieBreaks, differing_winners
from onerow.ranking.evidence import count_blank_keys
from onerow.ranking.window import Masks, rank_in_sql
from onerow.rules.classify import Rule
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import POSITION, Expr, alias, all_of, cast, column, sql

DEFAULT_BUDGET = 2_000_000_000
SAMPLED_FROM = 1_000_000  # rows; the keys of fewer are cheap to carry
_PACKED_SCRAMBLER = np.uint64((SCRAMBLER << (64 - buckets.HASH_BITS)) % 2**64)


def dedupe_by_hash(source: Source, rule: Rule, guessed: Set[str] = frozenset()) -> Masks | None:
    """None where SQL must decide on every row, or if the format that was `guessed` for some column stays unproved."""
    if rule.batches or rule.within:
        return None
    ranker = _HashRanker(source, rule, may_reread=not guessed)
    return ranker.run() if guessed <= ranker.parsed_columns else None


def _few_keys_repeat(source: Source, hashed: Expr) -> bool:
    """Whether under a tenth of the rows seem to repeat a key, judging by the first rows."""
    count = source.files.row_count if source.files else source.frame and source.frame.table.num_rows
    if not count or count < SAMPLED_FROM:
        return False
    size = int(30 * count**0.5)  # at a tenth, this many rows hold about 90 pairs
    template = "SELECT count(*) - count(DISTINCT h) FROM (SELECT $hashed AS h FROM $rows AS r LIMIT $size) AS s"
    (pairs,) = source.engine.one(sql(template, hashed=hashed, rows=source.relation, size=size))
    return bool(pairs * (count / size) ** 2 < count / 10)


def _position_winner(source: Source, rule: Rule, exact_rank: bool) -> bool | None:
    """Whether the later of two rows of equal rank wins; None if their positions cannot decide."""
    # Equal nested values, such as lists of 0.0 and -0.0, may hash differently, and would pass for a tie.
    needs_sql = any(part.kind is Kind.NESTED for part in source.schema)
    if not source.ordered:  # any of a table's equal rows will do, and those that differ go to SQL afterwards
        return True if exact_rank and len(rule.order.terms) == 1 and not needs_sql else None
    decider = (rule.order.terms + rule.order.tiebreak)[1 if exact_rank else 0]
    return None if decider.value != column(POSITION) or (rule.can_tie and needs_sql) else decider.highest_wins


def _spread(states: Array, tie_breaks: list[TieBreaks], positions: Array) -> tuple[Array, list[TieBreaks]]:
    """From the rows' places in their scan to their positions."""
    spread = np.full(positions.max() + 1, RowState.NOT_INPUT, np.uint8)
    spread[positions] = states
    return spread, [(positions[losers], positions[winners]) for losers, winners in tie_breaks]


class _Batch(NamedTuple):
    states: Array
    positions: Array
    bucketed: tuple[pa.RecordBatch, Array]


class _HashRanker:
    def __init__(self, source: Source, rule: Rule, *, may_reread: bool) -> None:
        self._source, self._rule, self._session = source, rule, source.session
        self._budget = self._session.memory_limit // 4 if self._session.memory_limit else DEFAULT_BUDGET
        self._key = narrow_key(source, rule.identity, buckets.HASH_BITS)
        # Where few keys repeat, reading those keys again takes less time and memory than carrying every key.
        self._rereads_keys = bool(self._key.proofs) and may_reread and _few_keys_repeat(source, self._key.word)
        if self._rereads_keys:
            self._key = NarrowKey(self._key.word, None)
        first = (rule.order.terms + rule.order.tiebreak)[0]
        ranked = first.value != column(POSITION) and self._key.proofs is not None
        self._rank, exact = narrow_rank(source, first) if ranked else (None, False)
        self._later_wins = _position_winner(source, rule, exact)
        self._compares_ties = rule.can_tie or not source.ordered
        # A table's row ids, and the positions of rows that were picked from files, leave gaps.
        self._positions: list[Array] | None = None if source.files or source.frame else []

    @property
    def parsed_columns(self) -> set[str]:
        """The columns whose every value is parsed by a run."""
        return {col.name for col in self._rank.find_all(exp.Column)} if self._rank else set()

    def run(self) -> Masks | None:
        """None if some order value has no rank: it may be extreme, or text that does not parse."""
        with ExitStack() as cleanup:
            partitioned = buckets.Buckets(self._budget, self._session.scratch_file, cleanup)
            states = self._fill(partitioned)
            if states is None:
                return None
            has_blanks = bool((states == RowState.NEEDS_SQL.value).any())
            if 8 * len(states) > self._budget and self._compares_ties:
                self._later_wins = None  # counting ties here holds a hash of every row
            partitioned.seal()
            tie_breaks = self._rank_buckets(partitioned, states)
        del partitioned
        pa.default_memory_pool().release_unused()
        if self._positions:
            states, tie_breaks = _spread(states, tie_breaks, np.concatenate(self._positions))
        return self._finish(states, self._ties(states, tie_breaks), has_blanks)

    def _ties(self, states: Array, tie_breaks: list[TieBreaks]) -> int:
        """How many ties were broken by position. A table's rows have no order, so its ties are handed to SQL."""
        source = self._source
        differing = differing_winners(source, self._rule, tie_breaks, len(states))
        if source.ordered:
            return len(differing)
        states[differing] = RowState.NEEDS_SQL
        for losers, winners in tie_breaks:
            states[losers[states[winners] == RowState.NEEDS_SQL.value]] = RowState.NEEDS_SQL
        return 0

    def _narrow_rows(self) -> Expr:
        """For each row: its state so far, its key's word and proofs, and its rank."""
        source, identity = self._source, self._rule.identity
        blank = identity.is_blank()
        if source.unchecked_text and not identity.key:  # it may be a blank line
            blank = all_of(sql("$cell IS NULL", cell=part.ref) for part in identity.compared if part.untyped)
        start = sql(
            "CASE WHEN NOT coalesce($is_input, FALSE) THEN $not_input WHEN $blank THEN $needs_sql ELSE $pending END",
            is_input=all_of([source.selection]),
            blank=blank,
            **{state.name.lower(): state.value for state in RowState},
        )
        values = [cast(start, "UTINYINT"), self._key.word, *(self._key.proofs or [])]
        values += [] if self._rank is None else [self._rank]
        values += [] if self._positions is None else [cast(column(POSITION), "INTEGER")]
        return sql(
            "SELECT $values FROM $rows AS r",
            values=[alias(value, f"_onerow_{index}") for index, value in enumerate(values)],
            rows=source.every_row_for(values),
        )

    def _fill(self, partitioned: buckets.Buckets) -> Array | None:
        self._session.step("Reading keys")
        states, length = [np.empty(0, np.uint8)], 0
        with self._source.engine.batches(self._narrow_rows()) as batches:
            workers = workers_within(self._session.memory_limit)
            for batch in in_order(self._bucketed, coalesced(batches, client.BATCH_ROWS), workers):
                if batch is None:
                    return None
                partitioned.add(length, *batch.bucketed)
                states.append(batch.states)
                length += len(batch.states)
                if self._positions is not None:
                    self._positions.append(batch.positions)
        return np.concatenate(states) if length < MOST_ROWS else None

    def _bucketed(self, batch: pa.RecordBatch) -> _Batch | None:
        starts, words, *values = batch.columns
        states, positions = to_numpy(starts, np.uint8).copy(), np.empty(0, np.int32)
        if self._positions is not None:
            positions = to_numpy(values.pop(), np.int32).copy()
        if self._rank is not None and values[-1].null_count:
            unranked = to_numpy(values[-1].is_null(), bool)
            if (states[unranked] != RowState.NOT_INPUT.value).any():
                return None
        hashes = to_numpy(words, np.uint64) * _PACKED_SCRAMBLER if self._key.is_packed else to_numpy(words, np.uint64)
        wanted = states == RowState.PENDING.value if states.any() else None
        return _Batch(states, positions, buckets.bucketed(hashes, values, wanted))

    def _rank_buckets(self, partitioned: buckets.Buckets, states: Array) -> list[TieBreaks]:
        """Fill in the pending states."""
        usual: list[RowState] = []

        def rank(index: int) -> TieBreaks:
            hashes, positions, values = partitioned.read(index)
            ranks = to_numpy(values.pop(), np.int64) if values and self._rank is not None else None
            ranked = BucketRanker(hashes, None if self._key.proofs is None else values, ranks).rank(self._later_wins)
            # Each write here misses the cache, so the commoner state is filled in afterwards.
            if not usual:
                most_dropped = 2 * np.count_nonzero(ranked.states == RowState.DROPPED.value) > len(hashes)
                usual.append(RowState.DROPPED if most_dropped else RowState.KEPT)
            others = np.flatnonzero(ranked.states != usual[0].value)
            states[positions.take(others)] = ranked.states.take(others)
            return positions[ranked.tie_losers].astype(np.int32), positions[ranked.tie_winners].astype(np.int32)

        done, tie_breaks = 0, []
        self._session.progress.step("Ranking rows", lambda: done / buckets.COUNT)
        for bucket_ties in in_order(rank, range(buckets.COUNT), workers_within(self._session.memory_limit)):
            if self._compares_ties:
                tie_breaks.append(bucket_ties)
            done += 1
        states += (states == RowState.PENDING.value) * np.uint8(usual[0])
        return tie_breaks

    def _finish(self, states: Array, ties: int, has_blanks: bool) -> Masks:
        source, identity = self._source, self._rule.identity
        kept, dropped, needs_sql = (
            states == state.value for state in (RowState.KEPT, RowState.DROPPED, RowState.NEEDS_SQL)
        )
        if not needs_sql.any():
            return Masks(Mask.of(kept), Mask.of(dropped), ties, 0)
        self._session.step("Comparing rows")
        if has_blanks and source.unchecked_text:
            source.skip_empty_lines()
        if has_blanks and identity.blank_keys == "error":
            count_blank_keys(source, identity)
        rows = sql(
            "SELECT * FROM $rows AS r WHERE $input",
            rows=Mask.of(needs_sql).applied_to(source, sparse=True),
            input=all_of([source.selection]),
        )
        rest = dedupe_by_hash(source.part(rows), self._rule) if self._rereads_keys else None
        rest = rest or rank_in_sql(source, self._rule, rows, len(states), blanks=has_blanks)
        return Masks(
            Mask.of(kept | rest.kept.flags(len(kept))),
            Mask.of(dropped | rest.dropped.flags(len(dropped))),
            ties + rest.ties,
            rest.blank_keys,
        )
