"""Amazon Redshift, through redshift_connector."""

import inspect
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import redshift_connector
from sqlglot import exp

from onerow.backends.base import Database
from onerow.backends.redshift.catalog import RedshiftDatabase
from onerow.backends.redshift.dialect import Redshift
from onerow.backends.redshift.transfer import Staging, insert_rows
from onerow.backends.session import Session
from onerow.backends.transfer import as_text, refusing_nanoseconds, refusing_nuls
from onerow.backends.warehouse.client import Address, Fault, WarehouseEngine, explained
from onerow.core.errors import InputError, OnerowError, suggestion
from onerow.core.locations import redacted
from onerow.core.logs import logged
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, call, cast, sql

if TYPE_CHECKING:
    import pyarrow as pa

_SETTINGS = {
    "timezone": "UTC",
    "datestyle": "ISO, YMD",
    "extra_float_digits": "2",
    "describe_field_name_in_uppercase": "off",
    "enable_case_sensitive_identifier": "true",  # or a quoted name would fold, and miss a table that keeps its case
}
# By the type's OID, as in redshift_connector.utils.oids.
_TYPES = {
    16: (Kind.BOOLEAN, "BOOLEAN"),
    20: (Kind.INTEGER, "BIGINT"),
    21: (Kind.INTEGER, "SMALLINT"),
    23: (Kind.INTEGER, "INTEGER"),
    700: (Kind.FLOAT, "REAL"),
    701: (Kind.FLOAT, "DOUBLE PRECISION"),
    1042: (Kind.TEXT, "CHAR({length})"),
    1082: (Kind.DATE, "DATE"),
    1083: (Kind.TIME, "TIME"),
    1114: (Kind.TIMESTAMP, "TIMESTAMP"),
    1184: (Kind.INSTANT, "TIMESTAMPTZ"),
    1188: (Kind.OTHER, "INTERVAL YEAR TO MONTH"),
    1190: (Kind.OTHER, "INTERVAL DAY TO SECOND"),
    1266: (Kind.OTHER, "TIMETZ"),
    1700: (Kind.DECIMAL, "DECIMAL({precision},{scale})"),
    2935: (Kind.OTHER, "HLLSKETCH"),
    3001: (Kind.OTHER, "GEOGRAPHY"),
    4000: (Kind.JSON, "SUPER"),
    6551: (Kind.BINARY, "VARBYTE(1024000)"),
    **dict.fromkeys([3000, 3999], (Kind.OTHER, "GEOMETRY")),
    **dict.fromkeys([19, 25, 705, 1043], (Kind.TEXT, "VARCHAR({length})")),
}
# Redshift refuses to read a table that has a policy unless each setting of case is at its default:
# https://docs.aws.amazon.com/redshift/latest/dg/t_ddm-considerations.html, and t_rls_usage.html
_PROTECTED = "protected relation does not support session level config"
_PROBED_SETTING = "enable_case_sensitive_super_attribute"  # the one that has no bearing on names
# A cluster of one node takes only the smaller: https://docs.aws.amazon.com/redshift/latest/dg/fetch.html
_PAGE_ROWS, _SMALL_PAGE_ROWS = 20_000, 1000
# SQLSTATE classes: unsupported, data, constraints, dependencies, missing catalog or schema, syntax, limits.
_USERS_FAULTS = ("0A", "22", "23", "2B", "3D", "3F", "42", "54")


class _PolicyError(InputError):
    """A table has a masking or row-level security policy, and the session's settings of case are not the defaults."""


class _OneNodeError(InputError):
    """A FETCH asked for more rows than a cluster of one node gives at once."""


