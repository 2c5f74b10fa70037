"""Tests that hold for both Snowflake and Redshift, and that the shared suite has no need of."""

import json
import re
import sys
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

import onerow
from onerow.backends.base import Database
from onerow.backends.plan import Plan
from onerow.backends.warehouse.client import Address
from onerow.sqlgen import trees
from tests.behaviour.test_fingerprint_encoding import VECTORS
from tests.support.compare import bag
from tests.support.warehouses import assert_golden, story

ROWS = [(1, "a", 1), (1, "b", 2), (1, "b", 2), (2, None, None), (2, None, None), (3, "c", 1)]
COLUMNS = {"id": "bigint", "v": "text", "at": "bigint"}


@pytest.mark.only_on("fakesnow", "redshift on postgres", reason="the text has the stand-in's names")
def test_golden_sql(db, tmp_path):
    assert_golden(f"{db.name}.sql", story(db, tmp_path))


def test_values_go_in_and_come_back(db):
    rows = pa.table(
        {
            "n": [-(2**63), 2**63 - 1, None],
            "text": ["it's \\' \"é😀\" %s ?\n ", "", None],
            "marks": ["\\N", "NULL", None],
            "float": [0.1 + 0.2, float("-inf"), float("nan")],
            "money": pa.array([Decimal("-0.05"), Decimal("1" * 36), None], pa.decimal128(38, 2)),
            "flag": [True, False, None],
            "day": [date(1, 1, 1), date(9999, 12, 31), None],
            "clock": [time(0), time(23, 59, 59, 999999), None],
            "moment": [datetime(1969, 12, 31, 23, 59, 59, 1), datetime(2026, 1, 2), None],
            "instant": [datetime(2026, 1, 2, 3, 4, 5, 6, UTC), None, None],
            "bytes": [b"\0\xff", b"", None],
        }
    )
    onerow.load(rows, db.at("t"), mode="append")
    back = onerow.read(db.at("t")).data
    assert back.schema == rows.schema
    assert bag(back.to_pylist()) == bag(rows.to_pylist())


def test_many_rows_cross_in_pages_and_files(db, monkeypatch):
    monkeypatch.setattr("onerow.backends.warehouse.transfer._FILE_BYTES", 1)
    monkeypatch.setattr("onerow.backends.duckdb.client.BATCH_ROWS", 1000)
    monkeypatch.setattr("onerow.backends.redshift.transfer._STATEMENT_CHARACTERS", 9000)
    onerow.load(pa.table({"n": range(2500)}), db.at("t"), mode="append")
    assert sorted(onerow.read(db.at("t")).data["n"].to_pylist()) == list(range(2500))


def test_new_names_fold_as_unquoted_ones_do(folding):
    fold = str.upper if folding.name == "snowflake" else str.lower
    first, second = pa.table({"Id": [1, 2], "Total": [5, 6]}), pa.table({"id": [2], "total": [7], "Note": ["x"]})
    for batch in (first, second):
        onerow.load(batch, folding.at("Orders"), mode="upsert", key="id")
    onerow.dedupe(first, output=folding.at("Copy"))
    assert {fold("Orders"), fold("Copy")} <= set(folding.tables())
    assert list(folding.rows(fold("Copy"))[0]) == [fold("Id"), fold("Total")]
    expected = [dict(zip(map(fold, ("id", "total", "note")), row, strict=True)) for row in [(1, 5, None), (2, 7, "x")]]
    assert bag(onerow.read(folding.at("orders"), where="Total > 0").data.to_pylist()) == bag(expected)


def test_identical_rows_are_cleaned_and_restored_with_no_row_id(db):
    table = db.create("t", COLUMNS, ROWS)
    before = bag(db.rows("t"))
    assert onerow.dedupe(table, key="id", order_by="at", in_place=True).removed == 3
    assert sorted(tuple(row.values()) for row in db.rows("t")) == [(1, "b", 2), (2, None, None), (3, "c", 1)]
    onerow.undo(table)
    assert bag(db.rows("t")) == before


def test_a_failure_between_delete_and_insert_loses_nothing(db, monkeypatch):
    table = db.create("t", COLUMNS, ROWS)
    before, inserting = bag(db.rows("t")), Database.inserting

    def failing(database, change):
        return inserting(
            database, replace(change, table=trees.table("no_such")) if change.table.name == "t" else change
        )

    with monkeypatch.context() as patch, pytest.raises(onerow.OnerowError, match=r"(?i)no_such"):
        patch.setattr(Database, "inserting", failing)
        onerow.dedupe(table, key="id", order_by="at", in_place=True)
    assert bag(db.rows("t")) == before
    assert onerow.dedupe(table, key="id", order_by="at", in_place=True).removed == 3
    onerow.undo(table)
    assert bag(db.rows("t")) == before


def test_a_change_of_other_rows_than_planned_is_rolled_back(db, monkeypatch):
    table, commit = db.create("t", COLUMNS, ROWS), Plan.commit

    def miscounted(plan):
        plan.changes.rows[1] = replace(plan.changes.rows[1], expected=6)
        commit(plan)

    monkeypatch.setattr(Plan, "commit", miscounted)
    with pytest.raises(onerow.EngineError, match="had to delete 6 rows, but the engine reported 5"):
        onerow.dedupe(table, key="id", order_by="at", in_place=True)
    assert len(db.rows("t")) == len(ROWS)


