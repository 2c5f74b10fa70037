"""Side tables as format 1 wrote them, spelt out here so that every later release must still open them."""

import json
from datetime import datetime

import pyarrow as pa
import pytest

import onerow
from tests.support.compare import bag

STATE = {"format": "integer", "kind": "text", "name": "text", "document": "text"}


def store_state(db, settings, *more):
    documents = [("head", "", {"revision": 1}), ("settings", "", settings), *more]
    db.create("_onerow_t__state", STATE, [(1, kind, name, json.dumps(body)) for kind, name, body in documents])


@pytest.mark.only_on("duckdb", "postgres", "sqlite", "spark", reason="its own SQL builds the stored tables")
def test_an_upsert_target_keeps_its_settings_and_tombstones(db):
    columns = {"id": "bigint", "at": "bigint"}
    db.create("t", columns, [(1, 5)])
    db.create("_onerow_t__tombstones", columns, [(2, 8)])
    options = {"mode": "upsert", "key": ["id"], "order_by": ["at"]}
    facts = {"inferred": [], "empty": [], "literal": [], "unique": True}
    store_state(db, {"verb": "load", "options": options, "facts": facts, "side_tables": ["tombstones"]})
    result = onerow.load(pa.table({"id": [1, 2, 3], "at": [4, 4, 4]}), db.at("t"))
    assert (result.stale, bag(db.rows("t"))) == (2, [{"at": 4, "id": 3}, {"at": 5, "id": 1}])


@pytest.mark.only_on("duckdb", "postgres", "sqlite", "spark", reason="its own SQL builds the stored tables")
def test_a_history_takes_a_late_snapshot(db):
    first, late, last = (datetime(2026, 1, day) for day in (1, 2, 3))
    columns = {"id": "bigint", "_valid_from": "timestamp", "_valid_to": "timestamp", "_status": "text"}
    db.create("t", columns, [(1, first, None, "current")])
    facts = {"inferred": [], "empty": [], "literal": [], "blank_keys": False, "versions": 1}
    snapshots = [("snapshot", time.isoformat(), {"rows": 1, "columns": ["id"]}) for time in (first, last)]
    store_state(db, {"verb": "snapshot", "options": {"key": ["id"]}, "facts": facts, "side_tables": []}, *snapshots)
    onerow.snapshot(pa.table({"id": [2]}), db.at("t"), as_of=late)
    versions = sorted(tuple(row.values()) for row in db.rows("t"))
    assert versions == [(1, first, late, "inactive"), (1, last, None, "current"), (2, late, last, "inactive")]


@pytest.mark.only_on("duckdb", "postgres", "sqlite", reason="its own SQL builds the stored tables")
def test_an_old_in_place_run_is_undone_after_a_new_load_and_an_erasure(db):
    columns = {"id": "bigint", "at": "bigint"}
    db.create("t", columns, [(1, 5), (2, 5)])
    db.create("_onerow_t__aside_1_1", columns, [(1, 4), (2, 4)])
    steps = [{"step": "delete", "aside": "_onerow_t__aside_1_1"}]
    run = {"run": 1, "at": "2026-01-01T00:00:00+00:00", "command": "dedupe", "counts": {"removed": 2}}
    documents = [("head", "", {"revision": 3}), ("run", "1", run | {"status": "undoable", "steps": steps})]
    db.create("_onerow_t__state", STATE, [(1, kind, name, json.dumps(body)) for kind, name, body in documents])
    onerow.load(pa.table({"id": [1, 3], "at": [6, 6]}), db.at("t"), mode="upsert", key="id", order_by="at")
    onerow.erase(db.at("t"), where="id = 2", yes=True)
    assert db.sql("SELECT format FROM _onerow_t__state WHERE kind = 'erased'") == [(2,)]  # which format 1 refuses
    assert [onerow.undo(db.at("t"), number).command for number in (2, 1)] == ["load", "dedupe"]
    assert sorted(db.sql("SELECT * FROM t")) == [(1, 4), (1, 5)]
