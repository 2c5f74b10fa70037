"""`dedupe --within`: one row of each run of a key's rows that follow each other closely."""

import csv
import random
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings

import onerow
from onerow.ranking import groups
from tests.model import dedupe as model
from tests.support.compare import bag, listed
from tests.support.dedupe_cases import counts, expected_counts, random_rows, take_path

SEEDS = range(settings().max_examples)
START = datetime(2026, 3, 28, 23, 59, 55)
GAPS = [timedelta(0), timedelta(milliseconds=1500), timedelta(seconds=5), timedelta(days=1, hours=1)]
COLUMNS = {"id": "bigint", "who": "text", "at": "timestamp", "note": "text"}
RULE = {"key": "who", "order_by": "at", "within": "5s", "keep": "first"}
CLICKS = [
    {"id": number, "who": who, "at": None if seconds is None else START + timedelta(seconds=seconds), "note": note}
    for number, (who, seconds, note) in enumerate(
        [
            ("ann", 0, None),
            ("ann", 5, "a"),
            ("ann", 9, "b"),
            ("ann", 15, None),
            ("ann", None, None),
            ("ann", None, "c"),
            ("bob", 1, "d"),
        ]
    )
]
KEPT = [CLICKS[0], *CLICKS[3:]]


def case(seed):
    """Rows whose times lie on and around the limit, the type of those times, and options."""
    chance = random.Random(seed)
    kind, gap = ("timestamp", "timestamptz", "date")[seed % 3], chance.choice(GAPS)
    times = [START + gap * steps + timedelta(microseconds=more) for steps in range(6) for more in (0, 1)]
    if kind == "timestamptz":
        times = [time.replace(tzinfo=UTC) for time in times]
    if kind == "date":
        times = [date(2026, 2, 26) + timedelta(days) for days in range(7)]
    rows = random_rows(chance, {"k": ["a", "A", "b", " "], "at": times, "v": [1, 2], "w": [1, 2]})
    options = {"order_by": chance.choice([["at"], ["at:desc"], ["at", "v"]]), "keep": chance.choice(["first", "last"])}
    extras = {"key": ["k"], "ignore": ["w"], "normalize": ["case"], "blank_keys": "merge"}
    return (
        rows,
        kind,
        options | {name: value for name, value in extras.items() if chance.random() < 0.5} | {"within": gap},
    )


@pytest.mark.smoke
def test_tables_agree_with_the_model(db):
    for seed in SEEDS:
        rows, kind, options = case(seed)
        name = db.fresh()
        source = db.create(name, {"k": "text", "at": kind, "v": "bigint", "w": "bigint"}, rows)
        expected = model.dedupe(rows, ordered=False, **options)
        result = onerow.dedupe(source, **options)
        assert bag(result.data.to_pylist()) == bag(expected.kept), (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)
        if onerow.dedupe(source, in_place=True, **options).removed:
            assert bag(db.rows(name)) == bag(expected.kept), (seed, options)
            assert onerow.dedupe(source, dry_run=True, **options).removed == 0, (seed, options)
            onerow.undo(source)
        assert bag(db.rows(name)) == bag(rows), (seed, options)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["exact", "by hash"])
def test_files_and_frames_agree_with_the_model(path, monkeypatch, tmp_path):
    take_path(path, monkeypatch)
    for seed in SEEDS:
        rows, _, options = case(seed + 100)
        table, expected = pa.Table.from_pylist(rows), model.dedupe(rows, **options)
        if table["at"].null_count == len(rows):
            continue
        source, kept, lost = (tmp_path / f"{name}{seed}.parquet" for name in ("in", "kept", "lost"))
        pq.write_table(table, source)
        result = onerow.dedupe(source, output=kept, removed=lost, **options)
        assert listed(pq.read_table(kept).to_pylist()) == listed(expected.kept), (seed, options)
        assert listed(pq.read_table(lost).to_pylist()) == listed(expected.removed), (seed, options)
        assert counts(result) == expected_counts(expected), (seed, options)
        frame = onerow.dedupe(pl.from_arrow(table), **options).data
        assert frame.equals(pl.from_arrow(pq.read_table(kept))), (seed, options)

        text = tmp_path / f"{seed}.csv"
        with text.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        onerow.dedupe(text, in_place=True, **options)
        cells = [["" if value is None else str(value) for value in row.values()] for row in expected.kept]
        assert list(csv.reader(text.read_text().splitlines()))[1:] == cells, (seed, options)


def test_a_large_table_is_not_ranked_by_hash(duck, monkeypatch):
    monkeypatch.setattr(groups, "SORTED_FROM", 0)
    onerow.dedupe(duck.create("t", COLUMNS, CLICKS), in_place=True, **RULE)
    assert bag(duck.rows("t")) == bag(KEPT)


