"""DuckDB databases: files attached to the embedded engine, and connections that a caller has."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
from sqlglot import exp

from onerow.backends.base import Database, ForeignKey, Stored
from onerow.backends.duckdb.capabilities import CAPABILITIES
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.session import Session
from onerow.core import permissions
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.sqlgen.trees import Expr, call, name, node, sql, table

OLDEST_READER = "v1.5.0"
_RESERVED_CATALOGS = ("main", "memory", "system", "temp")


class DuckDBDatabase(Database):
    capabilities = CAPABILITIES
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
        for *found, kind in self.engine.fetch(query):
            return Stored(table(*found), "view" if kind == "VIEW" else "table")
        return Stored(table(catalog, schema, wanted), None)

    def table_names(self, beside: exp.Table) -> list[str]:
        template = """SELECT table_name FROM system.information_schema.tables
                      WHERE table_catalog = $catalog AND table_schema = $schema ORDER BY 1"""
        return [found for (found,) in self.engine.fetch(sql(template, catalog=beside.catalog, schema=beside.db))]

    def foreign_keys(self, table: exp.Table) -> list[ForeignKey]:
        template = """SELECT table_name, constraint_column_names, referenced_column_names FROM duckdb_constraints()
                      WHERE database_name = $catalog AND schema_name = $schema
                        AND constraint_type = 'FOREIGN KEY' AND lower(referenced_table) = lower($name) ORDER BY 1, 2"""
        found = self._about(table, template)
        return [ForeignKey((table.db, child), columns, referred) for child, columns, referred in found]

    def primary_key(self, table: exp.Table) -> list[str]:
        template = """SELECT constraint_column_names FROM duckdb_constraints() WHERE constraint_type = 'PRIMARY KEY'
                      AND database_name = $catalog AND schema_name = $schema AND table_name = $name"""
        return [part for (parts,) in self._about(table, template) for part in parts]

    def has_index(self, table: exp.Table, index: str) -> bool:
        template = """SELECT index_name FROM duckdb_indexes()
                      WHERE database_name = $catalog AND schema_name = $schema AND table_name = $name"""
        return (index,) in self._about(table, template)

    def unique_index(self, table: exp.Table, index: str, parts: Sequence[Expr], covered: Expr | None) -> list[Expr]:
        # DuckDB has no partial index, and passes over any entry with a NULL part. A sort key is never NULL.
        entry = call("create_sort_key", *(item for part in parts for item in (part, "ASC NULLS LAST")))
        if covered is not None:
            entry = sql("CASE WHEN $covered THEN $entry END", covered=covered, entry=entry)
        definition = exp.Index(this=name(index), table=table.copy())
        definition.set("params", exp.IndexParameters(columns=[exp.Paren(this=entry)]))
        return [exp.Create(this=definition, kind="INDEX", unique=True)]

    def generated_columns(self, table: exp.Table) -> set[str]:
        template = """SELECT column_name FROM duckdb_columns() WHERE is_generated
                      AND database_name = $catalog AND schema_name = $schema AND table_name = $name"""
        return {found for (found,) in self._about(table, template)}

    def schema_for(self, table: exp.Table) -> list[Expr]:
        schema = exp.Table(db=name(table.db), catalog=name(table.catalog))
        return [] if table.db == "main" else [exp.Create(this=schema, kind="SCHEMA", exists=True)]

    def make_default(self) -> None:
        self.engine.execute(exp.Use(this=table(self.catalog, self._schema)))

    def _about(self, table: exp.Table, template: str) -> list[tuple[Any, ...]]:
        return self.engine.fetch(sql(template, catalog=table.catalog, schema=table.db, name=table.name))


def connect(address: str, session: Session, *, write: bool) -> Database:
    """Attach a file to the embedded engine, so that rows move between it and other files inside DuckDB."""
    path, engine = Path(address).expanduser().resolve(), session.local
    render = engine.dialect.render
    attached = dict(engine.fetch(sql("SELECT database_name, path FROM duckdb_databases()")))
    catalog = next((found for found, at in attached.items() if at and Path(at) == path), None)
    if catalog:  # under another spelling, or only for reading
        known = [db for db in session.databases.values() if isinstance(db, DuckDBDatabase) and db.catalog == catalog]
        if any(db.writable for db in known) or not write:
            return DuckDBDatabase(engine, catalog, writable=any(db.writable for db in known))
        engine.execute(exp.Use(this=table("memory")))
        _run(engine, f"DETACH {render(name(catalog))}")
    else:
        # Views may name their catalog, which DuckDB itself takes from the file's name.
        catalog = path.name.partition(".")[0] or "db"
        while catalog.lower() in (*_RESERVED_CATALOGS, *map(str.lower, attached)):
            catalog += "_db"
    is_new = not path.exists()
    if not is_new:
        session.inputs.paths.add(path)
    if is_new and write:
        path.parent.mkdir(parents=True, exist_ok=True)
    # Naming a storage version would upgrade an older file, so only new files get one.
    settings = f"STORAGE_VERSION '{OLDEST_READER}'" if is_new else f"READ_ONLY {not write}"
    place = node(":memory:" if is_new and not write else str(path))
    try:
        _run(
            engine,
            f"ATTACH {render(place)} AS {render(name(catalog))} (TYPE duckdb, {settings})",
        )
    except OnerowError as error:
        return _shared(path, address, session, error)
    database = DuckDBDatabase(engine, catalog, writable=write)
    if is_new and write:
        permissions.restrict(path, session.inputs.paths)
        session.cleanup.callback(_remove_if_empty, database, path)
    return database


def borrow(connection: duckdb.DuckDBPyConnection, session: Session, label: str = "DuckDB") -> Database:
    engine = DuckDBEngine(connection, label)
    catalog, schema, zone = engine.one(sql("SELECT current_database(), current_schema(), current_setting('TimeZone')"))
    _run(engine, "SET SESSION TimeZone = 'UTC'")
    session.cleanup.callback(_give_back, engine, zone)
    database = DuckDBDatabase(engine, catalog, schema)
    database.shared = True  # with the caller's other threads
    return database


def _shared(path: Path, address: str, session: Session, error: OnerowError) -> Database:
    """Join this process's own open connection to a file, if that is what kept it from being attached."""
    cause = str(error.__cause__)
    if "Could not set lock" in cause:
        raise EngineError(
            f"{address}: another program has it open. Nothing was written; close it there, and run again."
        )
    if "file handle conflict" not in cause and "already attached" not in cause:
        raise InputError(f"{address}: cannot be opened as a DuckDB database ({cause.splitlines()[0]}).") from error
    try:
        connection = session.cleanup.enter_context(duckdb.connect(path))
    except duckdb.Error:
        raise InputError(f"{address}: this program has it open. Close it, or pass it as connection=.") from error
    return borrow(connection, session, address)


def _run(engine: DuckDBEngine, statement: str) -> None:
    with engine.translated():
        engine.connection.execute(statement).fetchall()


def _give_back(engine: DuckDBEngine, zone: str) -> None:
    # In a transaction of the caller's that has failed, nothing can run, and its rollback cleans up.
    with suppress(OnerowError):
        for temporary in engine.temporaries:
            with engine.translated():
                engine.connection.unregister(temporary)
            engine.execute(exp.Drop(tables=[table("temp", "main", temporary)], kind="TABLE", exists=True))
        _run(engine, f"SET SESSION TimeZone = {engine.dialect.render(node(zone))}")


def _remove_if_empty(database: DuckDBDatabase, path: Path) -> None:
    """A refused run leaves no new database behind."""
    query = sql("SELECT 1 FROM duckdb_tables() WHERE database_name = $catalog", catalog=database.catalog)
    with suppress(OnerowError, OSError):
        if not database.engine.fetch(query):
            path.unlink()
