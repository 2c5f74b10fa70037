"""Row changes on MySQL, where cascades, storage engines and columns that set themselves need care."""

from dataclasses import replace
from typing import TYPE_CHECKING

from onerow.backends.apply import RowWriter, is_affected, joined_rows
from onerow.backends.base import ForeignKey
from onerow.core.errors import InputError, counted
from onerow.rules.edits import is_edit
from onerow.rules.relations import all_equal, negated
from onerow.sqlgen.changes import Delete, Insert, RowChange, Update
from onerow.sqlgen.trees import alias, all_of, any_of, column, sql, table

if TYPE_CHECKING:
    from onerow.backends.mysql.catalog import MySQLDatabase


class MySQLWriter(RowWriter):
    database: "MySQLDatabase"

    def run(self, change: RowChange) -> int | None:
        database = self.database
        database.require_transactions(change.table)
        if self.is_side_table or isinstance(change, Insert):
            return super().run(change)
        if isinstance(change, Delete):
            database.require_cleanable(change.table)
        elif is_edit(change) and not database.primary_key(change.table):  # undo will know these rows by all values
            stamps = (row["Field"] for row in database.columns(change.table) if "on update" in row["Extra"].lower())
            change = replace(change, values={**{name: column(name, "t") for name in stamps}, **change.values})
        for key, on_delete, on_update in database.references(change.table):
            harmless = ("RESTRICT", "NO ACTION") if isinstance(change, Delete) else ("RESTRICT", "NO ACTION", "CASCADE")
            if (on_delete if isinstance(change, Delete) else on_update) not in harmless:
                self._refuse_cascade(change, key)
        return super().run(change)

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
        refers = all_equal(
            (column(own, "t"), column(other, "p")) for own, other in zip(key.columns, key.referred, strict=True)
        )
        goes_too = isinstance(change, Delete) and key.child == (change.table.db, change.table.name)
        children = sql(
            "SELECT 1 FROM $parents AS p JOIN $child AS t ON $refers WHERE $stays",
            parents=self.engine.materialize(parents, "parents"),
            child=table(*key.child),
            refers=refers,
            stays=negated(is_affected(change)) if goes_too else True,
        )
        if others := self.engine.count(children):
            raise InputError(
                f"{self.table.label}: a foreign key would also delete or detach {counted(others, 'row')} of "
                f"{key.child[1]}, so the run was rolled back. Delete or move those rows first."
            )
