"""What Parquet files declare, beyond their values, reaches every output or is refused by name."""

import json
import struct
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow.io.files.parquet import copy, splice

pytestmark = pytest.mark.usefixtures("write")

# Each takes a file whose two rows differ only in `n`, and gives a file that has the column `x` of one or both.
ROUTES = {
    "output": lambda: onerow.dedupe("a.parquet", key="id", output="b.parquet").output,
    "in place": lambda: onerow.dedupe("a.parquet", key="id", order_by="n", in_place=True).source,
    "removed": lambda: onerow.dedupe("a.parquet", key="id", output="c.parquet", removed="b.parquet").removed_to,
    "drop": lambda: onerow.dedupe("a.parquet", key="id", drop="n", output="b.parquet").output,
    "types": lambda: onerow.dedupe("a.parquet", key="id", types="n=text", output="b.parquet").output,
    "fingerprint": lambda: onerow.fingerprint("a.parquet", key="id", output="b.parquet").output,
    "partitions": lambda: (
        onerow.dedupe("a.parquet", key="id", partition_by="id", output="b").output + "/id=7/data_0.parquet"
    ),
}


def query(text):
    with duckdb.connect() as connection:
        return connection.execute(text).fetchall()


def save(path, settings=(), keys=None, **columns):
    Path(path).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns, metadata=keys), path, **dict(settings))
    return path


def edit_footer(path, change):
    """Stands in for other writers. The field numbers are those of parquet.thrift."""
    data = Path(path).read_bytes()
    footer = splice.read_footer(lambda start, length: data[start : start + length], len(data))
    change(footer)
    encoded, start = splice._serialized(footer), len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    Path(path).write_bytes(data[:start] + encoded + struct.pack("<I", len(encoded)) + b"PAR1")


def rows(source, **options):
    return onerow.dedupe(source, **options).data.to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "values",
    [
        "INTERVAL '1 month 2 days' AS x, [INTERVAL 5 SECOND] AS y, {'k': [1, 2]}::VARIANT AS z",
        "'23:59:01+00'::TIMETZ AS x, 'LINESTRING (0 0, 3 4)'::GEOMETRY AS y, {'t': '01:00:00+00'::TIMETZ} AS z",
    ],
    ids=["interval and variant", "time zone and geometry"],
)
@pytest.mark.parametrize("geoparquet", ["NONE", "V1"])
def test_logical_types_that_arrow_lacks(route, values, geoparquet):
    query(f"COPY (SELECT 7 id, range n, {values} FROM range(2)) TO 'a.parquet' (GEOPARQUET_VERSION '{geoparquet}')")
    described = "SELECT DISTINCT typeof(COLUMNS('^[xyz]$')), COLUMNS('^[xyz]$')::TEXT FROM '{}'"
    before = query(described.format("a.parquet"))
    assert query(described.format(ROUTES[route]())) == before


@pytest.mark.parametrize("route", ROUTES)
def test_arrow_types_field_ids_codecs_and_keys(route):
    kinds = {
        "zoned": (pa.timestamp("ms", "Asia/Tokyo"), 5),
        "wait": (pa.duration("ms"), -1500),
        "tick": (pa.duration("ns"), 1),
        "half": (pa.float16(), 1.5),
        "pair": (pa.binary(2), b"ab"),
        "nothing": (pa.null(), None),
        "vector": (pa.list_(pa.field("element", pa.float32()), 2), [1, 2]),
        "label": (pa.dictionary(pa.int8(), pa.string()), "a"),
    }
    fields = [
        pa.field(name, kind, name == "nothing", {"PARQUET:field_id": str(number), "note": name})
        for number, (name, (kind, _)) in enumerate(kinds.items(), 1)
    ]
    own = pa.table({name: [value] * 2 for name, (_, value) in kinds.items()}, pa.schema(fields))
    table = own.append_column("id", pa.array([7, 7])).append_column("n", pa.array([0, 1]))
    codecs = {"zoned": "gzip", "wait": "zstd", "vector.list.element": "brotli"}
    with pq.ParquetWriter("a.parquet", table.schema, compression=codecs) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"steward": "finance"})
    stored = "SELECT path_in_schema, compression FROM parquet_metadata('{}') WHERE column_id < 8"
    before, expected = query(stored.format("a.parquet")), pq.read_table("a.parquet").select(list(kinds))[:1]
    written = pq.ParquetFile(path := ROUTES[route]())
    assert written.read(list(kinds))[:1] == expected
    assert [field.metadata for field in written.schema_arrow][:8] == [field.metadata for field in fields]
    assert written.metadata.metadata[b"steward"] == b"finance"
    assert query(stored.format(path)) == before


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("unit", "value"), [("ns", -86_399_999_999_123), ("us", 253_402_300_799_000_001)])
def test_int96_stays_int96(route, unit, value):
    times = pa.array([value] * 2, pa.timestamp(unit))
    save("a.parquet", {"use_deprecated_int96_timestamps": True, "store_schema": False}, x=times, id=[7, 7], n=[0, 1])
    written = pq.ParquetFile(ROUTES[route](), coerce_int96_timestamp_unit=unit)
    assert (written.schema.column(0).physical_type, written.read()["x"][0]) == ("INT96", times[0])


