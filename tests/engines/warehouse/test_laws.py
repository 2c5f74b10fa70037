"""The five laws, each in a few runs, since a stand-in is too slow for CI to run the shared suite's versions."""

import random

import pyarrow as pa
import pytest

import onerow
from tests.model.dedupe import dedupe
from tests.support import faults
from tests.support.compare import bag

pytestmark = pytest.mark.smoke
COLUMNS = {"k": "text", "v": "text", "at": "bigint"}
SCHEMA = pa.schema({"k": pa.string(), "v": pa.string(), "at": pa.int64()})
RULE = {"key": ["k"], "order_by": ["at"]}


def drawn(seed, times):
    pick = random.Random(seed).choice
    return [{"k": pick(["a", "A", "a ", "", None]), "v": pick(["p", "P", None]), "at": at} for at in times]


def test_cleaning_loses_nothing_is_deterministic_and_is_safe_to_repeat(db):
    rows = drawn(1, [1, 2, None] * 10)
    model = dedupe(rows, **RULE, ordered=False)
    result = onerow.dedupe(db.create("t", COLUMNS, rows), in_place=True, **RULE)
    assert (result.rows_in, result.removed) == (len(rows), len(rows) - len(model.kept))
    assert bag(db.rows("t")) == bag(model.kept)
    assert onerow.dedupe(db.at("t"), in_place=True, **RULE).removed == 0
    assert bag(db.rows("t")) == bag(model.kept)
    assert bag(onerow.dedupe(db.create("u", COLUMNS, rows[::-1]), **RULE).data.to_pylist()) == bag(model.kept)


def test_arrival_order_and_replay_do_not_matter(db):
    rows = drawn(2, range(18))
    for batch in (rows[9:], rows[:9], rows[6:12]):
        onerow.load(pa.Table.from_pylist(batch, SCHEMA), db.at("t"), mode="upsert", **RULE)
    assert bag(db.rows("t")) == bag(dedupe(rows, **RULE).kept)


def assert_all_or_nothing(db, cli, arguments, name, before, after):
    db.end_lost_sessions()
    assert bag(db.rows(name)) in (bag(before), bag(after))
    assert cli(*arguments).code == 0
    assert bag(db.rows(name)) == bag(after)


def test_a_run_that_is_killed_before_its_commit_changes_nothing(db, cli):
    rows = drawn(3, range(12))
    arguments = ("dedupe", db.create("t", COLUMNS, rows), "--key", "k", "--order-by", "at", "--in-place")
    assert faults.killed_at({"snowflake": 5, "redshift": 7}[db.name], *arguments)
    db.end_lost_sessions()
    assert bag(db.rows("t")) == bag(rows)
    assert_all_or_nothing(db, cli, arguments, "t", rows, dedupe(rows, **RULE).kept)


@pytest.mark.slow
def test_a_load_that_is_killed_at_any_step_is_as_before_or_as_after(db, cli, tmp_path):
    before = [{"k": "a", "v": "old", "at": 1}]
    after = [{"k": "a", "v": "new", "at": 2}, {"k": "b", "v": "new", "at": 2}]
    (batch := tmp_path / "batch.csv").write_text("k,v,at\na,new,2\nb,new,2\n")

    def prepare():
        table = db.create(db.fresh(), COLUMNS, before)
        return "load", batch, table, "--mode", "upsert", "--key", "k", "--order-by", "at"

    for arguments in faults.every_kill(prepare):
        assert_all_or_nothing(db, cli, arguments, arguments[2].rpartition("::")[2].strip('"'), before, after)
