"""Erasing a person from a table, from files, and from all that onerow keeps beside them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow import InputError
from onerow.cli.main import main
from tests.support import faults
from tests.support.compare import bag

OWN_SQL = pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="its own SQL builds the tables")
UPSERT = {"mode": "upsert", "key": "id", "order_by": "at", "delete_when": "email = 'gone'"}


def batch(*rows):
    return pa.Table.from_pylist([dict(zip(("id", "at", "email"), row, strict=True)) for row in rows])


def stored(db, table="t"):
    return sorted(tuple(row.values()) for row in db.rows(table))


def holding(db, text):
    return [name for name in db.tables() if text in str(db.rows(name))]


@pytest.mark.smoke
def test_an_old_version_finds_the_key_and_nothing_brings_it_back(db):
    target = db.at("t")
    onerow.load(batch(("ann1", 1, "ann@old"), ("bob1", 1, "bob@old")), target, **UPSERT)
    onerow.load(batch(("ann1", 2, "ann@new"), ("bob1", 2, "bob@new")), target)
    onerow.load(batch(("ann1", 3, "gone")), target)
    preview = onerow.erase(target, where="email = 'ann@old'")
    assert (preview.dry_run, preview.keys, preview.rows, len(preview.copies)) == (True, 1, 0, 3)
    assert len(holding(db, "ann")) == 3
    assert onerow.erase(target, where="email = 'ann@old'", yes=True).copies == preview.copies
    assert holding(db, "ann") == []
    assert onerow.undo(target).suppressed == onerow.undo(target, 2).suppressed == 1
    replay = onerow.load(batch(("ann1", 9, "ann@new"), ("cy1", 1, "cy@")), target)
    assert (replay.rows_in, replay.suppressed, replay.inserted) == (2, 1, 1)
    assert (stored(db), holding(db, "ann")) == ([("bob1", 1, "bob@old"), ("cy1", 1, "cy@")], [])


@OWN_SQL
def test_a_null_that_a_copy_leaves_out_matches_nothing(db):
    onerow.load(batch((1, 1, "a"), (2, 1, None)), db.at("t"), **UPSERT)
    onerow.load(batch((3, 1, "c"), (1, 2, "gone")), db.at("t"))
    assert onerow.erase(db.at("t"), where="email IS NULL", yes=True).keys == 1
    assert stored(db) == [(3, 1, "c")]


@OWN_SQL
def test_keys_are_suppressed_as_they_are_compared_and_after_they_widen(db, tmp_path):
    for name, text in {"1": "id,email\n7,a\n8,b\n", "2": "id,email\n7,a\nX9,c\nx1,d\n", "keys": "id\n7\n"}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    onerow.load(tmp_path / "1.csv", db.at("t"), mode="upsert", key="id", normalize="case")
    onerow.erase(db.at("t"), keys=tmp_path / "keys.csv", yes=True)
    assert onerow.load(tmp_path / "2.csv", db.at("t")).suppressed == 1
    onerow.erase(db.at("t"), keys=pa.table({"email": ["c"]}), key="email", yes=True)
    assert onerow.load(pa.table({"id": ["x9"], "email": ["c"]}), db.at("t")).suppressed == 1
    assert stored(db) == [("8", "b"), ("x1", "d")]


def test_a_table_without_a_key_is_erased_by_the_columns_named(db):
    target = db.at("t")
    onerow.load(batch((1, 1, "ann@"), (2, 1, "bob@")), target, mode="append")
    onerow.load(batch((771, 2, "ann@"), (4, 1, "cy@")), target)
    assert onerow.erase(target, where="email = 'ann@'", yes=True).key == ["email"]
    assert holding(db, "ann") == holding(db, "'id': 771") == []
    assert [onerow.undo(target, run).removed for run in (2, 1)] == [1, 1]
    assert onerow.load(batch((1, 1, "ann@"), (2, 1, "bob@")), target, mode="append").suppressed == 1


@OWN_SQL
def test_a_row_with_a_blank_key_goes_alone(db):
    onerow.load(batch(("a", 1, "x")), db.at("t"), **UPSERT)
    onerow.load(batch((None, 1, "ann@"), (None, 1, "bob@"), ("b", 1, "y")), db.at("t"))
    result = onerow.erase(db.at("t"), where="email = 'ann@'", yes=True)
    assert (result.rows, holding(db, "ann"), "blank key" in result.warnings[0]) == (1, [], True)
    assert onerow.undo(db.at("t")).removed == 2


def test_a_backup_that_is_no_longer_on_record_is_searched_too(duck):
    onerow.load(batch((1, 1, "ann@"), (2, 1, "bob@")), duck.at("t"), **UPSERT)
    duck.sql("CREATE TABLE _onerow_t__undo_9_1 AS FROM t")
    onerow.erase(duck.at("t"), where="id = 1", yes=True)
    assert (holding(duck, "ann"), len(holding(duck, "bob"))) == ([], 2)


def apply(db, path, *events, **options):
    lines = (
        {"op": "u", "before": old and {"id": old}, "after": {"id": new, "v": v}, "source": {"lsn": n, "ts_ms": n}}
        for n, old, new, v in events
    )
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return onerow.cdc(path, db.at("t"), key="id", format="debezium", **options)


@pytest.mark.parametrize("history", [False, True])
def test_key_changes_are_followed_both_ways(db, tmp_path, history):
    log = tmp_path / "log.jsonl"
    apply(db, log, (1, None, "ann1", "ann-a"), (2, None, "bob1", "b"), history=history)
    apply(db, log, (3, "ann1", "ann2", "ann-b"))
    apply(db, log, (4, None, "ann2", "ann-c"))
    assert onerow.erase(db.at("t"), where="v = 'ann-c'", yes=True).keys == 2
    assert holding(db, "ann") == []
    assert apply(db, log, (5, "ann2", "ann3", "ann-d"), (6, "ann3", "ann4", "ann-e")).suppressed == 4
    assert apply(db, log, (7, None, "ann4", "ann-f"), (1, None, "ann1", "ann-a")).suppressed == 2
    assert holding(db, "ann") == []


def test_a_key_that_someone_else_took_over_stays(duck, tmp_path):
    apply(duck, tmp_path / "log.jsonl", (1, None, 1, "ann"), (2, 1, 2, "ann"), (3, None, 1, "bob"), history=True)
    result = onerow.erase(duck.at("t"), where="id = 2", yes=True)
    assert (stored(duck, "t_current"), "links these rows to id 1" in result.warnings[0]) == ([(1, "bob")], True)


@OWN_SQL
def test_the_backups_of_a_merge_lose_the_person_too(db):
    db.sql("""CREATE TABLE t (id text PRIMARY KEY, email text, n int);
              CREATE TABLE orders (no text PRIMARY KEY, buyer text REFERENCES t (id));
              INSERT INTO t VALUES ('ann1', 'ann@', 1), ('ann2', 'ann@', 2), ('bob1', 'bob@', 1), ('bob2', 'bob@', 2);
              INSERT INTO orders VALUES ('o1', 'ann1'), ('o2', 'bob1'), ('secret', 'bob1')""")
    onerow.dedupe(db.at("t"), key="email", order_by="n", in_place=True, repoint=True)
    with pytest.raises(InputError, match=r"1 row of orders \(buyer\) would refer"):
        onerow.erase(db.at("t"), where="id = 'ann2'")
    db.sql("DELETE FROM orders WHERE no = 'o1'")
    assert onerow.erase(db.at("t"), where="id = 'ann2'", yes=True).keys == 2
    onerow.erase(db.at("orders"), where="no = 'secret'", yes=True)
    assert holding(db, "ann") == holding(db, "secret") == []
    assert onerow.undo(db.at("t")).restored == 1
    assert (stored(db), stored(db, "orders")) == ([("bob1", "bob@", 1), ("bob2", "bob@", 2)], [("o2", "bob1")])


def test_a_backup_of_rows_merged_by_several_keys_with_no_id_goes_whole(duck):
    duck.sql("""CREATE TABLE t (n int, email text, phone text);
                INSERT INTO t VALUES (1, 'ann@old', '555'), (2, 'ann@new', '555'), (3, 'bob@', '777')""")
    onerow.dedupe(duck.at("t"), key="email", or_key="phone", order_by="n", in_place=True)
    assert onerow.erase(duck.at("t"), where="n = 99", yes=True).purged == []
    assert onerow.erase(duck.at("t"), where="n = 2", yes=True).purged == [1]
    assert holding(duck, "ann") == []


@pytest.mark.parametrize("where", ["email = 'ann@old'", "id = 2", "id = 3"])
def test_any_row_of_a_merged_person_finds_the_others(db, where):
    rows = [(1, 1, "ann@old"), (2, 1, "ann@new"), (3, 2, "ann@new"), (4, 3, "bob@old"), (5, 3, "bob@new")]
    onerow.load(batch(*rows), db.at("t"), mode="upsert", key="id")
    onerow.dedupe(db.at("t"), key="email", or_key="at", order_by="id", in_place=True)
    result = onerow.erase(db.at("t"), where=where, yes=True)
    assert (result.keys, result.rows, result.purged, holding(db, "ann")) == (3, 1, [], [])
    assert onerow.undo(db.at("t")).restored == 1
    assert onerow.load(batch(*rows), db.at("t")).suppressed == 3
    assert stored(db) == rows[3:]


def test_rows_of_one_key_that_were_not_merged_stay(duck):
    rows = [(1, "2026-01-01 09:00:00", "a"), (2, "2026-01-01 09:00:03", "a"), (3, "2026-02-01 09:00:00", "a")]
    onerow.load(batch(*rows), duck.at("t"), mode="append")
    result = onerow.dedupe(duck.at("t"), key="email", order_by="at", within="30d", in_place=True)
    assert "at most 30d apart" in " ".join(result.lines())
    assert onerow.erase(duck.at("t"), where="id = 3", yes=True).keys == 1
    onerow.undo(duck.at("t"))
    assert stored(duck) == rows[:2]


def test_an_erasure_that_finds_no_one_says_so(duck):
    onerow.load(batch((1, 1, "ann@")), duck.at("t"), mode="append")
    assert "Nothing matches" in onerow.erase(duck.at("t"), where="email = 'ANN@'", yes=True).warnings[0]
    with pytest.raises(InputError, match="no column 'mail' for --keys"):
        onerow.erase(duck.at("t"), keys=pa.table({"mail": ["ann@"]}))


def test_files_are_erased_by_the_key_that_cleaned_them(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,email\n1,ann@old\n1,ann@new\n2,bob@\n")
    onerow.dedupe(path, key="id", order_by=":row", in_place=True)
    assert onerow.erase(path, where="email = 'ann@new'", yes=True).key == ["id"]
    onerow.undo(path)
    assert path.read_text() == "id,email\n2,bob@\n"


@pytest.mark.parametrize("where", ["id = '1'", "id = '3'", "email = 'ANN@x'"])
def test_files_lose_every_row_that_was_merged_with_the_persons(tmp_path, where):
    others = "4,bob@x,\n5,,\n"
    (path := tmp_path / "a.csv").write_text("id,email,phone\n1,ann@x,\n2,ANN@x,0-1\n3,,01\n" + others)
    onerow.dedupe(path, key="email", or_key="phone", normalize="case,phone=digits", order_by="id", in_place=True)
    onerow.erase(path, where=where, yes=True)
    onerow.undo(path)
    assert path.read_text() == "id,email,phone\n" + others


def test_files_and_their_backups(tmp_path):
    folder = tmp_path / "d"
    for day, rows in {
        1: [(1, 1, "ann@old"), (2, 1, "bob@old"), (3, 1, "cy@")],
        2: [(1, 2, "ann@"), (2, 2, "bob@")],
    }.items():
        (folder / f"day={day}").mkdir(parents=True)
        pq.write_table(batch(*rows), folder / f"day={day}" / "a.parquet", compression="none")
    onerow.dedupe(folder, key="id", order_by="at", in_place=True)
    assert onerow.erase(folder, where="email = 'ann@old'", key="id").dry_run
    result = onerow.erase(folder, where="email = 'ann@old'", key="id", yes=True)
    assert (result.rows, [*result.copies.values()]) == (1, [1])
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"ann@" in path.read_bytes()]
    onerow.undo(folder)
    assert sorted(pq.read_table(folder)["email"].to_pylist()) == ["bob@", "bob@old", "cy@"]


def test_one_file_is_undone_after_an_erasure(cli, tmp_path):
    (tmp_path / "a.csv").write_text("id,v\n1,ann\n1,ann\n2,bob\n2,bob\n")
    (tmp_path / "keys.csv").write_text("id\n1\n")
    cli("dedupe", "a.csv", "--in-place")
    assert "add --yes" in cli("erase", "a.csv", "--keys", "keys.csv").err
    assert cli("erase", "a.csv", "--keys", "keys.csv", "--yes", "--json").json["rows"] == 1
    assert (cli("undo", "a.csv").code, (tmp_path / "a.csv").read_text()) == (0, "id,v\n2,bob\n2,bob\n")


@pytest.mark.slow
@pytest.mark.only_on(
    "duckdb",
    "postgres",
    "mysql",
    "sqlite",
    "delta",
    "iceberg",
    reason="the process that is killed must reach the engine",
)
@pytest.mark.parametrize("command", [["undo"], ["erase", "--where", "id = 1", "--yes"]], ids=["undo", "erase"])
@pytest.mark.not_on("iceberg", reason="each process starts slowly there, and the steps are those of Delta")
def test_a_killed_run_is_done_or_not_done(db, command):
    def prepare():
        target = db.at(db.fresh())
        onerow.load(batch((1, 1, "ann@old"), (2, 1, "b")), target, **UPSERT)
        onerow.load(batch((1, 2, "ann@new"), (2, 2, "gone")), target)
        return [command[0], target, *command[1:]]

    def outcome(target):
        rows = onerow.read(target).data.to_pylist()
        replay = onerow.load(batch((1, 3, "ann@"), (2, 1, "b")), target, dry_run=True)
        return bag(rows), replay.suppressed, replay.stale

    before = [{"at": 2, "email": "ann@new", "id": 1}], 0, 1
    after = {"undo": (batch((1, 1, "ann@old"), (2, 1, "b")).to_pylist(), 0, 0), "erase": ([], 1, 1)}[command[0]]
    for _, target, *options in faults.every_kill(prepare):
        assert outcome(target) in (before, after)
        assert main([command[0], target, *options]) == 0
        assert outcome(target) == after
