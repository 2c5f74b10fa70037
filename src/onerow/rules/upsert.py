"""The change classifier of upsert and CDC: what the newest change of each key does to its stored row."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from onerow.rules.identity import Term
from onerow.rules.relations import negated, where
from onerow.rules.timeline import DELETED, Matcher, omitted
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, column, qualified, sql

OUTCOME = "_onerow_outcome"
MATCHED = "_onerow_found"  # TRUE on each stored row and tombstone, so that an outer join shows whether it matched
HAS_TOMBSTONE = "_onerow_has_tombstone"
TIED = "_onerow_tied"  # the change is no newer than its stored row


class ChangeOutcome(IntEnum):
    INSERTED = 0
    UPDATED = 1
    ADVANCED = 2  # equal but for its order or ignored columns, which are written
    UNCHANGED = 3
    STALE = 4
    DELETED = 5
    ALREADY_GONE = 6


@dataclass(frozen=True)
class ChangeClassifier:
    matcher: Matcher
    columns: Sequence[Column]  # those that the changes give
    compared: Sequence[Column]  # of those, the ones whose change counts as an update
    partial: Sequence[str] = ()  # of those, the ones that a change may omit
    terms: Sequence[Term] = ()  # the order, over columns that changes, stored rows and tombstones all have
    stored_wins_ties: bool = False

    def classify(self, changes: Expr, stored: Expr, tombstones: Expr | None, carried: Sequence[Expr] = ()) -> Expr:
        """Each change, with OUTCOME, HAS_TOMBSTONE and TIED. `carried` may name `b`, a change, and `t`, its row."""
        dialect = self.matcher.identity.dialect
        values, same = [], {}
        for col in self.columns:
            value: Expr = column(col.name, "b")
            old = column(col.name, "t")
            if col.name in self.partial:
                omits = column(omitted(col.name), "b")
                value = sql("CASE WHEN $omits THEN $old ELSE $new END", omits=omits, old=old, new=value)
            values.append(alias(value, col.name))
            same[col.name] = dialect.same(dialect.comparable(value, col), dialect.comparable(old, col))
        differs = negated(all_of(same.pop(col.name) for col in self.compared))
        is_stored, has_tombstone = (sql("$matched IS NOT NULL", matched=column(MATCHED, side)) for side in "tg")
        stale = [all_of([is_stored, self._loses_to("t", differs)])]
        template = "SELECT $values FROM $changes AS b LEFT JOIN $stored AS t ON $is_row"
        if tombstones is not None:
            stale.append(all_of([has_tombstone, self._loses_to("g", sql("TRUE"))]))
            template += " LEFT JOIN $tombstones AS g ON $is_tombstone"
        outcome = sql(
            """CASE WHEN $stale THEN $is_stale
                    WHEN $deleted THEN CASE WHEN $is_stored THEN $is_deleted ELSE $is_already_gone END
                    WHEN NOT $is_stored THEN $is_inserted
                    WHEN $differs THEN $is_updated WHEN $rest_same THEN $is_unchanged ELSE $is_advanced END""",
            stale=any_of(stale),
            deleted=column(DELETED, "b"),
            is_stored=is_stored,
            differs=differs,
            rest_same=all_of(same.values()),
            **{f"is_{outcome.name.lower()}": outcome.value for outcome in ChangeOutcome},
        )
        values += [
            alias(outcome, OUTCOME),
            alias(False if tombstones is None else has_tombstone, HAS_TOMBSTONE),
            alias(sql("$is_stored AND NOT $newer", is_stored=is_stored, newer=self._outranks("b", "t")), TIED),
        ]
        joins = {"is_row": self.matcher.joins("b", "t"), "is_tombstone": self.matcher.joins("b", "g")}
        return sql(template, values=[*values, *carried], changes=changes, stored=stored, tombstones=tombstones, **joins)

    def classify_first(self, changes: Expr, carried: Sequence[Expr] = ()) -> Expr:
        """The same for a new target, which has no rows and no tombstones."""
        gone, inserted = ChangeOutcome.ALREADY_GONE.value, ChangeOutcome.INSERTED.value
        template = "CASE WHEN $deleted THEN $gone ELSE $inserted END"
        outcome = sql(template, deleted=column(DELETED), gone=gone, inserted=inserted)
        marks = [alias(outcome, OUTCOME), alias(False, HAS_TOMBSTONE), alias(False, TIED)]
        values = [*(col.ref for col in self.columns), *marks, *carried]
        return sql("SELECT $values FROM $changes AS b", values=values, changes=changes)

    def _loses_to(self, side: str, differs: Expr) -> Expr:
        older = self._outranks(side, "b")
        if not self.stored_wins_ties:
            return older
        template = "$older OR (NOT $newer AND ($deleted OR $differs))"
        newer = self._outranks("b", side)
        return sql(template, older=older, newer=newer, deleted=column(DELETED, "b"), differs=differs)

    def _outranks(self, one: str, other: str) -> Expr:
        """Whether side `one` of a join is strictly better than side `other`. NULL loses, term by term."""
        verdict = sql("FALSE")
        template = """CASE WHEN $high > $low OR ($theirs IS NULL AND $ours IS NOT NULL) THEN TRUE
                           WHEN $high < $low OR ($ours IS NULL AND $theirs IS NOT NULL) THEN FALSE ELSE $rest END"""
        for term in reversed(self.terms):
            ours, theirs = qualified(term.value, one), qualified(term.value, other)
            high, low = (ours, theirs) if term.highest_wins else (theirs, ours)
            verdict = sql(template, high=high, low=low, ours=ours, theirs=theirs, rest=verdict)
        return verdict


def has_outcome(*outcomes: ChangeOutcome) -> Expr:
    return sql("$outcome IN ($wanted)", outcome=column(OUTCOME), wanted=[outcome.value for outcome in outcomes])


def having(classified: Expr, *outcomes: ChangeOutcome) -> Expr:
    return where(classified, has_outcome(*outcomes))
