"""Statements that delete or change particular stored rows, and that change them back."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from onerow.rules.classify import KEPT, with_outcome
from onerow.rules.relations import all_equal, named, over, select, semi_join, with_columns
from onerow.rules.survivorship import new_name
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Column, Schema
from onerow.sqlgen.trees import Expr, alias, all_of, column, sql, union_all


def row_ids(dialect: Dialect, schema: Schema, table: str | None = None) -> dict[str, Expr]:
    """The parts of a row's id, by the helper columns that carry them. Empty if a user's column hides one."""
    parts = dialect.row_id(table)
    if {part.name for part in parts} & {name.lower() for name in schema.names}:
        return {}
    return {f"_onerow_row_{index}": part for index, part in enumerate(parts)}


def is_edit(change: RowChange) -> bool:
    """Whether `Editor.update` made it."""
    return isinstance(change, Update) and column(new_name(0), "b") in change.values.values()


@dataclass(frozen=True)
class Editor:
    """Finds a table's rows again by their row ids, or by all their values where it has none."""

    dialect: Dialect
    table: exp.Table
    schema: Schema
    generated: frozenset[str]

    @property
    def settable(self) -> list[Column]:
        return [col for col in self.schema if col.name not in self.generated]

    def row_id(self, table: str | None = None) -> Sequence[Expr]:
        return [*row_ids(self.dialect, self.schema, table).values()]

    def marks(self, table: str | None = None) -> list[Expr]:
        """The helper columns in which copied rows carry their row ids."""
        return [column(name, table) for name in row_ids(self.dialect, self.schema)]

    def marked(self, selection: Expr | None = None) -> Expr:
        """The table's rows with their `marks`."""
        return select([*self.schema.refs, *named(row_ids(self.dialect, self.schema))], self.table, selection)

    def deletion(
        self, classified: Expr, count: int, selection: Expr | None, *, beside_others: bool = False
    ) -> list[RowChange]:
        """Remove the marked rows that are not KEPT. With `beside_others`, changes to any other rows do not matter."""
        if self.row_id():
            return [Delete(self.table, self.is_row(), with_outcome(classified, self.marks(), kept=False), count)]
        # Values cannot tell copies apart, so delete all copies of a dropped row and insert the kept ones again.
        dropped = with_outcome(classified, [*self.schema.refs], kept=False)
        has_dropped_copy = sql("EXISTS (SELECT 1 FROM $dropped AS b WHERE $same)", dropped=dropped, same=self.is_row())
        kept = with_outcome(classified, [*self.schema.refs], kept=True)
        kept_copies = select([col.ref for col in self.settable], semi_join(kept, dropped, self.is_row()))
        conflicts = self._conflicts(classified, selection) if beside_others else None
        return [
            Delete(self.table, all_of([selection, has_dropped_copy]), conflicts=conflicts),
            Insert(self.table, [col.name for col in self.settable], kept_copies),
        ]

    def _conflicts(self, classified: Expr, selection: Expr | None) -> Expr:
        """The classified rows that have since lost a copy, or gained one that `deletion` would take with it."""
        values = {f"v{index}": self.dialect.comparable(col.ref, col) for index, col in enumerate(self.schema)}
        stored = select(values | {"n": 1, "kept": True}, self.table, selection)
        both = union_all([stored, select(values | {"n": -1, "kept": column(KEPT)}, classified)])
        template = "SELECT 1 FROM $both AS c GROUP BY $values HAVING sum(n) < 0 OR (sum(n) > 0 AND NOT min(kept))"
        return sql(template, both=both, values=[*map(column, values)])

    def update(self, rows: Expr, count: int, changed: Sequence[Column]) -> Update:
        """Give marked rows the new values that they carry."""
        values = {col.name: column(new_name(index), "b") for index, col in enumerate(changed)}
        return Update(self.table, values, self.is_row(), rows, count)

    def edited(self, saved: Expr, known_by: Sequence[Column], changed: Sequence[Column]) -> Expr:
        """Of `saved` rows, those still stored as an update left them: marked, and carrying their old values as new."""
        became = {col: new_name(index) for index, col in enumerate(changed)}
        after = [alias(column(became.get(col, col.name)), col.name) for col in known_by]
        before = [alias(col.ref, name) for col, name in became.items()]
        saved, same = select(after + before, saved), self._equal(known_by)
        stored = semi_join(self.marked(), saved, same)
        # Rows that were equal already must stay, so each saved row pairs with just one.
        return sql(
            "SELECT t.*, $old FROM $stored AS t JOIN $saved AS b ON $same AND t._onerow_copy = b._onerow_copy",
            old=[column(name, "b") for name in became.values()],
            stored=self._numbered(stored, known_by),
            saved=self._numbered(saved, known_by),
            same=same,
        )

    def _numbered(self, rows: Expr, by: Sequence[Column]) -> Expr:
        parts = [self.dialect.comparable(col.ref, col) for col in by]
        return with_columns(rows, {"_onerow_copy": over("row_number()", parts)})

    def is_row(self) -> Expr:
        """Whether `t`, a stored row, is `b`, a marked one."""
        pairs = list(zip(self.row_id("t"), self.marks("b"), strict=True))
        return all_equal(pairs) if pairs else self._equal(self.schema.columns)

    def _equal(self, columns: Sequence[Column]) -> Expr:
        exact = self.dialect.comparable
        sides = ([exact(column(col.name, side), col) for side in "tb"] for col in columns)
        return all_of(self.dialect.joins(left, right, nulls=True) for left, right in sides)
