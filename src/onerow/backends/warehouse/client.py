"""What the Snowflake and Redshift engines share: their URLs, temporary tables, masks and errors."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar
from urllib.parse import unquote, urlsplit

from sqlglot import exp

from onerow.backends.apply import SqlDatabase
from onerow.backends.base import Engine, Stored
from onerow.backends.session import Session
from onerow.backends.table import NAME_BYTES, Table
from onerow.backends.transfer import converter
from onerow.backends.warehouse.dialect import Warehouse
from onerow.backends.warehouse.projections import projected, source_of, with_order_outside
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.locations import redacted, secrets_in
from onerow.sqlgen import statements
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, alias, column, sql

if TYPE_CHECKING:
    import pyarrow as pa

Answer = TypeVar("Answer")
_NUMERIC_SETTING = r"port|timeout|threads|count|idle|interval|frequency|seconds|statements|version|size|limit|retries"
Fault = Literal["login", "privilege", "request", "engine"]
_WAYS_OUT: dict[Fault, str] = {
    "login": " Check the address, the user and the credentials.",
    "privilege": " Check the name, ask its owner for that privilege, or connect as a role that has it.",
    "request": "",
    "engine": " The target is as before or as after this run; run again to finish.",
}


@dataclass(frozen=True)
class Address:
    """A URL in parts. Its settings are named as the driver names them."""

    host: str
    path: list[str]
    settings: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, url: str) -> "Address":
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise InputError(f"{redacted(url)}: cannot read this URL. Percent-encode any / ? # @ [ in it.") from None
        # Not parse_qsl, which would turn the plus signs of a token into spaces.
        pairs = [pair.partition("=")[::2] for pair in parts.query.split("&") if pair]
        given = [("user", parts.username), ("password", parts.password), *pairs]
        settings: dict[str, Any] = {name: typed(name, unquote(text)) for name, text in given if text}
        path = [unquote(part) for part in parts.path.split("/") if part]
        return cls(parts.hostname or "", path, settings | ({"port": port} if port else {}))


def typed(name: str, text: str) -> str | int | bool:
    """The value of a setting."""
    if re.search(_NUMERIC_SETTING, name.removeprefix("account")) and text.isdecimal():
        return int(text)
    return text if name in ("user", "password") else {"true": True, "false": False}.get(text.lower(), text)


def stem_of(name: str) -> str:
    """The part that a table's name shares with those of its side tables, so that one look-up finds them all."""
    side = re.fullmatch(f"{HELPER_PREFIX}(.+?)(_[0-9a-f]{{8}})?__.+", name)
    stem = side[1].encode() if side else name.encode()[:NAME_BYTES]
    return stem.lower().decode(errors="ignore")


def explained(cause: str, fault: Fault, address: str, label: str) -> OnerowError:
    """A driver's complaint on one line, with no secret."""
    for secret in secrets_in(address):
        cause = cause.replace(secret, "***")
    message = f"{label}: {' '.join(cause.split()).rstrip('.')}.{_WAYS_OUT[fault]}"
    return EngineError(message) if fault == "engine" else InputError(message)


