"""What a frame's index and special types mean survives ranking, filling and writing."""

from datetime import timedelta
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import onerow

pytestmark = pytest.mark.usefixtures("either_path")

SIZES = ["S", "M", "L", "it's XL"]


def stored(frame, tmp_path):
    onerow.load(frame, f"{tmp_path}/wh.duckdb::t", mode="append")
    return onerow.read(f"{tmp_path}/wh.duckdb::t").data.to_pylist()


def indexed():
    return pd.DataFrame({"shop": ["a", "a", "b"], "day": [1, 2, 1], "sold": [5, 5, 5]}).set_index(["shop", "day"])


def test_a_named_index_is_written_as_columns(tmp_path):
    assert stored(indexed(), tmp_path) == indexed().reset_index().to_dict("records")
    onerow.dedupe(indexed(), output=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["shop,day,sold", "a,1,5", "a,2,5", "b,1,5"]


def test_a_named_index_is_not_compared_in_a_frame_that_comes_back(tmp_path):
    assert_frame_equal(onerow.dedupe(indexed(), removed=tmp_path / "removed.csv").data, indexed()[2:])
    assert (tmp_path / "removed.csv").read_text().split() == ["shop,day,sold", "a,1,5", "a,2,5"]
    assert onerow.check(indexed()).duplicates == 2
    assert_frame_equal(onerow.read(indexed(), where="day = 2").data, indexed()[1:2])
    assert onerow.fingerprint(indexed()).data.index.equals(indexed().index)


def test_a_level_of_the_index_can_be_the_key_or_the_order():
    assert_frame_equal(onerow.dedupe(indexed(), key="shop", order_by="day").data, indexed()[1:])
    assert onerow.diff(indexed(), indexed()[1:], key="shop,day").removed == 1


def test_an_index_with_the_name_of_another_column_is_stored_beside_it(tmp_path):
    assert stored(pd.DataFrame({"id": [7]}, index=pd.Index([1], name="id")), tmp_path) == [{"id_index": 1, "id": 7}]


def test_a_view_is_not_ordered_by_the_spelling_of_a_category():
    frame = pd.DataFrame({"id": 1, "size": pd.Categorical(SIZES, SIZES, ordered=True)})
    with pytest.raises(onerow.InputError, match="size has a declared order"):
        onerow.sql(frame, dialect="bigquery", table="p.d.t", key="id", order_by="size")


def test_an_index_that_is_also_a_column_is_stored_once(tmp_path):
    assert stored(pd.DataFrame({"id": [7]}).set_index("id", drop=False), tmp_path) == [{"id": 7}]


@pytest.mark.slow
@pytest.mark.parametrize(
    "ascending",
    [
        pd.Categorical(SIZES, SIZES, ordered=True),
        pd.Categorical([30, 10, 20], [30, 10, 20], ordered=True),
        pd.Categorical([9, 10, 100], ordered=True),
        pd.cut([1, 9, 50, 500], [0, 5, 10, 100, 1000]),
        pd.period_range("2025Q3", periods=4, freq="Q"),
        pd.period_range("2025-11", periods=4, freq="M"),
        pd.interval_range(8, 12),
        pd.to_timedelta([-5, 9, 10, 1001], unit="ns"),
        pd.arrays.SparseArray([0, 9, 10]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_pandas_types_sort_and_compare_as_in_pandas(ascending):
    frame = pd.DataFrame({"id": 1, "at": ascending})
    assert_frame_equal(onerow.dedupe(frame[::-1], key="id", order_by="at").data, frame[-1:])
    assert_frame_equal(onerow.dedupe(frame[::-1], key="id", order_by="at", keep="first").data, frame[:1])
    assert_frame_equal(onerow.dedupe(pd.concat([frame, frame])).data, frame)


def test_enums_of_other_libraries_sort_as_declared():
    frame = pl.DataFrame({"id": 1, "size": pl.Series(["L", "S", "M"], dtype=pl.Enum(SIZES))})
    assert onerow.dedupe(frame, key="id", order_by="size").data.equals(frame[:1])
    table = pa.table({"id": [1] * 3, "size": pa.DictionaryArray.from_arrays([2, 0, 1], SIZES, ordered=True)})
    assert onerow.dedupe(table, key="id", order_by="size").data == table[:1]
    relation = duckdb.sql("SELECT 1 AS id, unnest(['L', 'S', 'M'])::ENUM('S', 'M', 'L') AS size")
    assert onerow.dedupe(relation, key="id", order_by="size").data.fetchall() == [(1, "L")]


def test_periods_intervals_and_durations_are_stored_with_their_meaning(tmp_path):
    frame = pd.DataFrame(
        {
            "quarter": pd.PeriodIndex(["2026Q1", None], freq="Q"),
            "band": pd.arrays.IntervalArray.from_tuples([(0.0, 5.0), None], closed="left"),
            "bin": pd.cut([3, float("nan")], [0, 5]),
            "fine": pd.to_timedelta([1, None], unit="ns"),
            "took": pd.to_timedelta([2000, None], unit="ns"),
        }
    )
    first, second = stored(frame, tmp_path)
    assert first.pop("took") in (pa.MonthDayNano([0, 0, 2000]), timedelta(microseconds=2))
    band = {"left": 0.0, "right": 5.0, "closed": "left"}
    assert first == {"quarter": "2026Q1", "band": band, "bin": "(0, 5]", "fine": {"nanoseconds": 1}}
    assert set(second.values()) == {None}


@pytest.mark.parametrize(
    "values",
    [
        pa.array([[1], [2]], pa.list_(pa.duration("ns"))),
        pa.array([(0, 0, 1), (0, 0, 2)], pa.month_day_nano_interval()),
        pa.array([[Decimal(10**40)], [Decimal(10**40 + 1)]], pa.list_(pa.decimal256(50, 0))),
        pa.array([1, 2], pa.duration("ns")).dictionary_encode(),
        pa.array([1, 2], pa.timestamp("ns", "UTC")),
        pa.array([1, 2], pa.time64("ns")),
    ],
    ids=lambda values: str(values.type),
)
def test_arrow_values_that_differ_in_their_last_digit_stay_apart(values):
    table = pa.table({"v": values})
    assert onerow.dedupe(pa.concat_tables([table, table])).data == table


def test_integers_of_128_bits_keep_every_digit():
    low = -(2**127) + 1
    frame = pl.DataFrame({"id": 1, "n": pl.Series([low + 1, low, None], dtype=pl.Int128)})
    assert onerow.dedupe(frame, key="id", order_by="n").data.equals(frame[:1])
    assert onerow.fingerprint(frame).data.drop("_fingerprint").equals(frame)
    relation = duckdb.sql(f"SELECT unnest([{2**128 - 1}, {2**128 - 2}, {2**128 - 1}]::UHUGEINT[]) AS n")
    assert sorted(onerow.dedupe(relation).data.fetchall()) == [(2**128 - 2,), (2**128 - 1,)]


def test_filling_keeps_the_index_and_the_types():
    full = {
        "n": pd.array([2**60 + 1, None], "Int64"),
        "month": pd.PeriodIndex(["2026-02", None], freq="M"),
        "mixed": pd.Series([{1: "a"}, None], dtype=object),
    }
    frame = pd.DataFrame({"id": 1, "at": [1, 2], **full}).set_axis(["old", "new"])
    expected = frame[:1].assign(at=2).set_axis(["new"])
    assert_frame_equal(onerow.dedupe(frame, key="id", order_by="at", fill=list(full)).data, expected)
    polars = pl.DataFrame({"id": 1, "at": [1, 2], "size": pl.Series(["L", None], dtype=pl.Enum(SIZES))})
    for source in (polars, polars.to_arrow()):
        filled = onerow.dedupe(source, key="id", order_by="at", fill="size", collect="at").data
        assert pl.DataFrame(filled).to_dicts() == [{"id": 1, "at": [1, 2], "size": "L"}]


def test_a_diff_rounds_no_integer():
    old, new = pd.DataFrame({"id": [1], "n": [2**60 + 1]}), pd.DataFrame({"id": [2], "n": [2**60 + 3]})
    assert onerow.diff(old, new, key="id").data["n_old"].tolist() == [2**60 + 1, pd.NA]


def test_a_result_is_true_unless_the_command_would_fail():
    once, twice = pa.table({"id": [1]}), pa.table({"id": [2, 2]})
    assert onerow.check(once)
    assert not onerow.check(twice)
    assert onerow.diff(once, once)
    assert not onerow.diff(once, twice)
    assert onerow.dedupe(twice)
