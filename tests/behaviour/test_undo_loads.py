"""Undoing loads, snapshots and change logs."""

import json
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import onerow
from onerow import InputError
from tests.support.compare import bag
from tests.support.floats import NAN

OWN_SQL = pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="its own SQL edits the table")
UPSERT = {"mode": "upsert", "key": "id", "order_by": "at", "delete_when": "v = 'gone'"}


def batch(*rows, names=("id", "at", "v")):
    return pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows])


def stored(db, table="t"):
    return sorted(tuple(row.values()) for row in db.rows(table))


@pytest.mark.smoke
def test_an_upsert_is_undone_with_its_tombstones(db):
    target = db.at("t")
    onerow.load(batch((1, 1, "a"), (2, 1, "b"), (3, 1, "c"), (4, 5, "gone")), target, **UPSERT)
    onerow.load(batch((1, 2, "x"), (2, 9, "gone"), (4, 6, "back"), (5, 1, "new")), target)
    assert onerow.undo(target, dry_run=True).removed == 2
    undone = onerow.undo(target)
    assert (undone.run, undone.restored, undone.reverted, undone.removed) == (2, 1, 1, 2)
    assert stored(db) == [(1, 1, "a"), (2, 1, "b"), (3, 1, "c")]
    assert onerow.undo(target).already_undone
    later = onerow.load(batch((2, 2, "y"), (4, 4, "late")), target)
    assert (later.updated, later.stale) == (1, 1)
    assert [(run.run, run.command, run.status) for run in onerow.runs(target).runs] == [
        (1, "load", "undoable"),
        (2, "load", "undone"),
        (3, "undo", None),
        (4, "load", "undoable"),
    ]


@pytest.mark.smoke
def test_a_first_load_copies_nothing_and_leaves_nothing(db):
    target = db.at("t")
    onerow.load(batch((1, 1, "a"), (2, 1, "gone")), target, **UPSERT)
    assert onerow.runs(target).runs[0].set_aside == []
    assert onerow.undo(target).removed == 1
    assert onerow.undo(target).already_undone
    with pytest.raises(InputError, match="no such table"):
        onerow.read(target)
    with pytest.raises(InputError, match="needs --mode"):
        onerow.load(batch((1, 1, "a")), target)
    result = onerow.snapshot(pa.table({"name": ["x"]}), target, key="name", as_of="2026-01-01")
    assert (result.created, result.new) == (True, 1)
    assert onerow.undo(target).removed == 1


@pytest.mark.smoke
def test_appended_copies_go_and_earlier_ones_stay(db):
    target = db.at("t")
    onerow.load(batch((1, 1, "a"), (1, 1, "a"), (2, 1, None)), target, mode="append")
    onerow.load(batch((1, 1, "a"), (2, 1, None), (2, 1, None), (3, 1, "c")), target)
    assert onerow.undo(target).removed == 4
    assert stored(db) == [(1, 1, "a"), (1, 1, "a"), (2, 1, None)]


@pytest.mark.fails_on(
    "snowflake", "bigquery", raises=onerow.InputError, reason="a stored column cannot change its type"
)
def test_columns_and_loaded_files_are_as_before(db, tmp_path):
    folder, target = tmp_path / "in", db.at("t")
    folder.mkdir()
    (folder / "1.csv").write_text("id,price\n1,10\n2,20\n")
    onerow.load(folder, target, mode="upsert", key="id")
    before = db.rows("t")
    (folder / "2.csv").write_text("id,price,note\n2,2.5,hi\nx3,1,\n")
    assert onerow.load(folder, target).widened_columns.keys() == {"id", "price"}
    assert onerow.runs(target).runs[-1].files == [str(folder / "2.csv")]
    onerow.undo(target)
    assert repr(bag(db.rows("t"))) == repr(bag(before))
    again = onerow.load(folder, target)
    assert (again.files_skipped, again.added_columns, again.updated) == (1, ["note"], 1)


@pytest.mark.smoke
def test_a_history_loses_a_snapshot_and_its_new_column(db):
    target = db.at("t")
    onerow.snapshot(batch((1, "a"), (2, "b"), names=("id", "v")), target, key="id", as_of="2026-01-01")
    before = bag(db.rows("t"))
    onerow.snapshot(batch((1, 5, "x"), (3, 5, "c")), target, as_of="2026-01-02")
    onerow.undo(target)
    assert bag(db.rows("t")) == before
    result = onerow.snapshot(batch((1, "a"), (2, "z"), names=("id", "v")), target, as_of="2026-01-02")
    assert (result.changed, result.snapshots, result.stored_rows) == (1, 2, 3)


