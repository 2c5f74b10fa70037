"""Rows as new data files, through PyIceberg's Parquet writer and partition transforms.

Its own `append` is of no use here: it stores a NULL list of structs as an empty one, and loses the rows of a partition
whose value is NaN.
"""

from collections.abc import Iterator
from functools import partial, reduce
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import ParquetFormatWriter, bin_pack_record_batches
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionFieldValue, PartitionKey
from pyiceberg.table import TableProperties
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Record
from pyiceberg.utils.concurrent import ExecutorFactory

from onerow.backends.lakehouse.files import conformed
from onerow.core.errors import InputError


def data_files(label: str, io: FileIO, metadata: TableMetadata, rows: pa.RecordBatchReader) -> Iterator[DataFile]:
    """It holds the rows of one file of the table's target size in memory at a time."""
    schema = metadata.schema().as_arrow()
    size = metadata.properties.get(
        TableProperties.WRITE_TARGET_FILE_SIZE_BYTES, TableProperties.WRITE_TARGET_FILE_SIZE_BYTES_DEFAULT
    )
    for batches in bin_pack_record_batches((conformed(batch, schema) for batch in rows if len(batch)), int(size)):
        table = pa.Table.from_batches(batches)
        for field, values in zip(schema, table.columns, strict=True):
            if any(_lacks_value(field, chunk) for chunk in values.chunks):
                raise InputError(
                    f"{label}: {field.name} would have a NULL where a value is required. Nothing was written; "
                    "correct the data."
                )
        partitions = _partitions(metadata, table)
        yield from ExecutorFactory.get_or_create().map(partial(_written, io, metadata), partitions)


def _lacks_value(field: pa.Field, values: pa.Array) -> bool:
    """Arrow would write a nested NULL that is not allowed as a zero."""
    of = field.type
    if values.null_count and not field.nullable:
        return True
    if "not null" not in str(of) and "map<" not in str(of):
        return False
    if pa.types.is_map(of):
        return _lacks_value(of.item_field, values.items)
    present = values.drop_null().flatten()
    return any(map(_lacks_value, of, present)) if pa.types.is_struct(of) else _lacks_value(of.value_field, present)


def _partitions(metadata: TableMetadata, rows: pa.Table) -> Iterator[tuple[PartitionKey | None, pa.Table]]:
    schema, spec = metadata.schema(), metadata.spec()
    if not spec.fields:
        yield None, rows
        return
    rows, keys = rows.combine_chunks(), {}
    for part in spec.fields:
        path = schema.find_column_name(part.source_id)
        top, *inner = [path] if path in rows.column_names else path.split(".")
        source = reduce(pc.struct_field, inner, rows[top])
        values = part.transform.pyarrow_transform(schema.find_type(part.source_id))(source)
        keys[str(part.field_id)] = values.cast(getattr(values.type, "storage_type", values.type))
    places = pa.table(keys | {"place": pa.arange(0, len(rows))})
    groups = places.group_by(list(keys), use_threads=False).aggregate([("place", "list")])
    for key, members in zip(groups.select(list(keys)).to_pylist(), groups["place_list"], strict=True):
        values = [PartitionFieldValue(part, key[str(part.field_id)]) for part in spec.fields]
        yield PartitionKey(values, spec, schema), rows.take(members.values)


def _written(io: FileIO, metadata: TableMetadata, partition: tuple[PartitionKey | None, pa.Table]) -> DataFile:
    key, rows = partition
    path = load_location_provider(metadata.location, metadata.properties).new_data_location(f"{uuid4()}.parquet", key)
    with ParquetFormatWriter(output := io.new_output(path), metadata.schema(), metadata.properties) as writer:
        writer.write(rows)
    return DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=key.partition if key else Record(),
        file_size_in_bytes=len(output),
        **writer.result().to_serialized_dict(),
    )
