"""Values that go into stored types which only some engines have."""

# ruff: noqa: F811
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

import onerow
from tests.behaviour.test_load_rules import load, stored  # noqa: F401


@pytest.mark.not_on(
    "spark",
    "bigquery",
    "snowflake",
    reason="a decimal cannot gain that many places there",
    when={"kind": ["decimal(38,0)", "decimal(38,23)"]},
)
@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("double precision", pa.scalar(Decimal("0.300000000000000040")), 0.30000000000000004),
        ("double precision", pa.scalar(Decimal("1000000000000000000.00")), 1e18),
        ("double precision", pa.scalar(0.1, pa.float32()), 0.10000000149011612),
        ("real", pa.scalar(2**24 + 1), 2**24 + 1),
        ("decimal(38,0)", pa.scalar(Decimal("1.005")), Decimal("1.005")),
        ("decimal(38,23)", pa.scalar(0.1), Decimal("0.1")),
    ],
)
def test_a_number_keeps_its_value_in_a_column_of_another_kind(db, stored, kind, value, expected):
    onerow.load(pa.table({"v": [value]}), db.create("t", {"v": kind}), mode="append")
    assert stored() == [(expected,)]


@pytest.mark.only_on(
    "duckdb", "postgres", reason="only these have the type", when={"kind": ["timetz", "interval", "integer[]"]}
)
@pytest.mark.not_on("delta", "spark", reason="there are no times of day", when={"kind": ["time"]})
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("timestamp", "2026-01-02 03:04:05.1234567"),
        ("timestamptz", "2026-01-02T03:04:05.123456789Z"),
        ("timestamptz", "soon"),
        ("timestamp", "03:04:05"),
        ("time", "03:04:05.1234567"),
        ("time", "03:04:05+02"),
        ("time", "2026-01-02 03:04:05"),
        ("timetz", "03:04:05.1234567+02"),
        ("timetz", "2026-01-02 03:04:05+02"),
        ("interval", "03:04:05+02"),
        ("integer[]", "[1.5]"),
    ],
)
def test_text_that_a_cast_would_cut_is_refused(load, db, stored, kind, text):
    db.create("t", {"v": kind, "k": "integer"})
    with pytest.raises(onerow.InputError, match=r"line 2: v .* does not fit"):
        load(f"v,k / {text},1", mode="append")
    assert stored() == []


@pytest.mark.only_on("duckdb", "postgres", reason="only these read a list from text")
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("timestamp", "2026-01-02 03:04:05.1234567"),
        ("timestamptz", "2026-01-02 03:04:05.1234567+02"),
        ("date", "2026-01-02 03:04:05"),
        ("interval", "03:04:05.1234567"),
        ("time", "03:04:05.1234567"),
        ("time", "03:04:05+02"),
        ("time", "2026-01-02 03:04:05"),
    ],
)
def test_a_time_in_a_list_is_not_cut(load, db, stored, kind, text):
    db.create("t", {"v": f"{kind}[]"})
    for opening, closing in ("[]", "{}"):  # an engine may read only one of them
        with pytest.raises(onerow.InputError, match=r"does not fit|malformed array"):
            load(f"v / {opening}{text}{closing}", mode="append")
    assert stored() == []


def test_times_in_a_list_load_where_they_fit(duck):
    kinds = {"d": "date[]", "t": "time[]", "s": "timestamp[]"}
    given = {"d": "[2026-01-02, 2026-01-03 00:00:00]", "t": "[03:04:05.1234560]", "s": "[2026-01-02 03:04:05.5]"}
    onerow.load(pa.Table.from_pylist([given]), duck.create("t", kinds), mode="append")
    days, moment = [date(2026, 1, 2), date(2026, 1, 3)], datetime(2026, 1, 2, 3, 4, 5, 500000)
    assert duck.sql("SELECT * FROM t") == [(days, [time(3, 4, 5, 123456)], [moment])]


def test_a_time_is_cut_only_where_that_loses_nothing_or_is_asked_for(load, db, stored):
    db.create("t", {"v": "timestamp"})
    load("v / 2026-01-02 03:04:05.1234560", mode="append")
    with pytest.raises(onerow.InputError, match="'v=timestamp' to keep what fits"):
        load("v / 2026-01-02 03:04:05.1234567")
    load("v / 2026-01-02 03:04:05.1234567", types="v=timestamp")
    assert stored() == [(datetime(2026, 1, 2, 3, 4, 5, 123456),)] * 2


def test_text_keeps_its_nanoseconds(duck, tmp_path):
    (tmp_path / "in.csv").write_text("v\n2026-01-02 03:04:05.1234567+01:00\n")
    onerow.load(tmp_path / "in.csv", duck.create("t", {"v": "timestamp_ns"}), mode="append")
    assert duck.sql("SELECT CAST(v AS TEXT) FROM t") == [("2026-01-02 02:04:05.1234567",)]


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("money", "$1.50"),
        ("timetz", "03:04:05-02"),
        ("interval", "2 days 02:00:00"),
        ("bit(3)", "101"),
        ("interval day", "2 days"),
        ("numeric(50,2)", "1.50"),
    ],
)
def test_postgres_takes_text_that_is_within_a_limit(postgres, tmp_path, kind, text):
    (tmp_path / "in.csv").write_text(f"v\n{text}\n")
    onerow.load(tmp_path / "in.csv", postgres.create("t", {"v": kind}), mode="append")
    assert postgres.sql("SELECT CAST(v AS text) FROM t") == [(text,)]


@pytest.mark.only_on("duckdb", "postgres", reason="only these read a list from text")
def test_a_list_of_times_may_print_in_another_zone(load, db, stored):
    db.create("t", {"v": "timestamptz[]"})
    opening, closing = "[]" if "duckdb" in db.at("t") else "{}"
    load(f"v / {opening}2026-01-01T03:00:00+02{closing}", mode="append")
    assert stored() == [([datetime(2026, 1, 1, 1, tzinfo=UTC)],)]


def test_postgres_gives_its_first_reason_for_refusing_a_type(postgres):
    source = postgres.create("s", {"v": "float8[]"}, [([1.5],)])
    with pytest.raises(onerow.InputError, match=r"integer\[\]"):
        onerow.load(source, postgres.create("t", {"v": "integer[]"}), mode="append")
