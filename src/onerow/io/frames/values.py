"""A frame's columns in a form that the embedded engine reads exactly, with their meaning and their order."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from onerow.core.arrays import mapped_type

# What pandas calls the object columns that Arrow either converts exactly or refuses.
_SAFE = frozenset({"empty", "string", "bytes", "boolean", "integer", "floating", "mixed-integer-float", "decimal"})


def readable(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Recast what DuckDB would refuse, round, or read as a bare number."""
    if is_period(values.type):
        return _as_text(values)
    if _extension(values.type) == "pandas.interval":
        sides = values.combine_chunks().storage
        closed = pa.repeat(values.type.closed, len(sides))
        return pa.chunked_array([_struct(sides, left=sides.field(0), right=sides.field(1), closed=closed)])
    if pa.types.is_dictionary(values.type) and mapped_type(values.type, _wider) != values.type:
        return readable(pa.chunked_array([values.combine_chunks().dictionary_decode()]))
    if values.type == pa.month_day_nano_interval():
        return _interval(values.combine_chunks())
    with suppress(pa.ArrowInvalid):
        kind = mapped_type(values.type, _wider)
        return values if kind == values.type else values.cast(kind)
    # Some duration is finer than DuckDB's microseconds.
    exact = values.cast(mapped_type(values.type, lambda kind: kind if _is_nanoseconds(kind) else _wider(kind)))
    labelled = pa.struct({"nanoseconds": pa.int64()})
    return _replaced(exact.combine_chunks(), pa.duration("ns"), labelled, _as_nanoseconds)


def with_durations(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """DuckDB's intervals, at any depth, as the durations that frames hold. Left as they are if any counts months."""
    if "month_day_nano_interval" in str(values.type):
        with suppress(pa.ArrowInvalid):
            return _replaced(values.combine_chunks(), pa.month_day_nano_interval(), pa.duration("us"), _as_durations)
    return values


def _as_nanoseconds(durations: pa.Array) -> pa.Array:
    return _struct(durations, nanoseconds=durations.cast(pa.int64()))


def _as_durations(intervals: pa.Array) -> pa.Array:
    spans = intervals.to_pylist()
    if any(span and span.months for span in spans):
        raise pa.ArrowInvalid("a month has no fixed length")
    return pa.array(
        [span and timedelta(span.days, microseconds=span.nanoseconds // 1000) for span in spans], "duration[us]"
    )


def _replaced(
    whole: pa.Array, old: pa.DataType, new: pa.DataType, convert: Callable[[pa.Array], pa.Array]
) -> pa.ChunkedArray:
    """The values, with those of one type converted at any depth."""

    def inner(values: pa.Array) -> pa.Array:
        kind = mapped_type(values.type, lambda leaf: new if leaf == old else leaf)
        if values.type == kind:
            return values
        if values.type == old:
            return convert(values)
        if pa.types.is_dictionary(kind):
            return pa.DictionaryArray.from_arrays(values.indices, inner(values.dictionary))
        if pa.types.is_struct(kind):
            return pa.StructArray.from_arrays([*map(inner, values.flatten())], fields=list(kind), mask=values.is_null())
        own = values.buffers()[: kind.num_buffers]
        return pa.Array.from_buffers(kind, len(values), own, offset=values.offset, children=[inner(values.values)])

    return pa.chunked_array([inner(whole)])


def is_period(kind: pa.DataType) -> bool:
    return _extension(kind) == "pandas.period"


def categories(values: pa.ChunkedArray) -> pa.DictionaryArray | None:
    """An ordered categorical with its categories as text, unless its values already sort as declared."""
    if not (pa.types.is_dictionary(values.type) and values.type.ordered):
        return None
    whole = values.combine_chunks()
    labels = whole.dictionary
    if not (_extension(labels.type) or "string" in str(labels.type)):
        with suppress(TypeError):
            if sorted(declared := labels.to_pylist()) == declared:
                return None
    return pa.DictionaryArray.from_arrays(whole.indices, _as_text(labels)) if len(labels) else None


def _extension(kind: pa.DataType) -> str | None:
    return getattr(kind, "extension_name", None)


def _as_text(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not _extension(values.type):
        return values.cast(pa.string())
    series = values.to_pandas()
    return pa.array(series.astype(str).to_numpy(object), pa.string(), mask=series.isna().to_numpy())


def _is_nanoseconds(kind: pa.DataType) -> bool:
    return bool(kind == pa.duration("ns"))


def _wider(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_decimal256(kind):
        return pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.string()
    if (_extension(kind) or "").startswith("pandas."):
        return kind.storage_type
    return pa.duration("us") if _is_nanoseconds(kind) else kind


def _interval(values: pa.Array) -> pa.Array:
    spans = values.to_pylist()
    if not any(span and span.nanoseconds % 1000 for span in spans):
        return values
    return pa.array([span and {"months": span[0], "days": span[1], "nanoseconds": span[2]} for span in spans])


def _struct(like: pa.Array, **fields: pa.Array) -> pa.StructArray:
    """NULL wherever `like` is."""
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=like.is_null())


def from_series(series: Any) -> pa.Array:
    """A pandas column as Arrow values that are equal only where its Python objects are."""
    from pandas.api.types import infer_dtype

    if hasattr(series.array, "to_dense"):
        series = series.sparse.to_dense()
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        converted = pa.array(series, from_pandas=True)
        # Arrow would cut times down to dates, take text for bytes and fill in the missing keys of dicts.
        if series.dtype != object or infer_dtype(series) in _SAFE or converted.to_pylist() == _objects(series):
            return converted
    return _as_json(_objects(series))


def as_nested(series: Any) -> pa.Array | None:
    """Objects as Arrow's lists and structs, in which a tuple is a list, and NaN and a missing key are NULL."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items() if plain(item) is not None}
        if isinstance(value, list | tuple | set | np.ndarray):
            return [*map(plain, value)]
        return None if isinstance(value, float) and np.isnan(value) else value

    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        converted = pa.array(series, from_pandas=True)
        if plain(converted.to_pylist()) == plain(_objects(series)):
            return converted
    return None


def _objects(series: Any) -> list[Any]:
    return [
        None if missing else value.tolist() if isinstance(value, np.ndarray | np.number | np.bool) else value
        for value, missing in zip(series, series.isna(), strict=True)
    ]


def _as_json(values: list[Any]) -> pa.Array:
    """As JSON, 1 and "1" stay apart."""
    strings = {value for value in values if isinstance(value, str)}
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        texts = [None if value is None else _json(value, strings) for value in values]
    return pa.ExtensionArray.from_storage(pa.json_(), pa.array(texts, pa.string()))


def _json(value: object, strings: set[str]) -> str:
    with suppress(TypeError, ValueError):
        if json.loads(text := json.dumps(value)) == value:
            return text
    text = str(value) if isinstance(value, date | time | Decimal) else repr(value)
    return json.dumps(f"{text} ({type(value).__name__})" if text in strings else text)
