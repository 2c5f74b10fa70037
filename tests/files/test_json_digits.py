"""Numbers inside JSON values keep every digit on their way to a JSON file."""

from decimal import Decimal

import pytest

import onerow

VALUE = '{"f":0.12345678901234567890123,"g":[1e400]}'


@pytest.mark.parametrize("format", ["json", "jsonl"])
def test_in_a_partitioned_folder(write, tmp_path, format):
    source = write("a.jsonl", f'{{"p":"a","x":{VALUE}}}\n')
    onerow.dedupe(source, output="out/", partition_by="p", output_format=format)
    assert (tmp_path / f"out/p=a/data_0.{format}").read_text().strip("[]\t\n") == f'{{"x":{VALUE}}}'


def test_from_a_table(db, tmp_path):
    onerow.read(db.create("t", {"x": "json"}, [(VALUE,)]), output=tmp_path / "a.jsonl")
    assert (tmp_path / "a.jsonl").read_text() == f'{{"x":{VALUE}}}\n'


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.xlsx"])
def test_in_an_array_of_a_server(postgres, tmp_path, name):
    digits = "1.123456789012345678901"
    onerow.read(postgres.create("t", {"x": "numeric[]"}, [([Decimal(digits)],)]), output=tmp_path / name)
    assert onerow.dedupe(tmp_path / name).data.to_pylist() == [{"x": f"[{digits}]"}]
