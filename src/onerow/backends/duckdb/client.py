"""DuckDB: the embedded engine that reads files and frames, database files attached to it, and callers' connections."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from sqlglot import exp

from onerow.backends.base import Database, Engine
from onerow.backends.duckdb.dialect import DUCKDB, kind_of
from onerow.core import permissions
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.interrupts import on_signal
from onerow.core.logs import logged
from onerow.sqlgen.schema import Column
from onerow.sqlgen.statements import drop
from onerow.sqlgen.trees import Expr, call, name, node, sql, table

if TYPE_CHECKING:
    import pyarrow as pa

    from onerow.backends.duckdb.catalog import DuckDBDatabase
    from onerow.backends.session import Session

OLDEST_READER = "v1.5.0"
_RESERVED_CATALOGS = ("main", "memory", "system", "temp")
BATCH_ROWS = 1 << 17
_THREAD_BYTES, _JOINED_ROW_BYTES, _MOST_UNCACHED_BYTES = 128 << 20, 1000, 2 << 30

_USERS_FAULTS = (duckdb.ProgrammingError, duckdb.DataError, duckdb.IntegrityError, duckdb.NotSupportedError)
_READER_FAULTS = (
    "CSV Error|CSV Parser|Malformed JSON|Expected top-level|maximum_object_size|Maximum line size|"
    "TProtocol|Parquet|Failed to read file|[Dd]ecompression|[Cc]orrupt|Out of buffer|don't know what type"
)


class UnreadableFileError(InputError):
    """DuckDB's reader gave up on a file; the file's own module can often say why."""


class DuckDBEngine(Engine):
    dialect = DUCKDB

    def __init__(self, connection: duckdb.DuckDBPyConnection, label: str = "DuckDB") -> None:
        self.connection = connection
        self.label = label
        self._sets_own_limit = False

    @classmethod
    def embedded(cls, scratch: Path, memory_limit: int | None, *, watched: bool) -> "DuckDBEngine":
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(scratch / "spill"),
            # The operating system already caches local files.
            "enable_external_file_cache": False,
            # Without it UUID, JSON and 128-bit integers change type on their way through Arrow.
            "arrow_lossless_conversion": True,
        }
        if memory_limit:
            settings["memory_limit"] = f"{memory_limit}B"
        engine = cls(duckdb.connect(config=settings))
        engine._sets_own_limit = not memory_limit
        engine.connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar_print = false")
        engine.connection.execute(f"SET enable_progress_bar = {watched}")
        return engine

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        with logged(self.label, statement), self.translated(), on_signal(self.connection.interrupt):
            return self.connection.execute(statement).fetchall()

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        return self.run(self.dialect.render(query))

    def execute(self, statement: Expr) -> int | None:
        result = self.fetch(statement)
        return int(result[0][0]) if isinstance(statement, exp.DML) else None

    def describe(self, query: Expr) -> list[Column]:
        with self.translated():
            relation = self.connection.sql(self.dialect.render(query))
            natives = map(str, relation.types)
            return [Column(label, kind_of(of), of) for label, of in zip(relation.columns, natives, strict=True)]

    @contextmanager
    def batches(self, query: Expr) -> Iterator["pa.RecordBatchReader"]:
        import pyarrow as pa

        def stream(reader: "pa.RecordBatchReader") -> Iterator["pa.RecordBatch"]:
            # Arrow turns the errors of a running query into its own.
            with self.translated(OSError, pa.ArrowException):
                yield from reader

        with logged(self.label, statement := self.dialect.render(query)):
            with self.translated(), on_signal(self.connection.interrupt):
                reader = self.connection.sql(statement).to_arrow_reader(BATCH_ROWS)
            with reader:
                yield pa.RecordBatchReader.from_batches(reader.schema, stream(reader))

    def view_of(self, rows: "pa.Table | pa.RecordBatchReader") -> exp.Table:
        """Let queries read Arrow rows where they are. A reader can be read only once."""
        view = self.temporary("arrow")
        with self.translated():
            self.connection.register(view.name, _Stream(rows))
        return view

    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        return self.materialize(sql("SELECT * FROM $view", view=self.view_of(rows)))

    @contextmanager
    def uncached(self, rows: int) -> Iterator[None]:
        """DuckDB keeps each block that it reads until it reaches its limit, by default most of the machine."""
        template = "SELECT sum(memory_usage_bytes), current_setting('threads') FROM duckdb_memory()"
        used, threads = self.one(sql(template))
        wanted = used + threads * _THREAD_BYTES + rows * _JOINED_ROW_BYTES
        lowers = self._sets_own_limit and wanted < _MOST_UNCACHED_BYTES  # more might be above the default
        if lowers:
            self.execute(exp.var(f"SET memory_limit = '{wanted}B'"))
        yield  # after an error the run ends, and its transaction takes no statement
        if lowers:
            self.execute(exp.var("RESET memory_limit"))

    def bitmap(self, bits: bytes) -> Expr:
        """Bytes as a BIT value, passed outside the statement's text."""
        variable = self.temporary("bits").name
        with self.translated():
            self.connection.execute(f"SET VARIABLE {variable} = CAST(? AS BLOB)::BIT", [bits]).fetchall()
        return call("getvariable", variable)

    def fraction_done(self) -> float | None:
        with suppress(duckdb.Error):
            if (percent := self.connection.query_progress()) > 0:
                return percent / 100
        return None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.translated():
            if self._in_transaction():  # the caller's, to commit or roll back
                yield
                return
            self.connection.begin()
            try:
                yield
            except BaseException:
                with suppress(duckdb.Error):
                    self.connection.rollback()
                raise
            self.connection.commit()

    def _in_transaction(self) -> bool:
        # Trying to begin a second transaction would abort the first.
        first, second = (self.one(sql("SELECT txid_current()")) for _ in range(2))
        return first == second

    def close(self) -> None:
        with self.translated():
            self.connection.close()

    @contextmanager
    def translated(self, *others: type[Exception]) -> Iterator[None]:
        caught: tuple[type[Exception], ...] = (duckdb.Error, *others)
        try:
            yield
        except caught as error:
            if isinstance(error, duckdb.InterruptException):
                raise KeyboardInterrupt from None
            raise self._explained(error) from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB passes on Ctrl-C
                raise KeyboardInterrupt from None
            raise

    def _explained(self, error: Exception) -> OnerowError:
        message = str(error).split("\n\nLINE ")[0].strip()
        cause = re.sub(r"^[\w ]*Error: ", "", message.partition("\n")[0])
        if "Out of Memory Error" in message:
            return EngineError(f"{self.label}: out of memory ({cause}). Raise --memory-limit.")
        if "Could not set lock" in message or "Conflict on" in message or "write-write conflict" in message:
            return EngineError(f"{self.label}: another writer is using it ({cause}). Nothing was written; run again.")
        if "Duplicate key" in cause and "create_sort_key" in cause:
            return InputError(
                f"{self.label}: a row repeats a key that `onerow enforce` keeps unique. Nothing was written. "
                "Load with --mode upsert or distinct."
            )
        if re.search(_READER_FAULTS, cause):
            return UnreadableFileError(f"{self.label}: {cause}")
        if isinstance(error, _USERS_FAULTS) or re.match("(Conversion|Invalid Input|Out of Range) ", message):
            return InputError(f"{self.label}: {cause}")
        return EngineError(f"{self.label}: {cause}")