class WarehouseEngine(Engine):
    dialect: Warehouse

    def __init__(self, connection: Any, session: Session, address: str) -> None:
        self.connection, self.session, self.address = connection, session, address
        self.label = redacted(address) or self.dialect.name.title()
        self._answers: dict[str, Any] = {}  # by statement, since the last write or the start of a transaction

    @abstractmethod
    def executed(self, statement: str) -> AbstractContextManager[Any]:
        """The driver's cursor, once it has run a statement."""

    @abstractmethod
    def described(self, statement: str) -> list[Column]: ...

    @abstractmethod
    def configure(self, settings: dict[str, Any]) -> None: ...

    @abstractmethod
    def translated(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def copy_in(self, texts: "pa.RecordBatchReader", table: exp.Table) -> None:
        """Fill a temporary table of text columns."""

    @abstractmethod
    def to_text(self, col: Column) -> Expr:
        """A DuckDB column as the text that `from_text` reads."""

    @abstractmethod
    def from_text(self, text: Expr, native: str) -> Expr: ...

    @abstractmethod
    def sent(self, col: Column) -> Expr:
        """A column in the form that `transfer.received` takes."""

    @abstractmethod
    def copy_out(self, query: Expr) -> Iterable[Sequence["pa.Array"]]:
        """A query's columns, a page of rows at a time."""

    def run(self, statement: str) -> list[tuple[Any, ...]]:
        with self.executed(statement) as cursor:
            return [*map(tuple, cursor.fetchall())] if cursor.description else []

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        return self.run(self.dialect.render(query))

    def recalled(self, statement: str, ask: Callable[[str], Answer]) -> Answer:
        if statement not in self._answers:
            self._answers[statement] = ask(statement)
        answer: Answer = self._answers[statement]
        return answer

    def look_up(self, query: Expr) -> list[tuple[Any, ...]]:
        return self.recalled(self.dialect.render(query), self.run)

    def describe(self, query: Expr) -> list[Column]:
        if (source := source_of(query)) is not None and (columns := projected(query, self.describe(source))):
            return columns
        statement = self.dialect.render(sql("SELECT * FROM $rows AS r LIMIT 0", rows=query))
        return list(self.recalled(statement, self.described))

    def execute(self, statement: Expr) -> int | None:
        if not statement.find(exp.TemporaryProperty):
            self._answers.clear()
        with self.executed(self.dialect.render(statement)) as cursor:
            return cursor.rowcount if cursor.rowcount is not None and cursor.rowcount >= 0 else None

    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        """Values cross as text, so that none depends on how the engine's loader reads Parquet's types."""
        raw = self.temporary("text")
        with converter(self.session, self.label) as convert:
            columns = convert.columns_of(rows.schema)
            self.dialect.require_short_names(col.name for col in columns)
            with convert.duckdb.batches(convert.query(rows, self.to_text, numbered=True)) as texts:
                cells = dict.fromkeys(texts.schema.names, self.dialect.widest_text)
                self.execute(statements.create_empty(raw, cells, temporary=True))
                self.copy_in(texts, raw)
        values = [
            alias(self.from_text(column(cell), self.dialect.native(col.native)), col.name)
            for cell, col in zip(cells, columns, strict=True)
        ]
        return self.materialize(sql("SELECT $values FROM $raw", values=values, raw=raw), "staged")

    @contextmanager
    def batches(self, query: Expr) -> Iterator["pa.RecordBatchReader"]:
        from onerow.backends.warehouse.transfer import received

        columns = self.describe(query)
        values = [alias(self.sent(col), col.name) for col in columns]
        query, order = with_order_outside(query)
        pages = self.copy_out(
            sql("SELECT $values FROM $rows AS r ORDER BY $order", values=values, rows=query, order=order)
        )
        with received(pages, columns, self.session.scratch_file()) as rows:
            yield rows

    @contextmanager
    def committed(self) -> Iterator[None]:
        self.run("BEGIN")
        self._answers.clear()
        try:
            yield
        except BaseException:
            self._answers.clear()
            with suppress(OnerowError):  # a lost connection rolls back by itself
                self.run("ROLLBACK")
            raise
        self.run("COMMIT")

    def close(self) -> None:
        with suppress(OnerowError), self.translated():
            self.connection.close()

    def give_back(self, settings: dict[str, Any]) -> None:
        """Leave a caller's connection as it was found."""
        with suppress(OnerowError):
            for table in self.temporaries:
                self.execute(statements.drop(table))
        with suppress(OnerowError):
            self.configure(settings)


class WarehouseDatabase(SqlDatabase):
    engine: WarehouseEngine
    identifies_by_catalog = True

    def __init__(self, engine: WarehouseEngine, *, allow_masked: bool = False) -> None:
        self.engine, self._allow_masked = engine, allow_masked or bool(engine.session.options.get("allow_masked"))
        self._render = engine.dialect.render
        self._policies: dict[exp.Table, str | None] = {}

    @abstractmethod
    def policy_on(self, table: exp.Table) -> str | None:
        """What may mask the table's values or hide its rows, in words. It must be found with no special privilege."""

    def require_cleanable(self, table: exp.Table) -> None:
        self._require_unmasked(table)

    def begin(self, target: Table) -> None:
        """Every write passes here, and most compare or copy the stored rows."""
        if target.exists:
            self._require_unmasked(target.name)

    def lock(self, stored: Stored) -> None:
        """A table that refers to the target passes only here."""
        if stored.kind == "table":
            self._require_unmasked(stored.table)

    def hides_rows(self, table: exp.Table) -> bool:
        """`begin` and `lock` refuse a table that has a policy, unless the user vouches for seeing all of it."""
        return False

    def replacing(self, table: exp.Table, rows: Expr, layout: Layout) -> list[Expr]:
        if policy := self._policy(table):
            raise InputError(
                f"{self.engine.label}: {table.name} has other columns than these, and {policy}, which a new table "
                "would lack. Drop it yourself, or write to another name."
            )
        return []

    def _policy(self, table: exp.Table) -> str | None:
        if table not in self._policies:
            self._policies[table.copy()] = self.policy_on(table)
        return self._policies[table]

    def _require_unmasked(self, table: exp.Table) -> None:
        if not self._allow_masked and (policy := self._policy(table)):
            raise InputError(
                f"{self.engine.label}: {table.name} has {policy}, so what you see of it could be compared and stored "
                "in place of what it holds. If you see every row, unmasked, pass --allow-masked."
            )
