"""`dedupe` of a Spark frame, which is ranked as it is copied. test_connect.py runs these through Spark Connect too."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings

import onerow
from onerow.backends.spark.client import SparkEngine
from tests.engines.spark.support import spark_case
from tests.model import dedupe as model
from tests.support.compare import bag, listed
from tests.support.dedupe_cases import counts, expected_counts

NAMES = ("id", "at", "day", "tag", "quantity")
ROWS = [(1, 1, "9", "a", 1), (1, 2, "10", "b", None), (1, 2, "10", "c", None), (None, 1, "1", "d", 1)]
ROWS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
ORDER = {"key": ["id"], "order_by": ["at"]}


@pytest.fixture
def once(spark, tmp_path, monkeypatch):
    """A frame that cannot be computed a second time."""
    path, checkpoint = tmp_path / "in.parquet", SparkEngine.checkpoint
    pq.write_table(pa.Table.from_pylist(ROWS), path)

    def then_gone(engine, frame):
        copy = checkpoint(engine, frame)
        path.unlink(missing_ok=True)
        return copy

    monkeypatch.setattr(SparkEngine, "checkpoint", then_gone)
    return spark.read.parquet(str(path))


def test_a_frame_agrees_with_the_model(spark, tmp_path):
    for seed in range(settings().max_examples):
        table, options = spark_case(seed)
        pq.write_table(table, path := tmp_path / f"{seed}.parquet")
        frame = spark.read.option("datetimeRebaseMode", "CORRECTED").parquet(str(path))
        expected = model.dedupe(table.to_pylist(), ordered=False, **options)
        if expected.ties and "order_by" not in options:
            with pytest.raises(onerow.InputError, match=f"{expected.ties} keys? ha.* nothing says which to keep"):
                onerow.dedupe(frame, **options)
            continue
        places = {name: tmp_path / f"{seed}.{name}.parquet" for name in ("output", "removed")}
        assert counts(onerow.dedupe(frame, **places, **options)) == expected_counts(expected), (seed, options)
        for place, rows in zip(places.values(), (expected.kept, expected.removed), strict=True):
            found = pq.read_table(place, schema=table.schema).to_pylist()
            assert listed(bag(found)) == listed(bag(rows)), (seed, options)


@pytest.mark.parametrize(
    ("more", "best"),
    [
        ({}, [ROWS[2]]),
        ({"order_by": ["day"]}, [ROWS[2]]),
        ({"where": "tag <> 'c'"}, [ROWS[1]]),
        ({"batch_col": "day"}, ROWS[1:3]),
        ({"fill": "quantity"}, [ROWS[2] | {"quantity": 1}]),
    ],
)
def test_a_frame_is_computed_once(once, more, best):
    kept = onerow.dedupe(once, **ORDER | more).data.collect()
    assert bag(row.asDict() for row in kept) == bag([*best, ROWS[3]])


@pytest.mark.parametrize(
    ("more", "cause"), [({"on_tie": "error"}, r"the same at \(id 1\)"), ({"blank_keys": "error"}, "as in 1 row")]
)
def test_a_refusal_quotes_the_rows_that_were_ranked(once, more, cause):
    with pytest.raises(onerow.InputError, match=cause):
        onerow.dedupe(once, **ORDER, **more)


def test_check_computes_a_frame_once(once):
    assert onerow.check(once, key="id").duplicates == 2


def test_a_cached_frame_stays_cached(spark):
    frame = spark.sql("SELECT * FROM VALUES (1, 'cached'), (1, 'cached') t(id, v)").cache()
    assert onerow.dedupe(frame).removed == 1
    assert frame.storageLevel.useMemory
    frame.unpersist()


def test_double_submissions_in_files(plain, tmp_path):
    rows = [{"who": "ann", "at": f"2026-01-05 09:00:{second:02}"} for second in (0, 5, 11)]
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "in.parquet")
    onerow.dedupe(path, engine=plain.address, output=f"{tmp_path}/out/", key="who", order_by="at", within="5s")
    assert bag(pq.read_table(tmp_path / "out").to_pylist()) == bag(rows[1:])


def test_files_agree_with_the_model(plain, tmp_path):
    for seed in range(settings().max_examples):
        table, options = spark_case(seed)
        options = {"key": ["k2"], "order_by": ["o2"], **options}
        options = {name: value for name, value in options.items() if name not in ("batch_col", "window")}
        pq.write_table(table, path := tmp_path / f"{seed}.parquet")
        expected = model.dedupe(table.to_pylist(), ordered=False, **options)
        result = onerow.dedupe(path, engine=plain.address, output=f"{tmp_path}/{seed}/", **options)
        kept = pq.read_table(tmp_path / str(seed), schema=table.schema).to_pylist()
        assert (listed(bag(kept)), counts(result)) == (listed(bag(expected.kept)), expected_counts(expected)), options
