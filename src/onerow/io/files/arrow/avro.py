"""Avro container files, through fastavro, and Avro's types as Arrow's.

https://avro.apache.org/docs/1.12.0/specification/
"""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from onerow.core.arrays import mapped_type
from onerow.core.optional import library
from onerow.io.files.arrow.reader import Batches

_RECORDS_AT_ONCE = 20_000
_PRIMITIVE = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_LOGICAL = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    ("string", "uuid"): pa.uuid(),
    ("fixed", "uuid"): pa.uuid(),
    **{("long", f"timestamp-{word}"): pa.timestamp(unit, "UTC") for word, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{word}"): pa.timestamp(unit) for word, unit in _UNITS.items()},
}
_CODECS = {"snappy": "cramjam", "zstandard": "backports.zstd"}  # those that fastavro leaves to another library


def read(origin: IO[bytes], label: str) -> Batches:
    reader = library("fastavro", "avro", label).reader(origin)
    if reader.codec in _CODECS and not (reader.codec == "zstandard" and sys.version_info >= (3, 14)):
        library(_CODECS[reader.codec], "avro", label)
    named: dict[str, Any] = {}
    if not pa.types.is_struct(record := _arrow_type(reader.writer_schema, named)):
        raise NotImplementedError("its values are not records")
    schema = pa.schema(record)
    enums = {field["name"]: _resolved(field["type"], named) for field in reader.writer_schema["fields"]}
    symbols = {name: enum["symbols"] for name, enum in enums.items() if enum["type"] == "enum"}
    chunks = iter(lambda: list(islice(reader, _RECORDS_AT_ONCE)), [])
    batches = (_with_enums(pa.RecordBatch.from_pylist(chunk, schema), symbols) for chunk in chunks)
    return _with_enums(pa.RecordBatch.from_pylist([], schema), symbols).schema, batches


def _with_enums(batch: pa.RecordBatch, symbols: dict[str, list[str]]) -> pa.RecordBatch:
    """As ordered categoricals, since an enum sorts in its declared order."""
    import pyarrow.compute as pc

    for name, labels in symbols.items():
        values = pa.DictionaryArray.from_arrays(pc.index_in(batch[name], pa.array(labels)), labels, ordered=True)
        batch = batch.set_column(batch.schema.get_field_index(name), name, values)
    return batch


def _resolved(avro: Any, named: dict[str, Any]) -> dict[str, Any]:
    """A type's definition, whether it is given by name, in full, or in a union with null."""
    if isinstance(avro, list):
        only, *others = [branch for branch in avro if branch not in ("null", {"type": "null"})] or ["null"]
        if others:
            raise NotImplementedError("a union of several types")
        return _resolved(only, named)
    definition: dict[str, Any] = named.get(avro, {"type": avro}) if isinstance(avro, str) else avro
    if definition["type"] in ("record", "enum", "fixed"):
        named[definition["name"]] = definition
    return definition


def _arrow_type(avro: Any, named: dict[str, Any], within: tuple[str, ...] = ()) -> pa.DataType:
    avro = _resolved(avro, named)
    kind, logical = avro["type"], avro.get("logicalType")
    if logical in ("duration", "big-decimal") or (logical == "decimal" and avro["precision"] > 38):
        raise NotImplementedError(f"a decimal of {avro['precision']} digits" if logical == "decimal" else logical)
    if logical == "decimal":
        return pa.decimal128(avro["precision"], avro.get("scale", 0))
    if (kind, logical) in _LOGICAL:
        return _LOGICAL[kind, logical]
    match kind:
        case "record" if avro["name"] in within:
            raise NotImplementedError(f"{avro['name']} contains itself")
        case "record":
            within = (*within, avro["name"])
            return pa.struct((field["name"], _arrow_type(field["type"], named, within)) for field in avro["fields"])
        case "array":
            return pa.list_(_arrow_type(avro["items"], named, within))
        case "map":
            return pa.map_(pa.string(), _arrow_type(avro["values"], named, within))
        case "fixed":
            return pa.binary(avro["size"])
    return pa.string() if kind == "enum" else _PRIMITIVE[kind]


def write(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path) -> None:
    fastavro = library("fastavro", "avro", "An Avro file")
    schema = pa.schema(field.with_type(mapped_type(field.type, _nearest)) for field in schema)
    avro = _avro_type(pa.struct(schema), count())

    def as_count(kind: pa.DataType) -> pa.DataType:  # Python's times stop at microseconds and at the year 9999
        return (pa.int32() if kind.bit_width == 32 else pa.int64()) if pa.types.is_temporal(kind) else kind

    counts = pa.schema(field.with_type(mapped_type(field.type, as_count)) for field in schema)
    records = (row for batch in batches for row in batch.cast(schema).cast(counts).to_pylist(maps_as_pydicts="strict"))
    with path.open("wb") as target:
        try:
            fastavro.writer(target, avro, records, codec="deflate")
        except KeyError:
            raise NotImplementedError("a map has a key twice") from None


def _nearest(kind: pa.DataType) -> pa.DataType:
    """The type that Avro has for the same values."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("ms" if kind.unit == "s" else kind.unit, kind.tz and "UTC")
    if pa.types.is_time(kind):
        return pa.time32("ms") if kind.bit_width == 32 else pa.time64("us")
    if pa.types.is_fixed_size_binary(kind) or kind == pa.large_binary():
        return pa.binary()
    wider = {"int8": pa.int32(), "int16": pa.int32(), "large_string": pa.string(), "date64[ms]": pa.date32()}
    return wider.get(str(kind), kind)


def _avro_type(kind: pa.DataType, numbers: Iterator[int]) -> Any:
    def optional(inner: pa.DataType) -> list[Any]:
        return ["null", _avro_type(inner, numbers)]

    if pa.types.is_struct(kind):
        for field in kind:
            if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", field.name):
                raise NotImplementedError(f"its names have only letters, digits and _, unlike {field.name!r}")
        name = f"row_{next(numbers)}"
        return {"type": "record", "name": name, "fields": [{"name": at.name, "type": optional(at.type)} for at in kind]}
    if pa.types.is_map(kind) and kind.key_type == pa.string():
        return {"type": "map", "values": optional(kind.item_type)}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return {"type": "array", "items": optional(kind.value_type)}
    if pa.types.is_decimal(kind):
        return {"type": "bytes", "logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}
    logical = ({"type": base, "logicalType": word} for (base, word), its in _LOGICAL.items() if its == kind)
    for avro in (*logical, *(name for name, its in _PRIMITIVE.items() if its == kind)):
        return avro
    raise NotImplementedError(f"it has no type {kind}")
