"""Change logs again, with small ones typed from their first events as large ones are."""

# ruff: noqa: F401, F403

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onerow
from onerow.backends.session import Session
from onerow.commands.cdc import events, fractions
from onerow.commands.cdc.changes import Request
from onerow.core.errors import InputError
from onerow.io.files.listing import list_files
from onerow.sqlgen.trees import sql
from tests.behaviour.test_cdc import (
    test_any_order_batching_or_replay_gives_one_history,
    test_any_order_batching_or_replay_gives_one_table,
    test_key_changes_inherit_omitted_values_and_can_be_replayed,
)
from tests.behaviour.test_cdc_formats import *


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(events, "SAMPLED_FROM", 0)
    monkeypatch.setattr(events, "SAMPLE", 1)


@pytest.fixture
def db(duck):
    return duck


VALUES = [
    *("7", "-7", "1.5", "1e3", "2.0", "9223372036854775808", "1234567890123456789", "0.30000000000000004"),
    *("0.10000000000000000001", '"7"', '"a\\"b"', "true", "null", "[1]", '{"a":1}', "NaN"),
    *('"__debezium_unavailable_value"', '1,"w":2', '1,"v":2'),
]


def line(value, key="1", lsn=1, table="t"):
    return f'{{"op":"u","after":{{"id":{key},"v":{value}}},"source":{{"lsn":{lsn},"table":"{table}"}}}}'


def outcome(path, session):
    try:
        files = list_files(str(path), None).files
        changes = events.JsonLog("log", files, Request("debezium", ["id"]), session).changes()
    except InputError as error:
        return str(error)
    rows = session.local.fetch(sql("SELECT CAST(COLUMNS(*) AS TEXT) FROM $r AS r ORDER BY ALL", r=changes.relation))
    return changes.schema.columns, changes.given, changes.events, changes.skipped, changes.table, rows


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    def read(*lines):
        (path := tmp_path / "log.jsonl").write_text("\n".join(lines) + "\n")
        sampled = outcome(path, session)
        with monkeypatch.context() as patch:
            patch.setattr(events, "SAMPLED_FROM", 10**9)
            return sampled, outcome(path, session)

    with Session({}) as session:
        yield read


@pytest.mark.parametrize("first", ["7", "1.5", '"7"', "true", "[1]"])
def test_a_later_value_has_its_say_in_the_type(both_ways, first):
    for later in VALUES:
        sampled, measured = both_ways(line(first), line(later, key="2"))
        assert sampled == measured, later


@pytest.mark.parametrize(
    "later",
    [
        *("null", "{}", "7", "[]", '{"ts_ms":5}', '{"op":"x"}', '{"op":"u"', '{"op":"u","after":{"v":1}}'),
        *(line(1, table="other"), line(1, key='"a"'), line(1, key="1.5"), line(1, lsn='"x"'), line(1, key="null")),
        '{"op":"u","before":{"id":1},"after":{"id":2},"source":{"lsn":2}}',
    ],
)
def test_a_later_event_is_judged_as_any(both_ways, later):
    sampled, measured = both_ways(line(1), later)
    assert sampled == measured


@pytest.mark.parametrize("opening", [["null"] * 5000, [line(f'"{"x" * 5_000_000}"', lsn=0)]])
def test_a_log_may_open_with_many_empty_records_or_a_huge_one(duck, tmp_path, opening):
    (tmp_path / "log.jsonl").write_text("\n".join([*opening, line('"new"', lsn=2), line('"old"')]))
    onerow.cdc(tmp_path / "log.jsonl", duck.at("t"), key="id", format="debezium")
    assert duck.sql("SELECT * FROM t") == [(1, "new")]


def test_a_regular_log_is_parsed_once(duck, tmp_path, monkeypatch):
    monkeypatch.delattr(events.JsonLog, "_typed_as_measured")
    (tmp_path / "log.jsonl").write_text("\n".join([line("1.5"), "null", line("null", key="2"), line("3", lsn=2)]))
    onerow.cdc(tmp_path / "log.jsonl", duck.at("t"), key="id", format="debezium")
    assert duck.sql("SELECT * FROM t ORDER BY id") == [(1, 3.0), (2, None)]


@settings(max_examples=200)
@given(before=st.integers(1, 70), whole=st.integers(1, 18), fraction=st.integers(1, 18))
def test_a_long_fraction_is_found_across_chunks(tmp_path, monkeypatch, before, whole, fraction):
    monkeypatch.setattr(fractions, "_CHUNK", 20)
    (tmp_path / "log").write_text(" " * before + "1" * whole + "." + "2" * fraction + "}")
    assert fractions.any_long_fraction([tmp_path / "log"]) == (whole + fraction >= 16)
