"""A SQLite database file, or a caller's connection."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from onerow.backends.base import Database, Engine
from onerow.backends.session import Session
from onerow.backends.sqlite import functions, types
from onerow.backends.sqlite.catalog import SQLiteDatabase
from onerow.backends.sqlite.dialect import SQLite
from onerow.backends.sqlite.joins import index_joins, split_full_joins
from onerow.backends.sqlite.rewrites import note_types
from onerow.backends.sqlite.tracing import Tracer
from onerow.core import permissions
from onerow.core.errors import EngineError, InputError
from onerow.core.locations import redacted
from onerow.core.logs import logged
from onerow.sqlgen import statements
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, all_of, sql

if TYPE_CHECKING:
    import pyarrow as pa

_OLDEST = (3, 37)
_QUIET_SECONDS = 1.0
_SETTINGS = {
    "busy_timeout": 10_000,
    "cache_size": -128 * 1024,  # in KiB. It also bounds what is sorted in memory
    "foreign_keys": 0,  # so that nothing cascades; `SQLiteDatabase.apply` checks them instead
    "secure_delete": 1,  # so that an erased value does not stay in the file's free space
    "threads": 2,  # for sorting
}
_USERS_FAULTS = ("ERROR", "CONSTRAINT", "MISMATCH", "TOOBIG", "RANGE", "NOTADB", "CANTOPEN", "AUTH")


class SQLiteEngine(Engine):
    dialect: SQLite = SQLite()

    def __init__(self, connection: sqlite3.Connection, session: Session, label: str) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise InputError(f"{label}: this Python has SQLite {sqlite3.sqlite_version}. Use one with 3.37 or later.")
        self.connection, self.session, self.label = connection, session, label
        self._temporary: dict[str, list[Column]] = {}
        self._stored: dict[tuple[object, ...], list[Column]] = {}
        self._failure: Exception | None = None  # the driver drops what a function raises
        with self.translated():
            for name, function in functions.FUNCTIONS.items():
                connection.create_function(name, -1, self._guarded(function), deterministic=True)
            connection.create_function("onerow_hash", -1, functions.hashed, deterministic=True)
            connection.create_window_function("onerow_sum", 1, functions.Sum)
        for setting, value in _SETTINGS.items():
            session.cleanup.callback(self._quietly, f"PRAGMA {setting} = {self.run(f'PRAGMA {setting}')[0][0]}")
            self.run(f"PRAGMA {setting} = {value}")

    def _guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(value: Any, *more: Any) -> Any:
            try:
                return None if value is None else function(value, *more)
            except Exception as error:
                self._failure = error
                raise

        return call

    def run(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with logged(self.label, statement), self.translated():
            return self.connection.execute(statement, parameters).fetchall()

    def _quietly(self, statement: str) -> None:
        with suppress(sqlite3.Error):
            self.connection.execute(statement)

    def _statements(self, tree: Expr) -> list[str]:
        note_types(tree := split_full_joins(tree.copy()), tracer := Tracer(self._columns_of))
        index_joins(tree, tracer)
        return self.dialect.statements(tree)

    @contextmanager
    def reading(self, query: Expr) -> Iterator[tuple[sqlite3.Cursor, list[Column]]]:
        columns, (statement,) = self._traced(query), self._statements(query)
        # An expression has no declared type, for which a caller's connection could have a converter.
        names = [f"c{place}" for place in range(len(columns))]
        statement = f"WITH _onerow({', '.join(names)}) AS ({statement}) SELECT +{', +'.join(names)} FROM _onerow"
        with logged(self.label, statement), self.translated(), closing(self.connection.execute(statement)) as cursor:
            yield cursor, columns

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        with self.reading(query) as (cursor, columns):
            readers = [functions.READERS.get(col.kind) for col in columns]
            return [
                tuple(
                    value if value is None or read is None else read(value)
                    for read, value in zip(readers, row, strict=True)
                )
                for row in cursor
            ]

    def execute(self, statement: Expr) -> int | None:
        for text in self._statements(statement):
            self.run(text)
        return self.run("SELECT changes()")[0][0] if isinstance(statement, exp.DML) else None

    def describe(self, query: Expr) -> list[Column]:
        self.run("EXPLAIN " + self._statements(query)[0])
        return self._traced(query)

    def _traced(self, query: Expr) -> list[Column]:
        return list(Tracer(self._columns_of).columns(query).values())

    def _columns_of(self, rows: Expr) -> list[Column]:
        if not isinstance(rows, exp.Table):  # a user's query, as text
            self.run(f"CREATE TEMP VIEW {(view := self.temporary('query')).name} AS {rows.name}")
            try:
                return self._examined(view)
            finally:
                self.run(f"DROP VIEW {view.name}")
        if rows.name in self._temporary:
            return self._temporary[rows.name]
        # The same declaration may come to hold other values, whenever another connection has written.
        ((version,),) = self.run("PRAGMA data_version")
        key = (rows.db, rows.name, version, *self._declarations(rows))
        if key not in self._stored:
            self._stored[key] = self._examined(
                exp.Table(this=rows.this.copy(), db=rows.args.get("db") and rows.args["db"].copy())
            )
        return self._stored[key]

    def _declarations(self, table: exp.Table) -> list[tuple[Any, ...]]:
        query = "SELECT name, type FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1"
        return (
            self.run(query, table.name, table.db or None)
            if table.db
            else self.run(query.replace(", ?", ""), table.name)
        )

    def _examined(self, table: exp.Table) -> list[Column]:
        """Each column with the first of its possible types that all its values fit. That usually takes one scan."""
        choices = {name: types.possible_types(declaration) for name, declaration in self._declarations(table)}
        is_view = self.run("SELECT 1 FROM pragma_table_list(?) WHERE type = 'view'", table.name)
        while columns := [types.typed(name, natives[0]) for name, natives in choices.items()]:
            tests = [types.fits(col, table if is_view else None) for col in columns]
            template = "SELECT $tests FROM $table WHERE NOT $all LIMIT 1"
            misfits = self.run(self.dialect.render(sql(template, tests=tests, table=table, all=all_of(tests))))
            if not misfits:
                break
            for natives, fits in zip(choices.values(), misfits[0], strict=True):
                natives[:] = natives if fits else natives[1:]
        return columns

    def create(self, temporary: exp.Table, columns: Sequence[Column]) -> None:
        self.execute(statements.create_empty(temporary, {col.name: col.native for col in columns}, temporary=True))
        self._temporary[temporary.name] = list(columns)

    def fill(self, temporary: exp.Table, query: Expr) -> None:
        """With declared types, without which SQLite could not index the table for a join."""
        self.create(temporary, columns := self._traced(query))
        self.run(*self._statements(statements.insert(temporary, [col.name for col in columns], query)))

    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:
        from onerow.backends.sqlite.transfer import copied_out

        if any(col.native == types.ANY for col in self._traced(query)):  # only the values can tell their type
            del self._temporary[(rows := self.materialize(query)).name]
            query = sql("SELECT * FROM $rows ORDER BY _rowid_", rows=rows)
        return copied_out(self, query, self._traced(query))

    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        from onerow.backends.sqlite.transfer import copy_in

        copy_in(self, rows, table := self.temporary("staged"))
        return table

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The write lock is taken first, since SQLite does not wait for it once a transaction has read."""
        is_nested = self.connection.in_transaction
        with self.savepoint() if is_nested else self._block("BEGIN IMMEDIATE", "COMMIT", "ROLLBACK"):
            yield

    def savepoint(self) -> AbstractContextManager[None]:
        return self._block("SAVEPOINT onerow", "RELEASE onerow", "ROLLBACK TO onerow", "RELEASE onerow")

    @contextmanager
    def _block(self, begin: str, commit: str, *rollback: str) -> Iterator[None]:
        self._run_or_wait(begin)
        try:
            with self.translated():
                yield
            self.run(commit)
        except BaseException:
            for statement in rollback:
                self._quietly(statement)
            raise

    def _run_or_wait(self, statement: str) -> None:
        """BEGIN takes time only to wait for another writer."""
        waiting = Timer(_QUIET_SECONDS, self.session.announce, [f"Waiting for a lock on {self.label}."])
        waiting.start()
        try:
            self.run(statement)
        finally:
            waiting.cancel()

    def drop_temporaries(self) -> None:
        for table in self.temporaries:
            self._quietly(f"DROP TABLE IF EXISTS temp.{table.name}")

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            failure, self._failure = self._failure, None
            raise _explained(error, failure, self.label) from error


