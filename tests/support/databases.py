"""Each engine behind one interface, through its own driver, so that tests see what any other client would."""

from contextlib import contextmanager
from itertools import count

import duckdb

_numbers = count()


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    """Types are written as both engines take them: bigint, text, double precision, timestamp, ..."""

    enforces_keys = False

    def at(self, table):
        """A table's location."""
        return f"{self.address}::{table}"

    def fresh(self, stem="t"):
        """An unused table name, for tests that run many examples in one database."""
        return f"{stem}{next(_numbers)}"

    def sql(self, statement, parameters=None):
        with self.connect() as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def create(self, table, columns, rows=()):
        """`columns` maps names to types; `rows` are dicts or tuples. Returns the table's location."""
        definitions = ", ".join(f"{quoted(name)} {kind}" for name, kind in columns.items())
        with self.connect() as connection:
            connection.execute(f"CREATE TABLE {quoted(table)} ({definitions})")
            values = [value for row in rows for value in (map(row.get, columns) if isinstance(row, dict) else row)]
            if values:
                slots = ", ".join([f"({', '.join([self.slot] * len(columns))})"] * len(rows))
                connection.execute(f"INSERT INTO {self.escaped(quoted(table))} VALUES {slots}", values)
        return self.at(quoted(table))

    def rows(self, table):
        """As dicts, in no particular order."""
        with self.connect() as connection:
            cursor = connection.execute(f"SELECT * FROM {quoted(table)}")
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def tables(self):
        query = "SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema()"
        return sorted(name for (name,) in self.sql(query))


class DuckDB(Database):
    name, slot = "duckdb", "?"
    enforces_keys = True

    def __init__(self, folder):
        self.address = str(folder / "wh.duckdb")

    def escaped(self, text):
        return text

    @contextmanager
    def connect(self):
        with duckdb.connect(self.address) as connection:
            connection.execute("SET TimeZone = 'UTC'")
            yield connection


class Postgres(Database):
    name, slot = "postgres", "%s"
    enforces_keys = True

    def __init__(self, server):
        import psycopg

        name = self.fresh("test")
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        self.address = f"{server}/{name}"

    def escaped(self, text):
        return text.replace("%", "%%")

    def connect(self):
        import psycopg

        return psycopg.connect(self.address, autocommit=True, options="-c TimeZone=UTC")
