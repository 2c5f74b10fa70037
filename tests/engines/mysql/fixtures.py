import os
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit
from uuid import uuid4

import pymysql
import pytest
import sqlglot
from sqlglot import exp

from onerow.backends.mysql.types import INSTANT
from tests.engines.mysql import server
from tests.support import floats
from tests.support.selection import unavailable
from tests.support.warehouses import Warehouse

REAL = os.environ.get("ONEROW_TEST_MYSQL")  # mysql://user:password@host:3306, for a user who may create databases
TEXT = "LONGTEXT COLLATE utf8mb4_general_ci"  # which ignores case, accents and trailing spaces


class MySQL(Warehouse):
    name, from_hex = "mysql", "UNHEX"
    enforces_keys = True
    types = (
        *((text, TEXT) for text in ("TEXT", "JSON")),
        *((binary, "LONGBLOB") for binary in ("BLOB", "VARBINARY")),
        ("TIMESTAMP", "DATETIME(6)"),
        ("TIMESTAMPTZ", INSTANT),
        ("TIME", "TIME(6)"),
        ("REAL", "FLOAT"),
        ("UUID", "UUID"),
    )

    def driver(self, **more):
        settings = {"autocommit": True, "init_command": "SET time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES'"}
        database = next(iter(self.url.path), None)
        return pymysql.connect(host=self.url.host, database=database, **self.url.settings | settings | more)

    def run(self, *statements):
        """As they are written. Returns the rows of the last."""
        with self.driver() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def translated(self, statement, parameters):
        if "`" in statement and not parameters:  # printed by onerow
            return statement.split(";\n")
        statement = re.sub(r"(?i)\bRENAME (?!TO|COLUMN)", "RENAME COLUMN ", statement).replace("CHECKPOINT", "SELECT 1")
        return [self._translated(tree, parameters) for tree in sqlglot.parse(statement, read="duckdb") if tree]

    def _translated(self, tree, parameters):
        for cast in tree.find_all(exp.Cast):
            if cast.to.is_type("text", "varchar"):
                cast.set("to", exp.DataType(this=exp.DType.USERDEFINED, kind="CHAR"))
        for part in tree.find_all(exp.Ordered):  # as an index has it
            part.set("nulls_first", not part.args.get("desc"))
        for definition in tree.find_all(exp.ColumnDef):  # only a text of limited length can be a key
            if definition.kind.is_type("text", "varchar") and tree.find(*_KEYS) and not definition.kind.expressions:
                definition.set(
                    "kind", exp.DataType(this=exp.DType.USERDEFINED, kind="VARCHAR(200) COLLATE utf8mb4_general_ci")
                )
        return super()._translated(tree, parameters)

    def create(self, table, columns, rows=()):
        """Some tests give values as the text that PostgreSQL reads."""
        readers = {"boolean": "true".__eq__, "timestamptz": datetime.fromisoformat}

        def read(kind, value):
            return readers[kind](value) if kind in readers and isinstance(value, str) else value

        rows = [map(row.get, columns) if isinstance(row, dict) else row for row in rows]
        return super().create(table, columns, [[*map(read, columns.values(), row)] for row in rows])

    def literal(self, value):
        if isinstance(value, datetime) and value.tzinfo:
            value = value.astimezone(UTC).replace(tzinfo=None)
        return super().literal(value)

    def rows(self, table):
        name = exp.to_identifier(table, quoted=True).sql("mysql")
        columns = self.run(f"SHOW FULL COLUMNS FROM {name}")
        columns = [column for column in columns if "INVISIBLE" not in column[6]]
        return [
            {column[0]: _value(value, column[1], column[8]) for column, value in zip(columns, row, strict=True)}
            for row in self.run(f"SELECT * FROM {name}")
        ]

    def tables(self):
        return sorted(name for (name,) in self.run("SHOW TABLES"))


_KEYS = (exp.PrimaryKey, exp.PrimaryKeyColumnConstraint, exp.UniqueColumnConstraint, exp.Reference)


def _value(value, native, comment):
    if native == "tinyint(1)" and value in (0, 1):
        return bool(value)
    if isinstance(value, datetime) and (native.startswith("timestamp") or comment == "UTC"):
        return value.replace(tzinfo=UTC)
    if isinstance(value, timedelta) and value.days == 0:
        return (datetime.min + value).time()
    return value


def pytest_configure():
    floats.NAN, floats.INF = 0.25, 1e308


@pytest.fixture(scope="session")
def mysql_server():
    if REAL:
        yield MySQL(REAL)
        return
    if server.program("mariadbd") is None:
        unavailable("MariaDB's server is not installed")
    with server.running(
        *server.QUICK, *server.AWKWARD, folder="/dev/shm" if os.path.isdir("/dev/shm") else None
    ) as url:
        yield MySQL(f"{url}?ssl_disabled=true")  # loading certificates takes longer than most commands


@pytest.fixture
def db(mysql_server, monkeypatch):
    monkeypatch.setenv("MYSQL_PWD", mysql_server.url.settings.get("password", ""))  # for the commands that are printed
    name = f"onerow_{uuid4().hex[:8]}"
    mysql_server.run(f"CREATE DATABASE {name}")
    yield MySQL(urlsplit(mysql_server.address)._replace(path=f"/{name}").geturl())
    mysql_server.run("SET foreign_key_checks = 0", f"DROP DATABASE {name}")
