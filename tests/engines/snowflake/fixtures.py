import os
import sys
from pathlib import Path
from uuid import uuid4

import pytest
import snowflake.connector

from tests.support.postgres_server import PASSWORD
from tests.support.selection import unavailable
from tests.support.servers import serving
from tests.support.warehouses import Warehouse

REAL = os.environ.get("ONEROW_TEST_SNOWFLAKE")  # snowflake://user:password@account/DATABASE?warehouse=...
STAND_IN = None if REAL else "fakesnow"


class Snowflake(Warehouse):
    name, from_hex = "snowflake", "HEX_DECODE_BINARY"
    types = (("BLOB", "BINARY"), ("VARBINARY", "BINARY"), ("JSON", "VARIANT"), ("UUID", "VARCHAR"))

    def driver(self):
        settings = {name: value for name, value in self.url.settings.items() if name != "keep_case"}
        return snowflake.connector.connect(
            account=self.url.host,
            database=self.url.path[0],
            session_parameters={"TIMEZONE": "UTC", "CLIENT_TELEMETRY_ENABLED": False},
            platform_detection_timeout_seconds=0.0,
            enable_server_session_keep_alive_auto_detection=False,
            arrow_number_to_decimal=True,
            **settings,
        )

    def end_lost_sessions(self):
        if REAL:
            pytest.skip("Snowflake rolls back a killed run only after minutes")
        with self.driver() as connection:
            connection.cursor().execute("SELECT 'minutes pass'")

    def tables(self):
        with self.driver() as connection:
            place = f"{self.url.path[0]}.{self.url.settings['schema']}"
            return sorted(row[1] for row in connection.cursor().execute(f"SHOW TERSE OBJECTS IN SCHEMA {place}"))


@pytest.fixture(scope="session")
def account():
    if REAL:
        yield REAL
        return
    if not (folder := Path(sys.prefix, "fakesnow")).is_dir():
        unavailable("fakesnow is not installed; run python3 tasks.py test --engine snowflake")
    script = Path(__file__).with_name("stand_in.py")
    with serving(sys.executable, script, env=os.environ | {"PYTHONPATH": str(folder)}) as port:
        yield f"snowflake://tester:{PASSWORD}@stand-in:{port}/DB?host=127.0.0.1&protocol=http"


@pytest.fixture
def folding(account):
    """An empty schema, in which new names fold to upper case."""
    schema = f"ONEROW_{uuid4().hex[:8].upper()}"
    found = Snowflake(Snowflake(account).with_settings(f"schema={schema}"))
    found.sql(f"CREATE SCHEMA IF NOT EXISTS {schema}")
    yield found
    found.sql(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def db(folding):
    return Snowflake(folding.with_settings("keep_case=true"))


def pytest_collection_modifyitems(items):
    """Some other tests name tables outside the scratch schema."""
    if REAL:
        items[:] = [item for item in items if item.path.parent.name == "warehouse"]
