"""Whatever is typed into a parser of ours, only OnerowError comes out. Nothing here connects to anything."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import onerow
from onerow.cli import parser
from onerow.core.config.file import Config
from onerow.core.config.variables import Variables
from onerow.core.errors import OnerowError
from onerow.core.locations import redacted, secrets_in, table_location
from onerow.core.options import byte_size, declared, flag, options_of, share, validated
from onerow.jobs.job import read_job
from onerow.jobs.lookup import command_named

pure = settings(max_examples=settings().max_examples * 20)
ODD = ["", " ", "\0", "\n", "\udcff", "é", "٣", "²", "'", '"', "\\", "%", "-", "*", "[", "]", "x" * 300, "9" * 400]


def made_of(*pieces, most=6):
    """Text that is nearly right gets further into a parser than noise does."""
    return st.lists(st.sampled_from(pieces) | st.sampled_from([*pieces, *ODD]), max_size=most).map("".join)


def nested(leaves, names):
    return st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner), max_leaves=4)


SCALARS = st.sampled_from([None, True, False, -1, 0, 1, 2**63, 10**40, 1.5, 1e300, float("nan"), float("inf"), *ODD])
PLACES = made_of("postgresql://", "delta://", "s3://", "wh.duckdb", "prod", "::", ":", "@", "/", ".", "t", "?key=", "~")
COLUMNS = made_of("id", "v", "at", ",", ":", ":desc", ":row", ":file", ":all", "?", most=3)
SIZES = made_of("1", "200", ".", "e", "MB", "GiB", "nan", "inf", "_", most=4)
TYPES = made_of("id=", "v=", "at=", "text", "integer", "date", "decimal", "decimal(", "9", "0", "99", ",", ")", "json")
VALUES = {
    **dict.fromkeys(["key", "ignore", "order_by", "drop", "fill", "batch_col", "window", "blank_values"], COLUMNS),
    "normalize": made_of("case", "space", ","),
    "types": TYPES,
    "memory_limit": SIZES,
    "where": made_of("id", "v", " = ", " > ", "1", "'a'", "(", ")", " IN ", " AND ", "NULL", "::", ";", "--"),
    "date_format": made_of("%d", "%m", "%Y", "%q", "/"),
    "delimiter": made_of(",", ";", "\\t", "tab", most=2),
    "encoding": made_of("utf-8", "utf-16", "hex", "rot13", "idna", "undefined", most=2),
    "skip_lines": st.sampled_from([-1, 0, 1, 9, 2**31, 10**40]),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("id,v,at\n1,a,01/02/2026\n1,b,13/02/2026\n")


@pure
@given(PLACES, st.booleans())
@example("é" * 300, False)
@example("x" * 300 + ".duckdb", False)
def test_locations(text, connected):
    redacted(text), secrets_in(text)
    with suppress(OnerowError):
        table_location(text, connected=connected)


@pure
@given(made_of("@", ":", "::", "/", "?", "#", "&", most=3), made_of("::", "t", ".", most=3))
def test_a_location_never_shows_its_password(middle, end):
    try:
        shown = table_location(f"postgresql://me:open{middle}sesame@127.0.0.1/db{end}").label
    except OnerowError as error:
        shown = str(error)
    assert "open" not in shown and "sesame" not in shown


@pure
@given(SIZES | st.integers() | st.floats())
def test_sizes_and_shares(value):
    with suppress(OnerowError):
        assert byte_size(value, "--size") >= 0
    with suppress(OnerowError):
        assert 0 <= share(value, "--share") <= 1


@pure
@given(st.sampled_from(onerow.COMMANDS), st.data())
def test_options_from_python(verb, data):
    options = options_of(command_named(verb))
    names = st.sampled_from([*declared(options), "", "kye"])
    with suppress(OnerowError):
        validated(data.draw(st.dictionaries(names, nested(SCALARS, SCALARS), max_size=2)), options)


@pure
@given(st.sampled_from(onerow.COMMANDS), st.data())
def test_command_lines(verb, data):
    flags = [flag(name) for name in declared(options_of(command_named(verb)))]
    with suppress(OnerowError):
        parser.parse(verb, data.draw(st.lists(made_of(*flags, "a.csv", "=", "--", "1", most=2), max_size=5)))


@pytest.mark.slow
@pytest.mark.parametrize("option", VALUES)
@given(data=st.data())
def test_option_values_against_a_file(option, data):
    options = {"key": "id", "order_by": "at", option: data.draw(VALUES[option])}
    with suppress(OnerowError):
        result = onerow.dedupe("rows.csv", **options)
        assert result.rows_in == result.rows_out + result.removed


@given(made_of(".csv", ".duckdb", "::t", "/a", "?", most=3).map("a{}".format), st.booleans())
@example("x" * 300 + ".csv", True)
@example("a\udcff.duckdb::t", False)
@example("~$book.xlsx", True)
@example("~$book.csv", False)
def test_local_paths(name, as_source):
    source, output = (name, "out.csv") if as_source else ("rows.csv", name)
    with suppress(OnerowError):
        onerow.dedupe(source, output=output, overwrite=True)


TOML_NAMES = st.sampled_from(["command", "source", "target", "key", "types", "from", "run", "output", "a.b", '""'])
TOML_VALUES = st.one_of(
    st.sampled_from(["1", "nan", "true", "[]", "[\n1,\n]", "[[1]]", "{ a = 1 }", "2026-01-01", "09:00:00", '"', "'''"]),
    st.sampled_from(onerow.COMMANDS).map(json.dumps),
    (PLACES | made_of("${", "$", "}", "PATH")).map(json.dumps),
)
TOML_LINES = st.tuples(TOML_NAMES, TOML_VALUES).map(" = ".join) | st.sampled_from(
    ["[connections]", "[jobs]", "[jobs.b]", "[[jobs]]", "[[jobs.c]]", "[jobs.a.types]", 'prod = "prod"', "\r"]
)


@pure
@given(
    st.sampled_from(["", *(f'[jobs.a]\ncommand = "{verb}"' for verb in onerow.COMMANDS)]),
    st.lists(TOML_LINES, max_size=4),
)
@example("a = " + "[" * 5000, [])
@example("a = " + "9" * 5000, [])
def test_jobs(start, lines):
    Path("onerow.toml").write_text("\n".join([start, *lines]))
    with suppress(OnerowError):
        config = Config("onerow.toml")
        for name in config.jobs:
            read_job(config, name, Variables())


ROW = {"id": 1, "v": "a"}
CELLS = [{"name": "id", "type": "integer", "value": 1}, {"name": "v", "type": "numeric(9,2)", "value": 1.5}]
FIELDS = [
    {"field": "id", "type": "int32"},
    {"field": "v", "type": "bytes", "name": "x.Decimal", "parameters": {"scale": "2"}},
]
ROW_CHANGE = {"kind": "insert", "table": "t", "columnnames": ["id"], "columntypes": ["integer"], "columnvalues": [1]}
PAYLOAD = {
    "op": "u",
    "before": {"id": 2},
    "after": {"id": 1, "v": "BQ=="},
    "source": {"lsn": 1, "table": "t", "ts_ms": 5},
}
EVENTS = [
    ("debezium", PAYLOAD),
    ("debezium", {"schema": {"fields": [{"field": "after", "fields": FIELDS}]}, "payload": PAYLOAD}),
    ("debezium", ROW | {"__deleted": "false", "__op": "u", "__lsn": 1, "__source_ts_ms": 5}),
    (
        "wal2json",
        {"action": "U", "lsn": "0/1", "timestamp": "2026-01-01 00:00:00+00", "columns": CELLS, "identity": CELLS},
    ),
    ("wal2json", {"nextlsn": "0/1", "timestamp": "2026-01-01 00:00:00+00", "change": [ROW_CHANGE]}),
    ("maxwell", {"type": "update", "table": "t", "ts": 5, "position": "b.1:4", "xoffset": 0, "data": ROW, "old": ROW}),
    ("canal", {"type": "UPDATE", "table": "t", "es": 5, "mysqlType": {"id": "int"}, "data": [ROW], "old": [ROW]}),
]


@st.composite
def damaged(draw, value):
    """With one part, at any depth, replaced."""
    if not isinstance(value, dict | list) or draw(st.integers(0, 5)) == 5:
        return draw(nested(SCALARS, st.sampled_from(["id", "", "scale", "value"])))
    changed = value.copy()
    place = draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    changed[place] = draw(damaged(value[place]))
    return changed


@pytest.mark.slow
@pytest.mark.parametrize(("format", "event"), EVENTS)
@settings(max_examples=settings().max_examples // 3 + 1)  # each is a whole run
@given(data=st.data(), history=st.booleans())
def test_change_events(format, event, data, history):
    Path("log.jsonl").write_text(json.dumps(data.draw(damaged(event))) + "\n")
    with suppress(OnerowError):
        onerow.cdc("log.jsonl", "wh.duckdb::t", key="id", format=format, history=history, dry_run=True)
