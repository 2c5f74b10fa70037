"""Any column may hold any value. None is changed, merged or lost, and what onerow loads comes back as it was."""

import json
import re
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pytest

import onerow
from tests.model import fingerprint as model
from tests.support.compare import bag

MIXED = [1, 1.0, "1", b"1", 0.1 + 0.2, 0.3, "a", "A", "a ", "a\0b", "a\0c", float("inf"), None]


def exactly(db, query):
    with db.connect() as connection:
        return sorted(map(repr, connection.execute(query)))


@pytest.mark.parametrize(
    "declared", ["", "INTEGER", "REAL", "DATETIME", "DECIMAL(9,2)", "BOOLEAN", "TEXT COLLATE NOCASE", "COLLATE RTRIM"]
)
def test_values_of_any_type_stay_apart_and_unchanged(db, tmp_path, declared):
    table = db.create("t", {"v": declared}, [[value] for value in MIXED * 2])
    before = exactly(db, "SELECT v FROM t")
    distinct = sorted(set(before))
    onerow.dedupe(table, view="latest")
    onerow.dedupe(table, output=db.at("beside"))
    onerow.dedupe(table, output=f"{tmp_path / 'other.sqlite3'}::t")
    assert len({*map(repr, onerow.dedupe(table).data["v"].to_pylist())}) == len(distinct)
    onerow.dedupe(table, in_place=True)
    assert [exactly(db, f"SELECT v FROM {name}") for name in ("t", "latest", "beside")] == [distinct] * 3
    onerow.undo(table)
    assert exactly(db, "SELECT v FROM t") == before
    db.address = str(tmp_path / "other.sqlite3")
    assert exactly(db, "SELECT v FROM t") == distinct


def test_a_mixed_column_leaves_as_json_and_is_fingerprinted_value_by_value(db):
    table = db.create("t", {"v": "", "n": ""}, [(value, 7) for value in (1, 1.0, "1", b"1")])
    rows = onerow.fingerprint(table).data.to_pylist()
    assert [(row["v"], row["n"]) for row in rows] == [("1", 7), ("1.0", 7), ('"1"', 7), ('{"hex": "31"}', 7)]
    assert [row["_fingerprint"] for row in rows] == [model.digest({"v": v, "n": 7}) for v in (1, 1.0, "1", b"1")]


def test_a_views_sums_are_numbers_unless_one_has_two_types(db):
    db.sql("CREATE TABLE t (v); INSERT INTO t VALUES (1), (2.5); CREATE VIEW w AS SELECT v + 0 AS v FROM t")
    assert sorted(onerow.dedupe(db.at("w")).data["v"].to_pylist()) == [1, 2.5]
    db.sql("INSERT INTO t VALUES (1.0)")
    assert sorted(onerow.dedupe(db.at("w")).data["v"].to_pylist()) == ["1", "1.0", "2.5"]


def test_empty_text_in_an_integer_key_is_blank(db):
    table = db.create("t", {"id": "INTEGER", "v": "INTEGER"}, [("", 1), ("", 2), (1, 1), (1, 2)])
    assert onerow.dedupe(table, key="id", order_by="v", in_place=True).blank_keys == 2
    assert exactly(db, "SELECT * FROM t") == ["('', 1)", "('', 2)", "(1, 2)"]


def test_times_as_other_programs_write_them_sort_by_instant_in_a_view_too(db):
    times = ["2026-01-01T10:00:00.000002Z", "2026-01-01 11:00:00.000001+0100", "2026-01-01 09:59", "2026-01-01"]
    db.sql("CREATE TABLE t (k INT, at DATETIME)")
    for text in times:
        db.sql("INSERT INTO t VALUES (1, ?)", [text])
    onerow.dedupe(db.at("t"), key="k", order_by="at", view="latest")
    assert exactly(db, "SELECT at FROM latest") == [repr((times[0],))]
    db.sql("INSERT INTO t VALUES (1, '2026-01-01 05:00:01 -05')")
    assert exactly(db, "SELECT at FROM latest") == ["('2026-01-01 05:00:01 -05',)"]
    db.sql("INSERT INTO t VALUES (1, 'n/a'), (1, 5)")
    with pytest.raises(onerow.InputError, match="cannot use it"):
        onerow.dedupe(db.at("t"), key="k", order_by="at", in_place=True)


@pytest.mark.parametrize("declared", ["DATETIME", "TIMESTAMP"])
@pytest.mark.parametrize("whole", [".000000", ""], ids=["sqlalchemy", "django"])
def test_a_load_matches_and_writes_times_in_the_form_that_the_table_has(db, tmp_path, declared, whole):
    before = [(f"2026-01-01 10:00:00{whole}", 1), ("2026-01-01 10:00:00.120000", 1)]
    db.sql(f"CREATE TABLE t (at {declared}, v INT); INSERT INTO t VALUES {str(before)[1:-1]}")
    (batch := tmp_path / "a.csv").write_text("at,v\n2026-01-01 10:00,2\n2026-01-01T10:00:00.12,2\n2026-01-02T03:04,2\n")
    onerow.load(batch, db.at("t"), mode="upsert", key="at")
    times = [*(at for at, _ in before), f"2026-01-02 03:04:00{whole}"]
    assert exactly(db, "SELECT * FROM t") == [repr((at, 2)) for at in times]
    expected = {model.digest({"at": datetime.fromisoformat(at), "v": 2}) for at in times}
    assert {*onerow.fingerprint(db.at("t")).data["_fingerprint"].to_pylist()} == expected
    with pytest.raises(onerow.InputError, match="soon"):
        onerow.load(pa.table({"at": ["soon"], "v": [3]}), db.at("t"))
    onerow.undo(db.at("t"))
    assert exactly(db, "SELECT * FROM t") == [*map(repr, before)]


