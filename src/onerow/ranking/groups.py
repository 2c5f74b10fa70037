"""The rows that compete with another, found from a hash of narrow columns, so that only those are ranked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from onerow.io.mask import MOST_ROWS
from onerow.io.sources import Source
from onerow.ranking import evidence
from onerow.ranking.window import Decision
from onerow.rules import candidates
from onerow.rules.classify import KEPT, Rule, classify, tally, with_outcome
from onerow.rules.identity import Identity
from onerow.rules.timeline import Matcher, completed
from onerow.sqlgen.trees import POSITION, Expr, alias, any_of, column, count_if, sql, union_all

Materialize = Callable[[Expr, str], Expr]

SORTED_FROM = 1_000_000  # rows; for fewer, loading NumPy costs more than its sort saves
CROWDED = 0.05  # repeating identities for each row, above which sifting all the rows beats ranking the rivals


@dataclass(frozen=True)
class KeyStats:
    rows: int
    blank_keys: int
    matcher: Matcher


def key_stats(source: Source, identity: Identity, rows: Expr) -> KeyStats:
    counts = [count_if(identity.is_blank()), *(sql("count($part)", part=part.ref) for part in identity.columns)]
    total, blanks, *filled = source.engine.one(
        sql("SELECT count(*), $counts FROM $rows AS r", counts=counts, rows=rows)
    )
    if blanks and identity.blank_keys == "error":
        evidence.count_blank_keys(source, identity)
    nullable = frozenset(part.name for part, count in zip(identity.columns, filled, strict=True) if count < total)
    return KeyStats(total, blanks, Matcher(identity, blanks > 0, nullable))


class DuplicateGroups:
    """`rows` are read more than once. They may carry `marks`, their row ids, and may omit the `partial` columns.

    `known` is their repeated hashes and their census, from a caller that has a quicker way to those.
    """

    def __init__(
        self,
        source: Source,
        rule: Rule,
        rows: Expr,
        materialize: Materialize,
        marks: Sequence[Expr] = (),
        partial: Sequence[str] = (),
        known: tuple[Expr, KeyStats] | None = None,
    ) -> None:
        self._source, self._rule, self._rows, self._materialize = source, rule, rows, materialize
        self._marks, self._partial = marks, partial
        found = self._by_sorting()
        self._repeated, stats = (
            known or found or (materialize(candidates.repeated_hashes(rows, rule), "repeated"), None)
        )
        self.stats = stats or key_stats(source, rule.identity, rows)
        repeating = source.engine.count(self._repeated)
        self.exists = repeating > 0
        self._is_crowded = found is not None and repeating > CROWDED * self.stats.rows

    @property
    def rivals(self) -> Expr:
        """Every row of each identity that repeats, and a few others."""
        if not self.exists:
            return sql("SELECT * FROM $rows AS r WHERE FALSE", rows=self._rows)
        return candidates.rivals(self._rows, self._rule, self._repeated, self._marks)

    @cached_property
    def names(self) -> list[str]:
        return [col.name for col in self._source.engine.describe(sql("SELECT * FROM $r AS r", r=self._rows))]

    @cached_property
    def ranked(self) -> Expr:
        """At least the rivals, with KEPT. A value that one omits comes from the rows that it beat."""
        if self._sifted:
            numbered, decision = self._sifted
            return sql(
                "SELECT *, $kept FROM $r AS r", kept=alias(decision.kept.has(numbered), KEPT), r=numbered.relation
            )
        rule, blanks = self._rule, self.stats.blank_keys > 0
        groups, order = rule.groups(blanks=blanks), rule.order.ranking()
        whole = completed(self.rivals, self.names, self._partial, parts=groups, newest_first=order)
        return self._materialize(classify(whole, rule, [*map(column, self.names)], blanks=blanks), "rivals")

    def has_lost(self, row_id: Sequence[Expr]) -> Expr | None:
        """Whether the row with this id lost, where a mask tells that without a join."""
        if not (self._sifted and self._marks):
            return None
        numbered, decision = self._sifted
        return decision.lost.has(numbered, row_id[0])

    @cached_property
    def _tally(self) -> tuple[int, int]:
        if self._sifted:
            return self._sifted[1].removed, self._sifted[1].ties
        contested, won, ties, _ = self._source.engine.one(tally(self.ranked)) if self.exists else (0, 0, 0, 0)
        return contested - won, ties

    @property
    def lost(self) -> int:
        return self._tally[0]

    @property
    def ties(self) -> int:
        return self._tally[1]

    def kept(self, names: Sequence[str] = ()) -> Expr:
        """Those columns, or all, of the rows that stand."""
        columns: list[Expr] = [*map(column, names or self.names)]
        if not self.lost:
            return sql("SELECT $columns FROM $rows AS r", columns=columns, rows=self._rows)
        if self._sifted:
            return with_outcome(self.ranked, columns, kept=True)
        non_candidates = candidates.non_candidates(self._rows, self._rule, self._repeated, columns)
        return union_all([non_candidates, with_outcome(self.ranked, columns, kept=True)])

    @cached_property
    def _sifted(self) -> tuple[Source, Decision] | None:
        """The rows with positions, and each one's outcome by the sieve."""
        source, rule = self._source, self._rule
        # A --where could pick other rows when the losers are read again.
        if not (self._is_crowded and rule.identity.key) or self._partial or rule.within or source.where:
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
        decision = dedupe_by_hash(numbered, rule)
        return (numbered, decision) if decision else None

    def _by_sorting(self) -> tuple[Expr, KeyStats | None] | None:
        """Where the rows are at hand, NumPy sorts their hashes in a third of the time that DuckDB groups them."""
        engine, session, identity = self._source.engine, self._source.session, self._rule.identity
        if not session.embeds(engine) or session.options.get("sql"):
            return None
        count = engine.count(self._rows)
        if count < SORTED_FROM or (session.memory_limit and 20 * count > session.memory_limit):
            return None
        from onerow.ranking.by_hash.hashes import repeated_among

        odd = any_of([identity.is_blank(), *(sql("$part IS NULL", part=part.ref) for part in identity.columns)])
        query = sql(
            "SELECT $hashed, $odd FROM $rows AS r", hashed=candidates.hashed(self._rule), odd=odd, rows=self._rows
        )
        with engine.batches(query) as batches:
            repeated, any_odd = repeated_among(batches, count, candidates.HASH)
        stats = None if any_odd else KeyStats(count, 0, Matcher(identity, False, frozenset()))
        return session.local.view_of(repeated), stats