def test_int96_beside_int64_times():
    day = datetime(2026, 1, 2, 3)
    save("in/1.parquet", {"use_deprecated_int96_timestamps": True, "store_schema": False}, id=[1], old=[day])
    save("in/2.parquet", id=[2], new=[day])
    onerow.dedupe("in", output="b.parquet")
    assert [leaf.physical_type for leaf in pq.read_metadata("b.parquet").schema] == ["INT64", "INT96", "INT64"]
    assert query("FROM 'b.parquet'") == [(1, day, None), (2, None, day)]


def test_nanoseconds_are_compared_or_refused():
    int96, times = {"use_deprecated_int96_timestamps": True}, pa.array([1, 2, 2], pa.timestamp("ns"))
    assert onerow.check(save("a.parquet", int96, at=times)).duplicates == 1
    with pytest.raises(onerow.InputError, match=r"at in a\.parquet has nanoseconds, and until"):
        rows(save("a.parquet", int96, at=times, until=[datetime(9999, 1, 1)] * 3))
    with pytest.raises(onerow.InputError, match="opens has nanoseconds"):
        rows(save("a.parquet", {"write_time_adjusted_to_utc": True}, opens=pa.array([1, 2], pa.time64("ns"))))


def test_lengths_of_time_keep_their_unit():
    save("a.parquet", id=[1, 1], wait=pa.array([90, 61], pa.duration("s")))
    onerow.load("a.parquet", "wh.duckdb::t", mode="upsert", key="id", order_by="wait")
    with duckdb.connect("wh.duckdb") as connection:
        assert connection.execute("FROM t").fetchall() == [(1, timedelta(seconds=90))]
    query("COPY (SELECT INTERVAL 2 DAY AS x FROM range(2)) TO 'b.parquet'")
    assert rows("b.parquet") == [{"x": pa.MonthDayNano((0, 2, 0))}]


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("route", ["output", "types"])
def test_an_ordered_categorical_keeps_its_order(route):
    Path("in").mkdir()
    for name, value, categories in [(1, "high", ["low", "high"]), (2, "mid", ["low", "mid", "high"])]:
        frame = pd.DataFrame({"id": [7, name], "size": pd.Categorical([value, "low"], categories, ordered=True)})
        frame.to_parquet(f"in/{name}.parquet")
    onerow.dedupe(
        "in", key="id", order_by="size", output="b.parquet", **{"types": "id=text"} if route == "types" else {}
    )
    size = pd.read_parquet("b.parquet")["size"]
    assert (list(size), list(size.cat.categories)) == (["high", "low", "low"], ["low", "mid", "high"])


@pytest.mark.parametrize("in_place", [True, False])
def test_sort_order_and_bloom_filters(in_place):
    order = [pq.SortingColumn(0)]
    settings = {"sorting_columns": order, "bloom_filter_options": {"id": {"ndv": 10}}, "row_group_size": 3}
    save("a.parquet", settings, id=[2, 2, 8, 1, 5, 9])
    onerow.dedupe("a.parquet", **{"in_place": True} if in_place else {"output": "b.parquet"})
    written = pq.ParquetFile(path := "a.parquet" if in_place else "b.parquet")
    assert [list(written.metadata.row_group(n).sorting_columns) for n in (0, 1)] == [order, order]
    assert query(f"SELECT bloom_filter_excludes FROM parquet_bloom_probe('{path}', 'id', 5)") == [(True,), (False,)]
    assert written.read()["id"].to_pylist() == [2, 8, 1, 5, 9]


