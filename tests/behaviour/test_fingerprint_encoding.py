"""The encoding on each engine, against the model and the pinned vectors."""

import json
import math
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from hashlib import md5
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pytest

import onerow
from tests.model import fingerprint as model
from tests.support.floats import INF, NAN


def fingerprinted(db, native, values):
    table = db.create(db.fresh(), {"n": "integer", "v": native}, list(enumerate(values)))
    rows = onerow.fingerprint(table, ignore="n").data.select(["n", "_fingerprint"]).sort_by("n")
    return rows["_fingerprint"].to_pylist()


def assert_as_model(db, native, values):
    found = fingerprinted(db, native, values)
    assert [value for value, digest in zip(values, found, strict=True) if digest != model.digest({"v": value})] == []


def hard_floats():
    draw = random.Random(1)
    bits = [struct.unpack("d", draw.randbytes(8))[0] for _ in range(1000)]
    decimals = [float(f"{draw.randrange(10 ** draw.randint(1, 17))}e-{draw.randint(0, 18)}") for _ in range(2000)]
    nines = [float(f"{'9' * digits}e-{scale}") for digits in range(13, 18) for scale in range(19)]
    edges = [2.0**power for power in (*range(-1074, 1024, 23), -1022, 52, 53, 63, 1023)]
    edges += [10.0**power for power in range(-18, 19)] + decimals[:200]
    beside = [math.nextafter(edge, toward) for edge in edges for toward in (0, math.inf)]
    finite = [*filter(math.isfinite, bits), *decimals, *nines, *edges, *beside, 1.7976931348623157e308]
    return [number * draw.choice((1, -1)) for number in finite] + [0.0, -0.0, NAN, INF, -INF, None]


@pytest.mark.smoke
def test_floats(db):
    numbers = hard_floats()
    texts = [None if number is None else repr(number) for number in numbers]  # a driver may turn NaN into NULL
    assert fingerprinted(db, "double precision", texts) == [model.digest({"v": number}) for number in numbers]


