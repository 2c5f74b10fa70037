"""Rows and state stay in step, whatever other programs do and whatever goes wrong."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
from pyiceberg.catalog.sql import SqlCatalog

import onerow
from tests.behaviour.test_load_faults import write
from tests.engines.iceberg.test_tables import IN_PLACE, UPSERT, created, frame, stored


def before_the_commit(monkeypatch, action):
    commit = SqlCatalog.commit_table

    def interrupted(*arguments):
        monkeypatch.setattr(SqlCatalog, "commit_table", commit)
        action(lambda: commit(*arguments))
        return commit(*arguments)

    monkeypatch.setattr(SqlCatalog, "commit_table", interrupted)


def expire(table):
    table.refresh().maintenance.expire_snapshots().older_than(datetime(2999, 1, 1, tzinfo=UTC)).commit()


@pytest.mark.parametrize("rival", ["pyiceberg", "onerow", "first load"])
def test_a_commit_at_the_last_moment_is_detected(db, monkeypatch, rival):
    """PyIceberg by itself would retry an append, and the key would be stored twice."""
    before = [] if rival == "first load" else [(1, "a", 1)]
    table = before and created(db, frame(*before))
    rows = frame((9, "fast", 2))
    before_the_commit(
        monkeypatch, lambda _: table.append(rows) if rival == "pyiceberg" else onerow.load(rows, db.at("t"), **UPSERT)
    )
    with pytest.raises(onerow.EngineError, match="another writer changed it first"):
        onerow.load(frame((9, "slow", 1)), db.at("t"), **UPSERT)
    assert (stored(db), len(onerow.runs(db.at("t")).runs)) == ([*before, (9, "fast", 2)], rival != "pyiceberg")


@pytest.mark.parametrize("arrives", [True, False])
def test_a_commit_whose_answer_is_lost(db, monkeypatch, tmp_path, arrives):
    def time_out(commit):
        if arrives:
            commit()
        raise TimeoutError("timed out")

    created(db, frame((1, "a", 1)))
    landing = write(tmp_path / "in/1.csv", "id,v,at / 2,b,2").parent
    before_the_commit(monkeypatch, time_out)
    if arrives:
        onerow.load(landing, db.at("t"), mode="append")
    else:
        with pytest.raises(onerow.EngineError, match="timed out"):
            onerow.load(landing, db.at("t"), mode="append")
    assert onerow.load(landing, db.at("t"), mode="append").files_skipped == arrives
    assert stored(db) == [(1, "a", 1), (2, "b", 2)]


def test_the_state_survives_expiry_and_renaming(db):
    table = created(db, frame((1, "a", 1), (1, "b", 2)))
    onerow.dedupe(db.at("t"), **IN_PLACE)
    table.refresh().append(frame((2, "c", 1)))
    expire(table)
    db.catalog.rename_table("default.t", "default.renamed")
    for number in range(3):  # a new table, in the folder of the first
        onerow.load(frame((number, "other", 1)), db.at("t"), **UPSERT)
    db.catalog.drop_table("default.t")
    db.catalog.rename_table("default.renamed", "default.t")
    onerow.undo(db.at("t"))
    assert stored(db) == [(1, "a", 1), (1, "b", 2), (2, "c", 1)]


@pytest.mark.parametrize("expires", [False, True])
@pytest.mark.parametrize("change", ["rollback", "overwrite"])
def test_files_are_not_skipped_once_their_rows_are_thrown_away(db, tmp_path, change, expires):
    table = created(db, frame((1, "a", 1)))
    first = table.current_snapshot().snapshot_id
    landing = write(tmp_path / "in/1.csv", "id,v,at / 2,b,2").parent
    onerow.load(landing, db.at("t"), mode="append")
    if change == "rollback":
        table.refresh().manage_snapshots().rollback_to_snapshot(first).commit()
    else:
        table.refresh().overwrite(frame((3, "c", 3)))
    if expires:
        expire(table)
    with pytest.raises(onerow.InputError, match="restored since the last load"):
        onerow.load(landing, db.at("t"))
    table.refresh().delete()
    assert (onerow.load(landing, db.at("t")).inserted, stored(db)) == (1, [(2, "b", 2)])


@pytest.mark.skipif(os.name != "posix", reason="it needs file modes")
def test_new_files_are_as_private_as_the_tables(db):
    folder = Path(created(db, frame((1, "a", 1), (1, "b", 2))).location().removeprefix("file://"))
    for file in folder.rglob("*.*"):
        file.chmod(0o600)
    onerow.dedupe(db.at("t"), **IN_PLACE)
    assert {file.stat().st_mode & 0o077 for file in folder.rglob("*.*")} == {0}


def test_the_catalogs_secrets_stay_out_of_errors(db, monkeypatch, cli):
    def refuse(*_):
        raise PermissionError("no entry with hunter2")

    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__S3__SECRET_ACCESS_KEY", "hunter2")
    monkeypatch.setattr(SqlCatalog, "load_table", refuse)
    ran = cli("read", db.at("t"))
    assert (ran.code, "no entry with ***" in ran.err) == (3, True)
