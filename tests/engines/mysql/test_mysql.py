"""What only MySQL and MariaDB can get wrong."""

import re
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pymysql
import pytest

import onerow
from onerow.backends.mysql import client
from tests.support import faults
from tests.support.postgres_server import PASSWORD

LATEST = {"key": "k", "order_by": "n"}


def stored(db, table="t", columns="*"):
    return sorted(db.run(f"SELECT {columns} FROM {table}"), key=repr)


def cleaned(db, **options):
    """The kept rows as a query, a view and an in-place run each give them."""
    source = db.at("t")
    yield [tuple(row.values()) for row in onerow.dedupe(source, **options).data.to_pylist()]
    onerow.dedupe(source, view="latest", **options)
    yield stored(db, "latest")
    onerow.dedupe(source, in_place=True, **options)
    yield stored(db)


@pytest.mark.parametrize(
    "kind", ["varchar(9) COLLATE latin1_swedish_ci", "text COLLATE utf8mb4_bin", "tinytext CHARSET utf16"]
)
def test_text_compares_exactly(db, kind):
    keys = ["e", "E", "é", "e ", "x", "1x"]
    db.run(f"CREATE TABLE t (k {kind}, n int, INDEX (k(5)))")
    db.run("INSERT INTO t VALUES " + ", ".join(f"('{key}', {n})" for key in keys for n in (1, 2)))
    for rows in cleaned(db, **LATEST):
        assert sorted(rows) == sorted((key, 2) for key in keys)
    result = onerow.load(pa.table({"k": ["E", "É"], "n": [3, 3]}), db.at("t"), mode="upsert", **LATEST)
    assert (result.inserted, stored(db, columns="count(*), sum(n)")) == (1, [(7, 16)])


@pytest.mark.parametrize("kind", ["varchar(4000)", "longtext", "longblob"])
def test_texts_that_differ_late_are_neither_merged_nor_misordered(db, kind):
    start = "x" * 3000
    rows = [(key, order) for key in "ab" for order in ("b", "cc", "d", "aaa")]
    db.run(f"CREATE TABLE t (k {kind}, n {kind})")
    db.run("INSERT INTO t VALUES " + ", ".join(f"('{start}{key}', '{start}{order}')" for key, order in rows))
    assert onerow.check(db.at("t"))
    for kept in cleaned(db, **LATEST):
        ends = [tuple(str(value, "ascii")[3000:] if "blob" in kind else value[3000:] for value in row) for row in kept]
        assert sorted(ends) == [("a", "d"), ("b", "d")]


def test_very_long_texts_in_a_batch(db):
    start = "é" * 70_000
    batch = pa.table({"k": [start + key for key in "abab"], "n": [1, 1, 2, 2]})
    assert onerow.load(batch, db.at("t"), mode="upsert", **LATEST).inserted == 2
    assert stored(db) == [(start + "a", 2), (start + "b", 2)]


def test_the_printed_view_runs(db, tmp_path):
    (tmp_path / "t.csv").write_text("k,n\na,1\na,2\nA,1\n")
    db.run("CREATE TABLE t (k text, n int)", "INSERT INTO t VALUES ('a', 1), ('a', 2), ('A', 1), ('a ', 1)")
    db.run("INSERT INTO t VALUES (concat(repeat('x', 5000), 1), 1), (concat(repeat('x', 5000), 2), 1)")
    db.run(*onerow.sql(tmp_path / "t.csv", dialect="mysql", table="t", **LATEST).statements)
    assert stored(db, "t_latest", "right(k, 2), n") == [("A", 1), ("a ", 1), ("a", 2), ("x1", 1), ("x2", 1)]


@pytest.mark.parametrize("storage", ["MyISAM", "Aria", "MEMORY"])
def test_a_table_without_transactions_is_read_but_not_written(db, storage):
    db.run(f"CREATE TABLE t (k int, n int) ENGINE={storage}", "INSERT INTO t VALUES (1, 1), (1, 2)")
    assert onerow.dedupe(db.at("t"), **LATEST).removed == 1
    with pytest.raises(onerow.InputError, match="has no transactions"):
        onerow.dedupe(db.at("t"), in_place=True, **LATEST)
    with pytest.raises(onerow.InputError, match="ENGINE=InnoDB"):
        onerow.load(pa.table({"k": [2]}), db.at("t"), mode="append")
    assert (db.tables(), stored(db)) == (["t"], [(1, 1), (1, 2)])