class RedshiftEngine(WarehouseEngine):
    dialect: Redshift = Redshift()
    staging: Staging | None = None

    def described(self, statement: str) -> list[Column]:
        with self.executed(statement) as cursor:
            return [*map(_column, cursor.ps["row_desc"])]  # `description` leaves out lengths and scales

    def has_policy(self, table: exp.Table) -> bool:
        """The catalog tells only administrators, but one of a setting's two values is not its default."""
        previous = self.settings([_PROBED_SETTING])[_PROBED_SETTING]
        probe = sql("SELECT count(*) FROM (SELECT * FROM $table LIMIT 1) AS r", table=table)
        try:
            self.fetch(probe)
            self.configure({_PROBED_SETTING: "false" if previous in ("on", "true") else "true"})
            self.fetch(probe)
        except _PolicyError:
            return True
        finally:
            with suppress(OnerowError):  # a transaction that has failed takes the setting back with it
                self.configure({_PROBED_SETTING: previous})
        return False

    @contextmanager
    def executed(self, statement: str) -> Iterator[Any]:
        with self.translated(), self.connection.cursor() as cursor:
            try:
                self._send(cursor, statement)
            except _PolicyError:
                if self.connection.in_transaction or self.dialect.folds_quoted_names:
                    raise
                self.dialect.folds_quoted_names = True
                self._send(cursor, "RESET enable_case_sensitive_identifier")
                self._send(cursor, statement)
            yield cursor

    @cached_property
    def _mark(self) -> str:
        """A driver that keeps prepared statements knows them by their text, and would reuse an earlier run's types."""
        return f"\n/* {uuid4().hex} */" if self.connection.max_prepared_statements else ""

    def _send(self, cursor: Any, statement: str) -> None:
        try:
            with logged(self.label, statement), self.translated():
                cursor.execute(statement + self._mark)  # given no parameters, the driver leaves % alone
        except KeyboardInterrupt:
            self.close()  # the driver cannot cancel, and would take this statement's answer for the next one's
            raise

    def transaction(self) -> AbstractContextManager[None]:
        """There are no savepoints, so an open transaction is joined."""
        return nullcontext() if self.connection.in_transaction else self.committed()

    def copy_in(self, texts: "pa.RecordBatchReader", table: exp.Table) -> None:
        if self.staging:
            self.staging.copy(self, texts, table)
        else:
            insert_rows(self, texts, table)

    def to_text(self, col: Column) -> Expr:
        if col.kind is Kind.NESTED:  # JSON holds a time as a string, and escapes NUL
            return as_text(col)
        return refusing_nuls(col, "Redshift", refusing_nanoseconds(col, "Redshift", as_text(col)))

    def from_text(self, text: Expr, native: str) -> Expr:
        if native == "BOOLEAN":  # to which text cannot be cast
            return sql("$text = 'true'", text=text)
        if native in ("REAL", "DOUBLE PRECISION"):
            text = call("REPLACE", call("REPLACE", text, "inf", "Infinity"), "nan", "NaN")
        if native.startswith("VARBYTE"):
            return call("FROM_HEX", text)
        return call("JSON_PARSE", text) if native == "SUPER" else cast(text, native)

    def sent(self, col: Column) -> Expr:
        # As text where the driver would turn infinity into the year 9999, or a decimal into a float.
        is_plain = col.kind in (Kind.TEXT, Kind.INTEGER, Kind.FLOAT, Kind.BOOLEAN, Kind.TIME)
        return col.ref if is_plain else self.dialect.text(col.ref)

    def copy_out(self, query: Expr) -> Iterator[Sequence["pa.Array"]]:
        """Through a cursor, since the driver holds a whole result in memory."""
        # A refusal would spoil a transaction that is already open, so only a new one tries the larger page.
        try:
            yield from self._pages(query, _SMALL_PAGE_ROWS if self.connection.in_transaction else _PAGE_ROWS)
        except _OneNodeError:
            yield from self._pages(query, _SMALL_PAGE_ROWS)

    def _pages(self, query: Expr, size: int) -> Iterator[Sequence["pa.Array"]]:
        import pyarrow as pa

        cursor = f"onerow_{uuid4().hex}"  # the driver may keep the types of a FETCH that has the same text
        with self.transaction():
            self.run(f"DECLARE {cursor} CURSOR FOR {self.dialect.render(query)}")
            while rows := self.run(f"FETCH FORWARD {size} FROM {cursor}"):
                yield [*map(pa.array, zip(*rows, strict=True))]
                if len(rows) < _SMALL_PAGE_ROWS:
                    break
            self.run(f"CLOSE {cursor}")

    def settings(self, names: Collection[str]) -> dict[str, str]:
        values = self.one(sql("SELECT $calls", calls=[call("current_setting", name) for name in names]))
        return dict(zip(names, values, strict=True))

    def configure(self, settings: dict[str, str]) -> None:
        """In one statement: https://docs.aws.amazon.com/redshift/latest/dg/r_SET_CONFIG.html"""
        self.fetch(sql("SELECT $calls", calls=[call("set_config", *setting, False) for setting in settings.items()]))

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except (redshift_connector.Error, ConnectionError, TimeoutError) as error:
            cause, state = _complaint(error)
            if _PROTECTED in cause:
                raise _PolicyError(
                    f"{self.label}: a table has a policy, and can be read only with the default settings of case. "
                    "End the connection's transaction, and reset those settings."
                ) from None
            if re.search(r"(?i)fetch.*(single.node|\b1000\b)", cause):
                raise _OneNodeError(f"{self.label}: {cause}") from None
            fault: Fault = "request" if state.startswith(_USERS_FAULTS) else "engine"
            raise explained(cause, "privilege" if state == "42501" else fault, self.address, self.label) from None


