"""Sequences of loads give the reference model's table and counts, on every engine."""

from collections import Counter
from datetime import date, timedelta

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import onerow
from tests.model.dedupe import dedupe, identity
from tests.model.load import Target
from tests.support.compare import bag
from tests.support.floats import NAN

SCHEMA = pa.schema({"k": pa.string(), "n": pa.int64(), "v": pa.string(), "x": pa.float64(), "at": pa.int64()})
KEY = ["k", "n"]
OUTCOMES = ("inserted", "updated", "unchanged", "stale", "repeated", "deleted")
ROW = st.fixed_dictionaries(
    {
        "k": st.sampled_from(["a", "A", "", None]),
        "n": st.sampled_from([1, 2, None]),
        "v": st.sampled_from(["p", "gone", "", None]),
        "x": st.sampled_from([0.5, NAN, None]),
        "at": st.sampled_from([1, 2, 10, None]),
    }
).map(lambda row: {name: row[name] for name in SCHEMA.names})
ROWS = st.lists(ROW, min_size=1, max_size=8)


def frame(rows):
    return pa.Table.from_pylist(rows, SCHEMA)


def is_delete(row):
    return row["v"] == "gone"


@pytest.mark.slow
def test_any_sequence_of_loads_follows_the_model(db):
    class Loads(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.name, self.model, self.loaded = db.fresh(), Target(), False

        def load(self, rows, expected, **options):
            if self.loaded:
                before = db.rows(self.name)
                preview = onerow.load(frame(rows), db.at(self.name), dry_run=True, **options)
                assert bag(db.rows(self.name)) == bag(before)
                assert Counter({name: getattr(preview, name) for name in OUTCOMES}) == expected
            result = onerow.load(frame(rows), db.at(self.name), **options)
            assert Counter({name: getattr(result, name) for name in OUTCOMES}) == expected
            assert result.rows_in == len(rows) == expected.total()
            self.loaded = True

        def has_unique_keys(self):
            return len({identity(row, KEY) for row in self.model.rows}) == len(self.model.rows)

        @precondition(has_unique_keys)
        @rule(rows=ROWS, twice=st.booleans())
        def upsert(self, rows, twice):
            for _ in range(1 + twice):
                expected = self.model.upsert(rows, KEY, ["at"], is_delete)
                self.load(rows, expected, mode="upsert", key=KEY, order_by="at", delete_when="v = 'gone'")

        @precondition(lambda self: not self.has_unique_keys())
        @rule(rows=ROWS)
        def upsert_into_duplicates(self, rows):
            with pytest.raises(onerow.InputError, match=r"onerow dedupe .* --in-place"):
                onerow.load(frame(rows), db.at(self.name), mode="upsert", key=KEY, order_by="at")

        @precondition(lambda self: not self.model.tombstones)
        @rule(rows=ROWS)
        def distinct(self, rows):
            self.load(rows, self.model.distinct(rows, ["at"], key=KEY), mode="distinct", key=KEY, order_by="at")

        @precondition(lambda self: not self.model.tombstones)
        @rule(rows=ROWS)
        def append(self, rows):
            self.load(rows, self.model.append(rows), mode="append")

        @rule(rows=ROWS)
        def replace(self, rows):
            self.load(rows, self.model.replace(rows), mode="replace")

        @invariant()
        def table_is_the_models(self):
            assert not self.loaded or bag(db.rows(self.name)) == bag(self.model.rows)

    run_state_machine_as_test(
        Loads, settings=settings(max_examples=min(8, settings().max_examples), stateful_step_count=5)
    )


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["distinct", "unseen"])
@settings(max_examples=min(8, settings().max_examples))
@given(batches=st.lists(ROWS, min_size=1, max_size=3))
def test_keyless_modes_follow_the_model_and_are_safe_to_repeat(db, mode, batches):
    name, model = db.fresh(), Target()
    for rows in [*batches, batches[0]]:
        rows = rows + rows[:2]
        expected = getattr(model, mode)(rows)
        result = onerow.load(frame(rows), db.at(name), mode=mode)
        assert Counter({outcome: getattr(result, outcome) for outcome in OUTCOMES}) == expected
    assert result.inserted == 0
    assert bag(db.rows(name)) == bag(model.rows)


@settings(max_examples=min(10, settings().max_examples))
@given(rows=ROWS, data=st.data())
def test_arrival_order_batching_and_replay_do_not_matter_to_an_upsert(db, rows, data):
    rows = [row | {"at": index} for index, row in enumerate(rows)]
    arrivals = data.draw(st.permutations(rows + data.draw(st.lists(st.sampled_from(rows), max_size=3))))
    name, size = db.fresh(), data.draw(st.integers(2, 5))
    for start in range(0, len(arrivals), size):
        batch = frame(arrivals[start : start + size])
        onerow.load(batch, db.at(name), mode="upsert", key=KEY, order_by="at", delete_when="v = 'gone'")
    newest = dedupe(rows, key=KEY, order_by=["at"]).kept
    assert bag(db.rows(name)) == bag([row for row in newest if not is_delete(row)])


@pytest.mark.slow
@settings(max_examples=min(8, settings().max_examples))
@given(batches=st.lists(ROWS, min_size=1, max_size=4), order_by=st.sampled_from([None, "at"]))
def test_replace_window_follows_the_model(db, batches, order_by):
    name, model = db.fresh(), Target()
    for rows in batches:
        rows = [row | {"n": row["n"] or 3} for row in rows]
        expected = model.replace_window(rows, "n", order_by)
        result = onerow.load(frame(rows), db.at(name), mode="replace-window", window="n", order_by=order_by)
        assert Counter({outcome: getattr(result, outcome) for outcome in OUTCOMES}) == expected
    assert bag(db.rows(name)) == bag(model.rows)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"mode": "upsert", "key": "day,ad"}, {"mode": "replace-window", "window": "day"}])
def test_thirty_daily_exports_of_the_last_seven_days_give_the_true_total(db, tmp_path, options):
    def export(sync):
        days = [date(2026, 1, 1) + timedelta(sync + back) for back in range(7)]
        # A day's spend is revised upwards until it leaves the window.
        return [{"day": day, "ad": ad, "spend": 10 * ad + sync, "sync": sync} for day in days for ad in (1, 2)]

    for sync in [*range(30), 3, 28, 0]:
        lines = [",".join(map(str, row.values())) for row in export(sync)]
        (tmp_path / "export.csv").write_text("\n".join(["day,ad,spend,sync", *lines]))
        onerow.load(tmp_path / "export.csv", db.at("ads"), order_by="sync", **options)
    truth = {(row["day"], row["ad"]): row for sync in range(30) for row in export(sync)}
    assert bag(db.rows("ads")) == bag(truth.values())
