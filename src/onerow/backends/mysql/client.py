"""MySQL and MariaDB, through PyMySQL."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import pymysql
from pymysql.constants import SERVER_STATUS
from pymysql.cursors import Cursor, SSCursor
from sqlglot import exp

from onerow.backends.base import Database, Engine
from onerow.backends.mysql import plans
from onerow.backends.mysql.catalog import MySQLDatabase
from onerow.backends.mysql.dialect import MySQL
from onerow.backends.mysql.lineage import NULL, IndexPart, Outputs, Traced
from onerow.backends.mysql.types import kind_of
from onerow.backends.session import Session
from onerow.backends.warehouse.client import Address, Fault, explained
from onerow.core.errors import EngineError, InputError, OnerowError
from onerow.core.locations import redacted
from onerow.core.logs import logged
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, name, node, sql

if TYPE_CHECKING:
    import pyarrow as pa

# Strict, so that nothing is cut to fit. Without NO_ZERO_DATE, so that stored zero dates can be copied.
_MODES = ["STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO", "NO_ENGINE_SUBSTITUTION"]
_USERS_MODES = ("ANSI_QUOTES", "PIPES_AS_CONCAT")  # kept, since --where and --query may rely on them
_SETTINGS: dict[str, str | int] = {
    "time_zone": "+00:00",
    "lc_time_names": "en_US",
    "foreign_key_checks": 1,
    "unique_checks": 1,
    "sql_safe_updates": 0,
    "sql_auto_is_null": 0,
    "sql_big_selects": 1,
    "sql_select_limit": plans.ALL_ROWS,
    "sql_quote_show_create": 1,
    "lock_wait_timeout": 10,
    "innodb_lock_wait_timeout": 10,
    "div_precision_increment": 15,
    "tmp_table_size": 128 << 20,
    "max_heap_table_size": 128 << 20,
}
_BY_SERVER: dict[str, dict[str, str | int]] = {
    # Copying rows takes no locks under READ COMMITTED.
    "mariadb": {
        "tx_isolation": "READ-COMMITTED",
        "join_cache_level": 2,  # no hash joins, which lose rows that match as NULL <=> NULL
        "default_tmp_storage_engine": "MyISAM",
    },
    "mysql": {"transaction_isolation": "READ-COMMITTED", "join_buffer_size": 64 << 20},
}
_URL_SETTINGS = ("user", "password", "port", "unix_socket", "connect_timeout", "read_default_file")
_TLS_SETTINGS = ("ssl_ca", "ssl_cert", "ssl_key", "ssl_verify_cert", "ssl_verify_identity", "ssl_disabled")
_SORT_OVERHEAD, _LONGEST_SORT, _SORT_BUFFER = 24, 8 << 20, 16 << 20
_PAGE_ROWS = 20_000
_OUT_OF_SORT_MEMORY, _LOCK_TIMEOUT, _DEADLOCK, _DUPLICATE = 1038, 1205, 1213, 1062
_DENIED = (1044, 1142, 1143, 1227, 1345, 1370)
_BROKEN = (1021, 1030, 1037, 1041, 1053, 1114, 1180, 1317, 1927)  # no room, no memory, or stopped


class MySQLEngine(Engine):
    dialect: MySQL

    def __init__(self, connection: Any, session: Session, address: str) -> None:
        self.connection, self.session, self.address = connection, session, address
        self.label = redacted(address) or "MySQL"
        self.dialect = MySQL("mariadb" if "MariaDB" in connection.get_server_info() else "mysql")
        self.dialect.columns_of = self.columns_of
        self.in_callers_transaction = False
        self._columns: dict[str, Outputs] = {}  # by the SQL of a table or a query
        self._temporary_columns: dict[str, Outputs] = {}
        self._sort_buffer = _SORT_BUFFER

    @property
    def reopens_temporaries(self) -> bool:
        return self.dialect.flavor.server == "mariadb"

    def set_up(self) -> dict[str, Any]:
        """Returns the settings as they were."""
        ((modes, self.database),) = self.run("SELECT @@sql_mode, DATABASE()")
        self.in_callers_transaction = bool(self.connection.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)
        settings = _SETTINGS | _BY_SERVER[self.dialect.flavor.server or ""] | self._sort_settings()
        settings["sql_mode"] = ",".join(_MODES + [mode for mode in _USERS_MODES if mode in modes])
        settings |= {"character_set_client": "utf8mb4", "character_set_results": "utf8mb4"}
        settings["collation_connection"] = self.dialect.flavor.collation
        settings |= {} if self.in_callers_transaction else {"autocommit": 1}
        (previous,) = self.run("SELECT " + ", ".join(f"@@{setting}" for setting in settings))
        self.configure(settings)
        return dict(zip(settings, previous, strict=True))

    def configure(self, settings: dict[str, Any]) -> None:
        self.run("SET " + ", ".join(f"SESSION {key} = {node(value).sql('mysql')}" for key, value in settings.items()))

    def run(self, statement: str, *parameters: object, shown: str | None = None) -> list[tuple[Any, ...]]:
        with logged(self.label, shown or statement), self._translated(), Cursor(self.connection) as cursor:
            cursor.execute(statement, parameters or None)
            return list(cursor.fetchall())

    def records(self, statement: str) -> list[dict[str, Any]]:
        """The rows of SHOW, whose columns differ between the servers."""
        with logged(self.label, statement), self._translated(), pymysql.cursors.DictCursor(self.connection) as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def fetch(self, query: Expr) -> list[tuple[Any, ...]]:
        with self._executed(query) as (_, rows):
            return list(rows)

    def execute(self, statement: Expr) -> int:
        if not isinstance(statement, exp.DML) and not statement.find(exp.TemporaryProperty):
            self.require_no_callers_transaction()
            self.forget_columns()
        with self._executed(statement) as (cursor, _):
            # An UPDATE's own count leaves out rows that already had the new values. Its message starts with all.
            matched = isinstance(statement, exp.Update) and re.search(rb"\D(\d+)", cursor._result.message or b"")
            return int(matched[1] if matched else cursor.rowcount)

    def pages(self, query: Expr) -> Iterator[list[tuple[Any, ...]]]:
        """A query's rows, with each value as the text or the bytes that the server sent."""
        with self._executed(query, raw=True) as (cursor, rows):
            while rows:
                yield rows
                rows = cursor.fetchmany(_PAGE_ROWS)

    @contextmanager
    def _executed(self, statement: Expr, *, raw: bool = False) -> Iterator[tuple[Any, Any]]:
        """The cursor and its first rows. The statement runs again with more room to sort, until it has enough."""
        statement = statement if self.reopens_temporaries else self._with_own_temporaries(statement)
        with self._translated(), (SSCursor if raw else Cursor)(self.connection) as cursor:
            while True:
                text = self.dialect.render(statement, for_session=True)
                try:
                    with logged(self.label, text), attributes(self.connection, **({"decoders": {}} if raw else {})):
                        cursor.execute(text)
                        rows = cursor.fetchmany(_PAGE_ROWS) if raw else cursor.fetchall()
                    break
                except pymysql.Error as error:
                    if not self._made_room(error):
                        raise
            yield cursor, rows

    def _made_room(self, error: pymysql.Error) -> bool:
        if plans.TOO_LONG in str(error):
            if self.dialect.longest_sorted * 4 > _LONGEST_SORT:
                raise InputError(f"{self.label}: the server cannot sort texts of over 1 million characters.") from None
            self.dialect.longest_sorted *= 4
        elif error.args[0] == _OUT_OF_SORT_MEMORY and self._sort_buffer < 1 << 30:
            self._sort_buffer *= 4
        else:
            return False
        self.configure(self._sort_settings())
        return True

    def _sort_settings(self) -> dict[str, str | int]:
        return {"max_sort_length": self.dialect.longest_sorted + _SORT_OVERHEAD, "sort_buffer_size": self._sort_buffer}

    def _with_own_temporaries(self, statement: Expr) -> Expr:
        """MySQL cannot open a temporary table twice in one statement, so each further mention gets a copy."""
        statement, mentions = statement.copy(), Counter[str]()
        for table in list(statement.find_all(exp.Table)):
            mentions[table.name] += 1
            if table.name in self._temporary_columns and mentions[table.name] > 1:
                copy = self.materialize(sql("SELECT * FROM $table", table=exp.Table(this=name(table.name))), "copy")
                table.set("this", name(copy.name))
        return statement

    def describe(self, query: Expr) -> list[Column]:
        empty = sql("SELECT * FROM $rows AS r LIMIT 0", rows=query)
        outputs = self.dialect.lineage().outputs(empty)
        if not (outputs and all(col and traced.native for col, traced in outputs)):
            outputs = self.columns_of(self.materialize(empty, "shape"))
        natives = {col: self.dialect.flavor.text if native == NULL else native or "" for col, (native, _) in outputs}
        return [Column(col, kind_of(native), native) for col, native in natives.items()]

    def columns_of(self, relation: Expr) -> Outputs:
        """Of a table, or of a query that a user wrote. None if there is no such table."""
        if relation.name in self._temporary_columns:
            return self._temporary_columns[relation.name]
        is_table = isinstance(relation, exp.Table)
        path = filter(None, (relation.text("db"), relation.name))
        text = ".".join(name(part).sql("mysql") for part in path) if is_table else relation.name
        if text not in self._columns:
            table = text if is_table else self.dialect.render(self.temporary("shape"))
            if not is_table:
                self.run(f"CREATE TEMPORARY TABLE {table} AS SELECT * FROM ({text}) AS q LIMIT 0")
            try:
                shown = self.records(f"SHOW FULL COLUMNS FROM {table}")
            except InputError:  # the statement that names it will say why
                return []
            indexes = self._indexes(table) if any(row["Key"] for row in shown) else {}
            visible = {row["Field"]: _native(row) for row in shown if "INVISIBLE" not in row["Extra"]}
            self._columns[text] = [(col, Traced(native, indexes.get(col, ()))) for col, native in visible.items()]
        return self._columns[text]

    def _indexes(self, table: str) -> dict[str, tuple[IndexPart, ...]]:
        """By column."""
        rows = self.records(f"SHOW INDEX FROM {table} WHERE Index_type = 'BTREE'")
        sizes = Counter(row["Key_name"] for row in rows if not int(row["Non_unique"]))
        parts: dict[str, tuple[IndexPart, ...]] = defaultdict(tuple)
        for row in rows:
            index, place = row["Key_name"], row["Seq_in_index"]
            parts[row["Column_name"]] += (IndexPart(index, place, sizes[index] == place),)
        return parts

    def forget_columns(self) -> None:
        self._columns.clear()

    def fill(self, temporary: exp.Table, query: Expr) -> None:
        super().fill(temporary, query)
        traced = {col: one.native for col, one in self.dialect.lineage().outputs(query) if one.native}
        outputs = [(col, Traced(traced.get(col, made.native))) for col, made in self.columns_of(temporary)]
        self._temporary_columns[temporary.name] = outputs

    def stage(self, rows: "pa.RecordBatchReader") -> exp.Table:
        from onerow.backends.mysql.transfer import copy_in

        natives = copy_in(self, rows, table := self.temporary("staged"))
        self._temporary_columns[table.name] = [(col, Traced(native)) for col, native in natives.items()]
        return table

    def batches(self, query: Expr) -> AbstractContextManager["pa.RecordBatchReader"]:
        from onerow.backends.mysql.transfer import copied_out

        return copied_out(self, query)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.require_no_callers_transaction()
        self.run("BEGIN")
        try:
            yield
        except BaseException:
            with suppress(OnerowError):  # a lost connection rolls back by itself
                self.run("ROLLBACK")
            raise
        self.run("COMMIT AND NO CHAIN NO RELEASE")

    def require_no_callers_transaction(self) -> None:
        if self.in_callers_transaction:
            raise InputError("The connection has an open transaction, which onerow's DDL would commit. End it first.")

    def give_back(self, settings: dict[str, Any]) -> None:
        """Leave a caller's connection as it was found."""
        with suppress(OnerowError):
            if self.temporaries:
                self.run(f"DROP TEMPORARY TABLE IF EXISTS {', '.join(map(self.dialect.render, self.temporaries))}")
            self.configure(settings)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except pymysql.Error as error:
            raise _explained(error, self.address, self.label) from None


