"""Snowflake, through snowflake-connector-python."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import snowflake.connector
from snowflake.connector.constants import FIELD_ID_TO_NAME
from sqlglot import exp

from onerow.backends.base import Database
from onerow.backends.session import Session
from onerow.backends.snowflake.catalog import SnowflakeDatabase
from onerow.backends.snowflake.dialect import CLOCK, DAY, Snowflake
from onerow.backends.transfer import as_text
from onerow.backends.warehouse.client import Address, Fault, WarehouseEngine, explained, typed
from onerow.core.errors import EngineError, InputError
from onerow.core.locations import redacted
from onerow.core.logs import logged
from onerow.sqlgen import statements
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, call, cast, name, node, sql

if TYPE_CHECKING:
    import pyarrow as pa

# What names mean, and how values print and parse, must not depend on the account's or the user's defaults.
_SETTINGS: dict[str, str | int] = {
    "AUTOCOMMIT": True,
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "ROWS_PER_RESULTSET": 0,  # any other value cuts results short, with no error
    "LOCK_TIMEOUT": 10,  # seconds; the default is 12 hours
    "TIMEZONE": "UTC",
    "TWO_DIGIT_CENTURY_START": 1969,  # as strptime reads %y
    "TIMESTAMP_TYPE_MAPPING": "TIMESTAMP_NTZ",
    "BINARY_OUTPUT_FORMAT": "HEX",
    "DATE_INPUT_FORMAT": "AUTO",
    "TIME_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "DATE_OUTPUT_FORMAT": DAY,
    "TIME_OUTPUT_FORMAT": CLOCK,
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": f"{DAY} {CLOCK}",
    "TIMESTAMP_LTZ_OUTPUT_FORMAT": f"{DAY} {CLOCK}TZH:TZM",
    "TIMESTAMP_TZ_OUTPUT_FORMAT": f"{DAY} {CLOCK}TZH:TZM",
    "PYTHON_CONNECTOR_QUERY_RESULT_FORMAT": "ARROW",
}
# The driver's name for a type -> its kind, and its spelling with a precision, a scale and a length.
_TYPES = {
    "FIXED": (Kind.DECIMAL, "NUMBER({0},{1})"),
    "REAL": (Kind.FLOAT, "FLOAT"),
    "TEXT": (Kind.TEXT, "VARCHAR{2}"),
    "BINARY": (Kind.BINARY, "BINARY{2}"),
    "BOOLEAN": (Kind.BOOLEAN, "BOOLEAN"),
    "DATE": (Kind.DATE, "DATE"),
    "TIME": (Kind.TIME, "TIME({1})"),
    "TIMESTAMP_NTZ": (Kind.TIMESTAMP, "TIMESTAMP_NTZ({1})"),
    "TIMESTAMP_LTZ": (Kind.INSTANT, "TIMESTAMP_LTZ({1})"),
    "TIMESTAMP_TZ": (Kind.INSTANT, "TIMESTAMP_TZ({1})"),
    **{native: (Kind.JSON, native) for native in ("VARIANT", "OBJECT", "ARRAY")},
}
_DEFAULT_LENGTHS = {Kind.TEXT: 16 << 20, Kind.BINARY: 8 << 20}
_PARAMETERISED = ("VECTOR", "MAP", "ARRAY", "OBJECT")  # the driver does not tell the types of their parts
# Chains statements into one request: https://docs.snowflake.com/en/sql-reference/operators-flow
_PIPE = "\n->> "
_REQUEST_CHARACTERS = 250_000  # https://docs.snowflake.com/en/user-guide/query-size-limits advises at most 1 MB
_DENIED = (2003, 3001)  # does not exist or not authorized; insufficient privileges
_NO_WAREHOUSE = 606


class SnowflakeEngine(WarehouseEngine):
    dialect: Snowflake = Snowflake()
    home: tuple[str, str] | None = None  # the schema of temporary tables, if not the session's current one

    def __init__(self, connection: Any, session: Session, address: str) -> None:
        super().__init__(connection, session, address)
        self._waiting: list[str] = []

    def later(self, statement: Expr) -> None:
        """Let a statement travel with the next query. Only SHOW, PUT and COPY may overtake it."""
        self._waiting.append(self.dialect.render(statement))

    def fill(self, temporary: exp.Table, query: Expr) -> None:
        self.later(statements.create_table(temporary, query, temporary=True))

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        return super().run(self._chained(statement) if statement.startswith("SELECT") else statement)

    def _chained(self, *last: str) -> str:
        chain, self._waiting = [*self._waiting, *last], []
        return _PIPE.join(chain)

    def _flush(self) -> None:
        if self._waiting:
            super().run(self._chained())

    def changed(self, changes: Sequence[Expr]) -> Iterator[int]:
        """Run INSERTs, UPDATEs and DELETEs in few requests, and give the number of rows that each changed."""
        self._answers.clear()
        chain: list[str] = []
        for left, statement in zip(reversed(range(len(changes))), map(self.dialect.render, changes), strict=True):
            chain.append(statement)
            if not left or sum(map(len, chain)) > _REQUEST_CHARACTERS:
                counts = ", ".join(f"(SELECT $1 FROM ${back})" for back in range(len(chain), 0, -1))
                yield from map(int, super().run(_PIPE.join([*chain, f"SELECT {counts}"]))[0])
                chain = []

    def temporary(self, purpose: str) -> exp.Table:
        table = super().temporary(purpose)
        # In upper case, so that its stage can be named without quotes.
        for part, text in zip(("this", "catalog", "db"), (table.name.upper(), *(self.home or ())), strict=False):
            table.set(part, name(text))
        return table

    @contextmanager
    def executed(self, statement: str) -> Iterator[Any]:
        self._flush()
        # Given no parameters, the driver leaves % and ? alone. It cancels the query on Ctrl-C.
        with logged(self.label, statement), self.translated(), self.connection.cursor() as cursor:
            yield cursor.execute(statement)

    def records(self, statement: str) -> list[dict[str, Any]]:
        """The rows of SHOW, whose columns change between releases, by lowercase name."""
        with (
            logged(self.label, statement),
            self.translated(),
            self.connection.cursor(snowflake.connector.DictCursor) as cursor,
        ):
            return [{key.lower(): value for key, value in row.items()} for row in cursor.execute(statement)]

    def described(self, statement: str) -> list[Column]:
        self._flush()
        with logged(self.label, statement), self.translated(), self.connection.cursor() as cursor:
            columns = [*map(_column, cursor.describe(statement))]
        if not any(col.native in _PARAMETERISED for col in columns):
            return columns
        with self.executed(statement) as cursor:  # https://docs.snowflake.com/en/sql-reference/sql/desc-result
            natives = [row["type"] for row in self.records(f"DESCRIBE RESULT '{cursor.sfqid}'")]
        return [
            replace(col, kind=Kind.OTHER, native=native) if col.native in _PARAMETERISED and "(" in native else col
            for col, native in zip(columns, natives, strict=True)
        ]

    def transaction(self) -> AbstractContextManager[None]:
        return self.committed()

    def copy_in(self, texts: "pa.RecordBatchReader", table: exp.Table) -> None:
        """Through the temporary table's own stage, which needs no privilege and goes when the table does."""
        from onerow.backends.warehouse.transfer import parquet_files

        render, files = self.dialect.render, 0
        schema, own = [*map(render, table.parts[:-1])], table.name
        # A schema's name may hold spaces, which need quotes around the whole.
        stage = render(node(f"@{'.'.join(schema)}.%{own}")) if schema else f"@%{own}"
        for path in parquet_files(texts, self.session.scratch):
            file = render(node(f"file://{path.as_posix()}"))
            self._require(f"PUT {file} {stage} AUTO_COMPRESS = FALSE OVERWRITE = TRUE", "UPLOADED", 1)
            files += 1
        if files:
            form = "TYPE = PARQUET NULL_IF = ()"  # by default, the text \N would become NULL
            options = f"FILE_FORMAT = ({form}) MATCH_BY_COLUMN_NAME = CASE_INSENSITIVE PURGE = TRUE"
            self._require(f"COPY INTO {render(table)} FROM {stage} {options}", "LOADED", files)

    def _require(self, statement: str, status: str, files: int) -> None:
        """PUT and COPY can report a file's failure as a row, with no error."""
        if [row["status"] for row in self.records(statement)] != [status] * files:
            raise EngineError(f"{self.label}: some rows were not {status.lower()}. Nothing was written; run again.")

    def to_text(self, col: Column) -> Expr:
        return as_text(col)

    def from_text(self, text: Expr, native: str) -> Expr:
        if native == "BINARY":
            return call("TO_BINARY", text, "HEX")
        return call("PARSE_JSON", text) if native == "VARIANT" else cast(text, native)

    def sent(self, col: Column) -> Expr:
        # The driver would turn decimals into floats, and overflow on times outside the years 1677 to 2262.
        match col.kind:
            case Kind.TIMESTAMP:
                return call("TO_CHAR", col.ref, f"{DAY} {CLOCK}")
            case Kind.INSTANT:
                return sql("$utc || 'Z'", utc=call("TO_CHAR", self.dialect.in_utc(col.ref), f"{DAY} {CLOCK}"))
            case Kind.DECIMAL | Kind.OTHER if not col.native.startswith("GEO"):
                return self.dialect.text(col.ref)
        return call("TO_JSON", col.ref) if col.kind is Kind.JSON else col.ref

    def copy_out(self, query: Expr) -> Iterator[Sequence["pa.Array"]]:
        with self.executed(self.dialect.render(query)) as cursor:
            for table in cursor.fetch_arrow_batches():
                yield from (batch.columns for batch in table.to_batches())

    def configure(self, settings: dict[str, Any]) -> None:
        if pairs := [f"{key} = {self.dialect.render(node(value))}" for key, value in settings.items()]:
            self.run(f"ALTER SESSION SET {', '.join(pairs)}")

    def give_back(self, settings: dict[str, Any]) -> None:
        self._waiting = []
        super().give_back(settings)

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except snowflake.connector.Error as error:
            if error.errno == _NO_WAREHOUSE:
                raise InputError(f"{self.label}: no warehouse is in use. Add ?warehouse=NAME to the URL.") from None
            raise explained(_cause(error), _fault(error), self.address, self.label) from None


