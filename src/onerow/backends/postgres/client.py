"""PostgreSQL, through psycopg."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.rows import tuple_row
from sqlglot import exp

from onerow.backends.base import Database, Engine
from onerow.backends.postgres.catalog import PostgresDatabase
from onerow.backends.postgres.dialect import Postgres, kind_of
from onerow.backends.postgres.writer import UniqueViolationError
from onerow.backends.session import Session
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.locations import redacted, secrets_in
from onerow.core.logs import logged
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, sql

if TYPE_CHECKING:
    import pyarrow as pa

# How values print and parse must not depend on the server's or the role's defaults.
_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    "client_encoding": "UTF8",
    "jit": "off",  # compiling wide comparisons takes longer than running them
    "idle_in_transaction_session_timeout": "0",  # see `_committed`
}
_LEAST_WORK_MEMORY_KB = 128 * 1024
_LOCK_TIMEOUT = "10s"  # other writers queue behind a statement that waits for a lock
# SQLSTATE classes: data, constraints, authorisation, missing catalog or schema, syntax and access, limits.
_USERS_FAULTS = ("0A", "22", "23", "28", "2B", "3D", "3F", "42", "54")
# PostgreSQL lists no custom setting, such as app.tenant, so those are found where policies and the like read them.
_SESSION_STATE = r"""WITH readers(definition) AS (
        SELECT concat(qual, with_check) FROM pg_policies UNION ALL SELECT prosrc FROM pg_proc
        UNION ALL SELECT definition FROM pg_views WHERE schemaname NOT IN ('pg_catalog', 'information_schema')),
    settings(name) AS (
        SELECT (regexp_matches(definition, 'current_setting\s*\(\s*''(\w+\.[\w.]+)', 'gi'))[1] FROM readers
        EXCEPT SELECT name FROM pg_settings
        UNION SELECT name FROM pg_settings WHERE source = 'session' AND NOT starts_with(name, 'transaction_'))
    SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = pg_my_temp_schema()),
    (SELECT array_agg(ARRAY[name, current_setting(name, true)]) FROM settings
     WHERE current_setting(name, true) IS NOT NULL),
    session_user, current_setting('role')"""


class PostgresEngine(Engine):
    dialect: Postgres

    def __init__(self, connection: psycopg.Connection[Any], session: Session, address: str) -> None:
        self.connection, self.session = connection, session
        self.label = redacted(address) or "PostgreSQL"
        self._address = address
        self.dialect = Postgres()
        # Inside a caller's transaction onerow commits nothing.
        self._in_transaction = connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE
        self._previous: dict[str, str] = {}
        if self._in_transaction:
            session.cleanup.enter_context(connection.transaction())  # a savepoint, so that an error spoils nothing
        else:
            session.cleanup.callback(_set_autocommit, connection, connection.autocommit)
            connection.autocommit = True
            session.cleanup.callback(self._send_quietly, "ROLLBACK")
            # A role's stricter default would take its snapshot before the table's lock is won.
            self.run("BEGIN ISOLATION LEVEL READ COMMITTED" + (" READ ONLY" if connection.read_only else ""))
        session.cleanup.callback(self._give_back)
        self._set_up()

    def _set_up(self) -> None:
        names = [*_SETTINGS, "work_mem", "lock_timeout"]
        (loose, work_memory, *previous), *_ = self.run(
            "SELECT EXISTS (SELECT FROM pg_collation WHERE NOT collisdeterministic), "
            "pg_size_bytes(current_setting('work_mem')) / 1024" + ", current_setting(%s)" * len(names),
            names,
        )
        self.dialect.collations_are_exact = not loose
        self._previous = dict(zip(names, previous, strict=True))
        timeout = {"lock_timeout": _LOCK_TIMEOUT} if self._previous["lock_timeout"] == "0" else {}
        self._configure(_SETTINGS | timeout | {"work_mem": str(max(work_memory, _LEAST_WORK_MEMORY_KB))})

    def run(self, statement: str, parameters: list[Any] | None = None) -> list[tuple[Any, ...]]:
        with self._executed(statement, parameters) as cursor:
            return cursor.fetchall() if cursor.description else []

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        return self.run(self.dialect.render(query))

    def execute(self, statement: Expr) -> int:
        with self._executed(self.dialect.render(statement)) as cursor:
            return cursor.rowcount

    @contextmanager
    def _executed(self, statement: str, parameters: list[Any] | None = None) -> Iterator[psycopg.Cursor[Any]]:
        with (
            logged(self.label, statement),
            self.translated(),
            psycopg.Cursor(self.connection, row_factory=tuple_row) as cursor,
        ):
            yield cursor.execute(statement.encode(), parameters, prepare=False)

    def describe(self, query: Expr) -> list[Column]:
        with self._executed(self.dialect.render(sql("SELECT * FROM $rows AS r LIMIT 0", rows=query))) as cursor:
            names, result = [col.name for col in cursor.description or ()], cursor.pgresult
            assert result is not None
            types = [[get(index) for index in range(len(names))] for get in (result.ftype, result.fmod)]
        natives = self.run(
            "SELECT format_type(type, modifier) FROM unnest(%s::oid[], %s::int[]) "
            "WITH ORDINALITY AS t(type, modifier, n) ORDER BY n",
            types,
        )
        return [Column(name, kind_of(native), native) for name, (native,) in zip(names, natives, strict=True)]

    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:
        from onerow.backends.postgres.transfer import copied_out

        return copied_out(self, query)

    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        from onerow.backends.postgres.transfer import copy_in

        table = self.temporary("staged")
        copy_in(self, rows, table)
        self._analyze(table)
        return table

    def fill(self, temporary: exp.Table, query: Expr) -> None:
        super().fill(temporary, query)
        self._analyze(temporary)

    def _analyze(self, table: exp.Table) -> None:
        # Autovacuum never sees a temporary table, and without its size the planner picks nested loops.
        with self.transaction():
            self.run(f"SET LOCAL default_statistics_target = 10; ANALYZE {self.dialect.render(table)}")
            self.run("SET LOCAL default_statistics_target TO DEFAULT")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.savepoint() if self._in_transaction else self.translated():
            yield

    def isolated(self) -> AbstractContextManager[None]:
        return self.savepoint() if self._in_transaction else nullcontext()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        with self.translated(), self.connection.transaction():
            yield

    @contextmanager
    def _committed(self) -> Iterator[None]:
        """Commit the block, and begin the next transaction in the same statement.

        A transaction pooler such as PgBouncer hands an idle server connection to its next client, with our settings
        and temporary tables. This connection is never idle until both are gone.
        """
        self._in_transaction = True
        try:
            yield
            # A deferred check that failed in the COMMIT itself would end the chain.
            self.connection.execute("SET CONSTRAINTS ALL IMMEDIATE; COMMIT AND CHAIN", prepare=False)
        except BaseException:
            self._send_quietly("ROLLBACK AND CHAIN")
            raise
        finally:
            self._in_transaction = False

    def _send_quietly(self, statement: str) -> None:
        with suppress(psycopg.Error):  # a lost connection rolls back by itself
            self.connection.execute(statement.encode(), prepare=False)

    def _give_back(self) -> None:
        """Leave the connection as it was found, for its caller or for a pool's next client."""
        with suppress(OnerowError):
            if self.temporaries:
                self.run(f"DROP TABLE IF EXISTS {', '.join(map(self.dialect.render, self.temporaries))}")
            self._configure(self._previous)

    def _configure(self, settings: dict[str, str]) -> None:
        calls = ", ".join(["set_config(%s, %s, false)"] * len(settings))
        self.run(f"SELECT {calls}", [text for pair in settings.items() for text in pair])

    @contextmanager
    def translated(self) -> Iterator[None]:
        """Every use of the connection goes inside this. Outside a transaction, the block commits by itself."""
        try:
            with nullcontext() if self._in_transaction else self._committed():
                yield
        except psycopg.Error as error:
            raise _explained(error, self._address) from None  # the driver's own text may hold the password