def test_booleans_and_dates_are_scanned_compared_and_loaded_from_text(db, tmp_path):
    columns = {"id": "bigint", "ok": "boolean", "day": "date"}
    old = db.create("old", columns, [(n, n % 2 == 0, f"2026-01-0{day}") for n in range(30) for day in (1, 2)])
    assert onerow.scan(old, html=tmp_path / "report.html").rows == 60
    assert {group.key["ok"] for group in onerow.check(old, key="ok").samples} == {"true", "false"}
    new = db.create("new", columns, [(n, False, "2026-01-02") for n in reversed(range(30))])
    found = onerow.diff(old, new, key="id", order_by="day")
    assert found.data["id"].to_pylist() == list(range(0, 30, 2))
    assert found.samples[0].columns == {"ok": ("true", "false")}
    onerow.load(db.create("texts", {"id": "bigint", "ok": "text"}, [(99, "true")]), new, mode="append")
    assert {"id": 99, "ok": True, "day": None} in db.rows("new")


@pytest.mark.slow
def test_a_history_and_its_view_gain_a_column(db):
    onerow.snapshot(pa.table({"id": [1]}), db.at("t"), key="id", as_of="2026-01-01")
    onerow.snapshot(pa.table({"id": [1], "v": ["x"]}), db.at("t"), as_of="2026-01-02")
    assert db.rows("t_current") == [{"id": 1, "v": "x"}]


def test_numeric_settings_are_numbers_and_secrets_stay_text():
    url = "x://h?tcp_keepalive_idle=5&client_prefetch_threads=2&passcode=012345&account=123&role=7"
    assert list(Address.of(url).settings.values()) == [5, 2, "012345", "123", "7"]


def test_trailing_spaces_and_case_make_other_keys(db):
    table = db.create("t", {"k": "text"}, [("a",), ("a ",), ("A",), ("a ",)])
    assert sorted(onerow.dedupe(table, key="k").data["k"].to_pylist()) == ["A", "a", "a "]
    assert onerow.check(table, key="k", normalize="case,space").duplicates == 3
    with pytest.raises(onerow.InputError, match="no Unicode normal forms"):
        onerow.check(table, key="k", normalize="unicode")


def test_values_are_filled_and_collected_or_refused(db):
    table = db.create("t", COLUMNS, [(1, "a", 1), (1, None, 2)])
    rule = {"key": "id", "order_by": "at"}
    assert onerow.dedupe(table, **rule, fill="v").data.to_pylist() == [{"id": 1, "v": "a", "at": 2}]
    if db.name == "snowflake":
        assert json.loads(onerow.dedupe(table, **rule, collect="v").data["v"][0].as_py()) == ["a"]
    else:
        with pytest.raises(onerow.InputError, match="Drop --collect"):
            onerow.dedupe(table, **rule, collect="v")


def test_keys_and_scan_run_there(db):
    rows = [(f"c{n}", f"2026-01-0{day} 00:00:00", n * day) for n in range(40) for day in (1, 2)]
    table = db.create("t", {"customer_id": "text", "updated_at": "timestamp", "amount": "bigint"}, rows)
    report = onerow.scan(table)
    assert (report.key, report.duplicates) == (["customer_id"], 40)
    assert onerow.keys(table).keys[0] == ["customer_id"]


def test_pinned_vectors_of_the_types_that_it_has(db):
    absent = "interval|uuid|json|\\[" + "|real|(date|timestamptz) -?infinity" * (db.name == "snowflake")
    by_columns = defaultdict(list)
    for vector in map(json.loads, VECTORS.read_text(encoding="utf-8").splitlines()):
        if not any(re.match(f"\\w*({absent})", f"{one['type']} {one['value']}") for one in vector["columns"]):
            by_columns[tuple((one["name"], one["type"]) for one in vector["columns"])].append(vector)
    assert sum(map(len, by_columns.values())) > 30
    for columns, vectors in by_columns.items():
        rows = [[one["value"] for one in vector["columns"]] for vector in vectors]
        if columns[0][1] == "bytea":
            rows = [[text.encode()] for (text,) in rows]
        found = onerow.fingerprint(db.create(db.fresh(), dict(columns), rows)).data["_fingerprint"].to_pylist()
        assert sorted(found) == sorted(vector["fingerprint"] for vector in vectors), columns


def test_json_is_refused_in_a_fingerprint_by_name(db):
    table = db.create("t", {"id": "bigint", "payload": "json"})
    with pytest.raises(onerow.InputError, match=r"payload: its type, \w+, has no exact encoding"):
        onerow.fingerprint(table)


def test_a_missing_driver_gives_the_install_command(db, cli, monkeypatch):
    monkeypatch.delitem(sys.modules, f"onerow.backends.{db.name}.client", raising=False)
    for driver in ("snowflake.connector", "redshift_connector"):
        monkeypatch.setitem(sys.modules, driver, None)
    ran = cli("check", db.at("t"))
    assert (ran.code, ran.err.count("\n")) == (2, 1)
    assert f"pip install '.[{db.name}]'" in ran.err
