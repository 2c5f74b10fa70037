"""Files as people save them, and files that cannot be read."""

import bz2
import gzip
import io
import json
import lzma
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import onerow

pytestmark = pytest.mark.usefixtures("either_path")

CLEAN = "id,name,at\n1,Zoë,1\n2,Bob,1\n1,Zoé,2\n"
KEPT = "id,name,at\n2,Bob,1\n1,Zoé,2\n"
LONG = ("id,v\n" + "".join(f"{n},{n * n}\n" for n in range(3000))).encode()
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "a byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "lines of separators": CLEAN + ",,\n,,\n",
    "a line of spaces": CLEAN + "  \n",
    "a title": "Orders export\n\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "a space after each comma": CLEAN.replace(",", ", "),
    "a separator ending each line": CLEAN.replace("\n", ",\n"),
}


def parquet_bytes(table):
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


PARQUET = parquet_bytes(pa.table({"id": range(3000), "v": [str(n) for n in range(3000)]}))
UNREADABLE = {
    "short.csv": (LONG + b"7\n", "line 3002: 1 cell where the header has 2"),
    "long.csv": (LONG + b"7,8,9\n1,1\n", "line 3002: 3 cells where the header has 2"),
    "long_and_empty.csv": (LONG + b"7,8,\n1,1\n", "line 3002: 3 cells"),
    "open_quote.csv": (LONG + b'7,"cut', "line 3002: a quoted value never closes"),
    "stray_quote.csv": (LONG + b'7,"a"b\n1,1\n', "line 3002: a quoted value has more text"),
    "cp1252.csv": (LONG + b"7,Zo\xeb\n", "--encoding"),
    "cp1252_loser.csv": (LONG + b"7,Zo\xeb\n7,a\n", "--encoding"),
    "utf16.csv": (CLEAN.encode("utf-16-be"), "--encoding"),
    "empty.csv": (b"", "empty"),
    "twice.csv": (b"id,ID\n1,2\n", "two columns have the same name"),
    "plain.csv.gz": (LONG, "damaged"),
    "cut.parquet": (PARQUET[:-50], "cut short"),
    "holed.parquet": (PARQUET[:20] + bytes(4000) + PARQUET[4020:], "damaged"),
    "holed_later.parquet": (PARQUET[:22000] + b"\xff" * 4000 + PARQUET[26000:], "damaged"),
    "cut.json": (b'[{"id": 1}, {"id"', "line 1: not valid JSON"),
    "unclosed.json": (b'[{"id": 1},\n{"id": 2}', "line 2: not valid JSON"),
    "unclosed_comma.json": (b'[{"id": 1},\n', "not valid JSON"),
    "cut.jsonl": (b'{"id": 1}\n{"id": 2', "line 2: not valid JSON"),
    "scalar.jsonl": (b'{"id": 1}\n7\n', "line 2: '7' is not an object"),
    "twice.jsonl": (b'{"id": 1, "id": 2}\n', "names a field twice"),
    "cp1252.jsonl": (b'{"id": "Zo\xeb"}\n', "--encoding"),
    "columns.json": (b'{"id": {"0": 1, "1": 1}, "v": {"0": 1, "1": 1}}', "orient='records'"),
    "wrapped.json": (b'{"data": [{"id": 1}, {"id": 1}]}', "records inside 'data'"),
    **{f"cut.csv.{name}": (compress(LONG)[:-20], "cut short") for name, compress in COMPRESSORS.items()},
}


@pytest.mark.slow
@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_gives_the_clean_result(cli, write, text):
    ran = cli("dedupe", write("in.csv", text), "-k", "id", "--order-by", "at")
    assert ran.out == KEPT, ran.err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_a_named_encoding(cli, write, encoding):
    assert cli("dedupe", write("in.csv", CLEAN.encode(encoding)), "-k", "id", "--encoding", encoding).out == KEPT


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_is_named_and_nothing_is_written(cli, write, tmp_path, name):
    content, cause = UNREADABLE[name]
    output = write("out." + name.split(".")[1], "as before")
    ran = cli("dedupe", write(name, content), "-k", "id", "-o", output)
    assert ran.code == 2, ran.err
    assert ran.err.startswith(f"onerow: {name}")
    assert cause in ran.err
    assert (tmp_path / output).read_text() == "as before"
    assert {path.name for path in tmp_path.iterdir()} == {name, output}


