import os
from urllib.parse import urlsplit
from uuid import uuid4

import psycopg
import pytest
import redshift_connector

from tests.engines.redshift import stand_in
from tests.support import postgres_server
from tests.support.selection import unavailable
from tests.support.warehouses import Warehouse

REAL = os.environ.get("ONEROW_TEST_REDSHIFT")  # redshift://user:password@host:5439/dev
STAND_IN = None if REAL else "redshift on postgres"


class Redshift(Warehouse):
    name, from_hex = "redshift", "FROM_HEX"
    types = (
        *((text, "VARCHAR(65535)") for text in ("TEXT", "UUID")),
        ("BLOB", "VARBYTE(1024000)"),
        ("VARBINARY", "VARBYTE(1024000)"),
        ("JSON", "SUPER"),
    )

    def __init__(self, address, schema=None):
        super().__init__(address)
        self.schema = schema

    def at(self, table):
        return super().at(f"{self.schema}.{table}" if self.schema else table)

    def driver(self):
        ours = ("keep_case", "staging", "iam_role")
        settings = {name: value for name, value in self.url.settings.items() if name not in ours}
        connection = redshift_connector.connect(host=self.url.host, database=self.url.path[0], **settings)
        connection.autocommit = True
        connection.cursor().execute("SET enable_case_sensitive_identifier TO true")
        if self.schema:
            connection.cursor().execute(f"SET search_path TO {self.schema}, shims")
        return connection

    def rows(self, table):
        def read(value):  # the driver leaves PostgreSQL's bytea as text
            return bytes.fromhex(value[2:]) if isinstance(value, str) and value.startswith("\\x") else value

        return [{name: read(value) for name, value in row.items()} for row in super().rows(table)]

    def run(self, statement):
        """As it is written."""
        with self.driver() as connection:
            connection.cursor().execute(statement)


@pytest.fixture(scope="session")
def cluster():
    if REAL:
        yield Redshift(REAL)
        return
    if postgres_server.programs() is None:
        unavailable("PostgreSQL's programs are not installed")
    with postgres_server.running(*stand_in.SETTINGS) as url, stand_in.relay(urlsplit(url).port) as port:
        with psycopg.connect(f"{url}/postgres", autocommit=True) as connection:
            connection.execute("CREATE DATABASE shimmed TEMPLATE template0 LOCALE_PROVIDER libc LOCALE 'C.UTF-8'")
        with psycopg.connect(f"{url}/shimmed", autocommit=True) as connection:
            connection.execute(stand_in.SHIMS)
        yield Redshift(f"redshift://postgres:{postgres_server.PASSWORD}@127.0.0.1:{port}/postgres?ssl=false")


@pytest.fixture
def folding(cluster):
    """An empty database, or on a real cluster an empty schema, in which new names fold to lower case."""
    name = f"onerow_{uuid4().hex[:8]}"
    if REAL:
        cluster.run(f"CREATE SCHEMA {name}")
        yield Redshift(REAL, name)
        cluster.run(f"DROP SCHEMA {name} CASCADE")
        return
    cluster.run(f"CREATE DATABASE {name} TEMPLATE shimmed")
    yield Redshift(urlsplit(cluster.address)._replace(path=f"/{name}").geturl())
    cluster.run(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def db(folding):
    return Redshift(folding.with_settings("keep_case=true"), folding.schema)


def pytest_collection_modifyitems(items):
    """The other tests make users and grants, or name tables outside the scratch schema."""
    if REAL:
        items[:] = [item for item in items if item.path.parent.name == "warehouse"]
