"""Rows on their way between Spark and another engine. They pass through the driver a part at a time."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyspark

from onerow.backends.duckdb.client import BATCH_ROWS
from onerow.backends.spark import types
from onerow.backends.spark.dialect import SPARK
from onerow.backends.transfer import cast_or_refused, converter, refusing_nanoseconds
from onerow.core.arrays import standard
from onerow.core.errors import InputError
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, alias, cast, sql

if TYPE_CHECKING:
    from onerow.backends.spark.client import SparkEngine

_TAKES_ARROW = int(pyspark.__version__.partition(".")[0]) >= 4


def fetched(frame: Any) -> list[tuple[Any, ...]]:
    """A few rows, as evidence: bytes that are not text are spelt out."""
    sent, texts = _with_text_as_bytes(frame), [*map(_is_text, frame.schema)]

    def readable(value: Any, is_text: bool) -> Any:
        return value.decode(errors="backslashreplace") if is_text and value is not None else value

    return [tuple(map(readable, row, texts)) for row in _plain_rows(sent.collect(), sent.schema)]


def _with_text_as_bytes(frame: Any) -> Any:
    """Spark's text may hold any bytes. A classic client would be given U+FFFD for some, and Connect's would crash."""
    if not any(map(_is_text, frame.schema)):
        return frame
    values = [f"CAST(_{at} AS binary)" if _is_text(field) else f"_{at}" for at, field in enumerate(frame.schema)]
    return frame.toDF(*(f"_{at}" for at in range(len(values)))).selectExpr(*values)


def _is_text(field: Any) -> bool:
    return bool(field.dataType.typeName() == "string")


def _plain_rows(rows: Iterable[Any], schema: Any) -> Iterator[tuple[Any, ...]]:
    kinds = [col.dataType for col in schema]
    return (tuple(map(_plain, row, kinds)) for row in rows)


def _plain(value: Any, of: Any) -> Any:
    if value is None:
        return None
    match of.typeName():
        case "timestamp":  # PySpark gives it in this machine's zone, and does not say so
            return value.astimezone(UTC)
        case "binary":
            return bytes(value)
        case "array":
            return [_plain(item, of.elementType) for item in value]
        case "map":
            return [(_plain(key, of.keyType), _plain(item, of.valueType)) for key, item in value.items()]
        case "struct":
            return {field.name: _plain(item, field.dataType) for field, item in zip(of, value, strict=True)}
    return value


def streamed(engine: "SparkEngine", query: Expr) -> pa.RecordBatchReader:
    """The driver holds one partition at a time."""
    columns = engine.describe(query)
    natives = {col.name: SPARK.common(col) or "VARCHAR" for col in columns}
    values = [alias(_sent(col), col.name) for col in columns]
    frame = engine.frame(sql("SELECT $values FROM $rows AS r", values=values, rows=query))
    with converter(engine.session, engine.label) as convert, convert.duckdb.batches(_no_rows(natives)) as none:
        schema = standard(none.read_all()).schema

    def array(values: tuple[Any, ...], of: pa.Field) -> pa.Array:
        try:
            return pa.array(values, of.type)
        except pa.ArrowInvalid:
            if of.type != pa.string():
                raise
            raise InputError(
                f"{engine.label}: {of.name} holds bytes that are not UTF-8, and cannot leave Spark as text. "
                "Cast it to binary, or write to a table there."
            ) from None

    def batches() -> Iterator[pa.RecordBatch]:
        with engine.translated():
            sent = _with_text_as_bytes(frame)
            rows = _plain_rows(sent.toLocalIterator(), sent.schema)
            while some := list(islice(rows, BATCH_ROWS)):
                yield pa.record_batch([*map(array, zip(*some, strict=True), schema)], schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _sent(col: Column) -> Expr:
    if col.kind is Kind.INSTANT:  # Python cannot put the first and the last days of its range into a local zone
        return SPARK.in_utc(col.ref)
    return col.ref if SPARK.common(col) else SPARK.text(col.ref)


def uploaded(engine: "SparkEngine", rows: pa.RecordBatchReader) -> Any:
    """A frame of the rows, which the executors hold."""

    def stored(col: Column) -> Expr:
        native = types.to_duckdb(SPARK.native(col.native)) or "VARCHAR"
        value = cast_or_refused(col, native, "Spark")
        return refusing_nanoseconds(col, "Spark", value) if "TIMESTAMP" in native else value

    with converter(engine.session, engine.label) as convert:
        frame = engine.frame(_no_rows({col.name: SPARK.native(col.native) for col in convert.columns_of(rows.schema)}))
        with convert.duckdb.batches(convert.query(rows, stored)) as batches:
            parts = [_frame_of(engine, batch, frame.schema) for batch in batches]
    return reduce(lambda one, other: one.union(other), parts or [frame])


def _frame_of(engine: "SparkEngine", batch: pa.RecordBatch, schema: Any) -> Any:
    rows = standard(pa.Table.from_batches([batch]))
    with engine.translated():
        sent = rows if _TAKES_ARROW else rows.to_pylist(maps_as_pydicts="strict")
        return engine.checkpoint(engine.spark.createDataFrame(sent, schema))


def _no_rows(natives: Mapping[str, str]) -> Expr:
    return sql("SELECT $nulls LIMIT 0", nulls=[alias(cast(None, native), name) for name, native in natives.items()])
