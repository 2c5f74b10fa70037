"""Turns the classified changes of upsert and CDC into deletes, updates and inserts that foreign keys accept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onerow.backends.base import ForeignKey
from onerow.backends.plan import Plan
from onerow.incremental.staging import Batch
from onerow.rules.timeline import Matcher
from onerow.rules.upsert import ChangeOutcome, having
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.trees import Expr, all_of, any_of, column, qualified, sql


@dataclass(frozen=True)
class _Changes:
    rows: Expr
    count: int


@dataclass(frozen=True)
class ChangeWriter:
    plan: Plan
    batch: Batch
    matcher: Matcher
    values: Mapping[str, Expr]  # each column to write, as an expression over a classified change
    updated: Sequence[str] | None  # the columns that an UPDATE sets; None to delete and insert instead
    is_row: Expr  # whether `t` is the stored row of `b`, a classified change

    def write(self, classified: Expr, counts: Mapping[ChangeOutcome, int], keys: Expr | None = None) -> None:
        """`keys` has the same changes with at least the columns that `is_row` needs, and is quicker to read."""

        def changes(rows: Expr, *outcomes: ChangeOutcome) -> _Changes:
            return _Changes(having(rows, *outcomes), sum(counts[outcome] for outcome in outcomes))

        changed = [ChangeOutcome.UPDATED, ChangeOutcome.ADVANCED]
        rewritten = changed if self.updated is None else []
        inserts = changes(classified, ChangeOutcome.INSERTED, *rewritten)
        deletes = changes(keys or classified, ChangeOutcome.DELETED, *rewritten)
        # Deletes and updates come first, since they may free unique values. But in a table that refers to itself,
        # a row can move to a new parent only after that is inserted, and its old parent can go only after that.
        early_deletes, late_deletes = self._split(deletes, self._has_children())
        early_updates, late_updates = self._split(changes(classified, *changed), self._refers_to(inserts))
        self.plan.changes.rows += [
            *self._delete(early_deletes),
            *self._update(early_updates),
            *self._insert(inserts),
            *self._update(late_updates),
            *self._delete(late_deletes),
        ]

    @cached_property
    def _self_references(self) -> list[ForeignKey]:
        target = self.plan.target
        keys = target.database.foreign_keys(target.name) if target.exists and self.updated is not None else []
        return [key for key in keys if key.child == (target.name.db, target.name.name)]

    def _has_children(self) -> list[Expr]:
        """For each self-reference, whether a stored row refers to the stored row of `b`."""
        template = "EXISTS (SELECT 1 FROM $stored AS t JOIN $stored AS c ON $refers WHERE $same)"
        return [
            sql(
                template,
                stored=self.batch.stored(self.plan.target),
                refers=_refers(key, "c", "t"),
                same=self.matcher.joins("b", "t"),
            )
            for key in self._self_references
        ]

    def _refers_to(self, parents: _Changes) -> list[Expr]:
        """For each self-reference that the changes give, whether `b` refers to one of the `parents`."""
        return [
            sql(
                "EXISTS (SELECT 1 FROM $parents AS p WHERE $refers)",
                parents=parents.rows,
                refers=_refers(key, "b", "p"),
            )
            for key in self._self_references
            if {*key.columns, *key.referred} <= self.values.keys()
        ]

    def _split(self, changes: _Changes, conditions: Sequence[Expr]) -> tuple[_Changes, _Changes]:
        """The changes that meet none of the conditions, and the rest."""
        if not (changes.count and conditions):
            return changes, _Changes(changes.rows, 0)
        template = "SELECT b.*, $is_late AS _onerow_late FROM $rows AS b"
        marked = self.plan.materialize(sql(template, is_late=any_of(conditions), rows=changes.rows), "ordered")
        early = sql("SELECT * FROM $marked WHERE NOT _onerow_late", marked=marked)
        late = sql("SELECT * FROM $marked WHERE _onerow_late", marked=marked)
        count = self.plan.engine.count(late)
        return _Changes(early, changes.count - count), _Changes(late, count)

    def _delete(self, changes: _Changes) -> list[RowChange]:
        return [Delete(self.plan.target.name, self.is_row, changes.rows, changes.count)] if changes.count else []

    def _insert(self, changes: _Changes) -> list[RowChange]:
        if not changes.count:
            return []
        query = sql("SELECT $values FROM $rows AS n", values=list(self.values.values()), rows=changes.rows)
        return [Insert(self.plan.target.name, list(self.values), query, changes.count)]

    def _update(self, changes: _Changes) -> list[RowChange]:
        if not (changes.count and self.updated):
            return []
        values = {name: qualified(self.values[name], "b") for name in self.updated}
        return [Update(self.plan.target.name, values, self.is_row, changes.rows, changes.count)]


def _refers(key: ForeignKey, child: str, parent: str) -> Expr:
    pairs = zip(key.columns, key.referred, strict=True)
    return all_of(
        sql("$ours = $theirs", ours=column(ours, child), theirs=column(theirs, parent)) for ours, theirs in pairs
    )
