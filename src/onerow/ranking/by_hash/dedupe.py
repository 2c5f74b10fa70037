"""The fast path: settle most rows from a hash of the key and one integer rank, and leave the rest to SQL."""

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
from onerow.ranking.by_hash.bucket_ranker import SCRAMBLER, BucketRanker, Outcome
from onerow.ranking.by_hash.narrow import NarrowKey, narrow_key, narrow_rank
from onerow.ranking.by_hash.ties import Beaten, differing_winners
from onerow.ranking.evidence import count_blank_keys
from onerow.ranking.window import Masks, rank_in_sql
from onerow.rules.classify import Rule
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import POSITION, Expr, alias, all_of, cast, column, sql

DEFAULT_BUDGET = 2_000_000_000
LEAST_SAMPLED = 1_000_000
_PACKED_SCRAMBLER = np.uint64((SCRAMBLER << (64 - buckets.HASH_BITS)) % 2**64)


def dedupe_by_hash(source: Source, rule: Rule, guessed: Set[str] = frozenset()) -> Masks | None:
    """None where SQL must decide on every row, or if the notation of the `guessed` columns stays unproved."""
    if rule.deliveries:
        return None
    key = narrow_key(source, rule.identity, buckets.HASH_BITS)
    if key.proofs and not guessed and _rivals_are_few(source, key):
        key = NarrowKey(key.word, None, is_deferred=True)
    sieve = _Sieve(source, rule, key)
    return sieve.run() if guessed <= sieve.parsed_columns else None


def _rivals_are_few(source: Source, key: NarrowKey) -> bool:
    """If so, reading their keys again is cheaper than carrying every key. The first rows are taken as a sample."""
    count = source.files.row_count if source.files else source.frame and source.frame.table.num_rows
    if not count or count < LEAST_SAMPLED:
        return False
    size = int(30 * count**0.5)  # at the limit below, it would hold about 90 pairs
    template = "SELECT count(*) - count(DISTINCT word) FROM (SELECT $word AS word FROM $rows AS r LIMIT $size) AS s"
    (pairs,) = source.engine.one(sql(template, word=key.word, rows=source.relation, size=size))
    return bool(pairs * (count / size) ** 2 < count / 10)


def _position_winner(source: Source, rule: Rule, exact_rank: bool) -> bool | None:
    """Whether the later of two rows of equal rank wins; None if their positions cannot settle it."""
    # Equal hashes of whole rows are good enough to count ties, but not to let --on-tie error pass.
    needs_sql = rule.order.refuse_ties or any(part.kind is Kind.NESTED for part in source.schema)
    if not source.ordered:  # any of a table's equal rows will do, and those that differ go to SQL afterwards
        return True if exact_rank and len(rule.order.terms) == 1 and not needs_sql else None
    decider = (rule.order.terms + rule.order.tiebreak)[1 if exact_rank else 0]
    return None if decider.value != column(POSITION) or (rule.can_tie and needs_sql) else decider.highest_wins


def _spread(outcomes: Array, beaten: list[Beaten], positions: Array) -> tuple[Array, list[Beaten]]:
    """From the rows' places in their scan to their positions."""
    spread = np.full(positions.max() + 1, Outcome.NOT_INPUT, np.uint8)
    spread[positions] = outcomes
    return spread, [(positions[losers], positions[winners]) for losers, winners in beaten]


class _Batch(NamedTuple):
    outcomes: Array
    positions: Array
    bucketed: tuple[pa.RecordBatch, Array]