@OWN_SQL
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("UPDATE t SET v = 'theirs' WHERE id = 1", "rows of id 1 were changed or deleted"),
        ("DELETE FROM t WHERE id = 4", "rows of id 4 were changed or deleted"),
        ("INSERT INTO t VALUES (2, 7, 'theirs')", "rows of id 2 were added again"),
        ("ALTER TABLE t ADD note text; UPDATE t SET note = 'mine' WHERE id = 4", "rows of id 4 were changed"),
    ],
)
def test_rows_that_another_program_changed_are_named(db, edit, message):
    target = db.at("t")
    onerow.load(batch((1, 1, "a"), (2, 1, "b"), (3, 1, "c")), target, **UPSERT)
    onerow.load(batch((1, 2, "x"), (2, 2, "gone"), (4, 1, "new"), (5, 1, "new")), target)
    db.sql(edit)
    before = bag(db.rows("t"))
    with pytest.raises(InputError, match=message):
        onerow.undo(target)
    assert bag(db.rows("t")) == before


@OWN_SQL
def test_other_rows_keep_their_edits_unless_a_column_or_the_table_would_go(db):
    target = db.at("t")
    onerow.load(batch((1, 1, "a"), (2, 1, "b")), target, **UPSERT)
    onerow.load(batch((1, 2, "x", 7), names=("id", "at", "v", "extra")), target)
    db.sql("UPDATE t SET v = 'theirs', extra = 8 WHERE id = 2")
    with pytest.raises(InputError, match="id 2 were given a value in extra"):
        onerow.undo(target)
    db.sql("UPDATE t SET extra = NULL WHERE id = 2")
    onerow.undo(target)
    with pytest.raises(InputError, match="another program has changed"):
        onerow.undo(target, 1)
    assert stored(db) == [(1, 1, "a"), (2, 1, "theirs")]


@OWN_SQL
def test_a_value_that_the_load_left_out_is_a_change_unless_it_has_a_default(db):
    db.sql("CREATE TABLE t (id bigint, made bigint DEFAULT 7, note text)")
    onerow.load(pa.table({"id": [1, 2]}), db.at("t"), mode="append")
    db.sql("UPDATE t SET note = 'mine' WHERE id = 2")
    with pytest.raises(InputError, match="rows of id 2 were changed"):
        onerow.undo(db.at("t"))
    db.sql("UPDATE t SET note = NULL")
    assert (onerow.undo(db.at("t")).removed, db.rows("t")) == (2, [])


def test_an_engine_with_another_hash_is_not_taken_for_another_program(duck):
    onerow.load(batch((1, 1, "a")), duck.at("t"), **UPSERT)
    patch = """json_merge_patch(document, '{"hash_probe": 1}')"""
    duck.sql(f"UPDATE _onerow_t__state SET document = {patch} WHERE kind = 'backup'")
    with pytest.raises(InputError, match="hashes rows differently"):
        onerow.undo(duck.at("t"))


@pytest.mark.only_on("duckdb", "postgres", "mysql", "delta", "iceberg", reason="the stand-ins lack some of these types")
def test_rows_of_every_kind_are_found_again_and_put_back(db):
    rows = pa.table(
        {
            "small": pa.array([1, None], pa.uint8()),
            "float": [NAN, -0.0],
            "single": pa.array([0.1, None], pa.float32()),
            "money": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
            "text": ["é ", ""],
            "label": pa.array(["a", None]).dictionary_encode(),
            "bytes": [b"\0", None],
            "day": [date(2026, 1, 1), None],
            "second": pa.array([datetime(2026, 1, 1), None], pa.timestamp("s")),
            "instant": [datetime(2026, 1, 1, tzinfo=UTC), None],
            "span": [timedelta(hours=25), None],
            "list": [[1, None], []],
            "record": [{"a": "x", "b": 1.5}, None],
        }
    )
    target = db.at("t")
    onerow.load(rows, target, mode="append")
    before = sorted(map(repr, db.rows("t")))
    onerow.load(rows, target)
    onerow.load(rows.slice(1), target, mode="replace")
    assert [onerow.undo(target, run).removed for run in (3, 2)] == [1, 2]
    assert sorted(map(repr, db.rows("t"))) == before
    assert onerow.undo(target, 1).removed == 2