def connect(address: str, session: Session, *, write: bool) -> Database:
    url = "postgresql://" + address.partition("://")[2]
    try:
        settings = {"connect_timeout": 20, "application_name": "onerow"} | psycopg.conninfo.conninfo_to_dict(url)
        connection = psycopg.connect(prepare_threshold=None, **settings)  # type: ignore[arg-type]
    except (psycopg.Error, UnicodeError) as error:
        raise _explained(error, address, connecting=True) from None
    session.cleanup.callback(connection.close)
    return PostgresDatabase(PostgresEngine(connection, session, address))


def borrow(connection: psycopg.Connection[Any], session: Session) -> Database:
    """Work inside the caller's transaction if one is open, and otherwise commit on success."""
    if connection.closed:
        raise InputError("The connection is closed. Pass an open one.")
    if not isinstance(connection, psycopg.Connection):
        connection = _beside(connection, session)
    return PostgresDatabase(PostgresEngine(connection, session, ""))


def _beside(theirs: Any, session: Session) -> psycopg.Connection[Any]:
    """A second connection like a caller's psycopg2 one, with its role and settings. psycopg cannot drive that one."""
    import psycopg2

    if not isinstance(theirs, psycopg2.extensions.connection):
        raise InputError(f"onerow cannot use a {type(theirs).__name__}. Pass a connection that is not asynchronous.")
    if theirs.info.transaction_status != psycopg2.extensions.TRANSACTION_STATUS_IDLE:
        raise InputError(
            "The psycopg2 connection has an open transaction, which onerow cannot join. "
            "Commit or roll back first, or pass a psycopg 3 connection."
        )
    info = theirs.info
    reached = {
        "host": info.host,
        "port": info.port,
        "dbname": info.dbname,
        "user": info.user,
        "password": info.password,
    }
    try:
        with theirs, theirs.cursor(cursor_factory=psycopg2.extensions.cursor) as cursor:
            cursor.execute(_SESSION_STATE)
            has_temporaries, *state = cursor.fetchone()
        if has_temporaries:
            raise InputError(
                "The psycopg2 connection has temporary tables, which onerow cannot see and might mistake for others. "
                "Drop them, or pass a psycopg 3 connection."
            )
        ours = psycopg.connect(theirs.dsn, autocommit=True, prepare_threshold=None, **reached)
        session.cleanup.callback(ours.close)
        settings, user, role = state
        for setting in [*(settings or ()), ("session_authorization", user), ("role", role)]:
            ours.execute("SELECT set_config(%s, %s, false)", setting)
    except (psycopg.Error, psycopg2.Error) as error:
        raise _explained(error, "", connecting=True) from None
    ours.read_only = theirs.readonly
    return ours


