import csv
import io
from datetime import datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onerow
from tests.model.fingerprint import digest, fingerprints
from tests.support.compare import bag

TEXT = st.sampled_from([None, "", " ", "a", "A ", "a-", "-", "\\N", "n/a"])
ROWS = st.lists(
    st.fixed_dictionaries({"a": TEXT, "b": TEXT, "n": st.sampled_from([None, -1, 1]), "load": st.integers(1, 2)}),
    min_size=1,
    max_size=12,
).map(lambda rows: [{name: row[name] for name in TYPES} for row in rows + rows[:3]])
OPTIONS = st.fixed_dictionaries(
    {"style": st.sampled_from(["hex", "uuid", "text"]), "occurrence": st.booleans()},
    optional={
        "key": st.sampled_from([["a"], ["b", "a"], ["a", "n"]]),
        "ignore": st.sampled_from([["n"], ["a"]]),
        "normalize": st.just(["case", "space"]),
        "blank_keys": st.just("merge"),
        "blank_values": st.just(["n/a"]),
        "batch_col": st.just("load"),
    },
)
TYPES = {"a": "text", "b": "text", "n": "bigint", "load": "bigint"}


def expected(rows, **options):
    return [row | {"_fingerprint": value} for row, value in zip(rows, fingerprints(rows, **options), strict=True)]


@given(ROWS, OPTIONS)
def test_frames_match_the_model_in_order(rows, options):
    table = pa.Table.from_pylist(
        rows, pa.schema({"a": pa.string(), "b": pa.string(), "n": pa.int64(), "load": pa.int8()})
    )
    assert onerow.fingerprint(table, **options).data.to_pylist() == expected(rows, **options)


@given(rows=ROWS, options=OPTIONS)
def test_tables_match_the_model_with_repeats_numbered_by_value(db, rows, options):
    found = onerow.fingerprint(db.create(db.fresh(), TYPES, rows), **options).data.to_pylist()
    by_value = sorted(rows, key=lambda row: [(value is None, value) for value in row.values()])
    assert bag(found) == bag(expected(by_value, **options))


def test_csv_keeps_its_cells_and_a_second_run_changes_nothing(cli, tmp_path):
    (tmp_path / "in.csv").write_text("zip,price\n00501,1.10\n,2\n")
    rows = [{"zip": "00501", "price": "1.10"}, {"price": "2"}]
    once = cli("fingerprint", "in.csv").out
    assert once == f"zip,price,_fingerprint\n00501,1.10,{digest(rows[0])}\n,2,{digest(rows[1])}\n"
    (tmp_path / "once.csv").write_text(once)
    refused = cli("fingerprint", "once.csv")
    assert (refused.code, refused.out) == (2, "") and "--overwrite" in refused.err
    assert cli("fingerprint", "once.csv", "--overwrite").out == once


def test_a_key_column_can_be_replaced_by_its_fingerprint(cli, tmp_path):
    (tmp_path / "in.csv").write_text("Email,n\na@b.c,1\n")
    ran = cli("fingerprint", "in.csv", "--key", "email", "--name", "email", "--overwrite")
    assert ran.out == f"Email,n\n{digest({'email': 'a@b.c'})},1\n"


def test_each_delivery_of_the_same_lines_gets_the_same_ids(cli, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("1.csv", "2.csv"):
        (tmp_path / "in" / name).write_text("order,sku\n123,45\n123,4-5\n123,45\n")
    ran = cli("fingerprint", "in", "--style", "text", "--occurrence", "--batch-col", ":file")
    found = [row["_fingerprint"] for row in csv.DictReader(io.StringIO(ran.out))]
    assert found == ["123-45-1", r"123-4\-5-1", "123-45-2"] * 2


@pytest.mark.parametrize("options", [{}, {"occurrence": True, "style": "uuid"}])
def test_parquet_keeps_its_order_and_types(tmp_path, options):
    size = 300_000  # enough row groups for threads to race
    constants = {"cost": (Decimal("4.50"), pa.decimal128(9, 2)), "at": (datetime(2026, 1, 2), pa.timestamp("ms"))}
    table = pa.table(
        {"n": pa.array(range(size, 0, -1), pa.int32())}
        | {name: pa.repeat(pa.scalar(*constant), size) for name, constant in constants.items()}
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=50_000)
    onerow.fingerprint(tmp_path / "in.parquet", key="n", output=tmp_path / "out.parquet", **options)
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.drop_columns("_fingerprint").equals(table)
    assert written[-3:].to_pylist() == expected(table[-3:].to_pylist(), key=["n"], **options)


def test_a_pandas_frame_keeps_its_index_and_types():
    frame = pd.DataFrame({"a": pd.Categorical(["x", "y", "x"]), 5: pd.array([1, None, 3], "Int8")}, index=[9, 9, 2])
    values = [digest(row) for row in ({"a": "x", "5": 1}, {"a": "y"}, {"a": "x", "5": 3})]
    whole = frame.assign(_fingerprint=values)
    pd.testing.assert_frame_equal(onerow.fingerprint(frame).data, whole)
    pd.testing.assert_frame_equal(onerow.fingerprint(frame, where="a = 'x'").data, whole.iloc[[0, 2]])
    assert list(frame.columns) == ["a", 5]


def test_other_frames_come_back_in_their_own_kind():
    frame = pl.DataFrame({"a": pl.Series(["x"], dtype=pl.Enum(["x", "y"]))})
    whole = frame.with_columns(_fingerprint=pl.lit(digest({"a": "x"})))
    found = onerow.fingerprint(frame.lazy()).data.collect()
    assert found.equals(whole) and found.schema == whole.schema
    some = onerow.fingerprint(pl.DataFrame({"a": ["y", "x"]}), where="a = 'x'").data
    assert some.to_dicts() == expected([{"a": "x"}])
    assert onerow.fingerprint(duckdb.sql("SELECT 'x' AS a")).data.fetchall() == [("x", digest({"a": "x"}))]


@pytest.mark.smoke
def test_a_table_is_written_only_by_a_real_run(db):
    source, target = db.create("t", {"id": "integer"}, [[1]]), db.at("out")
    assert onerow.fingerprint(source, output=target, dry_run=True).rows == 1
    assert db.tables() == ["t"]
    onerow.fingerprint(source, output=target)
    assert db.rows("out") == expected([{"id": 1}])


def test_the_printed_statement_runs_by_itself(cli, tmp_path):
    (tmp_path / "in.csv").write_text("id,n\n1,a\n,b\n")
    statement = cli("fingerprint", "in.csv", "--key", "id", "--sql").out
    assert duckdb.sql(statement).fetchall() == [("1", "a", digest({"id": 1})), (None, "b", digest({"n": "b"}))]


def test_blank_keys_can_be_refused(cli, tmp_path):
    (tmp_path / "in.csv").write_text("id,n\n1,a\n,b\n")
    ran = cli("fingerprint", "in.csv", "--key", "id", "--blank-keys", "error", "-o", "out.csv")
    assert ran.code == 2 and "blank" in ran.err and not (tmp_path / "out.csv").exists()
