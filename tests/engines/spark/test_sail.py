"""Writes to Delta tables, on Sail: a stand-in that speaks Spark Connect, and that is neither Spark nor Databricks."""

# ruff: noqa: F401
import json
from pathlib import Path

import pyarrow as pa
import pytest
from pysail.spark import SparkConnectServer
from pyspark.sql import Row
from pyspark.sql.connect.session import SparkSession

import onerow
from onerow.backends.spark.client import SparkEngine
from tests.behaviour.test_cdc import (
    test_a_dry_run_counts_and_writes_nothing,
    test_an_adopted_table_keeps_what_the_log_omits,
)
from tests.behaviour.test_in_place_tables import test_rows_outside_where_are_untouched, test_runs_and_purge
from tests.behaviour.test_load_rules import (
    load,
    stored,
    test_a_delete_of_a_key_never_seen_still_stops_an_older_row,
    test_a_stated_range_is_replaced_whole,
    test_an_older_row_is_stale,
    test_replace_refuses_an_empty_or_much_smaller_batch,
    test_unseen_keeps_repeats_within_a_delivery,
)
from tests.behaviour.test_snapshot import (
    take,
    test_a_b_a_is_three_versions_and_a_gap_is_two,
    test_read_gives_current_last_known_or_all_versions,
    versions,
)
from tests.engines.spark import support
from tests.engines.spark.test_commits import (
    test_a_killed_append_is_not_doubled_by_its_rerun,
    test_a_load_killed_after_its_rows_but_before_its_tombstones_is_finished_by_the_next,
    test_another_programs_write_during_the_commit_is_reported,
    test_of_two_writers_the_one_that_is_overtaken_writes_nothing,
)


@pytest.fixture(scope="module")
def sail(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sail")
    with pytest.MonkeyPatch.context() as patch:
        server = SparkConnectServer(ip="127.0.0.1", port=0)
        server.start()
        address = f"sc://127.0.0.1:{server.listening_address[1]}"
        spark = SparkSession.builder.remote(address).create()
        spark.conf.set("spark.sql.warehouse.dir", str(folder))
        spark.conf.set("spark.sql.sources.default", "delta")
        patch.setattr("onerow.backends.spark.client._remote", lambda *_: spark)  # each session has a catalog of its own
        # Its checkpoints fail on some plans.
        patch.setattr(SparkEngine, "checkpoint", lambda _, frame: spark.createDataFrame(frame.toArrow(), frame.schema))
        patch.setattr(SparkEngine, "run", _with_deltas_commands(SparkEngine.run))
        yield spark, address
        spark.stop()
        server.stop()


@pytest.fixture
def db(sail):
    return support.Spark(*sail, "sail")


def _with_deltas_commands(run):
    """Sail lacks two commands, which are answered here from the table's log, and lists views in its own way."""

    def answered(engine, command, *tables):
        if command.startswith("SHOW VIEWS"):
            return [Row(viewName=row.tableName, isTemporary=row.isTemporary) for row in run(engine, command, *tables)]
        if not command.startswith(("DESCRIBE HISTORY", "SHOW TBLPROPERTIES")):
            return run(engine, command, *tables)
        facts = {row[0]: row[1] for row in run(engine, "DESCRIBE TABLE EXTENDED {}", *tables)}
        commits = sorted(Path(facts["Location"].removeprefix("file://")).glob("_delta_log/*.json"))
        if "HISTORY" in command:
            return [Row(version=int(commit.stem), timestamp=commit.stat().st_mtime_ns) for commit in reversed(commits)]
        actions = [json.loads(line) for commit in commits for line in commit.read_text().splitlines()]
        return [*[action for action in actions if "metaData" in action][-1]["metaData"]["configuration"].items()]

    return answered


def test_names_with_spaces_are_mapped_as_delta_requires(db):
    onerow.load(pa.table({"order id": [1, 1]}), db.at("t"), mode="distinct")
    assert db.rows("t") == [{"order id": 1}]


@pytest.mark.parametrize("fact", ["Row Filter", "# Column Masks"])
def test_rows_under_a_filter_or_a_mask_are_never_staged(db, monkeypatch, fact):
    target, run = db.create("t", {"id": "bigint"}, [(1,), (1,)]), SparkEngine.run

    def as_databricks(engine, command, *tables):
        return run(engine, command, *tables) + [(fact, "", "")] * command.startswith("DESCRIBE TABLE")

    monkeypatch.setattr(SparkEngine, "run", as_databricks)
    with pytest.raises(onerow.InputError, match=r"it has (a row filter|column masks)"):
        onerow.dedupe(target, in_place=True, no_backup=True)
    assert (db.tables(), len(db.rows("t"))) == (["t"], 2)