ODD = {  # a type, a value in SQL, and what it is in Arrow
    "bigint unsigned": ("18446744073709551615", 2**64 - 1),
    "int(5) zerofill": ("7", 7),
    "tinyint(1)": ("2", 2),
    "bit(9)": ("b'100000001'", 257),
    "enum('z','it''s')": ("'it''s'", "it's"),
    "set('a','b')": ("'b,a'", "a,b"),
    "time": ("'-100:00:01'", "-100:00:01"),
    "date NOT NULL": ("'0000-00-00'", "0000-00-00"),
    "datetime": ("'2026-00-01 00:00:00'", "2026-00-01 00:00:00"),
    "timestamp(3) NULL": ("'2026-01-01 10:00:00.5'", datetime(2026, 1, 1, 10, 0, 0, 500_000, UTC)),
    "year": ("2026", 2026),
    "float": ("16777215", 16777215.0),
    "decimal(65,2)": ("1" * 60, "1" * 60 + ".00"),
    "decimal(50,2)": ("1.5", Decimal("1.50")),
    "binary(3)": ("x'00ff'", b"\0\xff\0"),
    "json": ("'{\"a\": 1.10}'", '{"a": 1.10}'),
    "point": ("point(0, 0)", "000000000101000000" + "0" * 32),
}


def test_odd_values_are_read_removed_restored_and_copied_whole(db):
    db.run("CREATE TABLE t (" + ", ".join(f"c{place} {kind}" for place, kind in enumerate(ODD)) + ")")
    db.run(*["INSERT INTO t VALUES (" + ", ".join(value for value, _ in ODD.values()) + ")"] * 2)
    before = stored(db)
    (row,) = onerow.dedupe(db.at("t")).data.to_pylist()
    assert list(row.values()) == [value for _, value in ODD.values()]
    onerow.dedupe(db.at("t"), in_place=True)
    assert stored(db) == before[:1]
    onerow.undo(db.at("t"))
    onerow.dedupe(db.at("t"), output=db.at("copy"))
    onerow.load(db.at("t"), db.at("copy"), mode="distinct")
    assert (stored(db), stored(db, "copy")) == (before, before[:1])


def test_a_tinyint_that_is_no_boolean_keeps_its_values_apart(db):
    db.run("CREATE TABLE t (flag tinyint(1))", "INSERT INTO t VALUES (0), (1), (2)")
    assert len(set(onerow.fingerprint(db.at("t")).data["_fingerprint"].to_pylist())) == 3


def test_an_enum_sorts_in_its_declared_order(db):
    db.run(
        "CREATE TABLE t (k int, n enum('new','paid','done'))",
        "INSERT INTO t VALUES (1, 'paid'), (1, 'done'), (2, 'paid')",
    )
    for rows in cleaned(db, **LATEST):
        assert sorted(rows) == [(1, "done"), (2, "paid")]
    onerow.load(pa.table({"k": [1, 2, 2], "n": ["paid", "done", "new"]}), db.at("t"), mode="upsert", **LATEST)
    assert stored(db) == [(1, "done"), (2, "done")]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("varchar(3)", "abcd"),
        ("varchar(3)", "abc "),
        ("varchar(3) CHARSET latin1", "Ж"),
        ("tinytext", "x" * 300),
        ("enum('a')", "A"),
        ("enum('a')", "1"),
        ("set('a')", "b"),
        ("datetime", "2026-01-01 00:00:00.5"),
        ("timestamp NULL", "1960-01-01 00:00:00"),
        ("time", "10:00:00.5"),
        ("year", "26"),
        ("double(5,2)", "1.234"),
        ("bit(2)", "4"),
        ("int", "1x"),
    ],
)
def test_a_value_that_the_server_would_change_is_refused(db, tmp_path, kind, value):
    db.run(f"CREATE TABLE t (v {kind})")
    (tmp_path / "in.csv").write_text(f'v\n"{value}"\n', encoding="utf-8")
    with pytest.raises(onerow.InputError, match=r"\bv\b"):
        onerow.load(tmp_path / "in.csv", db.at("t"), mode="append")
    assert stored(db) == []


