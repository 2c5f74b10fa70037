"""Small Parquet files taking the ways of large ones, which decide from the key and order columns."""

import os

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings

import onerow
from onerow.backends.spark.dialect import Spark
from onerow.io.cluster import listing
from onerow.io.cluster.files import ClusterFolder
from onerow.ranking.cluster import survey as spark_survey
from onerow.sqlgen.trees import call, sql
from tests.engines.spark.support import spark_case, take_way
from tests.model import dedupe as model
from tests.support.compare import bag, listed
from tests.support.dedupe_cases import counts, expected_counts

ORDER = {"key": "id", "order_by": "at"}
# Ties for best and below it, copies, NULL order values, and blank keys.
ROWS = [(1, 1, "old"), (1, 2, "a"), (1, 2, "b"), (1, 2, "b"), (None, 1, "x"), (None, 1, "x"), (None, 2, "y")]
ROWS += [(2, 1, "a"), (2, 1, "b"), (2, 2, "c"), (3, None, None), (3, None, "a"), (4, None, "a"), (5, None, "z")]
ROWS += [(5, 0, "a"), *((key, at, "many") for at in (1, 3, 2) for key in range(6, 400))]
ROWS = [dict(zip(("id", "at", "v"), row, strict=True)) for row in ROWS]


def written(table, folder):
    """As two files of several row groups."""
    folder.mkdir()
    for name, part in (("a", table.slice(0, len(table) // 2)), ("b", table.slice(len(table) // 2))):
        pq.write_table(part, folder / f"{name}.parquet", row_group_size=1 + len(table) // 7)
    return folder


def assert_as_the_model(plain, table, folder, options, *, losers=True):
    expected = model.dedupe(table.to_pylist(), ordered=False, **options)
    places = {"output": f"{folder}.kept/"} | ({"removed": f"{folder}.lost/"} if losers else {})
    result = onerow.dedupe(written(table, folder), engine=plain.address, **places, **options)
    for place, rows in zip(places.values(), (expected.kept, expected.removed), strict=False):
        assert listed(bag(pq.read_table(place, schema=table.schema).to_pylist())) == listed(bag(rows)), options
    assert counts(result) == expected_counts(expected), options


@pytest.mark.parametrize("way", ["one pass", "rivals", "mask"])
def test_agrees_with_the_model(plain, tmp_path, monkeypatch, way):
    take_way(way, monkeypatch)
    for seed in range(settings().max_examples):
        table, options = spark_case(seed)
        options = {"key": ["k2"], "order_by": ["o2"], **options}
        options = {name: value for name, value in options.items() if name not in ("batch_col", "window")}
        assert_as_the_model(plain, table, tmp_path / str(seed), options, losers=way != "one pass")


@pytest.mark.parametrize("keep", ["first", "last"])
def test_keys_that_share_a_hash_stay_apart(plain, tmp_path, monkeypatch, keep):
    take_way("mask", monkeypatch)
    monkeypatch.setattr(Spark, "hashed", lambda _, values: sql("$hash % 100", hash=call("xxhash64", *values)))
    assert_as_the_model(
        plain, pa.Table.from_pylist(ROWS), tmp_path / "in", {"key": ["id"], "order_by": ["at"], "keep": keep}
    )


@pytest.mark.parametrize("way", ["rivals", "mask"])
def test_a_file_replaced_during_the_run_stops_the_write(plain, tmp_path, monkeypatch, way):
    take_way(way, monkeypatch)
    path, publish = tmp_path / "in.parquet", ClusterFolder.publish
    pq.write_table(pa.table({"id": [1, 1, 2], "at": [1, 2, 1]}), path, compression="none", use_dictionary=False)

    def replaced_first(folder):
        before = path.stat()
        pq.write_table(pa.table({"id": [2, 1, 1], "at": [1, 2, 1]}), path, compression="none", use_dictionary=False)
        os.utime(path, (before.st_atime, before.st_mtime + 1))
        assert path.stat().st_size == before.st_size
        publish(folder)

    monkeypatch.setattr(ClusterFolder, "publish", replaced_first)
    with pytest.raises(onerow.InputError, match=r"in\.parquet changed while it was read"):
        onerow.dedupe(path, engine=plain.address, output=f"{tmp_path}/out/", **ORDER)
    assert not (tmp_path / "out/_SUCCESS").exists()


def test_files_whose_rows_could_share_a_position_get_no_mask(plain, tmp_path, monkeypatch):
    take_way("mask", monkeypatch)
    monkeypatch.setattr(listing, "_FILE_START", "0L")
    monkeypatch.setattr(spark_survey, "by_mask", None)
    assert_as_the_model(plain, pa.Table.from_pylist(ROWS), tmp_path / "in", {"key": ["id"], "order_by": ["at"]})


@pytest.mark.parametrize(
    ("key", "at", "expected"),
    [
        ("i % 39600", "i", (True, True)),
        ("i % 20000", "i", (False, True)),
        ("i % 20000", "0", (False, False)),
        ("CASE WHEN i % 2 = 0 THEN -1 ELSE i END", "i", (False, True)),
        ("CASE WHEN i % 2 = 0 THEN i END", "i", (False, False)),
    ],
    ids=["few rivals", "many versions", "many ties", "one hot key", "many blanks"],
)
def test_the_survey_tells_the_shapes_apart(plain, tmp_path, monkeypatch, key, at, expected):
    duckdb.execute(f"COPY (SELECT {key} AS id, {at} AS at FROM range(40000) t(i)) TO '{tmp_path}/in.parquet'")
    survey, found = spark_survey._survey, []

    def noted(source, rule):
        found.append(survey(source, rule))
        raise KeyboardInterrupt

    monkeypatch.setattr(spark_survey, "FEWEST_BYTES", 0)
    monkeypatch.setattr(spark_survey, "SAMPLED", 16)
    monkeypatch.setattr(spark_survey, "_survey", noted)
    with pytest.raises(KeyboardInterrupt):
        onerow.dedupe(tmp_path / "in.parquet", engine=plain.address, **ORDER)
    assert (found[0].rows, found[0].has_few_rivals, found[0].has_few_ties) == (40000, *expected)