def _explained(error: sqlite3.Error, failure: Exception | None, label: str) -> BaseException:
    code = getattr(error, "sqlite_errorname", "SQLITE_ERROR").split("_")[1]
    message = f"{label}: {str(failure or error).rstrip('.')}."
    if code == "INTERRUPT" or ("user-defined" in str(error) and failure is None):  # Ctrl-C within Python
        return KeyboardInterrupt()
    if code in ("BUSY", "LOCKED"):
        return EngineError(
            f"{message} Another program is using it. Nothing was written; run again when it has finished."
        )
    if code == "READONLY":
        return InputError(
            f"{message} Nothing was written. Make the file and its folder writable, or write a copy with -o."
        )
    if code == "CONSTRAINT":
        return InputError(f"{message} Nothing was written. Correct the rows that break this constraint.")
    if code in _USERS_FAULTS:
        return InputError(message)
    return EngineError(f"{message} Nothing was changed. Free disk space or fix the disk error, then retry.")


def connect(address: str, session: Session, *, write: bool) -> Database:
    if "://" in address:
        raise InputError(f"{redacted(address)}: name a SQLite database by its path, as in app.sqlite::orders.")
    path = Path(address).expanduser().resolve()
    if (SQLite, path) in session.caches:  # under another spelling
        return session.caches[SQLite, path]  # type: ignore[no-any-return]
    if path.exists():
        session.inputs.paths.add(path)
    elif write:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        permissions.restrict(path, session.inputs.paths)  # SQLite gives its journals the same permissions
        session.cleanup.callback(_remove_if_empty, path)
    else:
        database = SQLiteDatabase(SQLiteEngine(_opened(":memory:", session, address), session, address))
        database.writable = False
        return database
    database = SQLiteDatabase(SQLiteEngine(_opened(f"{path.as_uri()}?mode=rw", session, address), session, address))
    session.caches[SQLite, path] = database
    return database


