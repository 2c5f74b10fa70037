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


def data_files(io: FileIO, metadata: TableMetadata, rows: pa.RecordBatchReader) -> Iterator[DataFile]:
    """It holds the rows of one file of the table's target size in memory at a time."""
    schema = metadata.schema().as_arrow()
    size = metadata.properties.get(
        TableProperties.WRITE_TARGET_FILE_SIZE_BYTES, TableProperties.WRITE_TARGET_FILE_SIZE_BYTES_DEFAULT
    )
    for batches in bin_pack_record_batches((conformed(batch, schema) for batch in rows if len(batch)), int(size)):
        partitions = _partitions(metadata, pa.Table.from_batches(batches))
        yield from ExecutorFactory.get_or_create().map(partial(_written, io, metadata), partitions)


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
