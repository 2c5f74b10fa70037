"""The laws again, with small tables taking the path of large ones."""

# ruff: noqa: F401
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onerow
from onerow.backends.plan import Plan
from onerow.io import sources
from onerow.ranking import groups
from tests.behaviour.test_dedupe_tables import test_agrees_with_the_model
from tests.behaviour.test_in_place_laws import (
    test_any_rule_on_any_types,
    test_any_sequence_of_writes_cleanings_and_undos,
)
from tests.behaviour.test_load_laws import (
    test_any_sequence_of_loads_follows_the_model,
    test_arrival_order_batching_and_replay_do_not_matter_to_an_upsert,
)


@pytest.fixture(autouse=True, params=[0, 1], ids=["by hash", "in SQL"])
def as_if_large(request, monkeypatch):
    monkeypatch.setattr(groups, "CROWDED", request.param)
    monkeypatch.setattr(groups, "SORTED_FROM", 0)
    monkeypatch.setattr(sources, "LARGE_BYTES", 0)


@pytest.fixture
def db(duck):
    return duck


@given(rows=st.lists(st.tuples(st.sampled_from(["a", "A", "b", "", " "]), st.sampled_from(["1", "2", ""]))))
def test_check_counts_a_text_file_from_its_keys(tmp_path, rows):
    (tmp_path / "in.csv").write_text("id,v\n" + "".join(f"{key},{value}\n" for key, value in rows))
    rows = [row for row in rows if row != ("", "")]
    sizes = Counter(row[0] if row[0].strip() else row for row in rows)
    found = onerow.check(tmp_path / "in.csv", key="id")
    assert (found.rows, found.duplicates) == (len(rows), len(rows) - len(sizes))
    assert found.repeated_keys == sum(size > 1 for size in sizes.values())
    assert found.blank_keys == sum(not key.strip() for key, _ in rows)


def test_check_names_a_ragged_line(tmp_path):
    (tmp_path / "in.csv").write_text("id,v\n" + "1,a\n" * 5000 + "2,b,c\n")
    with pytest.raises(onerow.InputError, match="line 5002"):
        onerow.check(tmp_path / "in.csv", key="id")


def test_a_condition_that_varies_costs_an_upsert_no_stored_row(db, tmp_path):
    for version in (1, 2):
        (tmp_path / "in.csv").write_text("id,at,v\n" + "".join(f"{key},{version},{version}\n" for key in range(200)))
        where = {"where": "random() < 0.5"} if version == 2 else {}
        onerow.load(tmp_path / "in.csv", db.at("t"), mode="upsert", key="id", order_by="at", **where)
    assert sorted(row["id"] for row in db.rows("t")) == list(range(200))


@pytest.mark.slow
def test_a_file_replaced_in_the_middle_of_an_upsert_changes_nothing(db, tmp_path, monkeypatch):
    path, commit = tmp_path / "in.parquet", Plan.commit
    pq.write_table(pa.table({"id": [1, 2], "v": [1, 1]}), path)
    onerow.load(path, db.at("t"), mode="upsert", key="id")
    pq.write_table(pa.table({"id": [1, 2], "v": [2, 2]}), path)
    monkeypatch.setattr(
        Plan, "commit", lambda plan: (pq.write_table(pa.table({"id": [3], "v": [3]}), path), commit(plan))
    )
    with pytest.raises(onerow.InputError, match="changed while it was read"):
        onerow.load(path, db.at("t"))
    assert db.sql("SELECT * FROM t ORDER BY id") == [(1, 1), (2, 1)]
