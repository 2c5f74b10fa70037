"""Fixtures for every test. --engine, --all, --smoke and the `db` fixture are in support/selection.py."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from onerow.cli.main import main
from tests.support import databases, postgres_server
from tests.support.selection import unavailable

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("ONEROW_TEST_EXAMPLES", 25)),
    # Shrinking a failure against a real engine takes minutes; `--hypothesis-profile=default` turns it on.
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres_url():
    if postgres_server.programs() is None:
        unavailable("PostgreSQL's programs are not installed")
    with postgres_server.running("fsync = off", "wal_level = logical", "password_encryption = md5") as url:
        yield url


@pytest.fixture
def postgres(postgres_url):
    return databases.Postgres(postgres_url)


@pytest.fixture
def duck(tmp_path):
    return databases.DuckDB(tmp_path)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return Ran(code, *capsys.readouterr())

    return run
