"""A frame and the Parquet file that it is saved as hold the same rows, in the same types."""

import base64
import os
from datetime import date, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal
from pyarrow.parquet import encryption

import onerow

pytestmark = pytest.mark.usefixtures("write")

DTYPES = {
    "size": pd.Categorical(["S", "L", None], ["S", "M", "L"], ordered=True),
    "zoned": pd.to_datetime([1, 2, None], unit="ns", utc=True).tz_convert("Asia/Tokyo"),
    "tick": pd.to_timedelta([1, 2, None], unit="ns"),
    "wait": pd.to_timedelta([-1, 90_000, None], unit="s"),
    "month": pd.PeriodIndex(["2026-01", "2026-02", None], freq="M"),
    "band": pd.arrays.IntervalArray.from_tuples([(0.0, 5.0), (5.0, 9.0), None]),
    "count": pd.array([2**64 - 1, 1, None], "UInt64"),
    "flag": pd.array([True, False, None]),
    "arrow": pd.array([0.5, 1, None], "double[pyarrow]"),
}
OBJECTS = {
    "floats": [[1.0, float("nan")], (2.0,), None],
    "fields": [{"a": date(2026, 1, 1)}, {"b": 2}, None],
    "waits": [[timedelta(1)], [timedelta(2)], None],
}


def polars_frame():
    kinds = [pl.Duration("ns"), pl.Duration("ms"), pl.Datetime("ns", "Asia/Tokyo"), pl.Time]
    plain = {f"t{n}": pl.Series([1, 2, None]).cast(kind) for n, kind in enumerate(kinds)}
    return pl.DataFrame(plain | {f"l{n}": pl.Series([[1], [2], None]).cast(pl.List(k)) for n, k in enumerate(kinds)})


def test_a_pandas_frame_differs_from_its_file_only_where_it_was_changed():
    frame = pd.DataFrame({"id": [1, 2, 3]} | DTYPES | OBJECTS)
    frame.to_parquet("a.parquet")
    assert onerow.diff(frame, "a.parquet").unchanged == 3
    swapped = onerow.diff("a.parquet", frame.assign(id=[2, 1, 3]), key="id")
    assert swapped.changed_columns == dict.fromkeys(DTYPES | OBJECTS, 2)


def test_a_polars_frame_differs_from_its_file_only_where_it_was_changed():
    (frame := polars_frame().with_row_index("id")).write_parquet("a.parquet")
    assert onerow.diff(frame, "a.parquet").unchanged == 3
    swapped = onerow.diff("a.parquet", frame.with_columns(id=pl.Series([1, 0, 2])), key="id")
    assert swapped.changed_columns == dict.fromkeys(polars_frame().columns, 2)
    assert swapped.data["l1_old"].to_list() == frame["l1"].to_list()[:2]


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        (pa.array([5], pa.duration("s")), pa.array([5], pa.duration("ms")), [1]),
        (pa.array([[5], [1]], pa.list_(pa.duration("s"))), pa.array([[5], [1000]], pa.list_(pa.duration("ms"))), [1]),
        (pa.array([5, 1000], pa.duration("ns")), pa.array([5, 1], pa.duration("us")), [1]),
        (pa.array([5], pa.duration("ns")), [5], [1]),
        (pa.array([[5]], pa.list_(pa.duration("ns"))), [[5]], [1]),
        (pa.array([5, 5], pa.duration("s")), ["5", "5 seconds"], [1]),
        (*(pa.array(pd.PeriodIndex.from_ordinals([5], freq=unit)) for unit in "MD"), [1]),
        ([1200, 5], ["$1,200.00", "$5"], [1, 2]),
        ([1200.5], ["1.200,5 %"], [1]),
    ],
)
def test_one_number_in_two_units_is_a_change(old, new, changed):
    for name, values in (("old", old), ("new", new)):
        pq.write_table(pa.table({"id": range(1, len(values) + 1), "x": values}), f"{name}.parquet")
    assert onerow.diff("old.parquet", "new.parquet", key="id").data["id"].to_pylist() == changed


