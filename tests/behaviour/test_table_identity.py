"""What onerow remembers belongs to one table's rows, and is not trusted once other rows have taken their place."""

import shutil
import subprocess

import pyarrow as pa
import pytest

import onerow
from tests.support import databases, postgres_server

pytestmark = pytest.mark.only_on("duckdb", "postgres", reason="it renames, copies and truncates tables with SQL")
LOADED = [(1, 1), (2, 1), (3, 1), (4, 1)]
SWAP = "ALTER TABLE t RENAME TO old; CREATE TABLE t (id bigint, v bigint); INSERT INTO t VALUES (9, 1)"
FORGET_IDENTITY = "DELETE FROM _onerow_t__state WHERE kind = 'table'"


def stored(db):
    return db.sql("SELECT id, v FROM t ORDER BY 1, 2")


@pytest.fixture
def landing(db, tmp_path):
    """A folder of two files, each appended by a run of its own. `backup` is the table after the first."""
    (folder := tmp_path / "landing").mkdir()
    (folder / "1.csv").write_text("id,v\n1,1\n2,1\n")
    onerow.load(folder, db.at("t"), mode="append")
    db.sql("CREATE TABLE backup AS SELECT * FROM t")
    (folder / "2.csv").write_text("id,v\n3,1\n4,1\n")
    onerow.load(folder, db.at("t"))
    return folder


@pytest.mark.parametrize("emptying", ["TRUNCATE t", f"{FORGET_IDENTITY}; DELETE FROM t", f"{SWAP}; TRUNCATE t"])
def test_an_emptied_table_is_loaded_afresh_with_its_options(db, landing, emptying):
    db.sql(emptying)
    assert [onerow.load(landing, db.at("t")).files_skipped for _ in range(2)] == [0, 2]
    assert stored(db) == LOADED


@pytest.mark.parametrize(
    "replacement", [SWAP, "TRUNCATE t; INSERT INTO t VALUES (9, 1)", "DROP TABLE t; ALTER TABLE backup RENAME TO t"]
)
def test_a_replaced_table_is_refused_until_the_user_vouches_for_it(db, landing, replacement):
    db.sql(replacement)
    rows = stored(db)
    onerow.enforce(db.at("t"), key="id")  # another command's run does not clear the doubt
    for source in (landing, landing / "1.csv"):
        with pytest.raises(onerow.InputError, match="swapped or restored"):
            onerow.load(source, db.at("t"), mode="distinct")
    db.sql(FORGET_IDENTITY)
    assert (onerow.load(landing, db.at("t")).files_skipped, stored(db)) == (2, rows)


def test_replacing_every_row_needs_no_record(db, landing):
    db.sql(SWAP)
    onerow.load(landing / "1.csv", db.at("t"), mode="replace")
    onerow.load(landing / "2.csv", db.at("t"), mode="append")
    assert stored(db) == LOADED


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE t SET v = 5",
        "DELETE FROM t WHERE id < 4",
        "ALTER TABLE t ALTER id TYPE integer",
        "ALTER TABLE t RENAME id TO n; ALTER TABLE t ADD id bigint; UPDATE t SET id = n",
    ],
)
def test_edits_leave_the_record_valid(db, landing, edit):
    db.sql(edit)
    assert onerow.load(landing, db.at("t")).files_skipped == 2


def test_maintenance_and_copies_leave_the_record_valid(db, landing, tmp_path, postgres_url):
    if db.name == "duckdb":
        copy = shutil.copy(db.address, tmp_path / "copy.duckdb")
    else:
        db.sql("VACUUM FULL")
        copy, programs = databases.Postgres(postgres_url).address, postgres_server.programs()
        dump = subprocess.run([programs / "pg_dump", db.address], capture_output=True, check=True).stdout
        subprocess.run([programs / "psql", copy], input=dump, capture_output=True, check=True)
    assert [onerow.load(landing, f"{address}::t").files_skipped for address in (db.address, copy)] == [2, 2]


@pytest.mark.parametrize("has_identity", [True, False])
def test_tombstones_outlast_a_load_that_deletes_every_row_but_not_a_truncate(db, has_identity):
    def upsert(key, version, op):
        batch = pa.table({"id": [key], "v": [version], "op": [op]})
        onerow.load(batch, db.at("t"), mode="upsert", key="id", order_by="v", delete_when="op = 'D'")
        if not has_identity:
            db.sql(FORGET_IDENTITY)

    for change in [(1, 1, "U"), (1, 3, "D"), (1, 2, "U")]:
        upsert(*change)
    assert stored(db) == []
    upsert(2, 1, "U")
    db.sql("TRUNCATE t")
    for change in [(3, 5, "D"), (1, 2, "U"), (3, 4, "U")]:
        upsert(*change)
    assert stored(db) == [(1, 2)]


def test_an_emptied_history_takes_its_snapshots_again(db):
    for _ in range(2):
        onerow.snapshot(pa.table({"id": [1], "v": [1]}), db.at("t"), key="id", as_of="2026-01-01")
        assert stored(db) == [(1, 1)]
        db.sql("TRUNCATE t")


def test_an_emptied_table_takes_its_change_log_again(db):
    log = pa.table({"id": [1, 1], "v": [1, 2], "op": ["I", "U"]})
    for _ in range(2):
        onerow.cdc(log, db.at("t"), key="id", format="rows", op_col="op", order_by="v")
        assert stored(db) == [(1, 2)]
        db.sql("TRUNCATE t")


@pytest.mark.parametrize("replacement", ["TRUNCATE t", SWAP.replace("(9, 1)", "(1, 7), (1, 8)")])
def test_undo_restores_no_rows_into_another_table(db, replacement):
    target = db.create("t", {"id": "bigint", "v": "bigint"}, [(1, 1), (1, 2)])
    first = onerow.dedupe(target, key="id", order_by="v", in_place=True).run
    db.sql(replacement)
    rows = stored(db)
    if onerow.dedupe(target, key="id", order_by="v", in_place=True).run:
        onerow.undo(target)
    with pytest.raises(onerow.InputError, match="emptied, replaced or rewritten"):
        onerow.undo(target, first)
    assert stored(db) == rows
