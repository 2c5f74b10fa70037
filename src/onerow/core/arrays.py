"""Between NumPy and Arrow without copying, and without the import of pandas that pyarrow's own calls cause."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


def to_arrow(values: Array) -> pa.Array:
    stored = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(stored)])


def to_numpy(values: pa.Array, dtype: type) -> Array:
    """The values of an array of that type. A NULL's place holds anything."""
    end = values.offset + len(values)
    if not end:
        return np.empty(0, dtype)
    if dtype is bool and values.type == pa.bool_():
        bits = np.frombuffer(values.buffers()[1], np.uint8)
        return np.unpackbits(bits, count=end, bitorder="little")[values.offset :].view(bool)
    return np.frombuffer(values.buffers()[1], dtype, end)[values.offset :]


def joined_bytes(texts: pa.Array) -> memoryview:
    """The values of a text array that is not empty, end to end."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(
        offsets, np.int64 if texts.type == pa.large_string() else np.int32, texts.offset + len(texts) + 1
    )
    return memoryview(data)[ends[texts.offset] : ends[-1]]


def coalesced(batches: Iterable[pa.RecordBatch], most: int) -> Iterator[pa.RecordBatch]:
    """Small batches, as of small files, joined into ones of up to `most` rows."""
    gathered: list[pa.RecordBatch] = []
    rows = 0
    for batch in chain(batches, [None]):
        if gathered and (batch is None or rows + len(batch) > most):
            yield gathered[0] if len(gathered) == 1 else pa.concat_batches(gathered)
            gathered, rows = [], 0
        if batch is not None:
            gathered.append(batch)
            rows += len(batch)


def rows_where(rows: pa.Table | pa.RecordBatch, flags: Array) -> Any:
    try:
        return rows.filter(to_arrow(flags))
    except pa.ArrowNotImplementedError:
        return rows.cast(viewless(rows.schema)).filter(to_arrow(flags)).cast(rows.schema)


def viewless(schema: pa.Schema) -> pa.Schema:
    return pa.schema((field.with_type(without_views(field.type)) for field in schema), schema.metadata)


def without_views(kind: pa.DataType) -> pa.DataType:
    """The type with plain text and bytes in place of views, which Arrow cannot filter."""
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return mapped_type(kind, lambda leaf: next((new for old, new in plain.items() if leaf == old), leaf))


def standard(table: pa.Table) -> pa.Table:
    """The table with plain booleans, where DuckDB hands over its own one-byte kind."""
    for index, field in enumerate(table.schema):
        if (plain := mapped_type(field.type, lambda leaf: pa.bool_() if leaf == pa.bool8() else leaf)) != field.type:
            table = table.set_column(index, field.name, table.column(index).cast(plain))
    return table


def mapped_type(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The type with `change` applied to each plain type within it, at any depth."""

    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(mapped_type(field.type, change))

    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), getattr(kind, "list_size", -1))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, mapped_type(kind.value_type, change), kind.ordered)
    return change(kind)