@pytest.mark.parametrize(
    "times",
    [
        ("2026-01-01T09:00:00-08:00", "2026-01-01T17:00:05Z", "2026-01-01 17:00:11"),
        ("1/13/2026 11:59:58 PM", "1/14/2026 12:00:03 AM", "1/14/2026 12:00:09 AM"),
        ("2026-01-01 00:00:00.000000002", "2026-01-01 00:00:05.000000002", "2026-01-01 00:00:10.000000003"),
    ],
)
def test_times_in_text(db, times):
    rows = [{"who": "ann", "at": time} for time in (*times, "", "")]
    source = db.create("t", {"who": "text", "at": "text"}, rows)
    assert bag(onerow.dedupe(source, **RULE).data.to_pylist()) == bag([rows[0], *rows[2:]])


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_frames_nanoseconds_count(zone):
    frame = pd.DataFrame({"who": "ann", "at": pd.to_datetime([2, 5_000_000_002, 10_000_000_003], utc=True)})
    frame["at"] = frame["at"].dt.tz_convert(zone)
    pd.testing.assert_frame_equal(onerow.dedupe(frame, **RULE).data, frame.iloc[[0, 2]])


def test_a_run_fills_and_maps_only_its_own_rows(db):
    source = db.create("t", COLUMNS, CLICKS)
    onerow.dedupe(source, fill="note", id="id", map=db.at("ids"), output=db.at("clean"), **RULE)
    filled = [KEPT[0] | {"note": "b"}, *KEPT[1:]]
    assert bag(db.rows("clean")) == bag(filled)
    assert bag(db.rows("ids")) == bag([{"loser_id": loser, "survivor_id": 0} for loser in (1, 2)])
    onerow.dedupe(source, fill="note", in_place=True, **RULE)
    assert bag(db.rows("t")) == bag(filled)


def test_a_run_collects_only_its_own_rows(duck):
    for source in (duck.create("t", COLUMNS, CLICKS), pa.Table.from_pylist(CLICKS)):
        collected = onerow.dedupe(source, collect="id", **RULE).data.to_pylist()
        ids = [[0, 1, 2], [3], [4], [5], [6]]
        assert bag(collected) == bag([row | {"id": own} for row, own in zip(KEPT, ids, strict=True)])


@pytest.mark.not_on("delta", "iceberg", reason="they have no views, and no engine runs their printed SQL")
def test_a_view_and_printed_sql(db):
    source = db.create("t", COLUMNS, CLICKS)
    onerow.dedupe(source, view="once", **RULE)
    assert bag(db.rows("once")) == bag(KEPT)
    (statement,) = onerow.dedupe(source, sql=True, **RULE).statements
    assert sorted(row[0] for row in db.sql(statement)) == [row["id"] for row in KEPT]


def test_a_dry_run_reports_runs(cli, tmp_path):
    pq.write_table(pa.Table.from_pylist(CLICKS), tmp_path / "t.parquet")
    arguments = ("dedupe", "t.parquet", "--key", "who", "--order-by", "at", "--within", "0.1min", "--dry-run")
    report = cli(*arguments, "--json").json
    assert (report["removed"], report["within"]) == (3, 6)
    assert [list(group.values()) for group in report["largest_groups"]] == [[{"who": "ann"}, 4]]


@pytest.mark.parametrize("text", ["who,at\n", "who,at\nann,\nann,\n"])
def test_a_file_with_no_times_loses_nothing(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    onerow.dedupe(tmp_path / "t.csv", output=tmp_path / "out.csv", **RULE)
    assert (tmp_path / "out.csv").read_text() == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"within": bad}, "unit") for bad in ("5", 5, "5 weeks", "-5s", "999999999d", timedelta(seconds=-1))),
        ({"order_by": None}, "needs --order-by"),
        *(({"order_by": bad}, "needs dates or times") for bad in ("id", "note", "id,at")),
        ({"key": "who,at"}, "Take it out of --key"),
        ({"key": None, "ignore": "id,who,note"}, "no column but the time"),
        ({"batch_col": "id"}, "whole batches"),
        ({"window": "id"}, "whole batches"),
        ({"in_place": True, "enforce": True}, "--enforce and --within do not go together"),
    ],
)
def test_refusals(duck, options, message):
    with pytest.raises(onerow.InputError, match=message):
        onerow.dedupe(duck.create("t", COLUMNS, CLICKS), **RULE | options)
    assert bag(duck.rows("t")) == bag(CLICKS)
