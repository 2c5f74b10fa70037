"""Rows into Arrow IPC, ORC or Avro files. They are written as Parquet first, and then converted."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from onerow.backends.duckdb.dialect import holds
from onerow.core.arrays import mapped_type, without_views
from onerow.core.errors import InputError
from onerow.core.formats import Format
from onerow.core.options import FormatName
from onerow.io.files.arrow.reader import NAMES, ConvertedFiles
from onerow.io.files.parquet import writer as parquet
from onerow.io.rows import Rows
from onerow.sqlgen.schema import Column

_SIGNED = {"uint8": pa.int16(), "uint16": pa.int32(), "uint32": pa.int64(), "uint64": pa.decimal128(20, 0)}


def write(rows: Rows, format: FormatName, path: Path, by: Sequence[Column] = ()) -> None:
    whole = path if by else rows.source.session.scratch_file()
    parquet.write(rows, "parquet", whole, by)
    for written in list(path.rglob("*.parquet")) if by else [whole]:
        with pq.ParquetFile(written) as file:
            try:
                _convert(file, rows, format, written.with_suffix(f".{format}") if by else path)
            except (pa.ArrowInvalid, NotImplementedError) as error:
                raise InputError(
                    f"{NAMES[Format(format).family]} cannot hold every value exactly ({error}). "
                    "Write Parquet instead, or make the column text with --types."
                ) from None
        written.unlink()


def _convert(file: pq.ParquetFile, rows: Rows, format: FormatName, path: Path) -> None:
    fields = [_declared(field, rows) for field in file.schema_arrow]
    if format in ("orc", "avro"):
        fields = [field.with_type(plain_type(field.type)) for field in fields]
    schema = pa.schema(fields, file.schema_arrow.metadata)
    batches = (batch.cast(schema) for batch in file.iter_batches())
    if format == "avro":
        from onerow.io.files.arrow import avro

        avro.write(schema, batches, path)
    elif format == "orc":
        _write_orc(schema, batches, path)
    else:
        new = pa.ipc.new_file if format == "arrow" else pa.ipc.new_stream
        with new(str(path), schema, options=pa.ipc.IpcWriteOptions(unify_dictionaries=True)) as writer:
            # A file has one dictionary for each column, so all of its values must be seen first.
            for part in [pa.Table.from_batches(batches, schema)] if "dictionary<" in str(schema.types) else batches:
                writer.write(part)


def _declared(field: pa.Field, rows: Rows) -> pa.Field:
    """A column in the type that its source files gave it, which Parquet may lack: a time in seconds, for one."""
    files, col = rows.source.files, rows.schema.find(field.name, "the output")
    if holds(col.native, "VARIANT") or (holds(col.native, "INTERVAL") and "duration" not in str(field.type)):
        raise NotImplementedError(f"{col.name} is {col.native}")  # which Arrow reads from Parquet as bare bytes
    if not (isinstance(files, ConvertedFiles) and col in files.schema.columns):
        return field
    kinds = [schema.field(col.name).type if col.name in schema.names else None for schema in files.declared]
    is_time = kinds[0] is not None and pa.types.is_temporal(kinds[0])
    return field.with_type(kinds[0]) if is_time and all(kind == kinds[0] for kind in kinds) else field


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type with the same values, less what only Arrow has: dictionaries, views and unsigned integers."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    plain = _SIGNED | {"null": pa.string(), "halffloat": pa.float32(), "extension<arrow.json>": pa.string()}
    return mapped_type(without_views(kind), lambda leaf: plain.get(str(leaf), leaf))


def _write_orc(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path) -> None:
    from pyarrow import orc

    def readable(kind: pa.DataType) -> pa.DataType:
        if isinstance(kind, pa.BaseExtensionType) or pa.types.is_time(kind) or pa.types.is_duration(kind):
            raise NotImplementedError(f"it has no type {kind}")
        # Arrow reads ORC's times as nanoseconds, so one beyond their range could not be read back.
        return pa.timestamp("ns", kind.tz) if pa.types.is_timestamp(kind) else kind

    schema = pa.schema(field.with_type(mapped_type(field.type, readable)) for field in schema)
    with orc.ORCWriter(str(path), compression="zstd") as writer:
        writer.write(schema.empty_table())
        for batch in batches:
            writer.write(pa.Table.from_batches([batch.cast(schema)]))