def _set_autocommit(connection: psycopg.Connection[Any], value: bool) -> None:
    with suppress(psycopg.Error):
        connection.autocommit = value


def _explained(error: Exception, address: str, *, connecting: bool = False) -> OnerowError:
    diagnosis = getattr(error, "diag", None)
    parts = [diagnosis.message_primary, diagnosis.message_detail] if diagnosis else []
    cause = ": ".join(filter(None, parts)) or str(error).strip().partition("\n")[0]
    for secret in secrets_in(address):
        cause = cause.replace(secret, "***")
    message, state = (
        f"{redacted(address) or 'PostgreSQL'}: {cause.rstrip('.')}.",
        getattr(error, "sqlstate", None) or "",
    )
    if connecting:
        wrong = not isinstance(error, psycopg.OperationalError) or "FATAL" in cause or "password" in cause
        return (InputError if wrong else EngineError)(f"{message} Check the host, database, user and password.")
    if state == "42501":
        return InputError(f"{message} Ask its owner for that privilege, or connect as a role that has it.")
    if state == "55P03":
        return EngineError(
            f"{message} Another session holds a lock that this run needs. Nothing was written; run again when it has "
            "finished, or set lock_timeout to wait longer."
        )
    if state.startswith(_USERS_FAULTS):
        return (UniqueViolationError if state == "23505" else InputError)(message)
    if state.startswith(("53", "58")) and diagnosis and diagnosis.severity_nonlocalized == "ERROR":  # rolled back
        return EngineError(f"{message} Nothing was changed. Make room on the server, and run again.")
    return EngineError(f"{message} The target is as before or as after this run; run again to finish.")