@pytest.mark.parametrize(
    ("place", "cause"), [("none.csv", "no such file"), ("*.csv", "no file matches"), (".", "no data files")]
)
def test_nothing_to_read(cli, place, cause):
    ran = cli("dedupe", place)
    assert (ran.code, ran.out) == (2, "")
    assert f"{place}: {cause}" in ran.err


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compressed_in_and_out(cli, write, compression):
    source = write(f"in.csv.{compression}", COMPRESSORS[compression](CLEAN.encode()))
    cli("dedupe", source, "-k", "id", "-o", f"out.tsv.{compression}")
    assert cli("dedupe", f"out.tsv.{compression}").out == KEPT


@pytest.mark.parametrize("place", ["in[1]", "in[[]1]/*.csv", "**/*.csv"])
def test_files_come_in_natural_order_with_columns_united(cli, write, place):
    write("in[1]/10.csv", "V,id,w\nten,1,x\n")
    write("in[1]/2.csv", "id;v\n1;two\n2;two")
    write("in[1]/_SUCCESS", "")
    write("in[1]/.hidden.csv", "id\n9\n")
    assert cli("dedupe", place, "-k", "id").out == "id,v,w\n2,two,\n1,ten,x\n"


def test_a_missing_header_is_pointed_out(cli, write):
    assert "took its first line, all numbers, as the header" in cli("dedupe", write("in.csv", "1,2\n1,2\n")).err


@pytest.mark.parametrize("inner", ["\n", "\r", "\r\n"])
@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_a_line_break_in_the_header(write, inner, end):
    source = write("in.csv", f'"a{inner}b",c{end}1,2{end}3,4{end}')
    assert onerow.dedupe(source).data.to_pydict() == {f"a{inner}b": ["1", "3"], "c": ["2", "4"]}


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert cli("dedupe", "-", "-k", "id").out == KEPT


@pytest.mark.slow
@pytest.mark.parametrize(
    "numbers",
    [
        ("0.1", "0.10000000000000001"),
        ("0.12345678901234567891", "0.12345678901234567892"),
        ("9007199254740993.0", "9007199254740992.0"),
        ("9007199254740993", "9007199254740992", "0.5"),
        ("1" * 45, "1" * 44 + "2"),
        ("1e400", "2e400"),
        ("1e-400", "0.0"),
        ("1", '"1"', "true"),
    ],
)
@pytest.mark.parametrize("shape", ["%s", '{"x": [%s]}'])
def test_json_values_that_differ_stay_apart(write, tmp_path, numbers, shape):
    text = "".join(f'{{"n": {shape % number}, "s": "\\" 0.10000000000000001"}}\n' for number in numbers)
    onerow.dedupe(write("in.jsonl", text * 2), output="out.jsonl")
    assert (tmp_path / "out.jsonl").read_text() == text


def test_long_json_numbers_are_ordered_and_written_exactly(write, tmp_path):
    source = write("in.jsonl", '{"id":1,"n":0.10000000000000000002,"x":0}\n{"id":1,"n":0.1,"x":0}\n')
    onerow.dedupe(source, key="id", order_by="n", drop="x", output="out.jsonl")
    assert Decimal(json.loads((tmp_path / "out.jsonl").read_text(), parse_float=str)["n"]) == Decimal(
        "0.10000000000000000002"
    )


def test_json_objects_become_structs_where_nothing_is_lost(write):
    rows = [
        {
            "s": {"a": 1, "b": ["x"]},
            "l": [True],
            "f": 0.30000000000000004,
            "some": {"a": 1},
            "mixed": [1, "a"],
            "e": {},
        },
        {"s": {"b": [], "a": -2}, "l": None, "f": 1.0, "some": {"b": 1}, "mixed": [], "e": {}},
    ]
    source = write("in.json", json.dumps(rows))
    onerow.dedupe(source, output="out.parquet")
    for table in (pq.read_table("out.parquet"), onerow.dedupe(source).data):
        found = table.to_pylist()
        assert table["l"].type.value_type == pa.bool_()
        assert [row | {name: json.loads(row[name]) for name in ("some", "mixed", "e")} for row in found] == rows