@pytest.mark.parametrize(("old", "new"), [("$5", "5 €"), ("5%", "5")])
def test_declared_types_do_not_hide_a_change_of_unit(write, old, new):
    sides = write("old.csv", f"id,x\n1,{old}\n"), write("new.csv", f"id,x\n1,{new}\n")
    assert onerow.diff(*sides, key="id").changed == 1
    with pytest.raises(onerow.InputError, match="--types would hide"):
        onerow.diff(*sides, key="id", types="x=decimal")
    assert onerow.diff(sides[0], sides[0], key="id", types="x=decimal").unchanged == 1


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (onerow.dedupe, {}),
        (onerow.dedupe, {"key": "id", "fill": "flag,month", "types": "id=text"}),
        (onerow.dedupe, {"partition_by": "id"}),
        (onerow.read, {}),
        (onerow.fingerprint, {"key": "id"}),
    ],
)
def test_dtypes_come_back_from_parquet(command, options):
    frame = pd.DataFrame({"id": [1, 2, 3]} | DTYPES)
    command(frame, output="out/", **options)
    written = pd.read_parquet("out")[list(DTYPES)]
    assert_frame_equal(written, frame[list(DTYPES)], check_categorical="partition_by" not in options)


def test_partitions_of_a_frame_are_as_readable_as_any_new_file(write):
    onerow.dedupe(pd.DataFrame({"id": [1], "n": [2]}), output="out/", partition_by="id")
    assert os.stat("out/id=1/data_0.parquet").st_mode == os.stat(write("plain", "")).st_mode


def test_bins_are_written_as_their_labels():
    onerow.dedupe(pd.DataFrame({"bin": pd.cut([7, 1], [0, 5, 10])}), output="a.parquet")
    assert pd.read_parquet("a.parquet")["bin"].sort_values().tolist() == ["(0, 5]", "(5, 10]"]


def test_polars_integers_of_128_bits_are_not_called_damage():
    pl.DataFrame({"n": pl.Series([1], dtype=pl.Int128)}).write_parquet("a.parquet")
    with pytest.raises(onerow.InputError, match="128-bit integers"):
        onerow.check("a.parquet")


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_encryption_is_not_called_damage(plaintext_footer):
    class Keys(encryption.KmsClient):
        def wrap_key(self, key, master):
            return base64.b64encode(key)

    settings = encryption.EncryptionConfiguration("k", column_keys={"k": ["n"]}, plaintext_footer=plaintext_footer)
    factory = encryption.CryptoFactory(lambda _: Keys())
    properties = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(pa.table({"n": [1]}), "a.parquet", encryption_properties=properties)
    with pytest.raises(onerow.InputError, match="is encrypted"):
        onerow.check("a.parquet")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "around"),
    [
        (pa.duration("ns"), lambda span: span),
        (pa.list_(pa.duration("ns")), lambda span: [span, None]),
        (pa.map_(pa.string(), pa.duration("ns")), lambda span: [("wait", span)]),
        (pa.struct({"a": pa.list_(pa.duration("ns")), "b": pa.duration("s")}), lambda span: {"a": [span], "b": 90_000}),
    ],
)
def test_a_nanosecond_on_one_side_changes_only_its_own_row(kind, around):
    old, new = (
        pa.table({"id": range(4), "v": pa.array([*map(around, [1000, -90_000 * 10**9, None, last])], kind)})
        for last in (2000, 2001)
    )
    pq.write_table(old, "old.parquet")
    pq.write_table(new, "new.parquet")
    for sides in ((old, new), (new, old), ("old.parquet", "new.parquet"), (old, "new.parquet")):
        result = onerow.diff(*sides, key="id")
        assert (result.changed, result.unchanged) == (1, 3)
        assert onerow.diff(*sides).unchanged == 3
