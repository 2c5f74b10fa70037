"""Snapshots that would silently corrupt a history: future, empty or split ones, or one into a damaged table."""

from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pytest

import onerow
from tests.support.compare import bag


@pytest.fixture
def take(db, tmp_path):
    """Lands files, given by name, and takes their folder's snapshots."""

    def run(files, **options):
        for name, text in files.items():
            (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace(" / ", "\n") + "\n" if text else "")
        return onerow.snapshot(tmp_path / "in", db.at("t"), key="id", **{"as_of_path": True} | options)

    return run


@pytest.fixture
def versions(db):
    return lambda: sorted((row["id"], row["_valid_from"].day, row["_status"]) for row in db.rows("t"))


def test_a_future_snapshot_is_refused_however_it_is_dated(db, take):
    day = datetime.now(UTC).date() + timedelta(3)
    for options in ({}, {"as_of": day}, {"snapshot_col": "day"}):
        with pytest.raises(onerow.InputError, match=f"dated {day}.*in the future"):
            take({f"{day}.csv": f"id,day / 1,{day}"}, as_of_path=not options, **options)
    assert db.tables() == []


@pytest.mark.slow
@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("form", "filled", "empty"),
    [("csv", "id,at / 1,1", "id"), ("csv", "id,at / 1,1", ""), ("json", '[{"id": 1, "at": 1}]', "[]")],
)
def test_an_empty_snapshot_is_refused_or_ends_every_key(take, versions, together, form, filled, empty):
    options = {"ignore": "at", "order_by": "at"} if not empty.startswith("id") or together else {}
    if not together:
        take({f"2026-01-01.{form}": filled}, **options)
    with pytest.raises(onerow.InputError, match="2026-01-02 00:00:00: it has no rows"):
        take({f"2026-01-01.{form}": filled, f"2026-01-02.{form}": empty}, **options)
    take({}, max_shrink="100%", **options)
    assert versions() == [(1, 1, "inactive")]
    assert take({f"2026-01-03.{form}": filled}, **options).snapshots == 3
    assert versions() == [(1, 1, "inactive"), (1, 3, "current")]


def test_an_empty_part_does_not_empty_its_snapshot(take, versions):
    take({"2026-01-01/1.csv": "id / 1", "2026-01-02/1.csv": "id / 1", "2026-01-02/2.csv": ""})
    assert versions() == [(1, 1, "current")]


def test_one_part_may_not_lose_a_column(take):
    take({"2026-01-01/1.csv": "id,v / 1,a / 2,b"})
    with pytest.raises(onerow.InputError, match="lacks v"):
        take({"2026-01-02/1.csv": "id,v / 1,a", "2026-01-02/2.csv": "id / 2"})


@pytest.mark.parametrize(
    "names",
    [
        ["dt=2026-01-01/a_20260102_030001.csv", "dt=2026-01-01/a_20260102_060000.csv"],
        ["a_20260102_030007.csv", "a_20260102_030001.csv"],
    ],
)
def test_parts_that_are_named_by_their_own_times_are_refused(db, take, names):
    take({names[0]: "id / 1"})
    before = db.rows("t")
    with pytest.raises(onerow.InputError, match="share no key"):
        take({names[1]: "id / 2"})
    assert db.rows("t") == before


def test_close_snapshots_that_share_a_key_are_two(take):
    files = {"2026-01-01/a_20260101_030000.csv": "id / 1 / 2", "2026-01-01/a_20260101_030500.csv": "id / 1 / 3"}
    assert take(files).snapshots == 2


@pytest.mark.only_on("duckdb", "postgres", "mysql", "sqlite", reason="renames a column")
@pytest.mark.parametrize("name", ["id", "v", "_valid_to"])
def test_a_column_renamed_in_the_history_is_refused(db, name):
    rows = pa.table({"id": [1], "v": ["a"]})
    onerow.snapshot(rows, db.at("t"), key="id", as_of=date(2026, 1, 1))
    db.sql(f"ALTER TABLE t RENAME {name} TO other")
    with pytest.raises(onerow.InputError, match=f"column {name}.* renamed or dropped"):
        onerow.snapshot(rows, db.at("t"), as_of=date(2026, 1, 2))
    assert len(db.rows("t")) == 1


def test_the_row_numbers_that_pandas_stores_make_no_version(db):
    for day, labels in ((1, [0, 1]), (2, [1, 0])):
        rows = pa.table({"id": [1, 2], "__index_level_0__": labels})
        onerow.snapshot(rows, db.at("t"), key="id", as_of=date(2026, 1, day))
    assert bag(db.rows("t_current")) == [{"id": 1}, {"id": 2}]
    assert len(db.rows("t")) == 2
