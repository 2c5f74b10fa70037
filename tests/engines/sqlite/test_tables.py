"""SQLite's own kinds of table, its files, and its connections."""

import os
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pytest

import onerow
from onerow.backends.sqlite import client

ROWS = "INSERT INTO t (id, k, v) VALUES (1, 'a', 1), (2, 'a', 2), (3, 'b', 1)"


def stored(db):
    return db.sql("SELECT id, k, v FROM t ORDER BY id")


def upsert(table, *rows, **options):
    batch = pa.Table.from_pylist([dict(zip(("id", "k", "v"), row, strict=True)) for row in rows])
    return onerow.load(batch, table, mode="upsert", key="id", **options)


@pytest.mark.parametrize(
    "definition",
    [
        "(id INTEGER PRIMARY KEY AUTOINCREMENT, k TEXT, v INT)",
        "(id INT PRIMARY KEY, k TEXT, v INT) WITHOUT ROWID",
        "(id INTEGER, k ANY, v INT) STRICT",
        "(id INT, k TEXT, v INT, rowid DEFAULT 7, _rowid_ DEFAULT 7, oid DEFAULT 7)",
        "(id INT, k TEXT, v INT, twice AS (v * 2), kept INT AS (v + 1) STORED)",
    ],
)
def test_each_kind_of_table_is_cleaned_loaded_and_restored(db, definition):
    db.sql(f"PRAGMA journal_mode = WAL; CREATE TABLE t {definition}; {ROWS}")
    before = db.rows("t")
    onerow.dedupe(db.at("t"), key="k", order_by="v", in_place=True, enforce=True)
    upsert(db.at("t"), (3, "b", 5), (4, "c", 1))
    assert stored(db) == [(2, "a", 2), (3, "b", 5), (4, "c", 1)]
    with pytest.raises(sqlite3.IntegrityError):
        db.sql("INSERT INTO t (id, k) VALUES (9, 'a')")
    db.sql("VACUUM")
    for run in (2, 1):
        onerow.undo(db.at("t"), run)
    assert sorted(db.rows("t"), key=lambda row: row["id"]) == before
    assert db.sql("PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize("clause", ["REPLACE", "IGNORE"])
@pytest.mark.parametrize("row", [(2, "a", 5), (9, "a", 1)])
def test_a_conflict_clause_loses_no_row(db, clause, row):
    db.sql(f"CREATE TABLE t (id INT, k TEXT UNIQUE ON CONFLICT {clause}, v INT)")
    db.sql("INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1)")
    with pytest.raises(onerow.InputError, match="UNIQUE"):
        upsert(db.at("t"), row)
    assert stored(db) == [(1, "a", 1), (2, "b", 1)]


def test_a_trigger_that_skips_rows_is_noticed(db):
    db.sql(f"CREATE TABLE t (id INT, k TEXT, v INT); {ROWS}")
    db.sql("CREATE TRIGGER keep BEFORE DELETE ON T BEGIN SELECT RAISE(IGNORE); END")
    with pytest.raises(onerow.InputError, match="the trigger keep"):
        onerow.dedupe(db.at("t"), key="k", order_by="v", in_place=True)


@pytest.mark.parametrize("is_borrowed", [False, True])
def test_no_delete_cascades_or_leaves_orphans(db, is_borrowed):
    db.sql(f"CREATE TABLE t (id INTEGER PRIMARY KEY, k TEXT, v INT); {ROWS}")
    db.sql("CREATE TABLE child (t_id INT REFERENCES T ON DELETE CASCADE); INSERT INTO child VALUES (1), (99)")
    with db.connect() as connection:
        connection.executescript("PRAGMA foreign_keys = ON; BEGIN")
        table, options = ("t", {"connection": connection}) if is_borrowed else (db.at("t"), {})
        with pytest.raises(onerow.InputError, match="foreign key"):
            upsert(table, (1, "a", 0), delete_when="v = 0", **options)
        onerow.dedupe(table, key="k", order_by="v", in_place=True, repoint=True, **options)
        connection.commit()
    assert db.sql("SELECT * FROM child") == [(2,), (99,)]


def test_a_widened_table_keeps_all_that_hangs_on_it(db):
    db.sql(
        """CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, -- the key, (sic
               k TEXT COLLATE NOCASE CHECK (k <> ','), [v] INT NOT NULL DEFAULT 0);
           CREATE INDEX by_v ON t (v); CREATE VIEW seen AS SELECT v FROM t; CREATE TABLE audit (id);
           INSERT INTO t VALUES (1, 'a', 1), (50, 'b', 1); DELETE FROM t WHERE id = 50;
           CREATE TRIGGER noting AFTER INSERT ON t BEGIN INSERT INTO audit VALUES (new.id); END"""
    )
    assert list(upsert(db.at("t"), (2, "b", 2.5)).widened_columns) == ["v"]
    db.sql("INSERT INTO t (k) VALUES ('c')")
    assert db.sql("SELECT * FROM audit") == [(2,), (51,)]
    assert db.sql("SELECT v FROM seen WHERE v > 0 ORDER BY 1") == [(1,), (2.5,)]
    assert db.sql("SELECT id FROM t INDEXED BY by_v WHERE k = 'A' AND v = 1") == [(1,)]


def test_virtual_tables_are_read_but_not_written(db):
    db.sql("CREATE VIRTUAL TABLE notes USING fts5(body); INSERT INTO notes VALUES ('a'), ('a')")
    assert onerow.dedupe(db.at("notes")).data.to_pylist() == [{"body": "a"}]
    assert [table.name for table in onerow.scan(db.address).tables] == ["notes"]
    for name, kind in (("notes", "virtual"), ("notes_content", "shadow")):
        with pytest.raises(onerow.InputError, match=f"a {kind} table"):
            onerow.dedupe(db.at(name), in_place=True)


def test_an_index_holds_null_equal_to_null_and_text_exact_in_other_programs(db):
    onerow.enforce(db.create("t", {"a": "TEXT COLLATE NOCASE", "b": "INT"}), key="a,b")
    db.sql("INSERT INTO t VALUES ('x', NULL), ('X', NULL), ('x', 0), (NULL, NULL), (NULL, NULL)")
    with pytest.raises(sqlite3.IntegrityError):
        db.sql("INSERT INTO t VALUES ('x', NULL)")


@pytest.mark.parametrize(("value", "normalize"), [("É", "case"), ("a", "space")])
def test_a_rule_that_other_programs_could_not_follow_is_not_stored(db, value, normalize):
    table = db.create("t", {"k": "TEXT"}, [[value]])
    for options in ({"view": "latest"}, {"in_place": True, "enforce": True}):
        with pytest.raises(onerow.InputError, match="view or an index"):
            onerow.dedupe(table, key="k", normalize=normalize, **options)
    assert db.tables() == ["t"]


def test_a_view_works_where_its_file_is_attached(db):
    db.sql(f"CREATE TABLE t (id INT, k TEXT, v INT); {ROWS}")
    onerow.dedupe(db.at("t"), key="k", order_by="v", normalize="case", view="latest")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("ATTACH ? AS other", [db.address])
        assert connection.execute("SELECT id FROM other.latest ORDER BY 1").fetchall() == [(2,), (3,)]
        assert onerow.check("other.t", key="k", connection=connection).duplicates == 1


def test_a_borrowed_connection_is_left_as_found(db):
    db.create("t", {"at": "timestamp"}, [["2026-01-01"]] * 2)
    with closing(sqlite3.connect(db.address, detect_types=sqlite3.PARSE_DECLTYPES, timeout=1)) as connection:
        connection.row_factory, connection.text_factory = sqlite3.Row, bytes
        connection.execute("PRAGMA foreign_keys = ON")

        def settings():
            queries = [f"PRAGMA {name}" for name in client._SETTINGS] + ["SELECT count(*), 'a' FROM sqlite_temp_master"]
            return connection.isolation_level, [dict(connection.execute(query).fetchone()) for query in queries]

        before = settings()
        assert onerow.dedupe("t", connection=connection).data.num_rows == 1
        onerow.dedupe("t", in_place=True, connection=connection)
        assert (settings(), connection.in_transaction, len(db.rows("t"))) == (before, False, 1)


def test_a_busy_database_is_waited_for_and_then_given_up(db, monkeypatch, capsys):
    monkeypatch.setitem(client._SETTINGS, "busy_timeout", 300)
    monkeypatch.setattr(client, "_QUIET_SECONDS", 0.01)
    table = db.create("t", {"a": "INT"}, [(1,), (1,)])
    with db.connect() as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(onerow.EngineError, match="Another program is using it"):
            onerow.dedupe(table, in_place=True)
    assert "Waiting" in capsys.readouterr().err


def test_a_read_only_database_is_read_but_not_written(db):
    db.create("t", {"a": "INT"}, [(1,), (1,)])
    with closing(sqlite3.connect(f"file:{db.address}?mode=ro", uri=True)) as connection:
        assert onerow.dedupe("t", connection=connection).removed == 1
        with pytest.raises(onerow.InputError, match="writable"):
            onerow.dedupe("t", in_place=True, connection=connection)


def test_files_are_known_by_their_contents_and_under_any_spelling(db, cli):
    db.create("t", {"a": "INT"}, [(1,), (1,)])
    shutil.copy(db.address, "app 1%.db")
    assert cli("check", "app 1%.db::t").code == 1
    assert cli("check", "sqlite:///app.sqlite::t").code == 1
    assert "this is the source" in cli("dedupe", "app.sqlite::t", "-o", "./app.sqlite::T", "--overwrite").err
    Path("text.sqlite").write_text("This is long enough to have had a header, but it is not a database. " * 9)
    assert "not a database" in cli("check", "text.sqlite::t").err
    assert "no such database" in cli("check", "missing.sqlite::t").err


@pytest.mark.skipif(os.name != "posix", reason="it reads permission bits")
def test_a_new_file_is_as_private_as_its_source_and_keeps_no_erased_value(db, tmp_path):
    (source := tmp_path / "people.csv").write_text("id,name\n1,Zebediah\n2,Ann\n")
    source.chmod(0o600)
    onerow.load(source, db.at("t"), mode="upsert", key="id")
    assert stat.S_IMODE(os.stat(db.address).st_mode) == 0o600
    onerow.erase(db.at("t"), where="id = 1", yes=True)
    assert b"Zebediah" not in Path(db.address).read_bytes()
