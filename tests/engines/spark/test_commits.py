"""All or nothing on Iceberg, where the target, its tombstones and its state are committed one by one."""

import re
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow.backends.spark.client import SparkEngine
from tests.engines.spark.support import Spark

UPSERT = {"mode": "upsert", "key": "id", "order_by": "at", "delete_when": "v = 'gone'"}
COLUMNS = {"id": "bigint", "at": "bigint", "v": "text"}
BEFORE, AFTER = [(1, 1, "a"), (2, 1, "b")], [(2, 5, "c")]
WRITES, PUBLISH, MERGE = "CREATE|MERGE|DROP", "CREATE.*onerow.journal", "MERGE"


def test_csv_read_by_the_cluster_loads_into_the_types_first_inferred(db, tmp_path):
    for day, price in ((1, "1.10"), (2, "2.25")):
        (tmp_path / "in.csv").write_text(f"id,at,price\n1,2026-01-0{day}T01:00:00+02:00,{price}\n")
        onerow.load(tmp_path / "in.csv", db.at("t"), engine=db.address, mode="upsert", key="id", order_by="at")
    expected = {"id": 1, "at": datetime(2026, 1, 1, 23, tzinfo=UTC), "price": Decimal("2.25")}
    onerow.read(db.at("t"), output=tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == [expected]


class Killed(BaseException):
    pass


def batch(*rows):
    return pa.Table.from_pylist([dict(zip(COLUMNS, row, strict=True)) for row in rows])


def stored(db):
    return sorted(db.sql("SELECT * FROM t"))


@contextmanager
def before(pattern, nth, action=None):
    """Just before a statement, run another writer; or stop as a killed process does, with no write after."""
    seen, originals = [], {"execute": SparkEngine.execute, "run": SparkEngine.run}

    def watched(original):
        def method(engine, statement, *names):
            text = statement if isinstance(statement, str) else engine.dialect.render(statement)
            if len(seen) < nth and re.match(pattern, text):
                seen.append(text)
                if len(seen) == nth and action:
                    action()
            if len(seen) == nth and not action:
                raise Killed
            return original(engine, statement, *names)

        return method

    with pytest.MonkeyPatch.context() as patch:
        for name, original in originals.items():
            patch.setattr(SparkEngine, name, watched(original))
        yield


def survives_a_kill(db, pattern, nth):
    """False if the load ended before that statement."""
    target, changes = db.create("t", COLUMNS, BEFORE), batch((1, 5, "gone"), (2, 5, "c"))
    try:
        with before(pattern, nth):
            onerow.load(changes, target, **UPSERT)
        return False
    except Killed:
        pass
    assert stored(db) in (BEFORE, AFTER)
    is_late_stale = onerow.load(pa.concat_tables([changes, batch((1, 3, "late"))]), target, **UPSERT).inserted == 0
    assert (stored(db), is_late_stale) == (AFTER, True)
    assert db.sql("SELECT id, at FROM _onerow_t__tombstones") == [(1, 5)]
    return True


def test_a_load_killed_after_its_rows_but_before_its_tombstones_is_finished_by_the_next(db):
    target = db.create("t", COLUMNS, BEFORE)
    with pytest.raises(Killed), before("DROP", 1):
        onerow.load(batch((1, 5, "gone"), (2, 5, "c")), target, **UPSERT)
    assert (stored(db), "_onerow_t__tombstones" in db.tables()) == (AFTER, False)
    assert (onerow.load(batch((1, 3, "late")), target, **UPSERT).stale, stored(db)) == (1, AFTER)
    assert db.tables() == ["_onerow_t__state", "_onerow_t__tombstones", "_onerow_t__undo_1_2", "t"]


@pytest.mark.slow
def test_a_load_killed_at_any_statement(db):
    steps = next(nth for nth in count(1) if not survives_a_kill(Spark(db.spark, db.address), WRITES, nth))
    assert steps > 10


@pytest.mark.parametrize(
    ("statements", "is_refused"),
    [
        (["INSERT INTO t VALUES (9, 1, 'theirs')", "DELETE FROM t WHERE id = 9"], False),
        (["CALL lake.system.rollback_to_snapshot('{table}', {first})"], True),
        (["TRUNCATE TABLE t", "INSERT INTO t VALUES (9, 1, 'theirs')"], True),
        (["DROP TABLE t", "CREATE TABLE t USING iceberg AS SELECT 9L AS id, 1L AS at, 'theirs' AS v"], True),
    ],
    ids=["edited", "rolled back", "truncated", "recreated"],
)
def test_loaded_files_are_skipped_only_while_the_table_keeps_their_rows(db, tmp_path, statements, is_refused):
    target, landing = db.create("t", COLUMNS, BEFORE[:1]), tmp_path / "in"
    ((first,),) = db.spark.sql(f"SELECT snapshot_id FROM {db.schema}.t.history").collect()
    landing.mkdir()
    pq.write_table(batch(BEFORE[1]), landing / "1.parquet")
    onerow.load(landing, target, mode="append")
    for statement in statements:
        db.spark.sql(statement.format(table=f"{db.schema}.t", first=first)).collect()
    if is_refused:
        with pytest.raises(onerow.InputError, match="restored"):
            onerow.load(landing, target)
    else:
        assert (onerow.load(landing, target).files_skipped, stored(db)) == (1, BEFORE)


def test_a_killed_append_is_not_doubled_by_its_rerun(db):
    target = db.create("t", COLUMNS, BEFORE[:1])
    with pytest.raises(Killed), before(MERGE, 1):
        onerow.load(batch(*BEFORE), target, mode="append")
    assert stored(db) == BEFORE[:1]
    with pytest.raises(onerow.InputError, match="has now been finished"):
        onerow.load(batch(*BEFORE), target, mode="append")
    assert stored(db) == [BEFORE[0], *BEFORE]


def test_of_two_writers_the_one_that_is_overtaken_writes_nothing(db):
    target = db.create("t", COLUMNS)
    with (
        before(PUBLISH, 1, lambda: onerow.load(batch((1, 1, "first")), target, **UPSERT)),
        pytest.raises(onerow.EngineError, match="Nothing was written"),
    ):
        onerow.load(batch((1, 2, "second")), target, **UPSERT)
    assert (stored(db), db.tables()) == ([(1, 1, "first")], ["_onerow_t__state", "_onerow_t__undo_1_1", "t"])


@pytest.mark.slow
def test_a_slow_writer_is_finished_by_the_next_and_then_undoes_nothing(db):
    target = db.create("t", COLUMNS)
    with before(MERGE, 1, lambda: onerow.load(batch((1, 2, "second")), target, **UPSERT)):
        onerow.load(batch((1, 1, "first"), (2, 1, "b")), target, **UPSERT)
    assert (stored(db), len(onerow.runs(target).runs)) == ([(1, 2, "second"), (2, 1, "b")], 2)


@pytest.mark.slow
def test_another_programs_write_is_noticed(db):
    target = db.create("t", COLUMNS, [(1, 1, "old"), (1, 2, "new")])
    with (
        before(WRITES, 1, lambda: db.sql("DELETE FROM t WHERE v = 'new'")),
        pytest.raises(onerow.EngineError, match="Nothing was written"),
    ):
        onerow.dedupe(target, key="id", order_by="at", in_place=True)
    assert (stored(db), db.tables()) == ([(1, 1, "old")], ["t"])


@pytest.mark.slow
@pytest.mark.parametrize("intrudes", [True, False])
def test_another_programs_write_during_the_commit_is_reported(db, intrudes):
    target = db.create("t", COLUMNS, [(0, 1, "only"), (1, 1, "old"), (1, 2, "new")])
    with before(MERGE, 1, lambda: intrudes and db.sql("INSERT INTO t VALUES (2, 1, 'theirs')")):
        result = onerow.dedupe(target, key="id", order_by="at", in_place=True)
    assert stored(db) == [(0, 1, "only"), (1, 2, "new"), *[(2, 1, "theirs")] * intrudes]
    assert any("another writer" in warning for warning in result.warnings) == intrudes


@pytest.mark.slow
def test_rows_that_the_table_refuses_leave_nothing_behind(db):
    db.spark.sql("CREATE TABLE t (id bigint, at bigint, v string NOT NULL) USING iceberg")
    with pytest.raises(onerow.InputError, match=r"(?i)null"):
        onerow.load(batch((1, 1, "a"), (2, 1, None)), db.at("t"), mode="append")
    assert (stored(db), db.tables()) == ([], ["t"])


@pytest.mark.slow
def test_columns_widen_as_far_as_iceberg_lets_them(db):
    target = db.create("t", {"id": "integer"}, [(1,)])
    onerow.load(pa.table({"id": [2**40], "new": ["x"]}), target, mode="append")
    with pytest.raises(onerow.InputError, match="id would have to become"):
        onerow.load(pa.table({"id": [0.5]}), target, mode="append")
    assert stored(db) == [(1, None), (2**40, "x")]


@pytest.mark.slow
def test_filling_overwriting_and_views(spark, db):
    db = Spark(spark, db.address, "memory")
    rows = [(1, 1, "a"), (1, 2, None), (1, 2, None)]
    target, options = db.create("t", COLUMNS, rows), {"key": "id", "order_by": "at"}
    spark.sql("USE spark_catalog.default")
    onerow.dedupe(target, view="latest", **options)
    spark.sql(f"USE {db.schema}")
    assert db.sql("SELECT * FROM latest") == rows[2:]
    onerow.dedupe(target, in_place=True, fill="v", **options)
    assert stored(db) == [(1, 2, "a")]
    for more in ({}, {"where": "FALSE"}, {"drop": "at"}):
        onerow.dedupe(target, output=db.at("copy"), overwrite=True, **more)
    assert db.rows("copy") == [{"id": 1, "v": "a"}]
    onerow.undo(target)
    assert stored(db) == rows
