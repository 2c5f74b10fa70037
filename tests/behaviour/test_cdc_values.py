"""The values of a change log reach the target whole, and an omitted value keeps what is stored."""

import json
from base64 import b64encode
from datetime import date
from decimal import Decimal

import pytest

import onerow
from onerow.core.errors import InputError
from tests.behaviour.test_cdc_formats import event, run  # noqa: F401

# ruff: noqa: F811

UNAVAILABLE = b"__debezium_unavailable_value"
ROWS = {"format": "rows", "key": "id", "op_col": "op", "order_by": "n", "ignore": "n"}


def line(value, key=1):
    return f'{{"op":"u","after":{{"id":{key},"v":{value}}},"source":{{"lsn":1}}}}'


def declared(field, value):
    image = {"fields": [{"field": "id", "type": "int32"}, {"field": "v", **field}]}
    return {"schema": {"fields": [image]}, "payload": event(value, lsn=1)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        (["1e-400", "1.5"], ["1e-400", "1.5"]),
        (["-1E400"], ["-1E400"]),
        (["12345678901234567891e2"], [Decimal("1234567890123456789100")]),
        (["9007199254740993e0", "0.5"], [Decimal(9007199254740993), Decimal("0.5")]),
        (["1e3", "7", "1e-300", "Infinity"], [1000.0, 7.0, 1e-300, float("inf")]),
        (["7", "9223372036854775808"], [Decimal(7), Decimal(2**63)]),
        (["1234567890123456789", "0.5"], [Decimal(1234567890123456789), Decimal("0.5")]),
    ],
)
def test_logs_and_json_files_keep_the_same_digits(run, tmp_path, numbers, expected):
    logged = [value for _, value in run("debezium", *(line(number, key) for key, number in enumerate(numbers)))]
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"v":{number}}}\n' for number in numbers))
    assert repr([*map(type, logged)]) == repr([*map(type, expected)])
    assert logged == onerow.dedupe(path).data["v"].to_pylist() == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "expected"),
    [
        ("0.10000000000000000001", Decimal("0.10000000000000000001")),
        ("123456789012345678.1", Decimal("123456789012345678.1")),
        ("12345678901234567891e2", Decimal("1234567890123456789100")),
        ("1e-400", "1e-400"),
        ("1E-400 ", "1E-400"),
        ("2.5", 2.5),
        ('"123e4567-e89b"', "123e4567-e89b"),
    ],
)
def test_a_large_log_is_searched_for_numbers_that_parsing_would_round(run, monkeypatch, number, expected):
    monkeypatch.setattr("onerow.commands.cdc.json_log.parser.LARGE_BYTES", 0)
    monkeypatch.setattr("onerow.commands.cdc.json_log.long_numbers._CHUNK", 90)
    assert run("debezium", line("null"), line("null", key=2), line(number, key=3))[-1] == (3, expected)


@pytest.mark.parametrize("number", ["1e-400", "1e400"])
def test_a_number_beyond_a_float_is_not_forced_into_one(run, number):
    run("debezium", line("1.5"))
    for options in ({}, {"types": "v=float"}):
        with pytest.raises(InputError, match=number):
            run("debezium", line(number, key=2), **options)


def named(kind, name):
    return {"type": kind, "name": f"io.debezium.time.{name}"}


WIDE = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
WIDE["parameters"] |= {"connect.decimal.precision": "60"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "value", "types", "expected"),
    [
        (named("string", "IsoDate"), "1999-12-31Z", {}, date(1999, 12, 31)),
        (named("int32", "Date"), -2147472692, {"v": "text"}, "infinity"),
        (named("int64", "NanoTime"), 1_000_000_001, {"v": "text"}, "00:00:01.000000001"),
        (named("int64", "MicroTime"), -3_020_399_500_000, {"v": "text"}, "-838:59:59.5"),
        (named("int32", "Time"), 60_000, {"v": "text"}, "00:01:00"),
        (WIDE, b64encode((-(10**50) - 1).to_bytes(22, signed=True)).decode(), {}, f"-{10**48}.01"),
    ],
)
def test_debeziums_logical_types(run, field, value, types, expected):
    assert run("debezium", declared(field, value), types=types) == [(1, expected)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "item", ["b68a35a7-17ad-35b3-af2a-ae46edb4545a", b64encode(UNAVAILABLE).decode(), UNAVAILABLE.hex()]
)
def test_a_placeholder_in_an_array_keeps_the_stored_array(run, item):
    run("debezium", event(["kept"], lsn=1))
    assert run("debezium", event([item], lsn=2)) == [(1, '["kept"]')]


