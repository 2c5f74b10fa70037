"""The files of `sql --dbt`, built and tested by dbt itself."""

import shutil
import subprocess

import duckdb
import pytest

import onerow
from tests.conftest import unavailable

HOSTILE = "{{ 1 / 0 }}{% x"
ROWS = [(1, "9", "old"), (1, "10", "new"), (None, "1", "a"), (None, "1", "b"), (None, "1", "b"), (2, None, "only")]


@pytest.fixture
def database(tmp_path):
    if shutil.which("dbt") is None:
        unavailable("dbt is not installed")
    (tmp_path / "dbt_project.yml").write_text("name: shop\nprofile: shop\nconfig-version: 2\n")
    (tmp_path / "profiles.yml").write_text("shop: {target: dev, outputs: {dev: {type: duckdb, path: wh.duckdb}}}")
    return tmp_path / "wh.duckdb"


def build(project):
    return subprocess.run(["dbt", "build", "--no-use-colors"], cwd=project, capture_output=True, text=True).stdout


def test_the_plain_model_builds_unless_its_source_breaks_an_assumption(tmp_path, database):
    with duckdb.connect(database) as connection:
        connection.execute(
            "CREATE SCHEMA raw; CREATE TABLE raw.good AS FROM (VALUES ('a', 1, 'x'), ('a', 2, 'y')) t(id, n, v)"
        )
        connection.execute("CREATE TABLE raw.bad AS FROM raw.good UNION ALL VALUES ('a', 2, 'z'), (chr(160), 1, 'x')")
    for name in ("good", "bad"):
        rule = {"dialect": "duckdb", "table": f"raw.{name}", "key": "id", "order_by": "n"}
        onerow.sql(f"{database}::raw.good", dbt=True, output=tmp_path, **rule)
    said = build(tmp_path)
    assert "FAIL 1 bad_latest_no_ties" in said and "FAIL 1 bad_latest_no_blank_keys" in said, said
    assert "PASS=4 WARN=0 ERROR=2 SKIP=2" in said
    with duckdb.connect(database) as connection:
        assert connection.sql("FROM good_latest").fetchall() == [("a", 2, "y")]


def test_the_full_model_builds_and_its_test_passes_only_on_unique_rows(tmp_path, database):
    with duckdb.connect(database) as connection:
        connection.execute(f'CREATE SCHEMA raw; CREATE TABLE raw.orders (id BIGINT, version TEXT, "{HOSTILE}" TEXT)')
        connection.executemany("INSERT INTO raw.orders VALUES (?, ?, ?)", ROWS)
    rule = {"dialect": "duckdb", "table": "raw.orders", "key": "id", "order_by": "version", "blank_values": "{# x\r"}
    for view in ("orders_latest", "spoilt"):
        onerow.sql(f"{database}::raw.orders", view=view, dbt=True, output=tmp_path, **rule)
    (tmp_path / "models" / "spoilt.sql").write_text("SELECT * FROM raw.orders")

    said = build(tmp_path)
    assert "PASS orders_latest_is_unique" in said, said
    assert "FAIL 2 spoilt_is_unique" in said
    with duckdb.connect(database) as connection:
        kept = connection.sql("FROM orders_latest ORDER BY ALL")
        assert (kept.columns[-1], kept.fetchall()) == (HOSTILE, [ROWS[1], ROWS[5], ROWS[2], ROWS[3]])