def connect(address: str, session: Session, *, write: bool) -> Database:
    url, label = Address.of(address), redacted(address)
    settings = {"password": os.environ.get("MYSQL_PWD", "")} | url.settings
    known = (*_URL_SETTINGS, *_TLS_SETTINGS)
    settings.pop("charset", None)  # common in SQLAlchemy's URLs; onerow always uses utf8mb4
    if settings.keys() - {*known}:
        raise InputError(f"{label}: the URL has a setting that onerow does not take. It takes {', '.join(known)}.")
    settings["password"] = settings["password"].encode()  # the driver would take it for Latin-1
    try:
        connection = pymysql.connect(
            host=url.host, database=next(iter(url.path), None), program_name="onerow", local_infile=False, **settings
        )
    except (pymysql.Error, OSError, ValueError, RuntimeError) as error:  # the last three, of a setting or a key
        is_down = isinstance(error, pymysql.OperationalError) and error.args[0] >= 2000
        cause = explained(str(error.args[-1]), "login", address, label)
        raise (EngineError(str(cause)) if is_down else cause) from None
    session.cleanup.callback(_close, connection)
    engine = MySQLEngine(connection, session, address)
    engine.set_up()
    return MySQLDatabase(engine)


def borrow(connection: Any, session: Session) -> Database:
    if not connection.open:
        raise InputError("The connection is closed. Pass an open one.")
    plain = {"decoders": pymysql.converters.decoders, "use_unicode": True, "encoding": "utf8", "_local_infile": False}
    session.cleanup.enter_context(attributes(connection, **plain))
    engine = MySQLEngine(connection, session, "")
    session.cleanup.callback(engine.give_back, engine.set_up())
    if engine.database is None:
        raise InputError("The connection has no database, which temporary tables need. Call its select_db() first.")
    return MySQLDatabase(engine)


