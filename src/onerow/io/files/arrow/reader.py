"""Arrow IPC, Feather, ORC and Avro files as a relation, through Parquet copies that DuckDB can scan."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from onerow.backends.session import Session
from onerow.core.arrays import coalesced, mapped_type
from onerow.core.errors import InputError, OnerowError
from onerow.io.files.file_set import DataFile
from onerow.io.files.parquet.reader import ParquetFiles
from onerow.io.files.spool import plain_file

Batches = tuple[pa.Schema, Iterable[pa.RecordBatch]]

NAMES = {"arrow": "Arrow", "orc": "ORC", "avro": "Avro"}
ROWS_AT_ONCE = 122_880  # DuckDB's own row group


class ConvertedFiles(ParquetFiles):
    def __init__(self, label: str, files: list[DataFile], session: Session) -> None:
        copies = [replace(file, copy=session.scratch_file()) for file in files]
        self.declared = [_convert(file, copy.copy, session) for file, copy in zip(files, copies, strict=True)]
        super().__init__(label, copies, session)

    def _is_as_given(self, file: int) -> bool:
        return False


def _convert(file: DataFile, copy: Path | None, session: Session) -> pa.Schema:
    """Write a file's rows as Parquet, and return its own schema."""
    path, name = plain_file(file, session), NAMES[file.format.family]
    session.progress.step("Reading")
    try:
        with pa.OSFile(str(path)) as origin:
            schema, batches = _batches(origin, file)
            stored = pa.schema((at.with_type(mapped_type(at.type, _in_parquet)) for at in schema), schema.metadata)
            with pq.ParquetWriter(copy, stored, compression="lz4") as writer:
                for batch in coalesced(map(_validated, batches), ROWS_AT_ONCE):
                    writer.write_batch(batch if stored == schema else batch.cast(stored))
    except (OnerowError, MemoryError):
        raise
    except Exception as error:  # each library, and each codec under it, has errors of its own
        if isinstance(error, OSError) and error.errno:  # the disk's fault
            raise
        cause = str(error).partition("\n")[0].rstrip(". ") or type(error).__name__
        is_out_of_range = isinstance(error, OverflowError) or "out of range for nanosecond" in cause
        if isinstance(error, NotImplementedError) or is_out_of_range:
            raise InputError(
                f"{file.label}: it uses a part of {name} that onerow does not support ({cause}). "
                "Export that column in a plainer type, or as text."
            ) from None
        raise InputError(f"{file.label}: cut short, damaged or not {name} ({cause}). Fetch the file again.") from None
    return schema


def _batches(origin: pa.NativeFile, file: DataFile) -> Batches:
    if file.format.name == "avro":
        from onerow.io.files.arrow import avro

        return avro.read(origin, file.label)
    if file.format.name == "orc":
        from pyarrow import orc

        stripes = orc.ORCFile(origin)
        return stripes.schema, map(stripes.read_stripe, range(stripes.nstripes))
    magic = origin.read_at(6, 0)
    if magic == b"ARROW1":
        reader = pa.ipc.open_file(origin)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    origin.seek(0)
    if magic.startswith(b"FEA1"):
        from pyarrow import feather

        table = feather.read_table(origin)
        return table.schema, table.to_batches()
    stream = pa.ipc.open_stream(origin)
    return stream.schema, chain(stream, _nothing_left(origin, file.label))


def _nothing_left(origin: pa.NativeFile, label: str) -> Iterable[pa.RecordBatch]:
    """Arrow stops at the end of the first stream, without a word about the rest."""
    if origin.tell() < origin.size():
        raise InputError(f"{label}: more follows the end of its Arrow stream. Save each stream as a file of its own.")
    yield from ()


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)
    return batch


def _in_parquet(kind: pa.DataType) -> pa.DataType:
    """Parquet has no seconds. Its writer would multiply them without checking for overflow, as a cast does."""
    return pa.timestamp("ms", kind.tz) if pa.types.is_timestamp(kind) and kind.unit == "s" else kind
