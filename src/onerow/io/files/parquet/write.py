"""Parquet to Parquet for rows that a query has changed."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from onerow.core.arrays import standard
from onerow.core.parallel import in_order, workers_within
from onerow.io.files.parquet.copy import LEAST_COPIED_ROWS
from onerow.io.files.parquet.encode import Encoder, StoredGroups
from onerow.io.files.parquet.scan import ParquetFiles
from onerow.io.files.parquet.splice import RowGroup
from onerow.io.rows import Rows
from onerow.sqlgen.trees import sql

_MOST_EXTENDED_ROWS = 1 << 24  # in one row group, whose new column is held whole


def write_as_stored(rows: Rows, path: Path) -> None:
    """The source's own columns keep their units, time zones and dictionaries, which DuckDB's writer drops."""
    files = rows.source.files
    assert isinstance(files, ParquetFiles)
    with path.open("wb") as target:
        if not (rows.extends and _extended(rows, files, target)):
            _encode(rows, files, target)


def _encode(rows: Rows, files: ParquetFiles, target: IO[bytes]) -> None:
    own = {col.name for col in rows.schema if col in files.schema.columns}
    with rows.source.engine.batches(rows.query()) as batches:
        # Verbs such as diff put NULL where the source has none.
        schema = pa.schema(
            files.arrow.schema.field(field.name).with_nullable(True) if field.name in own else field
            for field in standard(pa.Table.from_batches([], batches.schema)).schema
        )
        encoder = Encoder(schema, files.arrow.footers)
        splicer = encoder.splicer(target)

        def encoded(batch: pa.RecordBatch) -> list[RowGroup]:
            return encoder.row_groups([standard(pa.Table.from_batches([batch])).cast(schema)])

        for groups in in_order(encoded, batches, workers_within(files.session.memory_limit)):
            for group in groups:
                splicer.append(group)
    splicer.finish()


def _extended(rows: Rows, files: ParquetFiles, target: IO[bytes]) -> bool:
    """Copy each row group undecoded, beside its part of the one new column. False if they cannot all be copied."""
    footers, own, stored = files.arrow.footers, files.arrow.schema, StoredGroups(files.arrow)
    added = pa.field(rows.schema.names[-1], pa.string())
    whole, alone = (Encoder(pa.schema(fields), footers) for fields in ([*own, added], [added]))
    sizes = {
        (file, group): size
        for file, footer in enumerate(footers)
        for group in range(footer.num_row_groups)
        if (size := footer.row_group(group).num_rows)
    }
    worth_keeping = sizes and sum(sizes.values()) >= LEAST_COPIED_ROWS * len(sizes)
    if not (worth_keeping and max(sizes.values()) <= _MOST_EXTENDED_ROWS):
        return False
    if not all(stored.are_like(file, own, whole.storage[:-1]) for file in range(len(footers))):
        return False

    def parts(batches: pa.RecordBatchReader) -> Iterator[tuple[tuple[int, int], pa.Table]]:
        held = pa.Table.from_batches([], batches.schema)
        for place, size in sizes.items():
            while len(held) < size:
                held = pa.concat_tables([held, pa.Table.from_batches([batches.read_next_batch()])])
            yield place, held.slice(0, size)
            held = held.slice(size)

    def widened(part: tuple[tuple[int, int], pa.Table]) -> RowGroup:
        return stored.read(*part[0]).beside(*alone.row_groups([part[1]]))

    splicer = whole.splicer(target)
    query = sql("SELECT $added FROM $rows AS r", added=rows.schema.refs[-1], rows=rows.relation)
    with rows.source.engine.batches(query) as batches:
        for group in in_order(widened, parts(batches), workers_within(files.session.memory_limit)):
            splicer.append(group)
    splicer.finish()
    return True
