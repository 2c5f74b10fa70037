"""What each command costs, in scans of the whole table and in round trips: jobs and dry runs.

The table has 10 columns and 10 partitions, so a column or a partition is 0.1 of a scan.
"""

from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

import onerow
from tests.engines.bigquery import meter
from tests.support.compare import bag

COLUMNS = {"day": "date", "id": "bigint", "version": "bigint"} | {f"v{n}": "bigint" for n in range(7)}
RULE = {"key": "id", "order_by": "version"}


def row(day, key, version=1):
    return dict(zip(COLUMNS, [date(2026, 1, day), key, version, *(key * n % 7 for n in range(7))], strict=True))


ROWS = [row(1 + key % 10, key) for key in range(100)]
REPEATED = [*ROWS[:-1], row(10, 89, 2)]
BATCH = [row(3, key, 2) for key in range(2, 150, 10)]  # ten stored keys and five new ones
SCAN = len(ROWS) * len(COLUMNS) * meter.CELL_BYTES


@pytest.fixture
def cost(warehouse, monkeypatch):
    monkeypatch.setattr(warehouse, "size_of", meter.size_of)

    @contextmanager
    def at_most(scans, trips):
        billed, requests = warehouse.billed, len(warehouse.requests)
        yield
        assert (warehouse.billed - billed) / SCAN <= scans
        assert len(warehouse.requests) - requests <= trips, warehouse.requests[requests:]

    return at_most


def create(db, rows, columns=COLUMNS, by="`day`"):
    return db.create("t", columns, rows, f"PARTITION BY {by}")


def make_large(db, warehouse, monkeypatch, **about):
    """Too many rows for a sample to hold, in ten blocks."""
    monkeypatch.setattr("onerow.profiling.sample.capacity", lambda source: 9)
    table = warehouse.tables[path := (db.client.project, db.dataset, "t")]
    warehouse.store(path, replace(table, about=table.about | {"numBytes": str(10**10)} | about))


def test_the_cost_of_scan_keys_and_check(db, warehouse, monkeypatch, cost):
    source = create(db, ROWS)
    make_large(db, warehouse, monkeypatch)
    with cost(scans=2.1, trips=7):
        assert onerow.scan(source, key="id").verdict == "clean"
    with cost(scans=2.4, trips=9):
        assert ["id"] in onerow.keys(source).keys
    with cost(scans=0.1, trips=3):
        assert onerow.check(source, key="id")


def test_a_table_that_cannot_be_sampled_is_read_at_full_cost(db, warehouse, monkeypatch, cost):
    source = create(db, ROWS)
    make_large(db, warehouse, monkeypatch, rowAccessPolicies=[{}])
    with cost(scans=3, trips=7):
        assert onerow.scan(source, key="id").verdict == "clean"


def test_the_cost_of_dedupe(db, cost):
    source, kept = create(db, REPEATED), bag([*ROWS[:89], *ROWS[90:99], REPEATED[-1]])
    with cost(scans=2.4, trips=6):
        onerow.dedupe(source, output=db.at("copy"), **RULE)
    with cost(scans=0.3, trips=10):
        onerow.dedupe(source, view="latest", **RULE)
    assert bag(db.rows("copy")) == bag(db.rows("latest")) == kept
    with cost(scans=0.5, trips=9):
        onerow.dedupe(source, in_place=True, **RULE)
    assert bag(db.rows("t")) == kept
    with cost(scans=0.2, trips=6):
        assert onerow.dedupe(source, in_place=True, **RULE).removed == 0


@pytest.mark.parametrize(("key", "scans", "trips"), [("day,id", 0.22, 9), ("id", 0.42, 10)])
def test_the_cost_of_an_upsert(db, cost, key, scans, trips):
    target = create(db, ROWS[1:])
    onerow.load(pa.Table.from_pylist(ROWS[:1]), target, mode="upsert", key=key, order_by="version")
    with cost(scans, trips):
        onerow.load(pa.Table.from_pylist(BATCH), target)
    assert bag(db.rows("t")) == bag([old for old in ROWS if old["day"].day != 3] + BATCH)
    onerow.undo(target)
    assert bag(db.rows("t")) == bag(ROWS)


@pytest.mark.parametrize("days", [{}, {"from_": "2026-01-03", "to": "2026-01-03"}])
@pytest.mark.parametrize("kind", ["date", "timestamptz"])
def test_the_cost_of_replacing_a_window(db, cost, kind, days):
    def timed(rows):
        """Stored rows are earlier and later in their day than any of the batch's."""
        if kind == "date":
            return rows
        hours = [12 if one["version"] == 2 else 23 * (one["id"] > 50) for one in rows]
        times = (datetime(2026, 1, one["day"].day, hour, tzinfo=UTC) for one, hour in zip(rows, hours, strict=True))
        return [one | {"day": time} for one, time in zip(rows, times, strict=True)]

    target = create(db, timed(ROWS), COLUMNS | {"day": kind}, "`day`" if kind == "date" else "DATE(`day`)")
    with cost(scans=0.23, trips=12 + (kind != "date" and bool(days))):
        onerow.load(pa.Table.from_pylist(timed(BATCH)), target, mode="replace-window", window="day", **days)
    assert bag(db.rows("t")) == bag(timed([old for old in ROWS if old["day"].day != 3] + BATCH))


@pytest.mark.parametrize(
    "command",
    [
        lambda table, **limit: onerow.scan(table, **limit),
        lambda table, **limit: onerow.keys(table, **limit),
        lambda table, **limit: onerow.check(table, **limit),
        lambda table, **limit: onerow.dedupe(table, **RULE, **limit),
        lambda table, **limit: onerow.dedupe(table, in_place=True, **RULE, **limit),
        lambda table, **limit: onerow.load(pa.Table.from_pylist(BATCH), table, mode="upsert", **RULE, **limit),
    ],
    ids=["scan", "keys", "check", "dedupe", "in place", "upsert"],
)
def test_a_cost_over_the_limit_is_refused_before_the_table_is_read(db, cost, command):
    table = create(db, REPEATED)
    with cost(scans=0, trips=6), pytest.raises(onerow.InputError, match=r"over the limit of 1\.5 GB"):
        command(table, max_bytes=str(SCAN * 3 // 2))  # enough for any one statement but the DELETE


def test_a_cost_that_no_estimate_shows_stops_at_the_limit(db, warehouse, monkeypatch, cost):
    source, dry_run = create(db, REPEATED), warehouse.dry_run
    monkeypatch.setattr(warehouse, "dry_run", lambda *request: (dry_run(*request)[0], 0))  # as under row policies
    with cost(scans=1.5, trips=6), pytest.raises(onerow.InputError, match="Raise --max-bytes"):
        onerow.dedupe(source, max_bytes=str(SCAN * 3 // 2), **RULE)