@pytest.mark.parametrize("at", ["2026-01-01 10:00:00", "2026-01-01T10:00:00.000", "01/02/2026"])
def test_times_in_any_other_form_take_only_that_form(db, at):
    db.sql("CREATE TABLE t (at DATETIME); INSERT INTO t VALUES ('2026-01-01T10:00:00')")
    with pytest.raises(onerow.InputError, match="written like the stored times"):
        onerow.load(pa.table({"at": [at]}), db.at("t"), mode="upsert", key="at")
    assert onerow.load(pa.table({"at": ["2026-01-02T10:00:00.5"]}), db.at("t"), mode="upsert", key="at").inserted == 1


@pytest.mark.parametrize("declared", ["INTEGER", "DATETIME"])
def test_text_that_a_columns_affinity_would_change_is_refused(db, declared):
    db.sql(f"CREATE TABLE t (v {declared}); INSERT INTO t VALUES ('n/a'), (1)")
    with pytest.raises(onerow.InputError, match="007"):
        onerow.load(pa.table({"v": ["007"]}), db.at("t"), mode="append")
    onerow.load(pa.table({"v": ["1", "2", "x"]}), db.at("t"), mode="distinct")
    assert exactly(db, "SELECT v FROM t") == ["('n/a',)", "('x',)", "(1,)", "(2,)"]


ASCENDING = {
    "decimal": [*map(Decimal, ["-10", "-9.5", "0.30000000000000004", "9.5", "10", str(2**64), str(10**20 + 1)])],
    "float": [float("-inf"), 0.1, 1.0, float("inf"), float("nan")],
    "flag": [False, True],
    "day": [date(1, 1, 1), date(2026, 1, 2)],
    "clock": [time(0), time(0, 0, 0, 1), time(0, 0, 0, 500_000), time(10)],
    "stamp": [datetime(2026, 1, 2), datetime(2026, 1, 2, 0, 0, 0, 120_000), datetime(9999, 12, 31)],
    "instant": [datetime(2026, 1, 2, tzinfo=UTC), datetime(2026, 1, 2, 0, 0, 0, 1, UTC)],
    "uuid": [UUID(int=1), UUID(int=2**127)],
    "bytes": [b"", b"\0\xff"],
}


@pytest.mark.parametrize("kind", ASCENDING)
def test_loaded_values_come_back_as_they_were_and_sort_in_sqlite_itself(db, kind):
    rows = pa.table({"n": range(len(ASCENDING[kind]) + 1), "v": [None, *ASCENDING[kind]]})
    onerow.load(rows, db.at("t"), mode="distinct")
    assert onerow.load(rows, db.at("t")).inserted == 0
    assert bag(onerow.read(db.at("t")).data.to_pylist()) == bag(rows.to_pylist())
    assert [n for (n,) in db.sql("SELECT n FROM t ORDER BY v, n DESC")] == rows["n"].to_pylist()


@pytest.mark.parametrize(
    "values", [[Decimal("1234567890.123456789")], pa.array([1], pa.timestamp("ns")), pa.array([4_000_000], pa.date32())]
)
def test_what_sqlite_cannot_keep_is_refused_by_name(db, values):
    with pytest.raises(onerow.InputError, match="--types 'v=text'"):
        onerow.load(pa.table({"v": values}), db.at("t"), mode="append")
    assert not Path(db.address).exists()


def test_decimals_are_added_exactly(db):
    table = db.create("t", {"k": "INT", "v": "DECIMAL(9,2)", "w": "TEXT"}, [(1, 0.7, "0.7"), (1, 0.1, "0.1")])
    onerow.dedupe(table, key="k", order_by="v", combine="v=sum,w=sum", in_place=True)
    assert exactly(db, "SELECT * FROM t") == ["(1, 0.8, '0.8')"]


def test_pinned_vectors(db, duck):
    """Each reaches SQLite through a load. Lists, structs, JSON and intervals are text there, and so are left out."""
    lines = (Path(__file__).parents[2] / "golden" / "fingerprint_v1.jsonl").read_text(encoding="utf-8").splitlines()
    for vector in map(json.loads, lines):
        columns = {column["name"]: column["type"] for column in vector["columns"]}
        if any(word in kind for kind in columns.values() for word in ("[]", "json", "interval")):
            continue
        if re.search("infinity|BC", vector["message"]):  # dates that SQLite lacks
            continue
        source = duck.create(name := db.fresh(), columns, [[column["value"] for column in vector["columns"]]])
        onerow.read(source, output=db.at(name))
        assert onerow.fingerprint(db.at(name)).data["_fingerprint"].to_pylist() == [vector["fingerprint"]], vector
