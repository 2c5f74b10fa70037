"""`db` is a new dataset: on the stand-in, or in the project that ONEROW_TEST_BIGQUERY=bigquery://PROJECT names."""

import json
import os
from contextlib import closing
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
import sqlglot
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from sqlglot import exp

from onerow.backends.bigquery.jobs import Jobs
from tests.engines.bigquery import server
from tests.support.databases import Database, quoted

REAL = os.environ.get("ONEROW_TEST_BIGQUERY")
# These take over half of the shared smoke tests' time on the stand-in. The whole suite still runs them.
NOT_IN_SMOKE = {"test_merge_laws", "test_within", "test_undo_loads", "test_snapshot", "test_joins"}
TYPES = {
    "text": "STRING",
    "integer": "INT64",
    "bigint": "INT64",
    "double precision": "FLOAT64",
    "real": "FLOAT64",
    "smallint": "INT64",
    "decimal(38,10)": "BIGNUMERIC(38,10)",
    "double precision[]": "ARRAY<FLOAT64>",
    "date[]": "ARRAY<DATE>",
    "integer[]": "ARRAY<INT64>",
    "text[]": "ARRAY<STRING>",
    "boolean": "BOOL",
    "timestamp": "DATETIME",
    "timestamptz": "TIMESTAMP",
    "bytea": "BYTES",
}


class BigQuery(Database):
    name, slot = "bigquery", "?"

    def __init__(self, address, client):
        self.address, self.client, self.dataset = address, client, f"onerow_test_{uuid4().hex[:8]}"
        self.sql(f"CREATE SCHEMA `{client.project}`.`{self.dataset}`")

    def at(self, table):
        return f"{self.address}::{self.dataset}.{table}"

    def path(self, table):
        return f"`{self.client.project}`.`{self.dataset}`.`{table}`"

    def sql(self, statement, parameters=()):
        """GoogleSQL if it has a backtick, and else the SQL of the shared tests. A script runs in one session."""
        if "`" in statement:
            texts = statement.split(";\n")
        else:
            texts = [self._translated(tree, parameters) for tree in sqlglot.parse(statement, read="duckdb")]
        if len(texts) == 1:
            return [row.values() for row in self.client.query(texts[0]).result()]
        with closing(Jobs(self.client, self.address, max_bytes=10**10)) as session:
            return [row.values() for row in session.run(";\n".join(texts)).result()]

    def _translated(self, tree, parameters):
        for slot, value in zip(list(tree.find_all(exp.Placeholder, bfs=False)), parameters, strict=True):
            slot.replace(exp.convert(value))
        for table in tree.find_all(exp.Table):
            table.set("db", exp.to_identifier(self.dataset))
            table.set("catalog", exp.to_identifier(self.client.project))
        return tree.sql("bigquery", identify=True)

    def create(self, table, columns, rows=(), options=""):
        natives = [TYPES.get(kind, kind.upper().replace("DECIMAL", "NUMERIC")) for kind in columns.values()]
        definitions = ", ".join(f"`{name}` {native}" for name, native in zip(columns, natives, strict=True))
        self.sql(f"CREATE TABLE {self.path(table)} ({definitions}) {options}")
        cells = [map(_literal, map(row.get, columns) if isinstance(row, dict) else row, natives) for row in rows]
        if cells:
            names, values = "`, `".join(columns), "), (".join(map(", ".join, cells))
            self.sql(f"INSERT INTO {self.path(table)} (`{names}`) VALUES ({values})")
        return self.at(quoted(table))

    def rows(self, table):
        return [dict(row) for row in self.client.query(f"SELECT * FROM {self.path(table)}").result()]

    def tables(self):
        return sorted(table.table_id for table in self.client.list_tables(self.dataset))

    def metadata(self, table):
        return self.client.get_table(f"{self.dataset}.{table}")


def _literal(value, native):
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"FROM_HEX('{value.hex()}')"
    if isinstance(value, list):
        return f"{native}[{', '.join(_literal(item, native[len('ARRAY<') : -1]) for item in value)}]"
    if native.startswith(("ARRAY", "STRUCT")):
        return str(value)
    text = json.dumps(str(value), ensure_ascii=False)
    return f"PARSE_JSON({text})" if native == "JSON" else f"CAST({text} AS {native.split()[0].partition('(')[0]})"


def pytest_collection_modifyitems(config, items):
    if config.getoption("smoke") and not REAL:
        items[:] = [item for item in items if item.path.stem not in NOT_IN_SMOKE]


@pytest.fixture(scope="session")
def stand_in():
    with server.running() as found:
        yield found


@pytest.fixture
def db(request):
    if REAL:
        database = BigQuery(REAL, bigquery.Client(urlsplit(REAL).netloc))
        yield database
        database.client.delete_dataset(database.dataset, delete_contents=True)
        return
    url, warehouse = request.getfixturevalue("stand_in")
    client = bigquery.Client("my-project", AnonymousCredentials(), client_options={"api_endpoint": url})
    yield BigQuery(f"bigquery://my-project?endpoint={url}", client)
    left, warehouse.sessions = warehouse.sessions, {}
    assert not left or "_kill_" in request.node.name, "a session, with its staged tables, was left open"


@pytest.fixture
def warehouse(db, request):
    """The stand-in's insides, for what a real account cannot be made to do."""
    if REAL:
        pytest.skip("needs the stand-in")
    found = request.getfixturevalue("stand_in")[1]
    usual = found.before
    found.log.clear()
    yield found
    found.before = usual
