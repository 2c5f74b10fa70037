"""Arrow rows as the files that Snowflake and Redshift load, and their results as Arrow rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from onerow.backends.spooling import spooled
from onerow.sqlgen.schema import Column, Kind

_FILE_BYTES = 64 << 20  # each engine loads files in parallel, and one file on one core
_INTEGERS = {"SMALLINT": pa.int16(), "INTEGER": pa.int32()}
_NOT_TEXT = {Kind.FLOAT: pa.float64(), Kind.BOOLEAN: pa.bool_(), Kind.TIME: pa.time64("ns"), Kind.BINARY: pa.binary()}
# The types to try for each kind, the usual first. Text holds what none of them does, such as infinity.
_CHOICES = {
    Kind.DATE: [pa.date32()],
    Kind.TIME: [pa.time64("us"), pa.time64("ns")],
    Kind.TIMESTAMP: [pa.timestamp("us"), pa.timestamp("ns")],
    Kind.INSTANT: [pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC")],
    Kind.JSON: [pa.json_()],
}


def parquet_files(rows: pa.RecordBatchReader, folder: Path) -> Iterator[Path]:
    """The rows in files of moderate size. Each is deleted when the next is asked for."""
    batches = (batch for batch in rows if batch.num_rows)
    for number, first in zip(count(), batches):
        path = folder / f"rows_{number}.parquet"
        with path.open("wb") as file, pq.ParquetWriter(file, rows.schema, compression="snappy") as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
                if file.tell() > _FILE_BYTES:
                    break
        yield path
        path.unlink()


@contextmanager
def received(
    pages: Iterable[Sequence[pa.Array]], columns: Sequence[Column], path: Path
) -> Iterator[pa.RecordBatchReader]:
    """Pages that hold the kinds of `_NOT_TEXT` as they are, and the rest as numbers or text.

    They wait at `path`, since only the last page tells whether NUMBER(38,0) fits 64 bits or a time has nanoseconds.
    """
    wire = pa.schema((col.name, _NOT_TEXT.get(col.kind, pa.string())) for col in columns)
    arrays = ([*map(_on_wire, page, wire.types)] for page in pages)
    with spooled(arrays, wire, [*map(_choices, columns)], _as, path) as rows:
        yield rows


def _on_wire(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_binary(kind) and pa.types.is_string(values.type):  # in hex
        return pa.array([text if text is None else bytes.fromhex(text) for text in values.to_pylist()], kind)
    return values.cast(kind)


def _choices(col: Column) -> list[pa.DataType]:
    if col.kind is Kind.INTEGER:
        return [_INTEGERS.get(col.native, pa.int64()), pa.decimal128(38)]
    if col.kind is Kind.DECIMAL:
        return [pa.decimal128(*map(int, re.findall("[0-9]+", col.native)))]
    return [pa.float32()] if col.native == "REAL" else list(_CHOICES.get(col.kind, ()))


def _as(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_timestamp(kind):  # Arrow refuses more digits than the unit has, even zeros
        values = pc.replace_substring_regex(values, r"(\.[0-9]{6})000", r"\1")
    return values.cast(kind)
