"""A source that gives other rows each time it is read is read once, so that counts and outputs agree."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow

pytestmark = pytest.mark.only_on("duckdb", "postgres", reason="the view is written in their SQL")


@pytest.fixture(params=["view", "where"])
def sample(request, db):
    """About half of 400 rows, drawn again by each query."""
    db.sql("CREATE TABLE t AS SELECT n % 200 AS id, n FROM generate_series(0, 399) AS g(n)")
    db.sql("CREATE VIEW v AS SELECT * FROM t WHERE random() < 0.5")
    return (db.at("v"), {}) if request.param == "view" else (db.at("t"), {"where": "random() < 0.5"})


def assert_balanced(source, options, folder):
    paths = {name: folder / f"{name}.parquet" for name in ("output", "removed", "map")}
    result = onerow.dedupe(source, key="id", order_by="n", id="n", **paths, **options)
    kept, removed, pairs = (pq.read_table(path).to_pydict() for path in paths.values())
    assert (len(kept["n"]), len(set(kept["id"])), len(removed["n"])) == (result.rows_out,) * 2 + (result.removed,)
    assert sorted(pairs["loser_id"]) == sorted(removed["n"])
    assert set(pairs["survivor_id"]) <= set(kept["n"])


def test_the_outputs_of_dedupe_agree(sample, tmp_path):
    assert_balanced(*sample, tmp_path)


def test_a_condition_on_a_file_is_evaluated_once(db, tmp_path):
    pq.write_table(pa.table({"id": [*range(200)] * 2, "n": range(400)}), tmp_path / "in.parquet")
    assert_balanced(tmp_path / "in.parquet", {"where": "random() < 0.5"}, tmp_path)


@pytest.mark.parametrize("command", [onerow.read, onerow.fingerprint])
def test_the_reported_count_is_that_of_the_rows(sample, command):
    result = command(sample[0], **sample[1])
    assert result.rows == len(result.data)


def test_the_counts_of_diff_balance(sample, db):
    result = onerow.diff(sample[0], db.at("t"), key="n", **sample[1])
    assert (result.rows_old, result.changed) == (result.removed + result.unchanged, 0)


def test_the_counts_of_check_agree(sample):
    result = onerow.check(sample[0], key="id", **sample[1])
    assert result.duplicates == result.repeated_keys <= result.rows // 2
