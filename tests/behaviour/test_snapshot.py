"""Snapshots in any order give the reference model's history, on every engine."""

import time
from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onerow
from tests.model.dedupe import identity
from tests.model.snapshot import history
from tests.support.compare import bag
from tests.support.floats import NAN

SCHEMA = pa.schema({"k": pa.string(), "n": pa.int64(), "v": pa.float64()})
KEY = ["k", "n"]
ROW = st.fixed_dictionaries(
    {
        "k": st.sampled_from(["a", "", None]),
        "n": st.sampled_from([1, None]),
        "v": st.sampled_from([0.5, NAN, None]),
    }
).map(lambda row: dict(sorted(row.items())))
SNAPSHOT = st.lists(ROW, min_size=1, max_size=4, unique_by=lambda row: identity(row, KEY))


def day(number):
    return datetime(2026, 1, 1) + timedelta(number)


def stacked(snapshots):
    rows = [row | {"taken": taken} for taken, rows in snapshots.items() for row in rows]
    return pa.Table.from_pylist(rows, SCHEMA.append(pa.field("taken", pa.timestamp("us"))))


@pytest.mark.slow
@settings(max_examples=min(15, settings().max_examples))
@given(drawn=st.lists(SNAPSHOT, min_size=1, max_size=6), data=st.data())
def test_any_order_batching_and_replay_give_the_same_history(db, drawn, data):
    snapshots, name = {day(number): rows for number, rows in enumerate(drawn)}, db.fresh()
    arrivals = data.draw(st.permutations([*snapshots, day(0)]))
    while arrivals:
        size = data.draw(st.integers(1, 3))
        batch, arrivals = {taken: snapshots[taken] + snapshots[taken][:1] for taken in arrivals[:size]}, arrivals[size:]
        result = onerow.snapshot(stacked(batch), db.at(name), key=KEY, snapshot_col="taken")
        assert result.repeated == len(batch)
    expected = history(snapshots, KEY)
    assert bag(db.rows(name)) == bag(expected)
    assert (result.stored_rows, result.snapshot_rows) == (len(expected), sum(map(len, drawn)))
    assert bag(db.rows(f"{name}_current")) == bag(drawn[-1])
    for taken, rows in snapshots.items():
        assert bag(onerow.read(db.at(name), as_of=taken).data.to_pylist()) == bag(rows)


@pytest.mark.slow
@settings(max_examples=min(10, settings().max_examples))
@given(drawn=st.lists(SNAPSHOT, min_size=2, max_size=4), other=SNAPSHOT, data=st.data())
def test_counts_follow_the_model_and_any_snapshot_can_be_restated(db, drawn, other, data):
    snapshots, name = {}, db.fresh()
    for number, rows in enumerate(drawn):
        snapshots[day(number)] = rows
        result = onerow.snapshot(pa.Table.from_pylist(rows, SCHEMA), db.at(name), key=KEY, as_of=day(number))
        versions = history(snapshots, KEY)
        ended = [version["_status"] for version in versions if version["_valid_to"] == day(number)]
        begun = sum(version["_valid_from"] == day(number) for version in versions)
        changed = ended.count("superseded")
        counts = (result.new, result.changed, result.unchanged, result.inactive)
        assert counts == (begun - changed, changed, len(rows) - begun, ended.count("inactive"))
    taken = data.draw(st.sampled_from(sorted(snapshots)))
    onerow.snapshot(pa.Table.from_pylist(other, SCHEMA), db.at(name), as_of=taken, restate=True)
    assert bag(db.rows(name)) == bag(history(snapshots | {taken: other}, KEY))


@pytest.fixture
def take(db, tmp_path):
    def run(text, as_of, **options):
        (tmp_path / "in.csv").write_text(text.replace(" / ", "\n") + "\n")
        as_of = day(as_of) if isinstance(as_of, int) else as_of
        return onerow.snapshot(tmp_path / "in.csv", db.at("t"), key="id", as_of=as_of, **options)

    return run


@pytest.fixture
def versions(db):
    return lambda: [
        tuple(row.values()) for row in sorted(db.rows("t"), key=lambda row: (row["id"], row["_valid_from"]))
    ]


@pytest.mark.parametrize("earlier", [None, "id,v / 1,a", "id,v / 1,z / 2,z"])
def test_differing_rows_of_one_key_are_refused(take, db, earlier):
    if earlier:
        take(earlier, 0)
    before = [db.rows(name) for name in db.tables()]
    with pytest.raises(onerow.InputError, match=r"differing rows within one snapshot \(id 1, as of 2026-01-02"):
        take("id,v / 1,a / 1,b", 1)
    assert [db.rows(name) for name in db.tables()] == before


def test_order_by_decides_between_differing_rows_even_if_ignored(take, versions):
    take("id,v,seq / 1,b,10 / 1,a,9", 0, order_by="seq", ignore="seq")
    assert versions() == [(1, "b", day(0), None, "current")]


@pytest.mark.smoke
def test_a_b_a_is_three_versions_and_a_gap_is_two(take, versions):
    for number, text in enumerate(["id,v / 1,A / 2,x", "id,v / 1,B", "id,v / 1,A / 2,x"]):
        take(text, number)
    assert versions() == [
        (1, "A", day(0), day(1), "superseded"),
        (1, "B", day(1), day(2), "superseded"),
        (1, "A", day(2), None, "current"),
        (2, "x", day(0), day(1), "inactive"),
        (2, "x", day(2), None, "current"),
    ]