def test_a_widened_column_keeps_its_attributes(db):
    db.run("CREATE TABLE t (k int AUTO_INCREMENT PRIMARY KEY, n smallint NOT NULL DEFAULT 5 COMMENT 'a, (b)')")
    onerow.load(pa.table({"k": [0, 2**40], "n": [2**40, 1]}), db.at("t"), mode="upsert", key="k")
    db.run("INSERT INTO t () VALUES ()")
    assert sorted(stored(db)) == [(0, 2**40), (2**40, 1), (2**40 + 1, 5)]
    assert "NOT NULL DEFAULT 5 COMMENT 'a, (b)'" in db.run("SHOW CREATE TABLE t")[0][1]


def test_a_case_blind_unique_key_refuses_a_key_that_differs_in_case(db):
    db.run("CREATE TABLE t (k varchar(9) PRIMARY KEY, n int)", "INSERT INTO t VALUES ('a', 1), ('b', 1)")
    batch = pa.table({"k": ["A", "b"], "n": [2, 2]})
    with pytest.raises(onerow.InputError, match="--normalize"):
        onerow.load(batch, db.at("t"), mode="upsert", **LATEST)
    assert stored(db) == [("a", 1), ("b", 1)]
    onerow.load(batch, db.at("t"), mode="upsert", normalize="case", **LATEST)
    assert stored(db) == [("A", 2), ("b", 2)]


def test_generated_and_invisible_columns(db):
    db.run(
        "CREATE TABLE t (k int, n int, g int AS (n + 1) STORED, h int INVISIBLE)",
        "INSERT INTO t (k, n, h) VALUES (1, 1, 7)",
    )
    onerow.load(pa.table({"k": [1], "n": [2]}), db.at("t"), mode="upsert", **LATEST)
    assert stored(db, columns="*, h") == [(1, 2, 3, 7)]
    with pytest.raises(onerow.InputError, match="h is invisible"):
        onerow.load(pa.table({"k": [2], "n": [2]}), db.at("t"), mode="replace")
    with pytest.raises(onerow.InputError, match="h is invisible"):
        onerow.dedupe(db.at("t"), in_place=True)


@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_cascade_takes_no_row(db, action):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int, n int)",
        f"""CREATE TABLE c (parent int, at timestamp DEFAULT '2020-01-01' ON UPDATE now(),
                            FOREIGN KEY (parent) REFERENCES t (id) ON DELETE {action})""",
        "INSERT INTO t VALUES (1, 1, 1), (2, 1, 2)",
        "INSERT INTO c (parent) VALUES (1)",
    )
    before = stored(db), stored(db, "c")
    with pytest.raises(onerow.InputError, match="would also delete or detach 1 row of c"):
        onerow.load(pa.table({"id": [1], "n": [-1]}), db.at("t"), mode="upsert", key="id", delete_when="n < 0")
    onerow.dedupe(db.at("t"), in_place=True, repoint=True, **LATEST)
    assert (stored(db), stored(db, "c", "parent")) == ([(2, 1, 2)], [(2,)])
    onerow.undo(db.at("t"))
    assert (stored(db), stored(db, "c")) == before


def test_a_trigger_that_changes_a_value_rolls_the_run_back(db):
    db.run(
        "CREATE TABLE t (k int, n int)",
        "CREATE TRIGGER cap BEFORE INSERT ON t FOR EACH ROW SET NEW.n = least(NEW.n, 5)",
    )
    onerow.load(pa.table({"k": [1], "n": [1]}), db.at("t"), mode="append")
    with pytest.raises(onerow.InputError, match="the trigger cap"):
        onerow.load(pa.table({"k": [2], "n": [9]}), db.at("t"))
    assert stored(db) == [(1, 1)]


