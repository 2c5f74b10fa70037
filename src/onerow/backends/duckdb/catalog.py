"""What DuckDB's catalog says of its tables, and how they are written."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlglot import exp

from onerow.backends.apply import RowWriter, SqlDatabase, inserted_rows
from onerow.backends.base import ForeignKey, Stored, UniqueKey
from onerow.backends.capabilities import Capabilities
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.duckdb.rebuild import require_rebuildable, with_rebuild
from onerow.backends.identity import before_changes, identify, recognises
from onerow.backends.state import Document, State
from onerow.backends.table import Table
from onerow.core import permissions
from onerow.sqlgen.changes import ChangeSet, Delete, Insert, RowChange
from onerow.sqlgen.trees import Expr, all_of, any_of, call, column, name, sql, table

_OF = "WHERE database_name = $catalog AND schema_name = $schema AND table_name = $name"


class _Writer(RowWriter):
    database: "DuckDBDatabase"

    @property
    def fixed_columns(self) -> set[str]:
        """DuckDB updates an indexed column by deleting its row, which fails if a foreign key refers to that row."""
        return self.database.indexed_columns(self.table.name) if self.database.is_referenced(self.table.name) else set()

    def execute(self, change: RowChange) -> int | None:
        """DuckDB looks for a new row's parent only among the rows of earlier statements, so parents go first."""
        if self.is_side_table or not isinstance(change, Insert) or not (links := self._self_references(change)):
            return super().execute(change)
        template = "SELECT *, EXISTS (SELECT 1 FROM $rows AS p WHERE $refers) AS _onerow_waits FROM $rows AS c"
        rows, inserted = inserted_rows(change), 0
        while True:
            marked = self.engine.materialize(sql(template, rows=rows, refers=any_of(links)))
            ready, rows = (
                sql(
                    "SELECT * EXCLUDE (_onerow_waits) FROM $rows WHERE _onerow_waits = $waits", rows=marked, waits=waits
                )
                for waits in (False, True)
            )
            if not (count := super().execute(replace(change, rows=ready))):  # any rows left form a cycle, and fail
                return inserted + (super().execute(replace(change, rows=rows)) or 0)
            inserted += count

    def _self_references(self, change: Insert) -> list[Expr]:
        """For each foreign key from the table to itself, whether the new row `c` refers to the new row `p`."""
        return [
            all_of(
                column(one, "c").eq(column(other, "p")) for one, other in zip(key.columns, key.referred, strict=True)
            )
            for key in self.database.foreign_keys(change.table)
            if key.child[1] == change.table.name and {*key.columns, *key.referred} <= {*change.columns}
        ]

    def write(self, change: RowChange) -> None:
        super().write(change)
        if not (self.is_side_table or isinstance(change, Delete)):
            self.database.advance_sequences(
                change.table, change.columns if isinstance(change, Insert) else [*change.values]
            )


