"""Parquet from each common writer, through copying and re-encoding, to each common reader."""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow
from onerow.io.files.parquet import copy

pytestmark = pytest.mark.usefixtures("either_path", "write")

GROUP = 2048  # DuckDB's smallest
# The first row group all loses, the second all stays, and the others lose some.
IDS = [*range(GROUP), *range(10_000, 10_000 + GROUP), *range(GROUP), *range(0, GROUP, 3)]
WRITERS = {
    "pyarrow": lambda table, path: pq.write_table(table, path, row_group_size=GROUP, write_page_index=True),
    "spark": lambda table, path: pq.write_table(
        table.drop_columns("nanos"), path, row_group_size=GROUP, flavor="spark", store_schema=False
    ),
    "duckdb": lambda table, path: duckdb.from_arrow(table).write_parquet(path, row_group_size=GROUP),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, row_group_size=GROUP),
}
READERS = {
    "pyarrow": pq.read_table,
    "duckdb": lambda path: duckdb.read_parquet(path).to_arrow_table(),
    "polars": lambda path: pl.read_parquet(path).to_arrow(),
}


@pytest.fixture(scope="module")
def varied():
    numbers = range(len(IDS))
    return pa.table(
        {
            "id": IDS,
            "nested": [{"a": [n, None], "b": str(n)} if n % 5 else None for n in numbers],
            "map": pa.array([[("k", n)] for n in numbers], pa.map_(pa.string(), pa.int64())),
            "binary": [bytes([n % 256, 0]) for n in numbers],
            "money": pa.array([Decimal(n) / 100 for n in numbers], pa.decimal128(9, 2)),
            "wide": pa.array([Decimal(n) for n in numbers], pa.decimal128(30, 4)),
            "category": pa.array([f"c{n % 3}" for n in numbers]).dictionary_encode(),
            "zoned": pa.array(numbers, pa.timestamp("us", "Asia/Tokyo")),
            "nanos": pa.array(numbers, pa.timestamp("ns")),
            "tiny": pa.array([n % 200 for n in numbers], pa.uint8()),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("columns", [None, ["id", "binary", "money", "nanos", "tiny"]], ids=["varied", "flat"])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_reader_sees_the_surviving_rows(varied, writer, columns, monkeypatch):
    monkeypatch.setattr(copy, "LEAST_COPIED_ROWS", 1)
    WRITERS[writer](varied.select(columns or varied.column_names), "in.parquet")
    onerow.dedupe("in.parquet", key="id", output="out.parquet")
    kept = sorted({id: index for index, id in enumerate(IDS)}.values())
    for name, read in READERS.items():
        expected, found = read("in.parquet"), read("out.parquet")
        if writer == "spark":  # INT96 has no unit of its own
            expected = expected.cast(found.schema)
        assert found.schema.types == expected.schema.types, name
        for column in expected.column_names:
            values = expected[column].to_pylist()
            assert found[column].to_pylist() == [values[index] for index in kept], (name, column)
    assert duckdb.sql("SELECT count(*) FROM 'out.parquet' WHERE id = 10001").fetchall() == [(1,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [pa.timestamp("ns"), pa.timestamp("ns", "Asia/Tokyo"), pa.duration("ns"), pa.time64("ns")], ids=str
)
def test_a_nanosecond_is_a_difference(kind):
    table = pa.table({"id": [1, 1, 1], "at": pa.array([2, 2, 1], kind)})
    pq.write_table(table, "in.parquet")
    for source in ("in.parquet", table):
        for options, kept in (
            ({}, table[1:]),
            ({"key": "at"}, table[1:]),
            ({"key": "id", "order_by": "at"}, table[:1]),
        ):
            onerow.dedupe(source, output="out.parquet", **options)
            assert pq.read_table("out.parquet") == kept, (source, options)
            assert onerow.dedupe(source, **options).data == kept, (source, options)


def test_declaring_one_type_leaves_the_others_as_stored(varied):
    pq.write_table(varied[:5].append_column("flag", pa.array([{"a": [True]}] * 5)), "in.parquet")
    onerow.dedupe("in.parquet", types="id=text", output="out.parquet")
    expected = pq.read_table("in.parquet").set_column(0, "id", pa.array(list("01234")))
    assert pq.read_table("out.parquet") == expected


def test_differing_schemas_are_united(tmp_path):
    pq.write_table(pa.table({"id": pa.array([1, 2], pa.int32()), "v": [None, None]}), "1.parquet")
    pq.write_table(pa.table({"id": pa.array([], pa.int32())}), "2.parquet")
    pq.write_table(pa.table({"new": [1.5, 2.5], "ID": [2, 2**40], "v": ["a", "b"]}), "3.parquet")
    expected = [{"id": 1, "v": None, "new": None}, {"id": 2, "v": "a", "new": 1.5}, {"id": 2**40, "v": "b", "new": 2.5}]
    assert onerow.dedupe("*.parquet", key="id").data.to_pylist() == expected
    onerow.dedupe("*.parquet", key="id", output="out/all.parquet")
    assert pq.read_table("out/all.parquet").to_pylist() == expected


@pytest.mark.parametrize("values", [[2**53 + 1], ["a"]])
def test_types_that_cannot_be_united_are_refused(values):
    pq.write_table(pa.table({"v": [0.5]}), "1.parquet")
    pq.write_table(pa.table({"v": values}), "2.parquet")
    with pytest.raises(onerow.InputError, match=r"2\.parquet: v is"):
        onerow.dedupe("*.parquet")


def test_hive_partitions_become_columns_and_folders_again():
    rows = [
        {"id": 1, "day": date(2026, 1, 1), "zip": "007"},
        {"id": 1, "day": date(2026, 1, 2), "zip": "a/b=c"},
        {"id": 2, "day": date(2026, 1, 1), "zip": None},
        {"id": 3, "day": date(2026, 1, 1), "zip": "NULL"},
    ]
    pq.write_to_dataset(pa.Table.from_pylist(rows), "in", ["day", "zip"])
    onerow.dedupe("in", key="id", order_by="day", output="out.parquet")
    onerow.dedupe("in", key="id", order_by="day", output="out", partition_by="day,zip")
    for found in (pq.read_table("out.parquet"), onerow.dedupe("out").data):
        assert found.sort_by("id").to_pylist() == rows[1:]


def test_no_rows_keep_their_columns(varied):
    pq.write_table(varied[:0], "in.parquet")
    onerow.dedupe("in.parquet", key="id", order_by="nanos", output="out.parquet", removed="lost.parquet")
    for path in ("out.parquet", "lost.parquet"):
        assert pq.read_table(path) == pq.read_table("in.parquet")
        assert [len(read(path)) for read in READERS.values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", ""], [1, -2, None]),
        (["1.10", "2"], [Decimal("1.10"), Decimal("2.00")]),
        (["1e+20", "0.5"], [1e20, 0.5]),
        (["true", "false"], [True, False]),
        (["2026-01-02"], [date(2026, 1, 2)]),
        (["2026-01-02T03:04:05"], [datetime(2026, 1, 2, 3, 4, 5)]),
        (["00501", "1"], None),
        (["+15551234567"], None),
        (["12345678901234567890", "1"], None),
        (["2026-02-30"], None),
        (["2026-01-02T03:04:05.123456789"], None),
        ([*map(str, range(300)), "NA"], None),
    ],
)
def test_csv_is_typed_only_without_loss(write, cells, values):
    onerow.dedupe(write("in.csv", "v,w\n" + "".join(f"{cell},x\n" for cell in cells)), output="out.parquet")
    assert list(map(repr, pq.read_table("out.parquet")["v"].to_pylist())) == list(map(repr, values or cells))


def test_written_columns_admit_null(write):
    onerow.dedupe(write("in.jsonl", '{"id": 1, "v": "a"}'), output="out.parquet")
    assert pq.read_schema("out.parquet") == pa.schema({"id": pa.int64(), "v": pa.string()})


def test_a_key_is_typed_only_if_it_prints_back(write):
    onerow.dedupe(write("in.csv", "id,v\n1.0,a\n1.00,b\n"), key="id", output="out.parquet")
    assert pq.read_table("out.parquet")["id"].to_pylist() == ["1.0", "1.00"]


def test_declared_types(write):
    source = write("in.csv", "id;zip;cost;day\n01;1;1,5;13/01/2026\n1;2;2,25;14/01/2026\n")
    onerow.dedupe(source, key="id", types="id=int,zip=text,cost=decimal(9,2),day=date", output="out.parquet")
    expected = {"id": 1, "zip": "2", "cost": Decimal("2.25"), "day": date(2026, 1, 14)}
    assert pq.read_table("out.parquet").to_pylist() == [expected]
    with pytest.raises(onerow.InputError, match="line 3: cost '2,25' does not fit"):
        onerow.dedupe(source, types={"cost": "decimal(9,1)"})


@pytest.mark.slow
@pytest.mark.parametrize("writer", WRITERS)
def test_a_fingerprint_joins_row_groups_that_are_not_decoded(varied, writer, monkeypatch):
    monkeypatch.setattr(copy, "LEAST_COPIED_ROWS", 1)
    WRITERS[writer](varied, "in.parquet")
    onerow.fingerprint("in.parquet", key="id", style="text", output="out.parquet")
    for read in READERS.values():
        expected = [row | {"_fingerprint": str(row["id"])} for row in read("in.parquet").to_pylist()]
        assert read("out.parquet").to_pylist() == expected
