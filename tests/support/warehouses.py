"""What the suites of Snowflake and Redshift share."""

import os
import re
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import sqlglot
from sqlglot import exp

import onerow
from onerow.backends.warehouse.client import Address
from tests.support.databases import Database


class Warehouse(Database):
    """Takes the tests' SQL, which is PostgreSQL's, and runs it through the vendor's driver."""

    slot = "?"
    types = ()  # pairs of the tests' type and the engine's

    def __init__(self, address):
        self.address = address
        self.url = Address.of(address)

    def sql(self, statement, parameters=None):
        return [*map(tuple, super().sql(statement, parameters))]

    def escaped(self, text):
        return text

    def end_lost_sessions(self):
        """Wait until the transactions of killed runs are rolled back."""

    def with_settings(self, settings):
        return f"{self.address}{'&' if urlsplit(self.address).query else '?'}{settings}"

    @contextmanager
    def connect(self):
        with self.driver() as connection:
            yield _Translating(connection, self)

    def translated(self, statement, parameters):
        if "_onerow_" in statement.lower():  # printed by onerow, and so in the engine's SQL already
            return statement.split(";")
        return [self._translated(tree, parameters) for tree in sqlglot.parse(statement, read="duckdb") if tree]

    def _translated(self, tree, parameters):
        for slot, value in zip(list(tree.find_all(exp.Placeholder, bfs=False)), parameters or (), strict=True):
            slot.replace(self.literal(value))
        for found in list(tree.find_all(exp.DataType)):
            if native := dict(self.types).get(found.sql("duckdb")):
                found.replace(exp.DataType(this=exp.DType.USERDEFINED, kind=native))
        return tree.sql(self.name, identify=True)

    def literal(self, value):
        if isinstance(value, Decimal):
            return exp.convert(f"{value:f}")
        if isinstance(value, bytes):
            return exp.Anonymous(this=self.from_hex, expressions=[exp.convert(value.hex())])
        return exp.convert(value if isinstance(value, bool | None) else str(value))


class _Translating:
    def __init__(self, connection, db):
        self._connection, self._db = connection, db

    def execute(self, statement, parameters=None):
        cursor = self._connection.cursor()
        for translated in self._db.translated(statement, parameters):
            cursor.execute(translated)
        return cursor


def story(db, folder):
    """Statements of a typical day, less those that keep state, and with steady names."""
    columns = {"id": "bigint", "name": "text", "at": "timestamp"}
    table = db.create("orders", columns, [(1, "a", "2026-01-01"), (1, "a ", "2026-01-02"), (2, None, None)])
    batch = folder / "batch.csv"
    batch.write_text("id,name,at\n2,b,2026-01-03 00:00:00\n3,,2026-01-03 00:00:00\n")
    rule = {"key": "id", "order_by": "at", "sql": True}
    results = {
        "view": onerow.dedupe(table, view="latest", **rule),
        "in place": onerow.dedupe(table, in_place=True, **rule),
        "fingerprint": onerow.fingerprint(table, sql=True),
    }
    onerow.dedupe(table, in_place=True, key="id", order_by="at")
    results["upsert"] = onerow.load(batch, table, mode="upsert", **rule)
    results["new table"] = onerow.load(batch, db.at("fresh"), mode="append", partition_by="at", sql=True)
    lines = []
    for name, result in results.items():
        lines += [f"-- {name}", *(f"{one};" for one in result.statements if "__state" not in one.partition("\n")[0])]
    return re.sub(r"(?i)(onerow_(\w+_)?)[0-9a-f]{8}\b", r"\1x", "\n".join(lines)) + "\n"


def assert_golden(name, text):
    """ONEROW_TEST_RECORD=1 writes the file anew."""
    path = Path(__file__).parents[1] / "golden" / name
    if os.environ.get("ONEROW_TEST_RECORD"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_bytes().decode()
