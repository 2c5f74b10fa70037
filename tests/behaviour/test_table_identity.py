"""What onerow remembers belongs to one table's rows, and is not trusted once other rows have taken their place."""

import shutil
import subprocess

import pyarrow as pa
import pytest

import onerow
from tests.support import databases, postgres_server

pytestmark = pytest.mark.only_on(
    "duckdb", "postgres", "mysql", "sqlite", reason="it renames, copies and truncates tables with SQL"
)
LOADED = [(1, 1), (2, 1), (3, 1), (4, 1)]
SWAP = "ALTER TABLE t RENAME TO old; CREATE TABLE t (id bigint, v bigint); INSERT INTO t VALUES (9, 1)"
RESTORES = ["DROP TABLE t; ALTER TABLE backup RENAME TO t", "DELETE FROM t; INSERT INTO t SELECT * FROM backup"]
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
    first, second = (onerow.load(landing, db.at("t")) for _ in range(2))
    assert (first.files_skipped, second.files_skipped, second.warnings) == (0, 2, [])
    assert "was emptied since the last run" in first.warnings[0]
    assert stored(db) == LOADED


@pytest.mark.slow
@pytest.mark.parametrize("replacement", [SWAP, "TRUNCATE t; INSERT INTO t VALUES (9, 1)", *RESTORES])
def test_a_replaced_table_is_refused_until_the_user_vouches_for_it(db, landing, replacement):
    db.sql(replacement)
    rows = stored(db)
    onerow.enforce(db.at("t"), key="id")  # another command's run does not clear the doubt
    for source in (landing, landing / "1.csv"):
        with pytest.raises(onerow.InputError, match="swapped or restored"):
            onerow.load(source, db.at("t"), mode="distinct")
    db.sql(FORGET_IDENTITY)
    assert (onerow.load(landing, db.at("t")).files_skipped, stored(db)) == (2, rows)


@pytest.mark.slow
@pytest.mark.parametrize("restore", RESTORES)
@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE backup SET v = 5",
        "DELETE FROM backup WHERE id = 1",
        "INSERT INTO backup VALUES (7, 1), (8, 1), (9, 1); DELETE FROM backup WHERE id = 1",
    ],
)
def test_a_backup_is_noticed_although_it_was_edited(db, landing, restore, edit):
    db.sql(edit)
    db.sql(restore)
    with pytest.raises(onerow.InputError, match="swapped or restored"):
        onerow.load(landing, db.at("t"))


@pytest.mark.slow
@pytest.mark.parametrize("restore", RESTORES)
@pytest.mark.parametrize("event", ["20,2,U", "20,2,D", "999,2,I"])
def test_a_backup_from_before_the_last_change_log_is_noticed(db, tmp_path, restore, event):
    def apply(name, *events):
        (tmp_path / name).write_text("\n".join(["id,v,op", *events]))
        onerow.cdc(tmp_path / "*.csv", db.at("t"), key="id", format="rows", op_col="op", order_by="v")

    apply("1.csv", *(f"{key},1,I" for key in range(500)))
    db.sql("CREATE TABLE backup AS SELECT * FROM t")
    apply("2.csv", event)
    db.sql(f"UPDATE backup SET v = 0 WHERE id = 30; {restore}")
    with pytest.raises(onerow.InputError, match="swapped or restored"):
        apply("3.csv", "5,3,U")


@pytest.mark.parametrize("restore", RESTORES)
@pytest.mark.parametrize(("day", "shops"), [(2, 40), (1, 80)], ids=["no-key", "overlapping"])
def test_a_backup_is_noticed_although_it_resembles_the_last_file(db, tmp_path, restore, day, shops):
    def append(name, day, shops):
        (tmp_path / name).write_text("day,shop\n" + "".join(f"{day},{shop}\n" for shop in range(shops)))
        onerow.load(tmp_path / "*.csv", db.at("t"), mode="append")

    append("1.csv", 1, 40)
    db.sql("CREATE TABLE backup AS SELECT * FROM t")
    append("2.csv", day, shops)
    db.sql(f"DELETE FROM backup WHERE shop = 20; {restore}")
    with pytest.raises(onerow.InputError, match="swapped or restored"):
        onerow.load(tmp_path / "*.csv", db.at("t"))


