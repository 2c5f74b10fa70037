"""Whatever goes wrong, rows and state stay in step, and a rerun finishes the job."""

import os
from collections import Counter

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import onerow
from onerow.backends.delta.log import Log
from onerow.backends.plan import Plan
from tests.behaviour.test_load_faults import UPSERT, write
from tests.engines.delta.test_tables import frame, stored
from tests.support import faults

BEFORE = [(1, "a", 1), (2, "a", 1)]


@pytest.mark.parametrize(
    ("before", "options", "after"),
    [
        (BEFORE, UPSERT, [(1, "b", 2)]),
        ([], ("--mode", "append"), [(1, "b", 2), (2, "gone", 2)]),
    ],
)
def test_a_killed_load_reruns_without_a_duplicate(db, tmp_path, cli, before, options, after):
    landing = write(tmp_path / "in/1.csv", "id,v,at / 1,b,2 / 2,gone,2").parent

    def prepare():
        name = db.fresh()
        if before:
            write_deltalake(db.uri(name), frame(*before))
        return "load", landing, db.at(name), *options, "--json"

    for arguments in faults.every_kill(prepare):
        folder = arguments[2].removeprefix("delta://")
        found = stored(folder) if DeltaTable.is_deltatable(folder) else []
        assert found in (before, after)
        assert cli(*arguments).json["files_skipped"] == (found == after)
        assert stored(folder) == after


@pytest.mark.parametrize("exists", [True, False])
def test_of_two_writers_the_slower_fails_and_leaves_no_trace(db, tmp_path, exists):
    if exists:
        write_deltalake(db.uri("t"), frame(*BEFORE))
    slower = faults.paused_at(
        2, "load", write(tmp_path / "1.csv", "id,v,at / 9,slow,1 / 5,gone,9"), db.at("t"), *UPSERT
    )
    onerow.load(frame((9, "fast", 2)), db.at("t"), mode="upsert", key="id", order_by="at")
    assert ("another writer" in slower.communicate()[1], slower.returncode) == (True, 3)
    assert onerow.load(frame((5, "never deleted", 1)), db.at("t")).inserted == 1
    assert stored(db.uri("t")) == BEFORE * exists + [(5, "never deleted", 1), (9, "fast", 2)]


@pytest.mark.parametrize("mode", [{"mode": "upsert", "key": "id"}, {"mode": "replace-window", "window": "id"}])
def test_a_file_replaced_in_the_middle_of_a_load_changes_nothing(db, tmp_path, monkeypatch, mode):
    write_deltalake(db.uri("t"), frame(*BEFORE))
    path, commit = tmp_path / "in.parquet", Plan.commit
    pq.write_table(frame((1, "sent", 9)), path)
    monkeypatch.setattr(Plan, "commit", lambda plan: (pq.write_table(frame((7, "another", 9)), path), commit(plan)))
    with pytest.raises(onerow.InputError, match="changed while it was read"):
        onerow.load(path, db.at("t"), **mode)
    assert stored(db.uri("t")) == BEFORE


def test_a_view_that_differs_at_each_reading_loses_no_row(db, tmp_path):
    with duckdb.connect(tmp_path / "s.duckdb") as source:
        source.execute('CREATE TABLE s AS SELECT range AS id, 1 AS v, 1 AS "at" FROM range(200)')
        source.execute('CREATE VIEW w AS SELECT id, 2 AS v, 2 AS "at" FROM s WHERE random() < 0.5')
    for name in "sw":
        result = onerow.load(f"{tmp_path}/s.duckdb::{name}", db.at("t"), mode="upsert", key="id", order_by="at")
    rows = stored(db.uri("t"))
    assert [key for key, *_ in rows] == list(range(200))
    assert Counter(row[1:] for row in rows) == {(1, 1): 200 - result.updated, (2, 2): result.updated}


@pytest.mark.parametrize(("exists", "more"), [(True, {}), (True, {"new": [1]}), (True, {"at": ["soon"]}), (False, {})])
def test_another_programs_commit_at_the_last_moment_is_detected(db, monkeypatch, exists, more):
    if exists:
        write_deltalake(db.uri("t"), frame(*BEFORE))
    commit = Log.commit

    def beaten(log, change):
        write_deltalake(db.uri("t"), frame((9, "theirs", 1)), mode="append")
        commit(log, change)

    monkeypatch.setattr(Log, "commit", beaten)
    rows = pa.table({"id": [9], "v": ["ours"], "at": [1]} | more)
    with pytest.raises(onerow.EngineError, match="another writer"):
        onerow.load(rows, db.at("t"), mode="upsert", key="id", **({"types": "at=text"} if "at" in more else {}))
    assert (stored(db.uri("t")), onerow.runs(db.at("t")).runs) == (BEFORE * exists + [(9, "theirs", 1)], [])


@pytest.mark.parametrize("exists", [True, False])
def test_a_half_made_commit_is_passed_over(folder, exists):
    if exists:
        write_deltalake(folder, frame(*BEFORE))
    (folder / "_delta_log").mkdir(parents=True, exist_ok=True)
    (folder / f"_delta_log/{exists:020}.json#1").write_text('{"add":')
    onerow.load(frame((9, "b", 1)), folder, mode="append")
    assert stored(folder) == BEFORE * exists + [(9, "b", 1)]


def test_a_full_disk_changes_nothing(db, tmp_path):
    write_deltalake(db.uri("t"), frame(*BEFORE))
    lines = " / ".join(f"{number},{os.urandom(50).hex()},2" for number in range(5000))
    before = set((tmp_path / "lake").rglob("*"))
    failed = faults.on_full_disk(100_000, "load", write(tmp_path / "in.csv", f"id,v,at / {lines}"), db.at("t"), *UPSERT)
    assert (failed.returncode, "Traceback" in failed.stderr) == (3, False)
    assert set((tmp_path / "lake").rglob("*")) == before
