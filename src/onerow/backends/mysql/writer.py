"""Row changes on MySQL, where cascades, storage engines and columns that set themselves need care."""

from dataclasses import replace
from typing import TYPE_CHECKING

from onerow.backends.apply import RowWriter, inserted_rows, is_affected, joined_rows
from onerow.backends.base import ForeignKey
from onerow.core.errors import InputError, counted
from onerow.rules.edits import is_edit
from onerow.rules.relations import all_equal, negated, where
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.trees import Expr, alias, all_of, any_of, column, sql, table

if TYPE_CHECKING:
    from onerow.backends.mysql.catalog import MySQLDatabase


class MySQLWriter(RowWriter):
    database: "MySQLDatabase"

    def run(self, change: RowChange) -> int | None:
        database = self.database
        database.require_transactions(change.table)
        if self.is_side_table:
            return super().run(change)
        own = [key for key in database.foreign_keys(change.table) if key.child == (change.table.db, change.table.name)]
        if isinstance(change, Insert):
            given = [key for key in own if {*key.columns, *key.referred} <= {*change.columns}]
            return self._parents_first(change, given) if given else super().run(change)
        if isinstance(change, Delete):
            database.require_cleanable(change.table)
        elif is_edit(change) and not database.primary_key(change.table):  # undo will know these rows by all values
            stamps = (row["Field"] for row in database.columns(change.table) if "on update" in row["Extra"].lower())
            change = replace(change, values={**{name: column(name, "t") for name in stamps}, **change.values})
        for key, on_delete, on_update in database.references(change.table):
            harmless = ("RESTRICT", "NO ACTION") if isinstance(change, Delete) else ("RESTRICT", "NO ACTION", "CASCADE")
            if (on_delete if isinstance(change, Delete) else on_update) not in harmless:
                self._refuse_cascade(change, key)
        return self._children_first(change, own) if own and isinstance(change, Delete) else super().run(change)

    def _parents_first(self, change: Insert, keys: list[ForeignKey]) -> int:
        """The server checks a foreign key after each row, so a tree is written a level at a time."""
        rows, inserted = inserted_rows(change), 0
        while left := self.engine.count(rows := self.engine.materialize(rows, "level")):
            waits = any_of(_exists(rows, _refers(key, "t", "p"), negated(_refers(key, "t", "t"))) for key in keys)
            ready = sql("SELECT * FROM $rows AS t WHERE NOT $waits", rows=rows, waits=waits)
            if not (level := self.execute(replace(change, rows=ready)) or 0):  # a cycle, which the server will name
                return inserted + (self.execute(replace(change, rows=where(rows))) or left)
            rows, inserted = sql("SELECT * FROM $rows AS t WHERE $waits", rows=rows, waits=waits), inserted + level
        return inserted

    def _children_first(self, change: Delete, keys: list[ForeignKey]) -> int:
        is_leaf = all_of(negated(_exists(change.table, _refers(key, "p", "t"))) for key in keys)
        deleted = 0
        while level := self.execute(replace(change, where=all_of([change.where, is_leaf]))):
            deleted += level
        return deleted + (self.execute(change) or 0)

    def _refuse_cascade(self, change: Update | Delete, key: ForeignKey) -> None:
        """The server does not count the rows that a foreign key's action changes, so they are sought beforehand."""
        losing = change
        if isinstance(change, Update):
            moves = [
                sql("$old IS DISTINCT FROM $new", old=column(name, "t"), new=change.values[name])
                for name in key.referred
                if name in change.values
            ]
            if not moves:
                return
            losing = replace(change, where=all_of([change.where, any_of(moves)]))
        parents = joined_rows(losing, [alias(column(name, "t"), name) for name in key.referred])
        goes_too = isinstance(change, Delete) and key.child == (change.table.db, change.table.name)
        children = sql(
            "SELECT 1 FROM $parents AS p JOIN $child AS t ON $refers WHERE $stays",
            parents=self.engine.materialize(parents, "parents"),
            child=table(*key.child),
            refers=_refers(key, "t", "p"),
            stays=negated(is_affected(change)) if goes_too else True,
        )
        if others := self.engine.count(children):
            raise InputError(
                f"{self.table.label}: a foreign key would also delete or detach {counted(others, 'row')} of "
                f"{key.child[1]}, so the run was rolled back. Delete or move those rows first."
            )


def _refers(key: ForeignKey, child: str, parent: str) -> Expr:
    """By the columns' own collation, as the foreign key compares them."""
    pairs = zip(key.columns, key.referred, strict=True)
    return all_equal((column(own, child), column(other, parent)) for own, other in pairs)


def _exists(rows: Expr, *conditions: Expr) -> Expr:
    return sql("EXISTS (SELECT 1 FROM $rows AS p WHERE $all)", rows=rows, all=all_of(conditions))