def test_enforce_compares_as_onerow_does_and_is_undone(db):
    db.run("CREATE TABLE t (k text, n int)", "INSERT INTO t VALUES ('a', NULL), ('a', NULL)")
    before = db.run("SHOW CREATE TABLE t")
    onerow.dedupe(db.at("t"), key="k,n", in_place=True, enforce=True)
    db.run("INSERT INTO t VALUES ('A', NULL), ('a ', NULL), (NULL, NULL), (NULL, NULL), (' ', NULL), (' ', NULL)")
    with pytest.raises(pymysql.IntegrityError):
        db.run("INSERT INTO t VALUES ('a', NULL)")
    assert not onerow.enforce(db.at("t"), key="k,n").created
    onerow.undo(db.at("t"))
    assert (db.run("SHOW CREATE TABLE t"), len(stored(db))) == (before, 8)


def test_a_borrowed_connection_is_left_as_it_was(db):
    db.run("CREATE TABLE t (k varchar(9), n int)", "INSERT INTO t VALUES ('é', 1), ('é', 2)")
    settings = {"autocommit": False, "charset": "latin1", "cursorclass": pymysql.cursors.DictCursor}
    with db.driver(**settings) as connection, connection.cursor() as cursor:

        def state():
            cursor.execute("SHOW SESSION VARIABLES WHERE variable_name NOT RLIKE '^(timestamp|last_|rand_|in_trans)'")
            return cursor.fetchall()

        before = state()
        assert onerow.dedupe("t", connection=connection, in_place=True, **LATEST).removed == 1
        assert state() == before
        cursor.execute("INSERT INTO t VALUES ('é', 3)")
        assert onerow.dedupe("t", connection=connection, **LATEST).data.to_pylist() == [{"k": "é", "n": 3}]
        with pytest.raises(onerow.InputError, match="open transaction"):
            onerow.dedupe("t", connection=connection, in_place=True, **LATEST)
        connection.rollback()
        onerow.undo(db.at("t"))  # which would wait for a lock that was left behind
    assert stored(db) == [("é", 1), ("é", 2)]


def test_a_user_with_rights_on_one_database_cannot_see_table_ids(db, monkeypatch):
    monkeypatch.delenv("MYSQL_PWD")
    (user,) = db.url.path
    db.run(f"CREATE USER {user}@'127.0.0.1'", f"GRANT ALL ON {user}.* TO {user}@'127.0.0.1'")
    target = db.at("t").replace(f"root:{PASSWORD}", user)
    db.run("CREATE TABLE t (k int, n int)", fill := "INSERT INTO t VALUES (1, 1), (1, 2)")
    onerow.dedupe(target, in_place=True, **LATEST)
    db.run("INSERT INTO t VALUES (2, 1), (3, 1)")
    onerow.undo(target)
    assert stored(db) == [(1, 1), (1, 2), (2, 1), (3, 1)]
    onerow.dedupe(target, in_place=True, **LATEST)
    db.run("TRUNCATE t", fill + ", (2, 1), (3, 1)")
    with pytest.raises(onerow.InputError, match="emptied, replaced or rewritten"):
        onerow.undo(target)


def test_no_url_lets_the_server_ask_for_files(db, cli):
    ran = cli("read", db.with_settings("local_infile=true") + "::t")
    assert (ran.code, "does not take" in ran.err, PASSWORD in ran.err) == (2, True, False)


def test_a_wrong_password_is_not_shown(db, cli):
    ran = cli("read", db.at("t").replace(PASSWORD, "wrong-pw").replace("mysql:", "mariadb:"))
    assert (ran.code, "Access denied" in ran.err, "wrong-pw" in ran.err) == (2, True, False)


