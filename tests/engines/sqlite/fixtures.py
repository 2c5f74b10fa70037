"""SQLite through its own driver. The tests' types and values are stored as onerow stores them."""

import math
import re
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from tests.support.databases import Database, quoted

_READERS = {
    "DECIMAL|NUMERIC": lambda value: Decimal(value.decode() if isinstance(value, bytes) else str(value)),
    "REAL|DOUBLE": float,
    "BOOLEAN": bool,
    "DATE": date.fromisoformat,
    "TIME": time.fromisoformat,
    "TIMESTAMP(TZ)?": datetime.fromisoformat,
    "UUID": UUID,
}


def stored(value, kind=""):
    if isinstance(value, str) and re.match("(?i)timestamp|double", kind):
        value = float(value) if kind.startswith("double") else datetime.fromisoformat(value)
    if kind == "boolean" and isinstance(value, str):
        return value == "true"
    match value:
        case datetime() if value.tzinfo or kind == "timestamptz":
            return stored(value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value) + "+00:00"
        case datetime() | time() if value.microsecond:
            return str(value).rstrip("0")
        case Decimal() if value == int(value):
            return b"%038d" % int(value) if value >= 2**63 else int(value)
        case Decimal():
            return float(value)
        case float() if math.isnan(value):
            return "NaN"
        case date() | time() | UUID():
            return str(value)
    return value


def read(value, kind):
    readers = (reader for pattern, reader in _READERS.items() if re.match(rf"({pattern})\b", kind.upper()))
    return value if value is None else next(readers, lambda same: same)(value)


class SQLite(Database):
    name, slot = "sqlite", "?"
    enforces_keys = True

    def __init__(self, folder):
        self.address = str(folder / "app.sqlite")

    def escaped(self, text):
        return text

    @contextmanager
    def connect(self):
        with closing(sqlite3.connect(self.address, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            yield connection

    def sql(self, statement, parameters=()):
        """Any number of statements, of which the last gives the rows."""
        statement = re.sub(r"TRUNCATE (\w+)", r"DELETE FROM \1", statement).replace("CHECKPOINT", "VACUUM")
        with self.connect() as connection:
            pending, rows = "", []
            for piece in statement.split(";"):
                if sqlite3.complete_statement(pending := f"{pending}{piece};"):
                    last, pending = pending, ""
                    rows = connection.execute(last, [*map(stored, parameters or ())]).fetchall()
            if not rows or not last.lstrip().upper().startswith("SELECT") or parameters:
                return rows
            connection.execute(f"CREATE TEMP VIEW result AS {last}")
            kinds = [kind for (kind,) in connection.execute("SELECT type FROM pragma_table_info('result')")]
            return [tuple(map(read, row, kinds)) for row in rows]

    def create(self, table, columns, rows=()):
        definitions = ", ".join(f"{quoted(name)} {kind.replace('bytea', 'blob')}" for name, kind in columns.items())
        listed = (map(row.get, columns) if isinstance(row, dict) else row for row in rows)
        with self.connect() as connection:
            connection.executescript(f"BEGIN; CREATE TABLE {quoted(table)} ({definitions})")
            values = [[*map(stored, row, columns.values())] for row in listed]
            connection.executemany(f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * len(columns))})", values)
            connection.commit()
        return self.at(quoted(table))

    def rows(self, table):
        names = [name for (name,) in self.sql("SELECT name FROM pragma_table_xinfo(?) WHERE hidden <> 1", [table])]
        return [dict(zip(names, row, strict=True)) for row in self.sql(f"SELECT * FROM {quoted(table)}")]

    def tables(self):
        return sorted(name for (name,) in self.sql("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"))


@pytest.fixture
def db(tmp_path):
    return SQLite(tmp_path)