def _opened(uri: str, session: Session, label: str) -> sqlite3.Connection:
    try:
        connection = sqlite3.connect(uri, timeout=10, uri=True, isolation_level=None, check_same_thread=False)
    except sqlite3.Error as error:
        raise InputError(f"{label}: {error}. Check the path and its permissions.") from error
    session.cleanup.callback(connection.close)
    connection.set_progress_handler(lambda: None, 1_000_000)  # lets Python notice Ctrl-C
    return connection


def borrow(connection: sqlite3.Connection, session: Session) -> Database:
    """Work inside the caller's transaction if one is open, and otherwise commit on success."""
    try:
        # Setting the isolation level would commit, and it matters only outside a transaction.
        wanted = {"row_factory": None, "text_factory": str} | (
            {} if connection.in_transaction else {"isolation_level": None}
        )
    except sqlite3.ProgrammingError as error:
        raise InputError("The connection is closed. Pass an open one.") from error
    for setting, value in wanted.items():
        session.cleanup.callback(setattr, connection, setting, getattr(connection, setting))
        setattr(connection, setting, value)
    engine = SQLiteEngine(connection, session, "SQLite")
    session.cleanup.callback(engine.drop_temporaries)
    session.inputs.paths.update(Path(file) for _, _, file in engine.run("PRAGMA database_list") if file)
    return SQLiteDatabase(engine)


def _remove_if_empty(path: Path) -> None:
    """A refused run leaves no new database behind."""
    with suppress(OSError):
        if not path.stat().st_size:
            path.unlink()