@contextmanager
def attributes(connection: Any, **values: object) -> Iterator[None]:
    previous = {key: getattr(connection, key) for key in values}
    vars(connection).update(values)
    try:
        yield
    finally:
        vars(connection).update(previous)


def _close(connection: Any) -> None:
    with suppress(pymysql.Error):
        connection.close()


def _native(shown: dict[str, Any]) -> str:
    """A column's type, with what else a copy of the column must be given."""
    native: str = re.sub(r"^(?!tinyint\(1\)$)(\w*int)\(\d+\)| /\*.*?\*/$", r"\1", shown["Type"])
    if native.startswith("datetime") and shown["Comment"] == "UTC":
        return f"{native} COMMENT 'UTC'"
    if native.startswith("timestamp"):  # older servers would make it NOT NULL, and set it on each update
        return f"{native} NULL"
    return f"{native} COLLATE {shown['Collation']}" if shown["Collation"] else native


def _explained(error: pymysql.Error, address: str, label: str) -> OnerowError:
    code, cause = error.args[0], str(error.args[-1]) or "The connection was lost"
    if code in (_LOCK_TIMEOUT, _DEADLOCK):
        return EngineError(
            f"{label}: another session holds a lock that this run needs. Nothing was written; run again when it has "
            "finished."
        )
    if code == _DUPLICATE:
        cause += (
            ". A unique key compares text by its collation, which may ignore case, accents and trailing spaces. "
            "Correct the value, or pass --normalize so that onerow compares alike"
        )
    is_broken = not isinstance(code, int) or code in _BROKEN or code < 1000 or 2000 <= code < 3000
    fault: Fault = "privilege" if code in _DENIED else "engine" if is_broken else "request"
    return explained(cause, fault, address, label)