class _Sieve:
    def __init__(self, source: Source, rule: Rule, key: NarrowKey) -> None:
        self._source, self._rule, self._session = source, rule, source.session
        self._budget = self._session.memory_limit // 4 if self._session.memory_limit else DEFAULT_BUDGET
        self._key = key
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
        return {found.name for found in self._rank.find_all(exp.Column)} if self._rank else set()

    def run(self) -> Masks | None:
        """None if some order value has no rank: it may be extreme, or text that does not parse."""
        with ExitStack() as cleanup:
            held = buckets.Buckets(self._budget, self._session.scratch_file, cleanup)
            outcomes = self._fill(held)
            if outcomes is None:
                return None
            odd_rows = bool((outcomes == Outcome.UNSETTLED.value).any())
            if 8 * len(outcomes) > self._budget and self._compares_ties:
                self._later_wins = None  # counting ties here holds a hash of every row
            held.seal()
            beaten = self._settle(held, outcomes)
        del held
        pa.default_memory_pool().release_unused()
        if self._positions:
            outcomes, beaten = _spread(outcomes, beaten, np.concatenate(self._positions))
        return self._finish(outcomes, self._ties(outcomes, beaten), odd_rows)

    def _ties(self, outcomes: Array, beaten: list[Beaten]) -> int:
        """How many position has settled. Where it may not, their rows become unsettled."""
        source, rule = self._source, self._rule
        if source.ordered:
            return len(differing_winners(source, rule.identity.contents(), beaten, len(outcomes)))
        values = [term.value for term in rule.order.tiebreak]
        outcomes[differing_winners(source, values, beaten, len(outcomes))] = Outcome.UNSETTLED
        for losers, winners in beaten:
            outcomes[losers[outcomes[winners] == Outcome.UNSETTLED.value]] = Outcome.UNSETTLED
        return 0

    def _narrow_rows(self) -> Expr:
        """For each row: its outcome so far, its key's word and proofs, and its rank."""
        source, identity = self._source, self._rule.identity
        odd = identity.is_blank()
        if source.unchecked_text and not identity.key:  # it may be a blank line
            odd = all_of(sql("$cell IS NULL", cell=part.ref) for part in identity.compared if part.untyped)
        start = sql(
            "CASE WHEN NOT coalesce($is_input, FALSE) THEN $not_input WHEN $odd THEN $unsettled ELSE $pending END",
            is_input=all_of([source.selection]),
            odd=odd,
            **{outcome.name.lower(): outcome.value for outcome in Outcome},
        )
        values = [cast(start, "UTINYINT"), self._key.word, *(self._key.proofs or [])]
        values += [] if self._rank is None else [self._rank]
        values += [] if self._positions is None else [cast(column(POSITION), "INTEGER")]
        return sql(
            "SELECT $values FROM $rows AS r",
            values=[alias(value, f"_onerow_{index}") for index, value in enumerate(values)],
            rows=source.every_row_for(values),
        )

    def _fill(self, held: buckets.Buckets) -> Array | None:
        self._session.step("Reading keys")
        outcomes, length = [np.empty(0, np.uint8)], 0
        with self._source.engine.batches(self._narrow_rows()) as batches:
            workers = workers_within(self._session.memory_limit)
            for found in in_order(self._bucketed, coalesced(batches, client.BATCH_ROWS), workers):
                if found is None:
                    return None
                held.add(length, *found.bucketed)
                outcomes.append(found.outcomes)
                length += len(found.outcomes)
                if self._positions is not None:
                    self._positions.append(found.positions)
        return np.concatenate(outcomes) if length < MOST_ROWS else None

    def _bucketed(self, batch: pa.RecordBatch) -> _Batch | None:
        starts, words, *values = batch.columns
        outcomes, positions = to_numpy(starts, np.uint8).copy(), np.empty(0, np.int32)
        if self._positions is not None:
            positions = to_numpy(values.pop(), np.int32).copy()
        if self._rank is not None and values[-1].null_count:
            unranked = to_numpy(values[-1].is_null(), bool)
            if (outcomes[unranked] != Outcome.NOT_INPUT.value).any():
                return None
        hashes = to_numpy(words, np.uint64) * _PACKED_SCRAMBLER if self._key.is_packed else to_numpy(words, np.uint64)
        wanted = outcomes == Outcome.PENDING.value if outcomes.any() else None
        return _Batch(outcomes, positions, buckets.bucketed(hashes, values, wanted))

    def _settle(self, held: buckets.Buckets, outcomes: Array) -> list[Beaten]:
        """Fill in the pending outcomes."""
        usual: list[Outcome] = []

        def settle(index: int) -> Beaten:
            hashes, positions, values = held.read(index)
            ranks = to_numpy(values.pop(), np.int64) if values and self._rank is not None else None
            verdict = BucketRanker(hashes, None if self._key.proofs is None else values, ranks).settle(self._later_wins)
            # Each write here misses the cache, so the commoner outcome is filled in afterwards.
            if not usual:
                most_lose = 2 * np.count_nonzero(verdict.outcomes == Outcome.LOST.value) > len(hashes)
                usual.append(Outcome.LOST if most_lose else Outcome.KEPT)
            others = np.flatnonzero(verdict.outcomes != usual[0].value)
            outcomes[positions.take(others)] = verdict.outcomes.take(others)
            return positions[verdict.beaten].astype(np.int32), positions[verdict.beaters].astype(np.int32)

        done, beaten = 0, []
        self._session.progress.step("Ranking rows", lambda: done / buckets.COUNT)
        for found in in_order(settle, range(buckets.COUNT), workers_within(self._session.memory_limit)):
            if self._compares_ties:
                beaten.append(found)
            done += 1
        outcomes += (outcomes == Outcome.PENDING.value) * np.uint8(usual[0])
        return beaten

    def _finish(self, outcomes: Array, ties: int, odd_rows: bool) -> Masks:
        source, identity = self._source, self._rule.identity
        kept, lost, unsettled = (
            outcomes == outcome.value for outcome in (Outcome.KEPT, Outcome.LOST, Outcome.UNSETTLED)
        )
        if not unsettled.any():
            return Masks(Mask.of(kept), Mask.of(lost), ties, 0)
        self._session.step("Comparing rows")
        if odd_rows and source.unchecked_text:
            source.skip_empty_lines()
        if odd_rows and identity.blank_keys == "error":
            count_blank_keys(source, identity)
        rows = sql(
            "SELECT * FROM $rows AS r WHERE $input",
            rows=Mask.of(unsettled).applied_to(source, sparse=True),
            input=all_of([source.selection]),
        )
        rest = None
        if self._key.is_deferred:
            rest = dedupe_by_hash(source.part(rows), self._rule)
        rest = rest or rank_in_sql(source, self._rule, rows, len(outcomes), blanks=odd_rows)
        return Masks(
            Mask.of(kept | rest.kept.flags(len(kept))),
            Mask.of(lost | rest.dropped.flags(len(lost))),
            ties + rest.ties,
            rest.blank_keys,
        )
