"""Arrow IPC, Feather, ORC and Avro."""

import io
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import fastavro
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import orc

import onerow
from tests.model.dedupe import dedupe

FORMATS = ["arrow", "arrows", "orc", "avro"]
TABLE = pa.table(
    {
        "id": pa.array([1, 2**64 - 1], pa.uint64()),
        "small": pa.array([-1, None], pa.int8()),
        "zip": pa.array(["00501", ""]).dictionary_encode(),
        "price": pa.array([Decimal("1.10"), None], pa.decimal128(38, 2)),
        "day": [date(1, 1, 1), None],
        "at": pa.array([1_700_000_000_123_456_789, -1], pa.timestamp("ns", "UTC")),
        "local": pa.array([1, None], pa.timestamp("s")),
        "nested": [{"a": [1.5, None], "b": b"\0"}, None],
        "tags": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int64())),
    }
)


def rows(source, **options):
    return onerow.dedupe(source, **options).data.to_pylist()


def avro(fields, *records):
    schema = {"type": "record", "name": "r", "namespace": "x", "fields": [{"name": n, "type": t} for n, t in fields]}
    fastavro.writer(buffer := io.BytesIO(), schema, records)
    return buffer.getvalue()


def stream(table):
    with pa.ipc.new_stream(buffer := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    return buffer.getvalue()


@pytest.mark.parametrize("format", FORMATS)
def test_values_go_out_and_come_back(write, format):
    write("in.arrows", stream(pa.concat_tables([TABLE, TABLE])))
    onerow.dedupe("in.arrows", output=f"a.{format}")
    assert rows(f"a.{format}") == TABLE.to_pylist()
    if format == "arrow":
        assert pa.ipc.open_file("a.arrow").read_all() == TABLE
    onerow.dedupe("in.arrows", where="small = 5", output=f"empty.{format}")
    assert onerow.dedupe(f"empty.{format}").data.column_names == TABLE.column_names


@pytest.mark.parametrize("format", FORMATS)
def test_partitioned_folders_give_the_models_rows(write, format, either_path):
    given = [{"id": n % 7, "at": n % 5, "n": n, "day": n // 10} for n in range(30)]
    onerow.dedupe(pa.Table.from_pylist(given), output="in/", output_format=format, partition_by="day")
    onerow.dedupe("in", key="id", order_by="at", output="out/")
    assert [path.name for path in Path("out").iterdir()] == [f"data_0.{format}"]
    assert rows("out") == dedupe(given, key=["id"], order_by=["at"]).kept


def test_files_of_other_writers(write, duck):
    frame = pl.DataFrame({"id": [1, 1], "name": ["a", "a"]})
    frame.write_ipc("a.feather", compression="zstd")
    frame.write_avro("a.avro", compression="deflate", name="r")
    orc.write_table(pa.table(frame.to_dict(as_series=False)), "a.orc")
    for name in ("a.feather", "a.avro", "a.orc"):
        onerow.load(name, duck.at("t"), mode="distinct")
    assert duck.sql("FROM t") == [(1, "a")]


def test_avro_logical_types_and_enum_order(write):
    size = {"type": "enum", "name": "size", "symbols": ["small", "large"]}
    fields = [("id", {"type": "string", "logicalType": "uuid"}), ("size", size), ("again", ["null", "size"])]
    fields.append(("at", {"type": "long", "logicalType": "timestamp-micros"}))
    row = {"id": UUID(int=1), "size": "large", "again": None, "at": datetime(9999, 12, 31, tzinfo=UTC)}
    write("a.avro", avro(fields, row, row | {"size": "small"}))
    onerow.dedupe("a.avro", key="id", order_by="size", output="b.avro")
    with open("b.avro", "rb") as file:
        assert list(fastavro.reader(file)) == [row]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.avro", avro([("v", ["int", "string"])], {"v": 1}), "does not support .a union"),
        ("a.avro", avro([("v", ["null", "r"])], {"v": None}), "does not support .x.r contains itself"),
        ("a.avro", avro([("v", "string")], {"v": "text"})[:-18], "cut short"),
        ("a.arrow", stream(pa.table({"v": [pa.MonthDayNano([1, 1, 1])]})), "does not support"),
        ("a.arrow", stream(TABLE)[:-40], "cut short"),
        ("a.arrow", stream(TABLE) * 2, "more follows"),
        ("a.orc", b"id\n1\n", "not ORC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_is_told_from_damaged(write, name, content, message):
    with pytest.raises(onerow.InputError, match=message):
        rows(write(name, content))


def test_types_beyond_arrow_are_not_called_damage(write):
    orc.write_table(pa.table({"at": [datetime(9999, 12, 31)]}), "a.orc")
    pl.DataFrame({"n": pl.Series([1], dtype=pl.Int128)}).write_ipc("a.arrow")
    for name in ("a.orc", "a.arrow"):
        with pytest.raises(onerow.InputError, match="does not support"):
            rows(name)


@pytest.mark.parametrize(
    ("format", "value"),
    [
        ("orc", "TIMESTAMP '9999-12-31' AS v"),
        ("orc", "TIME '01:00' AS v"),
        ("avro", "TIME_NS '01:00:00.000000001' AS v"),
        ("avro", '1 AS "a b"'),
        ("arrow", "INTERVAL 1 MONTH AS v"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(write, duck, format, value):
    duck.sql(f"CREATE TABLE t AS SELECT {value}")
    with pytest.raises(onerow.InputError, match="cannot hold"):
        onerow.read(duck.at("t"), output=f"a.{format}")
    assert not Path(f"a.{format}").exists()
