"""A hash may find candidates, but only values make rows equal. DuckDB gives the wide decimals 0 and -1 one hash."""

from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import onerow
from onerow.io import sources
from onerow.ranking import groups

VALUES = pa.array(map(Decimal, [0, -1, -1, 0, 0, 0, 1, 2]), pa.decimal128(38, 0))
ROWS = pa.table({"id": [1, 1, 2, 2, 3, 3, 4, 4], "at": [1] * 8, "v": VALUES})


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(sources, "LARGE_ROWS", 0)
    monkeypatch.setattr(groups, "SORTED_FROM", 0)


@pytest.mark.parametrize(("keep", "kept"), [("last", [1, 3, 5, 7]), ("first", [0, 2, 4, 6])])
def test_ties_are_counted_by_value(keep, kept):
    result = onerow.dedupe(ROWS, key="id", order_by="at", keep=keep)
    assert (result.ties, result.data) == (3, ROWS.take(kept))
    with pytest.raises(onerow.InputError, match=r"3 keys have differing rows .*id 1, 2, 4"):
        onerow.dedupe(ROWS, key="id", order_by="at", keep=keep, on_tie="error")


def test_a_table_keeps_the_row_that_its_values_pick(tmp_path):
    with duckdb.connect(tmp_path / "wh.duckdb") as connection:
        connection.from_arrow(ROWS).create("t")
    assert onerow.dedupe(f"{tmp_path}/wh.duckdb::t", key="id", order_by="at", in_place=True).ties == 3
    assert onerow.read(f"{tmp_path}/wh.duckdb::t").data.sort_by("id") == ROWS.take([0, 3, 4, 7])


def test_keys_with_one_hash_are_not_duplicates():
    distinct = ROWS[:2]
    assert onerow.check(distinct, key="v").duplicates == 0
    assert onerow.dedupe(distinct).data == onerow.dedupe(distinct, key="v").data == distinct
    assert onerow.diff(distinct[:1], distinct[1:], key="id").changed == 1