@pytest.mark.parametrize("writer", ["duckdb", "pyarrow"])
def test_whole_row_groups_are_not_decoded(writer, monkeypatch):
    query("COPY (SELECT range n, range / 2 f, range::TEXT t, now() AS z FROM range(20000)) TO 'a.parquet'")
    if writer == "pyarrow":
        pq.write_table(pq.read_table("a.parquet"), "a.parquet")
    monkeypatch.delattr(copy._Copy, "_decoded")
    onerow.dedupe("a.parquet", output="b.parquet")
    assert pq.read_table("b.parquet") == pq.read_table("a.parquet")


def test_wrong_statistics_are_neither_trusted_nor_passed_on(monkeypatch):
    def as_old_writer(footer):
        statistics = footer[4][1][1][0][1][1][1][0][3][1][12][1]
        statistics[1] = statistics[2] = statistics[5]
        del statistics[5], statistics[6], footer[7]

    monkeypatch.setattr(copy, "LEAST_COPIED_ROWS", 1)
    edit_footer(save("a.parquet", {"store_schema": False}, cost=[Decimal("0.5"), Decimal("9.5")]), as_old_writer)
    assert rows("a.parquet", where="cost < 1") == [{"cost": Decimal("0.5")}]
    onerow.dedupe("a.parquet", output="b.parquet")
    assert query("FROM 'b.parquet' WHERE cost < 1") == [(Decimal("0.5"),)]
    assert onerow.check(save("c.parquet", x=[1.0, float("nan")]), where="x > 2").rows == 1


@pytest.mark.parametrize("source", ["in", "in/2.parquet"])
def test_a_wrong_row_count_in_the_footer(source):
    for path in (save("in/1.parquet", id=[5]), save("in/2.parquet", {"store_schema": False}, id=[5, 6, 6, 7])):
        edit_footer(path, lambda footer: footer.update({3: (footer[3][0], 0)}))
    assert rows(source) == [{"id": 5}, {"id": 6}, {"id": 7}]


def geo(crs, **more):
    column = {"encoding": "point", "crs": crs, "geometry_types": [], **more}
    return {"geo": json.dumps({"version": "1.1.0", "primary_column": "g", "columns": {"g": column}})}


def test_metadata_of_several_files_stays_true():
    point, box = [{"x": 1.0, "y": 2.0}], {"bbox": {"xmin": ["box", "xmin"]}}
    spark = {"org.apache.spark.sql.parquet.row.metadata": "{}", "team": "maps"}
    for n, kind in enumerate(["Point", "Point Z"]):
        keys = geo(None, bbox=[n] * 4, geometry_types=[kind], covering=box) | spark | {"day": str(n)}
        save(f"in/{n}.parquet", keys=keys, id=[n], g=point, box=[{"xmin": 1.0}])
    result = onerow.dedupe("in", drop="box", output="b.parquet")
    keys = pq.read_schema("b.parquet").metadata
    assert json.loads(keys.pop(b"geo")) == json.loads(geo(None, geometry_types=["Point", "Point Z"])["geo"])
    assert keys == {b"team": b"maps"}
    assert "disagree: day" in " ".join(result.warnings)
    onerow.dedupe("in/0.parquet", drop="g", output="b.parquet")
    assert b"geo" not in pq.read_schema("b.parquet").metadata
    save("in/2.parquet", keys=geo({"name": "other"}), id=[2], g=point)
    with pytest.raises(onerow.InputError, match="g different encodings or coordinate systems"):
        rows("in")


@pytest.mark.parametrize(
    "options", [{"output": "b.parquet"}, {"output": "b.parquet", "types": "v=text"}, {"in_place": True}]
)
def test_a_named_range_index_is_a_column(options):
    frame = pd.DataFrame({"v": list("xyxz")}, pd.RangeIndex(50, 10, -10, name="seat"))
    frame.to_parquet("a.parquet", row_group_size=2)
    assert rows("a.parquet", key="v")[0] == {"v": "y", "seat": 40}
    onerow.dedupe("a.parquet", key="v", order_by=":row", **options)
    assert pd.read_parquet(options.get("output", "a.parquet"))["v"].to_dict() == {40: "y", 30: "x", 20: "z"}


