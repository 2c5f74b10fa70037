"""Turns the classified changes of upsert and CDC into deletes, updates and inserts that foreign keys accept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from onerow.backends.base import ForeignKey
from onerow.backends.table import Table
from onerow.incremental.staging import Batch
from onerow.rules.relations import all_equal, select, where
from onerow.rules.timeline import Matcher
from onerow.rules.upsert import ChangeOutcome, having
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.trees import Expr, any_of, column, qualified, sql


@dataclass(frozen=True)
class _Changes:
    rows: Expr
    count: int


@dataclass(frozen=True)
class ChangeWriter:
    batch: Batch
    matcher: Matcher
    values: Mapping[str, Expr]  # each column to write, as an expression over a classified change
    updated: Sequence[str] | None  # the columns that an UPDATE sets; None to delete and insert instead
    is_row: Expr  # whether `t` is the stored row of `b`, a classified change
    copy: exp.Table | None = None  # of the stored rows that the changes may reach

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
        self.batch.plan.changes.rows += [
            *self._delete(early_deletes),
            *self._update(early_updates),
            *self._insert(inserts),
            *self._update(late_updates),
            *self._delete(late_deletes),
        ]

    @property
    def _target(self) -> Table:
        return self.batch.plan.target

    @cached_property
    def _self_references(self) -> list[ForeignKey]:
        target = self._target
        keys = target.database.foreign_keys(target.name) if target.exists and self.updated is not None else []
        return [key for key in keys if key.child == (target.name.db, target.name.name)]

    def _has_children(self) -> list[Expr]:
        """For each self-reference, whether a stored row refers to the stored row of `b`."""
        template = "EXISTS (SELECT 1 FROM $stored AS t JOIN $stored AS c ON $refers WHERE $same)"
        stored, same = self.batch.stored(self._target), self.matcher.joins("b", "t")
        return [sql(template, stored=stored, refers=_refers(key, "c", "t"), same=same) for key in self._self_references]

    def _refers_to(self, parents: _Changes) -> list[Expr]:
        """For each self-reference that the changes give, whether `b` refers to one of the `parents`."""
        template = "EXISTS (SELECT 1 FROM $parents AS p WHERE $refers)"
        given = [key for key in self._self_references if {*key.columns, *key.referred} <= self.values.keys()]
        return [sql(template, parents=parents.rows, refers=_refers(key, "b", "p")) for key in given]

    def _split(self, changes: _Changes, conditions: Sequence[Expr]) -> tuple[_Changes, _Changes]:
        """The changes that meet none of the conditions, and the rest."""
        if not (changes.count and conditions):
            return changes, _Changes(changes.rows, 0)
        template = "SELECT b.*, $is_late AS _onerow_late FROM $rows AS b"
        marked = self.batch.plan.materialize(sql(template, is_late=any_of(conditions), rows=changes.rows), "ordered")
        early, late = where(marked, sql("NOT _onerow_late")), where(marked, sql("_onerow_late"))
        count = self.batch.plan.engine.count(late)
        return _Changes(early, changes.count - count), _Changes(late, count)

    def _delete(self, changes: _Changes) -> list[RowChange]:
        return [Delete(self._target.name, self.is_row, changes.rows, changes.count, self.copy)] if changes.count else []

    def _insert(self, changes: _Changes) -> list[RowChange]:
        if not changes.count:
            return []
        return [Insert(self._target.name, list(self.values), select(self.values, changes.rows), changes.count)]

    def _update(self, changes: _Changes) -> list[RowChange]:
        if not (changes.count and self.updated):
            return []
        values = {name: qualified(self.values[name], "b") for name in self.updated}
        return [Update(self._target.name, values, self.is_row, changes.rows, changes.count, self.copy)]


def _refers(key: ForeignKey, child: str, parent: str) -> Expr:
    pairs = zip(key.columns, key.referred, strict=True)
    return all_equal((column(ours, child), column(theirs, parent)) for ours, theirs in pairs)