class _Stream:
    """Hides Arrow's own classes, for which DuckDB would import pyarrow.dataset, and with it pandas."""

    def __init__(self, rows: "pa.Table | pa.RecordBatchReader") -> None:
        self._rows = rows

    def __arrow_c_schema__(self) -> object:
        return self._rows.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__(requested_schema)


def connect(address: str, session: "Session", *, write: bool) -> Database:
    """Attach a file to the embedded engine, so that rows move between it and other files inside DuckDB."""
    from onerow.backends.duckdb.catalog import DuckDBDatabase  # a run on files alone does not need it

    path, engine = Path(address).expanduser().resolve(), session.local
    render = engine.dialect.render
    attached = dict(engine.fetch(sql("SELECT database_name, path FROM duckdb_databases()")))
    catalog = next((known for known, at in attached.items() if at and Path(at) == path), None)
    if catalog:  # under another spelling, or only for reading
        known = [db for db in session.databases.values() if isinstance(db, DuckDBDatabase) and db.catalog == catalog]
        if any(db.writable for db in known) or not write:
            return DuckDBDatabase(engine, catalog, writable=any(db.writable for db in known))
        engine.execute(exp.Use(this=table("memory")))
        engine.run(f"DETACH {render(name(catalog))}")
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
        engine.run(f"ATTACH {render(place)} AS {render(name(catalog))} (TYPE duckdb, {settings})")
    except OnerowError as error:
        return _shared(path, address, session, error)
    database = DuckDBDatabase(engine, catalog, writable=write)
    if is_new and write:
        permissions.restrict(path, session.inputs.paths)
        session.cleanup.callback(_remove_if_empty, database, path)
    return database


def borrow(connection: duckdb.DuckDBPyConnection, session: "Session", label: str = "DuckDB") -> Database:
    from onerow.backends.duckdb.catalog import DuckDBDatabase

    engine = DuckDBEngine(connection, label)
    catalog, schema, zone = engine.one(sql("SELECT current_database(), current_schema(), current_setting('TimeZone')"))
    engine.run("SET SESSION TimeZone = 'UTC'")
    session.cleanup.callback(_give_back, engine, zone)
    database = DuckDBDatabase(engine, catalog, schema)
    database.shared = True  # with the caller's other threads
    return database


def _shared(path: Path, address: str, session: "Session", error: OnerowError) -> Database:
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


def _give_back(engine: DuckDBEngine, zone: str) -> None:
    # In a transaction of the caller's that has failed, nothing can run, and its rollback cleans up.
    with suppress(OnerowError):
        for temporary in engine.temporaries:
            with engine.translated():
                engine.connection.unregister(temporary.name)
            engine.execute(drop(table("temp", "main", temporary.name)))
        engine.run(f"SET SESSION TimeZone = {engine.dialect.render(node(zone))}")


def _remove_if_empty(database: "DuckDBDatabase", path: Path) -> None:
    """A refused run leaves no new database behind."""
    query = sql("SELECT 1 FROM duckdb_tables() WHERE database_name = $catalog", catalog=database.catalog)
    with suppress(OnerowError, OSError):
        if not database.engine.fetch(query):
            path.unlink()