class DuckDBDatabase(SqlDatabase):
    capabilities = Capabilities(
        views=True,
        multi_table_transactions=True,
        unique_indexes=True,
        constraints_lag=True,  # https://duckdb.org/docs/stable/sql/indexes#index-limitations
        locks=False,  # one process has the file, and its transactions conflict
        row_policies=False,
        inheritance=False,
        table_grants=False,
        owner_rights_views=False,
    )
    row_writer = _Writer
    engine: DuckDBEngine
    shared = False  # a file has one writer, or only readers

    def __init__(self, engine: DuckDBEngine, catalog: str, schema: str = "main", *, writable: bool = True) -> None:
        self.engine, self.catalog, self._schema, self.writable = engine, catalog, schema, writable

    def find(self, path: Sequence[str]) -> Stored:
        catalog, schema, wanted = (*(self.catalog, self._schema)[: 3 - len(path)], *path)
        query = sql(
            """SELECT table_catalog, table_schema, table_name, table_type FROM system.information_schema.tables
               WHERE lower(table_name) = lower($name) AND (
                   (lower(table_catalog) = lower($catalog) AND lower(table_schema) = lower($schema))
                   OR (table_catalog = 'temp' AND $unqualified))
               ORDER BY table_catalog = 'temp' DESC""",
            catalog=catalog,
            schema=schema,
            name=wanted,
            unqualified=len(path) == 1,
        )
        for *parts, kind in self.engine.fetch(query):
            return Stored(table(*parts), "view" if kind == "VIEW" else "table")
        return Stored(table(catalog, schema, wanted), None)

    def schemas(self, catalog: str | None = None) -> list[exp.Table]:
        template = "SELECT database_name, schema_name FROM duckdb_schemas() WHERE lower(database_name) = lower($name)"
        return [table(*parts) for parts in self.engine.fetch(sql(template, name=catalog or self.catalog))]

    def table_names(self, beside: exp.Table) -> list[str]:
        template = """SELECT table_name FROM system.information_schema.tables
                      WHERE table_catalog = $catalog AND table_schema = $schema ORDER BY 1"""
        return [table_name for (table_name,) in self.about(beside, template)]

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        template = """SELECT table_name, constraint_column_names, referenced_column_names FROM duckdb_constraints()
                      WHERE database_name = $catalog AND schema_name = $schema
                        AND constraint_type = 'FOREIGN KEY' AND lower(referenced_table) = lower($name) ORDER BY 1, 2"""
        keys = self.about(table, template)
        return [ForeignKey((table.db, child), columns, referred) for child, columns, referred in keys]

    def primary_key(self, table: exp.Table) -> list[str]:
        template = f"SELECT constraint_column_names FROM duckdb_constraints() {_OF} AND constraint_type = 'PRIMARY KEY'"
        return [part for (parts,) in self.about(table, template) for part in parts]

    def unique_keys(self, table: exp.Table) -> list[UniqueKey]:
        constraints = f"""SELECT constraint_name, constraint_column_names FROM duckdb_constraints() {_OF}
                          AND constraint_type IN ('PRIMARY KEY', 'UNIQUE') ORDER BY constraint_type, constraint_index"""
        indexes = f"SELECT index_name, CAST(expressions AS TEXT[]) FROM duckdb_indexes() {_OF} AND is_unique"
        keys = [UniqueKey(key, [*map(column, parts)]) for key, parts in self.about(table, constraints)]
        return keys + [UniqueKey(key, [*map(exp.var, parts)]) for key, parts in self.about(table, indexes)]

    def checks(self, table: exp.Table) -> list[str]:
        template = f"SELECT expression FROM duckdb_constraints() {_OF} AND constraint_type = 'CHECK'"
        return [condition for (condition,) in self.about(table, template)]

    def declared_keys(self, table: exp.Table) -> list[list[str]]:
        template = f"SELECT column_name FROM duckdb_columns() {_OF}"
        # An index names its columns as they were typed, with quotes if they need them.
        spellings = {
            spelling.lower(): label
            for (label,) in self.about(table, template)
            for spelling in (label, self.engine.dialect.render(name(label)))
        }
        keys = [[part.name.lower() for part in key.parts] for key in self.unique_keys(table)]
        return [[spellings[part] for part in key] for key in keys if spellings.keys() >= set(key)]

    def referring_columns(self, table: exp.Table) -> set[str]:
        template = f"SELECT constraint_column_names FROM duckdb_constraints() {_OF} AND constraint_type = 'FOREIGN KEY'"
        return {part for (parts,) in self.about(table, template) for part in parts}

    def indexed_columns(self, table: exp.Table) -> set[str]:
        """For an index on an expression, every column whose name occurs in it."""
        template = f"""
            SELECT unnest(constraint_column_names) FROM duckdb_constraints() {_OF}
               AND constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY')
            UNION SELECT column_name FROM duckdb_columns() AS c {_OF} AND EXISTS (
               SELECT 1 FROM duckdb_indexes() AS i WHERE i.table_oid = c.table_oid
                  AND contains(lower(i.expressions), lower(c.column_name)))"""
        return {column_name for (column_name,) in self.about(table, template)}

    def triggers(self, table: exp.Table) -> list[str]:
        template = f"SELECT trigger_name FROM duckdb_triggers() {_OF} ORDER BY 1"
        return [f"the trigger {trigger}" for (trigger,) in self.about(table, template)]

    def before_changes(self, target: Table, changes: Sequence[RowChange], identity: Document) -> Document:
        return before_changes(target.again(), changes, identity)

    def table_identity(self, target: Table, previous: Document) -> Document:
        return identify(target.again(), previous)

    def is_same_table(self, target: Table, identity: Document) -> bool:
        names = {"catalog": target.name.catalog, "schema": target.name.db, "name": target.name.name}
        return recognises(target, identity, sql(f"SELECT estimated_size FROM duckdb_tables() {_OF}", **names))

    def apply(self, target: Table, changes: ChangeSet, state: State) -> None:
        self._protect_write_ahead_log(target)
        super().apply(target, with_rebuild(self, target, changes), state)

    def require_editable(self, target: Table, columns: Sequence[str]) -> None:
        require_rebuildable(self, target, columns)

    def _protect_write_ahead_log(self, target: Table) -> None:
        """DuckDB would create the log with the default permissions, but it appends to one that exists."""
        for (place,) in self.about(target.name, "SELECT path FROM duckdb_databases() WHERE database_name = $catalog"):
            with suppress(OSError):  # it exists already, or DuckDB will report why it cannot
                if place and Path(place).is_file():
                    (log := Path(f"{place}.wal")).touch(0o600, exist_ok=False)
                    permissions.copy_permissions(Path(place), log)
                    if not self.shared:  # a caller's connection may have opened it by then
                        target.session.cleanup.callback(_remove_if_unused, log)

    def advance_sequences(self, table: exp.Table, written: Sequence[str]) -> None:
        """Keep each sequence that numbers a column ahead of the values written to that column."""
        template = f"SELECT column_name, column_default FROM duckdb_columns() {_OF} AND column_default LIKE 'nextval(%'"
        for column_name, default in self.about(table, template):
            if column_name in written and (named := re.fullmatch(r"nextval\('(.*)'\)", default)):
                path = exp.to_table(named[1].replace("''", "'"), dialect="duckdb")
                sequence = exp.table_(path.name, path.db or table.db, table.catalog, quoted=True)
                query = sql(
                    """SELECT setval($sequence, least(highest, max_value))
                       FROM duckdb_sequences(), (SELECT max(TRY_CAST($id AS BIGINT)) AS highest FROM $table)
                       WHERE database_name = $catalog AND lower(schema_name) = lower($schema) AND increment_by > 0
                         AND lower(sequence_name) = lower($name) AND highest > coalesce(last_value, start_value - 1)""",
                    sequence=self.engine.dialect.render(sequence),
                    id=column(column_name),
                    table=table,
                    catalog=table.catalog,
                    schema=sequence.db,
                    name=sequence.name,
                )
                self.engine.fetch(query)

    def unique_index(self, table: exp.Table, index: str, parts: Sequence[Expr], covered: Expr | None) -> list[Expr]:
        # DuckDB has no partial index, and passes over any entry with a NULL part. A sort key is never NULL.
        entry = call("create_sort_key", *(item for part in parts for item in (part, "ASC NULLS LAST")))
        if covered is not None:
            entry = sql("CASE WHEN $covered THEN $entry END", covered=covered, entry=entry)
        definition = exp.Index(this=name(index), table=table.copy())
        definition.set("params", exp.IndexParameters(columns=[exp.Paren(this=entry)]))
        return [exp.Create(this=definition, kind="INDEX", unique=True)]

    def view_query(self, view: exp.Table) -> str | None:
        template = f"SELECT sql FROM duckdb_views() {_OF.replace('table_name', 'view_name')}"
        return next((text or None for (text,) in self.about(view, template)), None)  # a registered frame has none

    def columns_without_default(self, table: exp.Table) -> set[str]:
        template = f"SELECT column_name FROM duckdb_columns() {_OF} AND column_default IS NULL AND NOT is_generated"
        return {column_name for (column_name,) in self.about(table, template)}

    def generated_columns(self, table: exp.Table) -> set[str]:
        template = f"SELECT column_name FROM duckdb_columns() {_OF} AND is_generated"
        return {column_name for (column_name,) in self.about(table, template)}

    def has_schema(self, table: exp.Table) -> bool:
        template = "SELECT 1 FROM duckdb_schemas() WHERE database_name = $catalog AND schema_name = $schema"
        return table.db == "main" or bool(self.about(table, template))

    def make_default(self) -> None:
        self.engine.execute(exp.Use(this=table(self.catalog, self._schema)))

    def about(self, table: exp.Table, template: str) -> list[tuple[Any, ...]]:
        return self.engine.fetch(sql(template, catalog=table.catalog, schema=table.db, name=table.name))


def _remove_if_unused(log: Path) -> None:
    with suppress(OSError):
        if not log.stat().st_size:
            log.unlink()