def test_only_unnamed_row_numbers_go_uncompared():
    pd.DataFrame({"v": ["x", "x", "y"]}, [4, 0, 9]).to_parquet("a.parquet")
    onerow.dedupe("a.parquet", output="b.parquet")
    assert pd.read_parquet("b.parquet")["v"].to_dict() == {0: "x", 9: "y"}
    pd.DataFrame({"v": [5, 5]}, pd.date_range("2026-01-01", periods=2)).to_parquet("a.parquet")
    assert len(rows("a.parquet")) == 2


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (["\\x00"], [b"\0"]),
        ([["a"]], [[b"a"]]),
        ([{"n": Decimal("0.1")}], [{"n": 0.1}]),
        ([{"a": 1}], [{"A": 2}]),
        (pa.array([1], pa.duration("s")), pa.array([1], pa.duration("ms"))),
        ([bytes(12)], "INTERVAL 0 DAY"),
        ([b"a"], "'POINT (1 1)'::GEOMETRY"),
    ],
    ids=str,
)
def test_types_with_other_meanings_are_not_united(one, other):
    save("in/1.parquet", v=pa.array(one, pa.binary(12)) if one == [bytes(12)] else one)
    query(f"COPY (SELECT {other} v) TO 'in/2.parquet'") if isinstance(other, str) else save("in/2.parquet", v=other)
    with pytest.raises(onerow.InputError, match=r"2\.parquet: v is"):
        rows("in")


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_alternating_layouts_keep_their_order(write, format):
    expected = []
    for n in range(40):
        extra = "ab"[n % 2]
        if format == "csv":
            write(f"in/{n}.csv", f"id,{extra}\n{n + 1},old\n{n},old\n{n},new\n")
        else:
            save(f"in/{n}.parquet", id=[str(n + 1), str(n), str(n)], **{extra: ["old", "old", "new"]})
        expected.append({"id": str(n), "a": None, "b": None} | {extra: "new"})
    expected.insert(-1, {"id": "40", "a": None, "b": "old"})
    assert rows("in", key="id") == expected
    onerow.dedupe("in", key="id", output="out.jsonl")
    assert [*map(json.loads, Path("out.jsonl").read_text().splitlines())] == expected


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv"])
def test_partition_values_come_back(format):
    values = ["", None, "NULL", "__HIVE_DEFAULT_PARTITION__", "a/b", "..", "007", "7", " ", "Zürich 5%"]
    save("a.parquet", id=[f"r{n}" for n in range(len(values))], part=values)
    onerow.dedupe("a.parquet", output="out/", partition_by="part", output_format=format)
    assert sorted(rows("out"), key=lambda row: row["id"]) == pq.read_table("a.parquet").to_pylist()


def test_partitions_that_a_disk_would_merge_are_refused(monkeypatch):
    monkeypatch.setattr("onerow.io.files.export.ignores_case", lambda folder: True)
    with pytest.raises(onerow.InputError, match="'BATH' and 'Bath' would share a folder"):
        onerow.dedupe(save("a.parquet", id=[1, 2], city=["Bath", "BATH"]), output="out/", partition_by="city")


@pytest.mark.parametrize(
    "values", [pd.period_range("2026-02", periods=1, freq="M"), [[timedelta(1)]], pd.to_timedelta([1], "ns")], ids=str
)
def test_a_unit_that_only_arrow_knows_is_never_stripped(values):
    pd.DataFrame({"id": [1], "x": values}).to_parquet("a.parquet")
    assert onerow.fingerprint("a.parquet", key="id").data["x"] == pq.read_table("a.parquet")["x"]
    with pytest.raises(onerow.InputError, match="x would lose its unit"):
        onerow.dedupe("a.parquet", output="b.csv")
    onerow.dedupe("a.parquet", output="b.csv", types="x=text")
    onerow.dedupe("a.parquet", output="b.csv", drop="x")
    assert Path("b.csv").read_text() == "id\n1\n"
