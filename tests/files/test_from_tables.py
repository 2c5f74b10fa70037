"""Every kind of file can be written from every kind of table."""

from datetime import timedelta

import duckdb
import pytest

import onerow


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet", "a.jsonl", "a.json", "a.xlsx", "a/"])
def test_a_table_is_written_to_a_file(db, cli, name):
    table = db.create("t", {"id": "bigint", "v": "text"}, [(1, "=a"), (1, "=a")])
    onerow.dedupe(table, output=name)
    assert cli("read", name).out == "id,v\n1,=a\n"


def test_parquet_never_cuts_an_interval(db, tmp_path):
    source, out = db.create("t", {"v": "interval"}, [(timedelta(milliseconds=1500),)]), tmp_path / "out.parquet"
    onerow.dedupe(source, output=out)
    db.sql("UPDATE t SET v = v + INTERVAL '1 microsecond'")
    with pytest.raises(onerow.InputError, match="v has an interval that is negative or finer"):
        onerow.dedupe(source, output=out)
    assert duckdb.sql(f"FROM '{out}'").fetchall() == [(timedelta(milliseconds=1500),)]
    onerow.dedupe(source, output=out, types="v=text")
    assert duckdb.sql(f"FROM '{out}'").fetchall() == [("00:00:01.500001",)]