def moments():
    draw = random.Random(2)
    span = (datetime.max - datetime.min) // timedelta(microseconds=1)
    offsets = [draw.randrange(span) // (unit := 10 ** draw.randint(0, 8)) * unit for _ in range(300)]
    return [datetime.min + timedelta(microseconds=offset) for offset in [0, span, *offsets]]


TEXTS = ["", " ", "a;b", "a\\", "\\;", "\\N", "é😀", "it's", "a=b", "%s", "x\ny"]
CASES = {
    "timestamp": moments(),
    "timestamptz": [moment.replace(tzinfo=UTC) for moment in moments()],
    "date": [moment.date() for moment in moments()],
    "time": [moment.time() for moment in moments()],
    "interval": [timedelta(0), timedelta(days=3, microseconds=1), timedelta(seconds=1.5), timedelta(days=-400)],
    "text": TEXTS,
    "bigint": [0, 10, -(2**63), 2**63 - 1],
    "decimal(38,10)": [*map(Decimal, ["0", "100", "-0.5", "4.50", "0.0000000001", "1" + "0" * 27])],
    "decimal(3,3)": [*map(Decimal, ["0", "0.5", "-0.05"])],
    "decimal(9,0)": [*map(Decimal, ["0", "100"])],
    "real": [0.5, 7.0, struct.unpack("f", struct.pack("f", 0.1))[0]],
    "boolean": [True, False],
    "uuid": [UUID(int=2**127 + 0xABC)],
    "bytea": [b"", b"\x00\xff;"],
    "text[]": [[], [None], [""], ["a", "b"], ["a;b"], TEXTS],
    "double precision[]": [[4.5, None, 1 / 3]],
    "date[]": [[date(2026, 1, 2)]],
}


@pytest.mark.only_on("duckdb", "postgres", reason="only these have the type", when={"native": ["interval"]})
@pytest.mark.not_on("delta", "spark", reason="there are no times of day", when={"native": ["time"]})
@pytest.mark.not_on("spark", "bigquery", reason="there are no UUIDs", when={"native": ["uuid"]})
@pytest.mark.not_on(
    "bigquery",
    "snowflake",
    "redshift",
    reason="there are no typed lists with NULL in them",
    when={"native": ["text[]", "double precision[]", "date[]"]},
)
@pytest.mark.fails_on(
    "fakesnow",
    raises=AssertionError,
    reason="DuckDB prints 0.5 as .500 in this type",
    when={"native": ["decimal(3,3)"]},
)
@pytest.mark.parametrize("native", CASES)
@pytest.mark.not_on("sqlite", reason="there are no lists", when={"native": ["text[]", "double precision[]", "date[]"]})
@pytest.mark.not_on("mysql", reason="there are no lists", when={"native": ["text[]", "double precision[]", "date[]"]})
def test_types(db, native):
    assert_as_model(db, native, [*CASES[native], None])


DOCUMENTS = [
    {"b": [1, 2.5, None, {"x": True}], "a": {}, "é": [], "Z": "é;\\", "": [[[0]]], "a.b": 1, "a[0": 2},
    *({"a": {"b": 1}}, {"a.b": 1}, {"0": 1}, [1], ["1"], [*range(12)], "1", 1, "null", None, "{}", {}),
    *(10**30 + 1, -(2**63) - 1, 1e30, -1.5e300, 2.0**53, 1 / 3, 1e-7, 100.0),
]


@pytest.mark.only_on("duckdb", "postgres", reason="elsewhere JSON is text, or is refused in a fingerprint")
def test_json(db):
    texts = [json.dumps(document) for document in DOCUMENTS]
    expected = [model.digest({"v": model.Json(document)}) for document in DOCUMENTS]
    assert len(set(expected)) == len(expected)
    assert fingerprinted(db, "json", [*texts, None]) == [*expected, model.digest({})]


VECTORS = Path(__file__).parents[1] / "golden" / "fingerprint_v1.jsonl"


@pytest.mark.slow
@pytest.mark.only_on("duckdb", "postgres", reason="other engines lack some types; their own tests have the rest")
def test_pinned_vectors(db):
    for vector in map(json.loads, VECTORS.read_text(encoding="utf-8").splitlines()):
        columns = vector["columns"]
        table = db.create(db.fresh(), {c["name"]: c["type"] for c in columns}, [[c["value"] for c in columns]])
        assert md5(vector["message"].encode()).hexdigest() == vector["fingerprint"]
        assert onerow.fingerprint(table).data["_fingerprint"].to_pylist() == [vector["fingerprint"]], vector


@pytest.mark.only_on("duckdb", "postgres", "redshift on postgres", reason="elsewhere years run from 1 to 9999")
def test_years_beyond_pythons(db):
    early = "0044-03-15 (BC) 12:00:00" if db.name == "duckdb" else "0044-03-15 12:00:00 BC"
    table = db.create("t", {"v": "timestamp"}, [[early], ["12026-01-02 00:00:00"]])
    query = onerow.fingerprint(table, sql=True).statements[0]
    expected = {model.digest({"v": text}) for text in ("0044-03-15 (BC) 12:00:00", "12026-01-02 00:00:00")}
    assert {digest for (digest,) in db.sql(f"SELECT _fingerprint FROM ({query}) AS q")} == expected


def test_nested_values():
    values = [{"B": [{"x": 1.5, "y": "a;"}, None], "a": [[1], []]}, {"B": None, "a": None}, None]
    table = pa.table({"v": values})
    assert onerow.fingerprint(table).data["_fingerprint"].to_pylist() == [model.digest({"v": v}) for v in values]


def test_a_maps_order_does_not_count():
    maps = pa.array([[("a", 1), ("b", 2)], [("b", 2), ("a", 1)]], pa.map_(pa.string(), pa.int8()))
    expected = model.digest({"v": [{"key": "a", "value": 1}, {"key": "b", "value": 2}]})
    assert onerow.fingerprint(pa.table({"v": maps})).data["_fingerprint"].to_pylist() == [expected] * 2


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_nanoseconds_count_only_where_they_are_not_zero(zone):
    table = pa.table({"v": pa.array([1000, 1001], pa.timestamp("ns", zone))})
    expected = [model.digest({"v": f"1970-01-01 00:00:00.{digits}"}) for digits in ("000001", "000001001")]
    assert onerow.fingerprint(table).data["_fingerprint"].to_pylist() == expected


@pytest.mark.only_on("duckdb", "postgres", reason="only these have a time with a zone")
def test_a_type_with_no_exact_encoding_is_refused_by_name(db):
    table = db.create("t", {"id": "integer", "opens": "time with time zone"}, [[1, "10:00:00+02"]])
    with pytest.raises(onerow.InputError, match=r"opens: .* no exact encoding"):
        onerow.fingerprint(table)
    assert onerow.fingerprint(table, ignore="opens").data["_fingerprint"].to_pylist() == [model.digest({"id": 1})]


def test_an_array_of_two_dimensions_is_refused_by_name(postgres):
    with pytest.raises(onerow.OnerowError, match="grid cannot be fingerprinted"):
        onerow.fingerprint(postgres.create("t", {"grid": "integer[]"}, [["{{1,2},{3,4}}"]]))


def test_the_depth_limit_of_json(duck):
    text = "[" * 64 + "]" * 64
    assert fingerprinted(duck, "json", [text]) == [model.digest({"v": model.Json(json.loads(text))})]
    with pytest.raises(onerow.InputError, match="64 levels"):
        fingerprinted(duck, "json", [f"[{text}]"])


def test_a_row_wider_than_a_function_call(db):
    row = {f"c{index}": index for index in range(300)}
    table = db.create("t", dict.fromkeys(row, "integer"), [row])
    assert onerow.fingerprint(table).data["_fingerprint"].to_pylist() == [model.digest(row)]
