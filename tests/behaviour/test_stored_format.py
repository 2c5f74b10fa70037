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


@pytest.mark.only_on("duckdb", "postgres", "spark", reason="its own SQL builds the stored tables")
def test_an_upsert_target_keeps_its_settings_and_tombstones(db):
    columns = {"id": "bigint", "at": "bigint"}
    db.create("t", columns, [(1, 5)])
    db.create("_onerow_t__tombstones", columns, [(2, 8)])
    options = {"mode": "upsert", "key": ["id"], "order_by": ["at"]}
    facts = {"inferred": [], "empty": [], "literal": [], "unique": True}
    store_state(db, {"verb": "load", "options": options, "facts": facts, "side_tables": ["tombstones"]})
    result = onerow.load(pa.table({"id": [1, 2, 3], "at": [4, 4, 4]}), db.at("t"))
    assert (result.stale, bag(db.rows("t"))) == (2, [{"at": 4, "id": 3}, {"at": 5, "id": 1}])


@pytest.mark.only_on("duckdb", "postgres", "spark", reason="its own SQL builds the stored tables")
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