def connect(address: str, session: Session, *, write: bool) -> Database:
    url = Address.of(address)
    given = dict(zip(("database", "schema"), url.path, strict=False)) | url.settings
    keep_case, allow_masked = given.pop("keep_case", False), given.pop("allow_masked", False)
    try:
        connection = snowflake.connector.connect(**_settings(url.host, given))
    except (snowflake.connector.Error, OSError, TypeError, ValueError) as error:  # the last three, of a private key
        is_down = isinstance(error, snowflake.connector.OperationalError)
        raise explained(_cause(error), "engine" if is_down else "login", address, redacted(address)) from None
    engine = SnowflakeEngine(connection, session, address)
    session.cleanup.callback(engine.close)
    engine.dialect = Snowflake(keep_case=keep_case is True)
    return SnowflakeDatabase(engine, allow_masked=allow_masked is True)


def borrow(connection: Any, session: Session) -> Database:
    if connection.is_closed():
        raise InputError("The connection is closed. Pass an open one.")
    engine = SnowflakeEngine(connection, session, "")
    if engine.run("SELECT CURRENT_TRANSACTION()")[0][0] is not None:
        raise InputError("The connection has an open transaction, which a temporary table would commit. End it first.")
    previous = {
        row["key"]: int(row["value"]) if row["value"].isdecimal() else typed(row["key"], row["value"])
        for row in engine.records("SHOW PARAMETERS IN SESSION")
        if row["key"] in _SETTINGS
    }
    changed = {key: value for key, value in _SETTINGS.items() if previous.get(key, value) != value}
    session.cleanup.callback(engine.give_back, {key: previous[key] for key in changed})
    engine.configure(changed)
    return SnowflakeDatabase(engine)