def connect(address: str, session: Session, *, write: bool) -> Database:
    from botocore.exceptions import BotoCoreError, ClientError

    url, label = Address.of(address), redacted(address)
    given = dict(url.settings)
    keep_case, allow_masked = given.pop("keep_case", False), given.pop("allow_masked", False)
    staging = Staging.taken_from(given, label)
    known = inspect.signature(redshift_connector.connect).parameters
    if unknown := sorted(given.keys() - known.keys()):
        raise InputError(
            f"{label}: the driver has no setting {unknown[0]!r}. {suggestion(unknown[0], known, 'settings')}"
        )
    usual: dict[str, Any] = {
        "host": url.host or None,
        "database": "/".join(url.path) or None,
        "application_name": "onerow",
    }
    # A prepared statement that is kept would describe a table as it once was.
    usual |= {"max_prepared_statements": 0, "password": os.environ.get("PGPASSWORD")}
    try:
        connection = redshift_connector.connect(**usual | given)
    except (redshift_connector.Error, BotoCoreError, ClientError, OSError) as error:
        is_down = any(isinstance(part, OSError) for part in (error, *error.args))
        raise explained(_complaint(error)[0], "engine" if is_down else "login", address, label) from None
    connection.autocommit = True
    engine = RedshiftEngine(connection, session, address)
    session.cleanup.callback(engine.close)
    engine.dialect, engine.staging = Redshift(keep_case=keep_case is True), staging
    engine.configure(_SETTINGS)
    return RedshiftDatabase(engine, allow_masked=allow_masked is True)


def borrow(connection: Any, session: Session) -> Database:
    """Work inside the caller's transaction if one is open, and otherwise commit on success."""
    engine = RedshiftEngine(connection, session, "")
    engine.dialect = Redshift()  # its own, since a policy may change it
    session.cleanup.callback(setattr, connection, "autocommit", connection.autocommit)
    connection.autocommit = True
    session.cleanup.callback(engine.give_back, engine.settings(_SETTINGS))
    engine.configure(_SETTINGS)
    return RedshiftDatabase(engine)


def _column(described: dict[str, Any]) -> Column:
    kind, spelling = _TYPES.get(described["type_oid"], (Kind.OTHER, Redshift.widest_text))
    size = described["type_modifier"] - 4  # negative if the type has none
    precision, scale = divmod(size, 1 << 16) if size > 0 else (38, 18)
    native = spelling.format(length=size if size > 0 else 65535, precision=precision, scale=scale)
    return Column(described["label"].decode(), kind, native)


def _complaint(error: Exception) -> tuple[str, str]:
    """Its text and its SQLSTATE. The driver gives a server's error as a dict of the protocol's fields."""
    fields = error.args[0] if error.args else None
    if isinstance(fields, dict):
        return ": ".join(fields[part] for part in "MD" if fields.get(part)), fields.get("C", "")
    return ": ".join(map(str, error.args)), ""