def test_a_locked_row_stops_the_run(db, monkeypatch):
    monkeypatch.setitem(client._SETTINGS, "innodb_lock_wait_timeout", 1)
    db.run("CREATE TABLE t (k int PRIMARY KEY, n int)", "INSERT INTO t VALUES (1, 1)")
    with db.driver(autocommit=False) as other:
        other.cursor().execute("SELECT * FROM t FOR UPDATE")
        with pytest.raises(onerow.EngineError, match="holds a lock"):
            onerow.load(pa.table({"k": [1, 2], "n": [2, 2]}), db.at("t"), mode="upsert", **LATEST)
    assert stored(db) == [(1, 1)]


def test_rows_that_change_while_a_run_plans_stop_it(db):
    db.run("CREATE TABLE t (k int, n int)", "INSERT INTO t VALUES (1, 1), (1, 1)")
    process = faults.paused_at(1, "dedupe", db.at("t"), "--in-place")
    db.run("UPDATE t SET n = 2")
    assert "rolled back" in process.communicate()[1]
    assert stored(db) == [(1, 2), (1, 2)]


def test_a_tree_is_replaced_and_restored_in_any_order(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t (id))", "INSERT INTO t VALUES (1, NULL), (2, 1)")
    batch = pa.table({"id": [1, 2, 3, 4, 5], "up": [None, 1, 4, 5, None]})
    onerow.load(batch, db.at("t"), mode="upsert", key="id", delete_when="id < 3")
    assert stored(db) == [(3, 4), (4, 5), (5, None)]
    onerow.undo(db.at("t"))
    assert stored(db) == [(1, None), (2, 1)]


def test_a_repaired_query_keeps_the_users_own_grouping(db):
    db.run(
        "CREATE TABLE sales (id int PRIMARY KEY, status text, amount int)",
        "CREATE TABLE labels (status text, lang text)",
        "INSERT INTO sales VALUES (1, 'new', 10), (2, 'NEW', 25), (3, 'paid', 7)",
        "INSERT INTO labels VALUES ('new', 'de'), ('new', 'fr'), ('paid', 'de')",
        "CREATE VIEW v AS SELECT s.status, sum(amount) AS amount FROM sales s JOIN labels USING (status) GROUP BY 1",
    )
    report = onerow.scan(db.at("v")).to_dict()
    assert report["inflation"] == {"amount": {"stored": 77, "deduplicated": 42}}
    assert sorted(amount for _, amount in db.run(report["findings"][0]["fix"])) == [7, 35]


def test_no_statement_opens_a_temporary_table_twice_where_mysql_forbids_it(db, monkeypatch):
    monkeypatch.setattr(client.MySQLEngine, "reopens_temporaries", False)
    execute = pymysql.cursors.Cursor.execute

    def as_mysql(cursor, statement, parameters=None):
        names = re.findall(r"`(_onerow_[a-z]+_[0-9a-f]{8})`", statement)
        assert len(names) == len(set(names)), statement
        return execute(cursor, statement, parameters)

    monkeypatch.setattr(pymysql.cursors.Cursor, "execute", as_mysql)
    onerow.load(pa.table({"k": [1, 1, 2], "n": [1, 1, 1]}), db.at("t"), mode="append")
    onerow.dedupe(db.at("t"), in_place=True)
    onerow.load(pa.table({"k": [1, 1, 3], "n": [2, 3, 1]}), db.at("t"), mode="upsert", rekey=True, **LATEST)
    assert stored(db) == [(1, 3), (2, 1), (3, 1)]


@pytest.mark.slow
def test_a_killed_load_is_as_before_or_as_after(db, tmp_path, cli):
    """A new column commits by itself, and is NULL until the rows do."""
    (tmp_path / "in.csv").write_text("k,n,new\n1,2,x\n2,2,x\n")

    def prepare():
        target = db.create(db.fresh(), {"k": "bigint", "n": "bigint"}, [(1, 1)])
        return "load", tmp_path / "in.csv", target, "--mode", "upsert", "--key", "k", "--order-by", "n"

    after = [(1, 2, "x"), (2, 2, "x")]
    for arguments in faults.every_kill(prepare):
        name = arguments[2].rpartition("::")[2].strip('"')
        assert stored(db, name) in ([(1, 1)], [(1, 1, None)], after)
        assert (cli(*arguments).code, stored(db, name)) == (0, after)
