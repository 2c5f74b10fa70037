"""A printed fix removes differing rows only under a key that the user or the loads vouch for."""

import csv
import random
from datetime import UTC, datetime, timedelta

import pytest

import onerow
from bench.accuracy.everyday import at, write

SAME_DAY = """order_id,customer,status,updated_at 1,Ann,new,2026-01-01T09:00:07 1,Ann,paid,2026-01-01T10:03:11
    2,Bo,new,2026-01-02T08:01:12 3,Cy,new,2026-01-03T07:02:13"""


def test_a_key_that_repeats_within_a_day_gets_a_fix_only_if_given(tmp_path):
    path = write(tmp_path / "a.csv", SAME_DAY)
    unaided = onerow.scan(path)
    assert (unaided.key, unaided.fix, unaided.prevention, unaided.findings[0].weak) == (["order_id"], None, None, True)
    assert "--key order_id --order-by updated_at" in onerow.scan(path, key="order_id").fix


def test_a_key_that_is_unique_within_each_day_gets_a_fix(tmp_path):
    path = write(tmp_path / "a.csv", SAME_DAY.replace("01-01T10", "01-04T10"))
    assert "--key order_id --order-by updated_at" in onerow.scan(path).fix


def test_the_key_that_a_table_was_loaded_with_counts_as_declared(tmp_path, duck):
    onerow.load(write(tmp_path / "a.csv", SAME_DAY), duck.at("t"), mode="append", key="order_id")
    assert "--key order_id --order-by updated_at" in onerow.scan(duck.at("t")).fix


@pytest.mark.parametrize(("key", "is_collected"), [("donor_id", True), ("donor", False)])
def test_values_are_collected_only_under_an_id(tmp_path, key, is_collected):
    rows = [
        f"d{chr(97 + n % 26)}{chr(97 + n // 26)},town{n},job{n},p{n}.{copy}@x.org"
        for n in range(30)
        for copy in range(1 + n % 2)
    ]
    result = onerow.scan(write(tmp_path / "a.csv", " ".join([f"{key},town,job,email", *rows])))
    assert result.findings[0].cause == "fan_out"
    assert ("--collect email" in (result.fix or "")) is is_collected


def test_each_shops_file_is_not_a_snapshot_of_the_others(tmp_path):
    rng = random.Random(2)
    for shop in ("berlin", "paris"):
        write(
            tmp_path / f"{shop}.csv",
            ("sku,name,revenue", [(f"P{n}", f"Item {n}", rng.randrange(999)) for n in range(10)]),
        )
    assert onerow.scan(tmp_path).fix is None
    assert onerow.scan(tmp_path, batch_col=":all").batch_col is None


def test_each_days_figures_are_not_versions_of_the_last(tmp_path):
    rng = random.Random(2)
    rows = [(900 + ad, f"Ad {ad}", rng.randrange(999), at(day)) for day in range(6) for ad in range(50)]
    assert onerow.scan(write(tmp_path / "a.csv", ("ad_id,name,spend,loaded_at", rows))).fix is None


def test_identical_rows_that_come_in_all_sorts_of_numbers_may_be_events(tmp_path):
    rng = random.Random(2)
    rows = [(at(n // 60).date(), rng.randint(1, 4), rng.choice("AAAABBC")) for n in range(600)]
    assert onerow.scan(write(tmp_path / "a.csv", ("date,plot_id,species_id", rows))).fix is None


def test_a_tag_is_no_load_stamp(tmp_path):
    rows = [(n, f"Name {n}", 5.5 * n, tag) for tag in ("gift", "promo", "b2b") for n in range(1, 5)]
    assert onerow.scan(write(tmp_path / "a.csv", ("order_id,customer,total,tag", rows))).order_by == []


@pytest.mark.parametrize("name", ["geonames__world_cities", "italia_vaccini__somministrazioni_2020"])
def test_an_update_time_does_not_make_a_clean_public_table_dirty(public_data, tmp_path, name):
    with (public_data / "real-tables" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    seconds = random.Random(1)
    rows = [[*row, datetime(2026, 1, 1) + timedelta(seconds=seconds.randrange(90 * 86400))] for row in rows]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[*header, "updated_at"], *rows])
    assert onerow.scan(tmp_path / "a.csv").fix is None


@pytest.mark.parametrize(
    "written", [datetime.isoformat, lambda time: int(time.timestamp() * 1000)], ids=["text", "milliseconds"]
)
@pytest.mark.parametrize("twice_a_day", [False, True])
def test_one_key_outside_the_sample_that_repeats_within_a_day_withholds_the_fix(
    tmp_path, monkeypatch, written, twice_a_day
):
    monkeypatch.setattr("onerow.profiling.sample.MOST_ROWS", 400)
    rng, rows = random.Random(3), []
    for order in range(1, 3001):
        days = sorted(rng.sample(range(9), 2 if order % 4 == 0 else 1))
        for day, status in zip([3, 3] if twice_a_day and order == 2904 else days, ("new", "paid"), strict=False):
            time = datetime(2026, 1, 1 + day, tzinfo=UTC) + timedelta(seconds=rng.randrange(86400))
            rows.append((order, f"Name {order % 997}", status, written(time)))
    result = onerow.scan(write(tmp_path / "a.csv", ("order_id,customer,status,updated_at", rows)))
    assert (result.key, result.fix is None) == (["order_id"], twice_a_day)