@pytest.mark.fails_on("sqlite", raises=onerow.InputError, reason="deleting its last rows looks like a restore")
@pytest.mark.fails_on("mysql", raises=onerow.InputError, reason="deleting its last rows looks like a restore")
def test_the_rows_of_a_bad_load_may_be_deleted_and_loaded_corrected(db, landing):
    db.sql("DELETE FROM t WHERE id > 2")
    (landing / "3.csv").write_text("id,v\n3,2\n")
    assert onerow.load(landing, db.at("t")).files_skipped == 2
    assert stored(db) == [(1, 1), (2, 1), (3, 2)]


@pytest.mark.fails_on("sqlite", raises=onerow.InputError, reason="deleting its last rows looks like a restore")
def test_the_keys_of_a_bad_upsert_may_be_deleted(db, landing):
    (landing / "3.csv").write_text("id,v\n1,9\n5,9\n")
    onerow.load(landing, db.at("t"), mode="upsert", key="id")
    db.sql("DELETE FROM t WHERE id = 5")
    (landing / "3.csv").write_text("id,v\n1,2\n")
    onerow.load(landing, db.at("t"))
    assert stored(db) == [(1, 2), *LOADED[1:]]


@pytest.mark.fails_on("sqlite", raises=onerow.InputError, reason="deleting its last rows looks like a restore")
@pytest.mark.fails_on("mysql", raises=onerow.InputError, reason="deleting its last rows looks like a restore")
def test_a_cut_row_may_be_deleted_and_its_file_loaded_under_a_new_name(db, landing):
    (cut := landing / "3.csv").write_text("id,v\n5,25")
    onerow.load(landing, db.at("t"))
    cut.write_text("id,v\n5,2500\n")
    db.sql("DELETE FROM t WHERE id = 5")
    cut.rename(landing / "3b.csv")
    onerow.load(landing, db.at("t"), mode="distinct")
    assert stored(db) == [*LOADED, (5, 2500)]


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
@pytest.mark.not_on("sqlite", reason="it cannot alter a type", when={"edit": ["ALTER TABLE t ALTER id TYPE integer"]})
@pytest.mark.fails_on(
    "sqlite",
    raises=onerow.InputError,
    reason="VACUUM closes the gaps that tell a DELETE from a restore",
    when={"edit": ["DELETE FROM t WHERE id < 4"]},
)
def test_edits_leave_the_record_valid(db, landing, edit):
    db.sql(edit)
    db.sql("VACUUM FULL t" if db.name == "postgres" else "CHECKPOINT")
    assert onerow.load(landing, db.at("t")).files_skipped == 2


def test_edits_after_a_load_that_only_deleted_leave_the_record_valid(db, tmp_path):
    def upsert(name, keys, version):
        (tmp_path / name).write_text("id,v\n" + "".join(f"{key},{version}\n" for key in keys))
        return onerow.load(tmp_path / "*.csv", db.at("t"), mode="upsert", key="id", delete_when="v = 2")

    upsert("1.csv", range(100), 1)
    upsert("2.csv", [key for (key,) in db.sql("SELECT id FROM t LIMIT 50")], 2)
    db.sql("UPDATE t SET v = 5")
    assert upsert("3.csv", [100], 1).files_skipped == 2


@pytest.mark.not_on("sqlite", reason="its own tests run VACUUM")
@pytest.mark.not_on("mysql", reason="there is no VACUUM")
def test_maintenance_and_copies_leave_the_record_valid(db, landing, tmp_path, postgres_url):
    if db.name == "duckdb":
        copy = shutil.copy(db.address, tmp_path / "copy.duckdb")
    else:
        db.sql("VACUUM FULL")
        copy, programs = databases.Postgres(postgres_url).address, postgres_server.programs()
        dump = subprocess.run([programs / "pg_dump", db.address], capture_output=True, check=True).stdout
        subprocess.run([programs / "psql", copy], input=dump, capture_output=True, check=True)
    assert [onerow.load(landing, f"{address}::t").files_skipped for address in (db.address, copy)] == [2, 2]


@pytest.mark.slow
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


@pytest.mark.parametrize("restore", RESTORES)
def test_undo_does_not_double_the_rows_of_a_restored_backup(db, restore):
    target = db.create("t", {"id": "bigint", "v": "bigint"}, rows := [(1, 1), (1, 1), (2, 1)])
    db.sql("CREATE TABLE backup AS SELECT * FROM t")
    onerow.dedupe(target, in_place=True)
    db.sql(restore)
    with pytest.raises(onerow.InputError, match="emptied, replaced or rewritten"):
        onerow.undo(target)
    assert stored(db) == rows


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