def test_only_debeziums_own_fields_are_left_out_of_a_flattened_row(run, duck):
    run("debezium", {"id": 1, "__v": 3, "__op": "c", "__source_txId": 1, "__lsn": 1, "__table": "t"})
    assert duck.rows("t") == [{"id": 1, "__v": 3}]


@pytest.mark.parametrize(
    ("format", "first", "second"),
    [
        ("debezium", {"id": 1, "v": 7, "__collection": "c"}, {"id": 1, "__collection": "c"}),
        (
            "maxwell",
            {"type": "insert", "data": {"id": 1, "v": 7}},
            {"type": "update", "data": {"id": 1}, "old": {"v": 7}},
        ),
    ],
)
def test_a_value_that_a_later_run_removes_is_null(run, format, first, second):
    run(format, first)
    assert run(format, second) == [(1, None)]


@pytest.mark.parametrize("types", [{}, {"w": "text"}])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_a_column_that_one_file_lacks_is_kept(duck, tmp_path, suffix, types):
    (folder := tmp_path / "log").mkdir()
    for n, row in enumerate([{"op": "I", "id": 1, "v": "kept", "w": 1}, {"op": "U", "id": 1, "w": 2}]):
        row["n"] = n
        text = json.dumps(row) if suffix == "jsonl" else ",".join(row) + "\n" + ",".join(map(str, row.values()))
        (folder / f"{n}.{suffix}").write_text(text)
    onerow.cdc(folder, duck.at("t"), types=types, **ROWS)
    assert duck.rows("t") == [{"id": 1, "v": "kept", "w": "2" if types else 2}]


def test_airbyte_passes_debeziums_placeholder_on(run):
    lines = ["id,v,_ab_cdc_lsn,_ab_cdc_deleted_at", "1,kept,1,", f"1,{UNAVAILABLE.decode()},2,"]
    assert run("airbyte", *lines, name="log.csv") == [(1, "kept")]


def test_a_blank_key_is_refused_in_plain_rows_and_reported_in_a_connectors_log(run, duck, tmp_path):
    with pytest.raises(InputError, match="line 1: the event's key is blank"):
        run("rows", {"op": "I", "id": " "}, op_col="op")
    (log := tmp_path / "a.jsonl").write_text(json.dumps(event("a", key="", lsn=1)))
    assert "1 event with a blank key" in onerow.cdc(log, duck.at("t"), key="id", format="debezium").warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rejects.csv", "rejects.jsonl", "rejects/", "table"])
def test_rejects_are_added_to_those_of_earlier_runs(run, duck, tmp_path, name):
    rejects = duck.at("rejects") if name == "table" else f"{tmp_path}/{name}"
    for broken in ("first", "second", "second"):
        run("debezium", event(1, lsn=1), broken, rejects=rejects, types="v=integer")
    assert sorted(onerow.read(rejects).data["event"].to_pylist()) == ["first", "second"]


def test_rejects_never_replace_other_data(run, tmp_path):
    (other := tmp_path / "other.csv").write_text("a\n1\n")
    with pytest.raises(InputError, match="something other than rejected events"):
        run("debezium", "broken", rejects=other)
    assert other.read_text() == "a\n1\n"


def test_a_log_may_open_with_a_huge_record(run):
    assert run("debezium", event("x" * 3_000_000, lsn=1), event("new", lsn=2)) == [(1, "new")]
