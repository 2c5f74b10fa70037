"""Moves rows between parents in one transaction, which DuckDB's foreign keys would refuse.

A key still sees the children that the open transaction has moved or deleted, and cannot be dropped or deferred:
https://duckdb.org/docs/stable/sql/indexes#index-limitations. A table that is dropped and created again is seen as it
is now. So the changes go to copies without constraints, and the tables are then rebuilt from those, parents first.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends.base import Stored
from onerow.backends.table import Table
from onerow.core.errors import InputError, OnerowError
from onerow.rules.edits import is_edit
from onerow.sqlgen.changes import ChangeSet, Insert, RowChange, Update
from onerow.sqlgen.statements import drop
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, column, name, node, sql, table

if TYPE_CHECKING:
    from onerow.backends.duckdb.catalog import DuckDBDatabase

_OF = "WHERE database_name = $catalog AND schema_name = $schema AND table_name = $name"
_DEFINITIONS = f"""SELECT 0, sql FROM duckdb_tables() {_OF} UNION ALL SELECT 1, sql FROM duckdb_indexes() {_OF}
                   ORDER BY ALL"""
_COMMENTS = f"""
    SELECT 'TABLE', [table_name], comment FROM duckdb_tables() {_OF} AND comment IS NOT NULL
    UNION ALL SELECT 'COLUMN', [table_name, column_name], comment FROM duckdb_columns() {_OF} AND comment IS NOT NULL
    UNION ALL SELECT 'INDEX', [index_name], comment FROM duckdb_indexes() {_OF} AND comment IS NOT NULL"""
_DEFAULTS = f"""SELECT column_name, column_default FROM duckdb_columns() {_OF}
                AND column_default IS NOT NULL AND NOT is_generated"""


def with_rebuild(database: "DuckDBDatabase", target: Table, changes: ChangeSet) -> ChangeSet:
    """The same changes, made through copies where foreign keys would block them."""
    blocked = (change.table for change in changes.rows if _is_blocked(database, target, change))
    if not (tables := _with_descendants(database, blocked)):
        return changes
    copies = {stored: _copy(database, stored) for stored in tables}

    def rebuild() -> None:
        _rebuild(database, target, copies)

    return replace(changes, rows=[_redirected(row, copies) for row in changes.rows], checks=[rebuild, *changes.checks])


def require_rebuildable(database: "DuckDBDatabase", target: Table, columns: Collection[str]) -> None:
    """Refuse now what `with_rebuild` would, and statements that could not run without it."""
    moves_key = _moves_key(database, target.name, columns)
    if moves_key and target.session.options.get("sql"):
        raise InputError(
            f"{target.label}: other rows refer to it, so DuckDB must rebuild it for this merge, which --sql cannot "
            "print. Preview with --dry-run."
        )
    if moves_key or database.referring_columns(target.name).intersection(columns):
        _with_descendants(database, [target.name])


def _with_descendants(database: "DuckDBDatabase", tables: Iterable[exp.Table]) -> list[exp.Table]:
    """These tables and all that refer to them, at any depth, parents first. Refuses any that cannot be rebuilt."""
    children: dict[exp.Table, set[exp.Table]] = {}
    waiting = list(tables)
    while waiting:
        if (parent := waiting.pop()) in children:
            continue
        for trigger in database.triggers(parent):
            raise InputError(
                f"{database.engine.label}: to move rows under its foreign keys, DuckDB must rebuild {parent.name}, "
                f"which would lose {trigger}. Drop the trigger for this run."
            )
        children[parent] = {table(parent.catalog, *key.child) for key in database.foreign_keys(parent)} - {parent}
        waiting += children[parent]
    return [*TopologicalSorter(children).static_order()][::-1]


def _is_blocked(database: "DuckDBDatabase", target: Table, change: RowChange) -> bool:
    if change.table.name.startswith(HELPER_PREFIX):
        return False
    if change.table != target.name and database.referring_columns(change.table):
        return True
    return isinstance(change, Update) and is_edit(change) and _moves_key(database, change.table, change.values)


def _moves_key(database: "DuckDBDatabase", stored: exp.Table, columns: Collection[str]) -> bool:
    """DuckDB updates an indexed column by deleting its row, which fails if a foreign key refers to that row."""
    return database.is_referenced(stored) and bool(database.indexed_columns(stored).intersection(columns))


def _copy(database: "DuckDBDatabase", stored: exp.Table) -> exp.Table:
    """Changes find a row by its id, so the copy has the original's in a column, and gives each new row its own."""
    engine, render = database.engine, database.engine.dialect.render
    defaults, rows = dict(database.about(stored, _DEFAULTS)), sql("SELECT * FROM $stored", stored=stored)
    if "rowid" not in (col.name.lower() for col in engine.describe(rows)):
        rows = sql("SELECT *, rowid FROM $stored", stored=stored)
        defaults["rowid"] = "-CAST(hash(uuid()) >> 1 AS BIGINT)"
    copy = engine.materialize(rows, "copy")
    for label, default in defaults.items():
        if not default.startswith("nextval("):  # a temporary table may not depend on a stored sequence
            engine.run(f"ALTER TABLE {render(copy)} ALTER {render(name(label))} SET DEFAULT {default}")
    return copy


def _redirected(change: RowChange, copies: dict[exp.Table, exp.Table]) -> RowChange:
    def to_copy(part: Expr) -> Expr:
        if not isinstance(part, exp.Table) or (copy := copies.get(table(part.catalog, part.db, part.name))) is None:
            return part
        return exp.Table(this=copy.this.copy(), alias=part.args.get("alias"))

    moved: dict[str, Any] = {
        key: part.transform(to_copy) for key, part in vars(change).items() if isinstance(part, Expr)
    }
    return replace(change, **moved)


def _rebuild(database: "DuckDBDatabase", target: Table, copies: dict[exp.Table, exp.Table]) -> None:
    engine, render = database.engine, database.engine.dialect.render
    definitions = {stored: database.about(stored, _DEFINITIONS) for stored in copies}
    comments = {stored: database.about(stored, _COMMENTS) for stored in copies}
    for stored in reversed(copies):
        engine.execute(drop(stored))
    for stored, copy in copies.items():
        with _default_schema(database, stored):
            for _, definition in definitions[stored]:
                engine.run(definition)
            for kind, path, comment in comments[stored]:
                engine.run(f"COMMENT ON {kind} {render(table(stored.db, *path))} IS {render(node(comment))}")
        if database.about(stored, _DEFINITIONS) != definitions[stored]:
            raise InputError(
                f"{target.label}: DuckDB cannot rebuild {stored.name} as it is defined, so its rows cannot move. "
                "Nothing was written. Write a copy with -o and --map."
            )
        rebuilt, generated = replace(target, stored=Stored(stored, "table")), database.generated_columns(stored)
        names = [label for label in rebuilt.schema.names if label not in generated]
        rows = sql("SELECT $columns FROM $copy", columns=[*map(column, names)], copy=copy)
        database.row_writer(rebuilt).execute(Insert(stored, names, rows))


@contextmanager
def _default_schema(database: "DuckDBDatabase", stored: exp.Table) -> Iterator[None]:
    """A stored definition does not name its catalog."""
    engine = database.engine
    (path,) = engine.one(sql("SELECT current_setting('search_path')"))
    engine.execute(exp.Use(this=table(stored.catalog, stored.db)))
    try:
        yield
    finally:
        with suppress(OnerowError):  # a transaction that has failed takes no statement
            engine.run(f"SET search_path = {engine.dialect.render(node(path))}" if path else "RESET search_path")
