"""Finds the rows that may have a duplicate from a hash of their key, so that only those are ranked by value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from onerow.io.mask import MOST_ROWS
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.ranking.window import Masks
from onerow.rules import candidates, partitions
from onerow.rules.classify import KEPT, Rule, classify, tally, with_outcome
from onerow.rules.identity import Identity
from onerow.rules.relations import named, select, where
from onerow.rules.timeline import Matcher, completed
from onerow.sqlgen.trees import POSITION, Expr, alias, any_of, call, column, count_if, sql, union_all

Materialize = Callable[[Expr, str], Expr]

SORTED_FROM = 1_000_000  # rows; for fewer, loading NumPy costs more than its sort saves
CROWDED = 0.05  # repeated keys per row, above which `dedupe_by_hash` beats ranking the candidates in SQL


@dataclass(frozen=True)
class KeyStats:
    rows: int
    blank_keys: int
    matcher: Matcher


def key_stats(source: Source, identity: Identity, rows: Expr) -> KeyStats:
    return _key_stats(source, identity, *source.engine.one(select(_key_counts(identity), rows)))


def _key_counts(identity: Identity) -> list[Expr]:
    return [sql("count(*)"), count_if(identity.is_blank()), *(call("count", part.ref) for part in identity.columns)]


def _key_stats(source: Source, identity: Identity, total: int, blanks: int, *filled: int) -> KeyStats:
    if blanks and identity.blank_keys == "error":
        evidence.count_blank_keys(source, identity)
    nullable = frozenset(part.name for part, count in zip(identity.columns, filled, strict=True) if count < total)
    return KeyStats(total, blanks, Matcher(identity, blanks > 0, nullable))


class DuplicateGroups:
    """`rows` are read more than once. They may carry `marks`, their row ids, and may omit the `partial` columns."""

    def __init__(
        self,
        source: Source,
        rule: Rule,
        rows: Expr,
        materialize: Materialize,
        marks: Sequence[Expr] = (),
        partial: Sequence[str] = (),
    ) -> None:
        self._source, self._rule, self._rows, self._materialize = source, rule, rows, materialize
        self._marks, self._partial = marks, partial
        self.partitions: Expr | None = None  # a condition in constants that all the candidates meet
        self._near = rows  # less any partitions that have no candidate
        if source.engine.bills_reads:
            self._survey()
            return
        by_sorting = self._repeated_by_sorting()
        self._repeated, stats = by_sorting or (materialize(candidates.repeated_hashes(rows, rule), "repeated"), None)
        counts = [] if stats else _key_counts(rule.identity)
        repeats = sql("(SELECT count(*) FROM $repeated AS h)", repeated=self._repeated)
        repeating, *counted = source.engine.one(select([repeats, *counts], rows) if counts else exp.select(repeats))
        self.stats = stats or _key_stats(source, rule.identity, *counted)
        self.exists = repeating > 0
        self._is_crowded = by_sorting is not None and repeating > CROWDED * self.stats.rows

    @property
    def candidates(self) -> Expr:
        """Every row of each identity that repeats, and a few others."""
        if not self.exists:
            return sql("SELECT * FROM $rows AS r WHERE FALSE", rows=self._rows)
        return candidates.with_repeated_hash(self._near, self._rule, self._repeated, self._marks)

    @cached_property
    def names(self) -> list[str]:
        return [col.name for col in self._source.engine.describe(sql("SELECT * FROM $r AS r", r=self._rows))]

    @cached_property
    def ranked(self) -> Expr:
        """At least the candidates, with KEPT. A row that omits a value takes it from the older rows of its key."""
        if self._by_hash:
            numbered, masks = self._by_hash
            return sql("SELECT *, $kept FROM $r AS r", kept=alias(masks.kept.has(numbered), KEPT), r=numbered.relation)
        rule, blanks = self._rule, self.stats.blank_keys > 0
        groups, order = rule.groups(blanks=blanks), rule.order.ranking()
        whole = completed(self.candidates, self.names, self._partial, parts=groups, newest_first=order)
        return self._materialize(classify(whole, rule, [*map(column, self.names)], blanks=blanks), "ranked")

    def is_dropped(self, row_id: Sequence[Expr]) -> Expr | None:
        """Whether the row with this id is dropped, where a mask tells that without a join."""
        if not (self._by_hash and self._marks):
            return None
        numbered, masks = self._by_hash
        return masks.dropped.has(numbered, row_id[0])

    @cached_property
    def _tally(self) -> tuple[int, int]:
        if self._by_hash:
            return self._by_hash[1].dropped.count, self._by_hash[1].ties
        ranked, kept, ties, _ = self._source.engine.one(tally(self.ranked)) if self.exists else (0, 0, 0, 0)
        return ranked - kept, ties

    @property
    def dropped(self) -> int:
        return self._tally[0]

    @property
    def ties(self) -> int:
        return self._tally[1]

    def kept(self, names: Sequence[str] = ()) -> Expr:
        """Those columns, or all, of the kept rows."""
        columns: list[Expr] = [*map(column, names or self.names)]
        if not self.dropped:
            return sql("SELECT $columns FROM $rows AS r", columns=columns, rows=self._rows)
        if self._by_hash:
            return with_outcome(self.ranked, columns, kept=True)
        unique = candidates.with_unique_hash(self._rows, self._rule, self._repeated, columns)
        return union_all([unique, with_outcome(self.ranked, columns, kept=True)])

    @cached_property
    def _by_hash(self) -> tuple[Source, Masks] | None:
        """Where many keys repeat: the rows with positions, and the fast path's masks over those."""
        source, rule = self._source, self._rule
        # A --where could pick other rows when the dropped rows are read again.
        if not (self._is_crowded and rule.identity.key) or self._partial or rule.scope or source.where:
            return None
        if rule.within or rule.identity.links:
            return None
        if len(positions := [column(POSITION)] if POSITION in self.names else self._marks) != 1:
            return None
        from onerow.ranking.by_hash.dedupe import dedupe_by_hash

        rows = self._rows
        if positions[0].name != POSITION:
            rows = sql("SELECT *, $position FROM $rows AS r", position=alias(positions[0], POSITION), rows=rows)
        (last,) = source.engine.one(sql("SELECT max(_onerow_position) FROM $rows AS r", rows=rows))
        if last >= min(MOST_ROWS, 100 * self.stats.rows):
            return None
        numbered = source.part(rows)
        masks = dedupe_by_hash(numbered, rule)
        return (numbered, masks) if masks else None

    def _survey(self) -> None:
        """Where reads are billed: one pass over the keys counts them, and finds the partitions in which any repeats."""
        source, identity, table = self._source, self._rule.identity, self._source.table
        is_stored = table and table.exists and not source.retyped
        by = source.schema.get(table.database.partition_column(table.name) or "") if table and is_stored else None
        counts = {f"n{index}": count for index, count in enumerate(_key_counts(identity))}
        query = sql(
            """SELECT repeats, $ends, $sums FROM (
                 SELECT *, sum(n0) OVER (PARTITION BY hashed) > 1 AS repeats FROM (
                   SELECT $hashed AS hashed, $range AS part, min($by) AS low, max($by) AS high, $counts
                   FROM $rows AS r GROUP BY 1, 2) AS k) AS g
               GROUP BY repeats, part""",
            ends=partitions.ends(source.dialect, column("low"), column("high")),
            sums=[call("sum", column(name)) for name in counts],
            hashed=candidates.hashed(self._rule),
            range=partitions.range_of(by) if by else True,
            by=by.ref if by else 0,
            counts=named(counts),
            rows=self._rows,
        )
        found = source.engine.fetch(query)
        self.stats = _key_stats(source, identity, *(sum(row[3 + at] for row in found) for at in range(len(counts))))
        ranges = [(low, high) for repeats, low, high, *_ in found if repeats]
        self.exists, self._is_crowded = bool(ranges), False
        if by:
            self.partitions = partitions.within(by, ranges)
            self._near = where(self._rows, self.partitions)
        self._repeated = candidates.repeated_hashes(self._near, self._rule)

    def _repeated_by_sorting(self) -> tuple[Expr, KeyStats | None] | None:
        """Where the rows are at hand, NumPy sorts their hashes in a third of the time that DuckDB groups them."""
        engine, session, identity = self._source.engine, self._source.session, self._rule.identity
        if not session.embeds(engine) or session.options.get("sql"):
            return None
        count = engine.count(self._rows)
        if count < SORTED_FROM or (session.memory_limit and 20 * count > session.memory_limit):
            return None
        from onerow.ranking.by_hash.hashes import repeated_among

        irregular = any_of([identity.is_blank(), *(sql("$part IS NULL", part=part.ref) for part in identity.columns)])
        query = sql(
            "SELECT $hashed, $irregular FROM $rows AS r",
            hashed=candidates.hashed(self._rule),
            irregular=irregular,
            rows=self._rows,
        )
        with engine.batches(query) as batches:
            repeated, any_irregular = repeated_among(batches, count, candidates.HASH)
        stats = None if any_irregular else KeyStats(count, 0, Matcher(identity, False, frozenset()))
        return session.local.view_of(repeated), stats