@OWN_SQL
def test_a_new_key_a_stated_range_and_a_truncate_are_undone(db):
    def everything():
        names = [name for name in db.tables() if not re.search("__(state|undo)", name)]
        return {name: bag(db.rows(name)) for name in names}

    def days(*rows):
        return batch(*((date(2026, 1, day), at) for day, at in rows), names=("day", "at"))

    def log(*rows):
        return batch(*rows, names=("id", "at", "op"))

    window = {"mode": "replace-window", "window": "day", "order_by": "at", "from_": "2026-01-01", "to": "2026-01-03"}
    onerow.load(batch((1, 1, "a"), (2, 1, "gone")), db.at("t"), **UPSERT)
    onerow.load(days((1, 1), (2, 1)), db.at("w"), **window)
    onerow.cdc(log((1, 1, "I"), (2, 2, "I")), db.at("c"), key="id", format="rows", op_col="op", order_by="at")
    before = everything()
    onerow.load(batch((7, 2, "a")), db.at("t"), key="v", rekey=True)
    onerow.load(days((3, 5)), db.at("w"), **window)
    assert onerow.cdc(log((None, 5, "T"), (3, 6, "I")), db.at("c")).truncated == 2
    for table in "twc":
        onerow.undo(db.at(table))
    assert everything() == before
    assert onerow.load(batch((2, 0, "late")), db.at("t")).stale == 1


def test_loads_that_change_nothing_do_not_expire_a_backup(db):
    target = db.at("t")
    onerow.load(batch((1, 1, "good")), target, **UPSERT, keep_runs=1)
    for _ in range(3):
        onerow.load(batch((1, 2, "bad")), target)
    for run in (4, 3, 2):
        onerow.undo(target, run)
    assert db.rows("t") == batch((1, 1, "good")).to_pylist()


def test_backups_expire_and_runs_are_undone_newest_first(db):
    target = db.at("t")
    for at in range(1, 5):
        onerow.load(batch((1, at, "a")), target, **UPSERT, keep_runs=3 if at == 1 else None)
    runs = onerow.runs(target).runs
    assert [run.status for run in runs] == ["expired", "undoable", "undoable", "undoable"]
    assert [name for name in db.tables() if "undo" in name] == [f"_onerow_t__undo_{run}_1" for run in (2, 3, 4)]
    with pytest.raises(InputError, match="before runs 4, 3"):
        onerow.undo(target, 2)
    with pytest.raises(InputError, match="has expired"):
        onerow.undo(target, 1)
    onerow.load(batch((1, 9, "a")), target, no_backup=True)
    for run, message in [(None, "--no-backup"), (4, "run 5 .load. has changed the rows")]:
        with pytest.raises(InputError, match=message):
            onerow.undo(target, run)
    assert onerow.runs(target, purge=True).purged == [3, 4]
    assert not [name for name in db.tables() if "undo" in name]


def test_a_load_and_an_in_place_run_are_undone_in_turn(db):
    target = db.at("t")
    onerow.load(batch((1, 1, "a"), (1, 2, "b")), target, mode="append")
    onerow.dedupe(target, key="id", order_by="at", in_place=True)
    onerow.load(batch((1, 3, "c")), target, **UPSERT)
    for run, rows in [(3, [(1, 2, "b")]), (2, [(1, 1, "a"), (1, 2, "b")])]:
        onerow.undo(target, run)
        assert stored(db) == rows
    assert onerow.load(batch((1, 1, "a")), target).mode == "append"


def test_children_follow_a_key_change_back(postgres, tmp_path):
    postgres.sql("""CREATE TABLE t (id bigint PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a');
                    CREATE TABLE child (id bigint REFERENCES t ON UPDATE CASCADE); INSERT INTO child VALUES (1)""")
    event = {"op": "u", "before": {"id": 1, "v": "a"}, "after": {"id": 2, "v": "b"}, "source": {"lsn": 5}}
    (tmp_path / "log.jsonl").write_text(json.dumps(event))
    onerow.cdc(tmp_path / "log.jsonl", postgres.at("t"), key="id", format="debezium")
    assert stored(postgres, "child") == [(2,)]
    onerow.undo(postgres.at("t"))
    assert (stored(postgres), stored(postgres, "child")) == ([(1, "a")], [(1,)])


def test_a_backup_is_for_its_owner_alone(postgres):
    postgres.sql("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC")
    for at in (1, 2):
        onerow.load(batch((1, at, "a")), postgres.at("t"), **UPSERT)
    assert postgres.sql("SELECT has_table_privilege('public', '_onerow_t__undo_2_1', 'SELECT')") == [(False,)]