def test_the_machines_time_zone_does_not_matter(take, versions, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Los_Angeles")
        time.tzset()
        for text, as_of in (("id / 1", "08:00"), ("id / 2", "10:00Z"), ("id / 1", "13:00+01:00")):
            take(text, f"2026-01-01T{as_of}")
    time.tzset()
    hours = [(start.hour, end and end.hour) for key, start, end, _ in versions() if key == 1]
    assert hours == [(8, 10), (12, None)]


def test_a_different_snapshot_for_a_loaded_time_needs_restate(take, versions):
    take("id,v / 1,a", 0)
    assert take("id,v / 1,a", 0).unchanged == 1
    with pytest.raises(onerow.InputError, match="--restate"):
        take("id,v / 1,b", 0)
    assert versions() == [(1, "a", day(0), None, "current")]


def test_a_half_landed_or_empty_snapshot_is_refused(take, versions):
    take("id / " + " / ".join(map(str, range(100))), 0)
    for text in ("id", "id / 1 / 2"):
        with pytest.raises(onerow.InputError, match="--max-shrink"):
            take(text, 1)
    assert {version[-1] for version in versions()} == {"current"}
    assert take("id", 1, max_shrink="100%").inactive == 100


@pytest.mark.fails_on(
    "spark",
    "bigquery",
    "snowflake",
    raises=onerow.InputError,
    reason="the engine cannot change a column's type in one step",
)
def test_columns_come_freely_and_go_only_with_leave(take, versions, db):
    take("id,a / 1,x / 2,y", 0)
    assert take("id,a,b / 1,x, / 2,y,new", 1).changed == 1
    assert bag(db.rows("t_current")) == [{"id": 1, "a": "x", "b": None}, {"id": 2, "a": "y", "b": "new"}]
    with pytest.raises(onerow.InputError, match=r"lacks b.*--allow-missing-columns"):
        take("id,a / 1,x / 2,y", 2)
    assert take("id,a / 1,x / 2,y", 2, allow_missing_columns=True).changed == 1
    take("id,a / 1,x / A2,y", 3)
    assert bag(db.rows("t_current")) == [{"id": "1", "a": "x", "b": None}, {"id": "A2", "a": "y", "b": None}]


def test_a_load_stamp_that_makes_every_row_change_draws_a_warning(take):
    take("id,v,exported / 1,a,1 / 2,b,1", 0)
    assert "--ignore 'exported'" in take("id,v,exported / 1,a,2 / 2,b,2", 1).warnings[0]


def test_paths_give_dates_and_loaded_snapshots_are_skipped(db, tmp_path, versions):
    def land(path, text):
        (tmp_path / "in" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / path).write_text(text)
        return onerow.snapshot(tmp_path / "in", db.at("t"), key="id", as_of_path=True)

    (tmp_path / "in/dt=2026-01-02").mkdir(parents=True)
    (tmp_path / "in/dt=2026-01-02/part-2.csv").write_text("id\n2\n")
    land("dt=2026-01-02/part-1.csv", "id\n1\n")
    assert land("dt=2026-01-01/part-1.csv", "id\n1\n").files_skipped == 2
    assert versions() == [(1, day(0), None, "current"), (2, day(1), None, "current")]
    with pytest.raises(onerow.InputError, match="--restate"):
        land("dt=2026-01-01/part-2.csv", "id\n3\n")


def test_a_full_append_table_is_compacted_where_it_lives(db, versions):
    rows = [(1, "a", day(0).date()), (1, "a", day(1).date()), (1, "b", day(2).date())]
    source = db.create("s", {"id": "bigint", "v": "text", "loaded": "date"}, rows)
    onerow.snapshot(source, db.at("t"), key="id", snapshot_col="loaded")
    assert versions() == [(1, "a", day(0), day(2), "superseded"), (1, "b", day(2), None, "current")]


def test_a_snapshot_column_may_hold_days_as_eight_digits(db, versions):
    source = db.create("s", {"id": "bigint", "loaded": "integer"}, [(1, 20260101), (2, 20260102)])
    onerow.snapshot(source, db.at("t"), key="id", snapshot_col="loaded")
    assert versions() == [(1, day(0), day(1), "inactive"), (2, day(1), None, "current")]


@pytest.mark.smoke
def test_read_gives_current_last_known_or_all_versions(take, db):
    take("id,v / 1,a / 2,x", 0)
    take("id,v / 1,b", 1)

    def read(**options):
        return bag(onerow.read(db.at("t"), **options).data.to_pylist())

    assert read() == [{"id": 1, "v": "b"}]
    assert read(last_known=True) == [{"id": 1, "v": "b"}, {"id": 2, "v": "x"}]
    assert read(as_of="2025-12-31") == []
    assert sorted((row["v"], row["_rank"]) for row in read(all_versions=True)) == [("a", 2), ("b", 1), ("x", 1)]


def test_a_history_is_not_loaded_into_and_a_plain_table_is_not_made_one(take, db):
    take("id / 1", 0)
    with pytest.raises(onerow.InputError, match="history of snapshots"):
        onerow.load(pa.table({"id": [1]}), db.at("t"), mode="append")
    with pytest.raises(onerow.InputError, match="versions are not duplicates"):
        onerow.dedupe(db.at("t"), key="id", order_by="_valid_from", in_place=True)
    with pytest.raises(onerow.InputError, match="did not make this table"):
        onerow.snapshot(pa.table({"id": [1]}), db.create("plain", {"id": "bigint"}), key="id", as_of=day(0))
