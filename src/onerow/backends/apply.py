"""A change set as SQL statements, for the engines that run those."""

from typing import assert_never

from onerow.backends.base import Database
from onerow.sqlgen import changes, statements
from onerow.sqlgen.changes import RowChange, SchemaChange
from onerow.sqlgen.trees import Expr, name, sql


def statements_for(database: Database, change: RowChange | SchemaChange) -> list[Expr]:
    dialect, table = database.engine.dialect, change.table
    match change:
        case changes.Insert():
            insert = database.restoring if change.restores else statements.insert
            return [insert(table, change.columns, change.rows)]
        case changes.Update():
            return [statements.update(table, change.values, change.where, change.using)]
        case changes.Delete():
            return [statements.delete(table, change.where or sql("TRUE"), change.using)]
        case changes.CreateTable() if change.rows is not None:
            return [statements.create_table(table, change.rows)]
        case changes.CreateTable():
            created = dialect.laid_out(statements.create_empty(table, change.natives), change.layout)
            return created + (database.made_private(table) if change.private else [])
        case changes.ReplaceTable():
            return database.replacing(table, change.rows, change.layout)
        case changes.DropTable():
            return [statements.drop(table)]
        case changes.AddColumn():
            return [statements.add_column(table, change.name, change.native)]
        case changes.RetypeColumn():
            return dialect.retyped(table, change.old, change.native)
        case changes.CreateView():
            return [statements.create_view(table, change.query, replace=True), *database.with_readers_rights(table)]
        case changes.DropView():
            return [statements.drop(table, "VIEW")]
        case changes.CreateIndex():
            return dialect.key_index(table, change.name, change.key, change.where)
        case changes.CreateUniqueIndex():
            return database.unique_index(table, change.name, change.parts, change.where)
        case changes.DropIndex():
            index = table.copy()
            index.set("this", name(change.name))
            return [statements.drop(index, "INDEX")]
        case _:
            assert_never(change)
