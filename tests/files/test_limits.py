import bz2
import gzip
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import onerow
from onerow.io.files import spool
from onerow.io.files.csv import layout
from onerow.io.files.xlsx import cells

PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd").to_pybytes(),
}


def rows(source, **options):
    return onerow.dedupe(source, **options).data.to_pylist()


def refused(source, cause):
    with pytest.raises(onerow.OnerowError, match=cause):
        rows(source)


@pytest.mark.parametrize("ending", PACKERS)
def test_unpacking_is_bounded(write, monkeypatch, ending):
    name = write(f"a.csv.{ending}", PACKERS[ending](b"v\n" + b"x" * 1_500_000))
    assert len(rows(name)) == 1
    monkeypatch.setattr(spool, "ALWAYS_UNPACKED", 1_000_000)
    refused(name, "unpack it first")


def test_a_large_file_that_packs_as_usual_is_read(write, monkeypatch):
    monkeypatch.setattr(spool, "ALWAYS_UNPACKED", 100)
    assert len(rows(write("a.csv.gz", gzip.compress("\n".join(map(str, ["v", *range(1000)])).encode())))) == 1000


@pytest.mark.slow
@pytest.mark.parametrize(("before", "long", "after"), [(0, 20, 0), (0, 20, 1), (15, 3, 0), (14, 3, 1)])
def test_a_long_line_is_never_dropped(write, before, long, after):
    lengths = [1 << 19] * (2 * before) + [long << 20] + [1] * after
    name = write("a.csv", "n,v\n" + "".join(f"{n},{'x' * length}\n" for n, length in enumerate(lengths)))
    assert [len(row["v"]) for row in rows(name, key="n")] == lengths


def test_lines_and_headers_are_bounded(write, monkeypatch):
    refused(write("wide.csv", ",".join(f"c{n}" for n in range(10_001))), "limit is 10,000")
    refused(write("wider.csv", "a," * 5_000_000), "header is over 8 MB")
    monkeypatch.setattr(layout, "_LONGEST_LINE", 100)
    refused(write("long.csv", "a\n" + "x" * 200), "line 2: over 128 MB")


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_json_nesting_is_bounded(write, name):
    def nested(depth):
        return write(name, '{"id":1,"v":' + '{"a":' * depth + '"' + "[" * 600 + '"' + "}" * depth + "}")

    onerow.dedupe(nested(499), output="out.parquet")
    assert pq.read_table("out.parquet").num_rows == 1
    refused(nested(500), "limit is 500 levels")
    refused(nested(100_000), "limit is 500 levels")


def test_parquet_nesting_is_bounded(tmp_path):
    value = 1
    for _ in range(120):
        value = {"a": value}
    pq.write_table(pa.table({"v": [value]}), tmp_path / "a.parquet", store_schema=False)
    refused(tmp_path / "a.parquet", "limit is 100 levels")


def test_a_workbook_is_measured_before_it_is_read(tmp_path, monkeypatch):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "id")
        sheet.write("XFD1048576", 1)
    refused(path, "1,048,576 rows by 16,384 columns")
    monkeypatch.setattr(cells, "MOST_UNPACKED", 1000)
    refused(path, "unpacks to over")


def test_a_text_counts_for_each_cell_that_holds_it(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column("A1", ["x" * 32_000] * 70_000)
    refused(path, "unpacks to over")