def _settings(account: str, given: dict[str, Any]) -> dict[str, Any]:
    """With no account, those of the default connection in connections.toml."""
    if account:
        given = {"account": account.removesuffix(".snowflakecomputing.com")} | given
    elif "connection_name" not in given:
        from snowflake.connector.config_manager import CONFIG_MANAGER

        given = given | {"connection_name": CONFIG_MANAGER["default_connection_name"]}
    if account and (password := os.environ.get("SNOWFLAKE_PASSWORD")):
        given = {"password": password} | given
    # Unless told not to, the driver reports its use, and probes the metadata addresses of three clouds.
    os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")  # from version 5 it ignores the timeout
    quiet = {"platform_detection_timeout_seconds": 0.0, "application": "onerow"}
    quiet["enable_server_session_keep_alive_auto_detection"] = False  # version 5 prints a warning if this is unsaid
    return quiet | given | {"session_parameters": _SETTINGS | {"CLIENT_TELEMETRY_ENABLED": False}}


def _column(described: Any) -> Column:
    label = FIELD_ID_TO_NAME[described.type_code]
    if label == "FIXED" and described.scale is None:  # the driver has no code for it, and it is no whole number
        label = "DECFLOAT"
    kind, spelling = _TYPES.get(label, (Kind.OTHER, label))
    length = described.internal_size
    sized = f"({length})" if length and length != _DEFAULT_LENGTHS.get(kind) else ""
    native = spelling.format(described.precision, described.scale, sized)
    return Column(described.name, Kind.INTEGER if kind is Kind.DECIMAL and not described.scale else kind, native)


def _cause(error: Exception) -> str:
    return str(getattr(error, "raw_msg", None) or error)


def _fault(error: Any) -> Fault:
    if error.errno in _DENIED:
        return "privilege"
    # SQLSTATE classes: no data, unsupported, bad data, constraints, syntax and access.
    return "request" if (error.sqlstate or "").startswith(("02", "0A", "22", "23", "42")) else "engine"
