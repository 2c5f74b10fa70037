"""The newest change of each key against the stored rows and their tombstones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from sqlglot import exp

from onerow.rules.identity import Term
from onerow.rules.timeline import DELETED, Matcher, omitted, outranks
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, column, count_if, qualified, sql

OUTCOME = "_onerow_outcome"
FOUND = "_onerow_found"  # TRUE on each stored row and tombstone, so that a join shows whether it met one
BURIED = "_onerow_buried"  # the change's key has a tombstone
TIED = "_onerow_tied"  # the change differs from a stored row that is as new


class Outcome(IntEnum):
    INSERTED = 0
    UPDATED = 1
    ADVANCED = 2  # equal but for its order or ignored columns, which are written
    UNCHANGED = 3
    STALE = 4
    DELETED = 5
    ALREADY_GONE = 6


@dataclass(frozen=True)
class Upsert:
    matcher: Matcher
    terms: Sequence[Term]  # over columns that changes, stored rows and tombstones all have
    columns: Sequence[Column]  # those that the changes give
    compared: Sequence[Column]  # of those, the ones whose change counts as an update
    partial: Sequence[str] = ()  # of those, the ones that a change may omit
    stored_wins_ties: bool = False

    def classify(self, changes: Expr, stored: Expr, tombstones: Expr | None, carried: Sequence[Expr] = ()) -> Expr:
        """Each change, whole, with OUTCOME, BURIED and TIED. `carried` may name `b`, a change, and `t`, its row."""
        dialect = self.matcher.identity.dialect
        values, changed = [], {}
        for col in self.columns:
            new, old = column(col.name, "b"), column(col.name, "t")
            value: Expr = new
            if col.name in self.partial:
                value = sql(
                    "CASE WHEN $omits THEN $old ELSE $new END", omits=column(omitted(col.name), "b"), old=old, new=new
                )
            values.append(alias(value, col.name))
            same = dialect.same(dialect.comparable(value, col), dialect.comparable(old, col))
            changed[col.name] = sql("NOT $same", same=same)
        differs = any_of(changed.pop(col.name) for col in self.compared)
        is_stored, is_buried = (sql("$found IS NOT NULL", found=column(FOUND, side)) for side in "tg")
        stale = [all_of([is_stored, self._loses("t", differs)])]
        stale += [] if tombstones is None else [all_of([is_buried, self._loses("g", sql("TRUE"))])]
        outcome = sql(
            """CASE WHEN $stale THEN $is_stale
                    WHEN $deleted THEN CASE WHEN $is_stored THEN $is_deleted ELSE $is_already_gone END
                    WHEN NOT $is_stored THEN $is_inserted
                    WHEN $differs THEN $is_updated WHEN $moves THEN $is_advanced ELSE $is_unchanged END""",
            stale=any_of(stale),
            deleted=column(DELETED, "b"),
            is_stored=is_stored,
            differs=differs,
            moves=any_of(changed.values()),
            **{f"is_{outcome.name.lower()}": outcome.value for outcome in Outcome},
        )
        tied = sql("$is_stored AND NOT $newer", is_stored=is_stored, newer=outranks(self.terms, "b", "t"))
        values += [
            alias(outcome, OUTCOME),
            alias(False if tombstones is None else is_buried, BURIED),
            alias(tied, TIED),
        ]
        template = "SELECT $values FROM $changes AS b LEFT JOIN $stored AS t ON $is_row"
        if tombstones is not None:
            template += " LEFT JOIN $tombstones AS g ON $is_tombstone"
        joins = {"is_row": self.matcher.joins("b", "t"), "is_tombstone": self.matcher.joins("b", "g")}
        return sql(template, values=[*values, *carried], changes=changes, stored=stored, tombstones=tombstones, **joins)

    def classify_first(self, changes: Expr) -> Expr:
        """The same for a target that has no rows and no tombstones."""
        template = "CASE WHEN $deleted THEN $gone ELSE $inserted END"
        outcome = sql(
            template, deleted=column(DELETED), gone=Outcome.ALREADY_GONE.value, inserted=Outcome.INSERTED.value
        )
        marks = [alias(outcome, OUTCOME), alias(False, BURIED), alias(False, TIED)]
        return sql(
            "SELECT $values FROM $changes AS b", values=[*(c.ref for c in self.columns), *marks], changes=changes
        )

    def _loses(self, side: str, differs: Expr) -> Expr:
        older = outranks(self.terms, side, "b")
        if not self.stored_wins_ties:
            return older
        template = "$older OR (NOT $newer AND ($deleted OR $differs))"
        return sql(
            template, older=older, newer=outranks(self.terms, "b", side), deleted=column(DELETED, "b"), differs=differs
        )

    def write_tombstones(self, tombstones: exp.Table, classified: Expr, columns: Sequence[Column]) -> list[RowChange]:
        """Give each deleted key one tombstone, and take it from each key that is back.

        It keeps only the key and the order, unless the key is blank and so the whole row is its identity.
        """
        identity = self.matcher.identity
        kept = {part.name for part in identity.key} | {
            c.name for term in self.terms for c in term.value.find_all(exp.Column)
        }
        template = "CASE WHEN $blank THEN $value END"
        values = [c.ref if c.name in kept else sql(template, blank=identity.is_blank(), value=c.ref) for c in columns]
        outdated = sql(
            "SELECT * FROM $rows AS c WHERE $buried AND $outcome <> $stale",
            rows=classified,
            buried=column(BURIED),
            outcome=column(OUTCOME),
            stale=Outcome.STALE.value,
        )
        gone = sql(
            "SELECT $values FROM $rows AS c",
            values=values,
            rows=having(classified, Outcome.DELETED, Outcome.ALREADY_GONE),
        )
        return [
            Delete(tombstones, self.matcher.joins("b", "t"), outdated),
            Insert(tombstones, [col.name for col in columns], gone),
        ]


def having(classified: Expr, *outcomes: Outcome) -> Expr:
    template = "SELECT * FROM $rows AS c WHERE $outcome IN ($wanted)"
    return sql(template, rows=classified, outcome=column(OUTCOME), wanted=[outcome.value for outcome in outcomes])


def tally(classified: Expr) -> Expr:
    """How many changes have each Outcome, in order; then how many updates are TIED, and how many are BURIED."""
    tests = [sql("$outcome = $one", outcome=column(OUTCOME), one=outcome.value) for outcome in Outcome]
    tests += [all_of([tests[Outcome.UPDATED], column(TIED)]), column(BURIED)]
    return sql("SELECT $counts FROM $rows AS c", counts=[*map(count_if, tests)], rows=classified)


@dataclass(frozen=True)
class Writes:
    """The statements that make a table follow its classified changes."""

    table: exp.Table
    values: Mapping[str, Expr]  # each column to write, over a classified change
    is_row: Expr  # whether `t` is the stored row of `b`, a classified change
    updated: Sequence[str] | None  # the columns that an UPDATE sets; None to delete and insert instead

    def statements(self, classified: Expr, brief: Expr, counts: Mapping[Outcome, int]) -> list[RowChange]:
        """`brief` has the same changes, with at least what `is_row` needs."""
        changed = [Outcome.UPDATED, Outcome.ADVANCED]
        replaced = changed if self.updated is None else []

        def rows(*outcomes: Outcome, of: Expr = classified) -> Expr | None:
            return having(of, *outcomes) if any(counts[outcome] for outcome in outcomes) else None

        found: list[RowChange] = []
        if doomed := rows(Outcome.DELETED, *replaced, of=brief):
            found.append(Delete(self.table, self.is_row, doomed))
        if self.updated and (newer := rows(*changed)):
            values = {name: qualified(self.values[name], "b") for name in self.updated}
            found.append(Update(self.table, values, self.is_row, newer))
        if new := rows(Outcome.INSERTED, *replaced):
            query = sql("SELECT $values FROM $rows AS n", values=list(self.values.values()), rows=new)
            found.append(Insert(self.table, list(self.values), query))
        return found
