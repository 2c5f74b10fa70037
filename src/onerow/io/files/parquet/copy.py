"""Parquet to Parquet without a query, copying whole row groups undecoded where that is possible."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from onerow.core.arrays import Array, coalesced, rows_where
from onerow.core.parallel import in_order, workers_within
from onerow.io.files.parquet.encode import Encoder, StoredGroups
from onerow.io.files.parquet.reader import ParquetFiles
from onerow.io.files.parquet.splice import RowGroup
from onerow.io.mask import Mask
from onerow.io.rows import Rows
from onerow.sqlgen.schema import folded
from onerow.sqlgen.trees import sql

GROUP_ROWS = 120_000  # of the row groups written
LEAST_COPIED_ROWS = 20_000  # smaller row groups are worth merging
_TASK_ROWS = 500_000  # read by one task, so that threads finish together
_BATCH_ROWS = 1 << 15
_GROUP_BYTES = 64 << 20
_MOST_EXTENDED_ROWS = 1 << 24  # in one row group, whose new column is in memory at once


@dataclass(frozen=True)
class _Piece:
    """One stored row group."""

    file: int
    group: int
    row: int  # where it starts in its file
    kept: Array
    is_copied: bool
    has_hints: bool  # a sort order or Bloom filters, which would not hold if it were merged with another

    @property
    def stays_alone(self) -> bool:
        return self.is_copied or self.has_hints


def copy_parquet(
    files: ParquetFiles, mask: Mask, names: Sequence[str], target: IO[bytes], *, in_place: bool = False
) -> None:
    """Write the rows in a mask. Row groups with none of them are skipped, and those with no others are copied."""
    _Copy(files, names, in_place).write(mask.flags(), target)


def extend_parquet(files: ParquetFiles, rows: Rows, path: Path) -> bool:
    """Copy each row group beside its part of one new column. False, with nothing written, if they cannot be copied."""
    arrow, added = files.arrow, pa.field(rows.schema.names[-1], pa.string())
    sizes = {
        (file, group): size
        for file, footer in enumerate(arrow.footers)
        for group in range(footer.num_row_groups)
        if (size := footer.row_group(group).num_rows)
    }
    worth_copying = arrow.foreign_columns or sum(sizes.values()) >= LEAST_COPIED_ROWS * len(sizes)
    if not (sizes and worth_copying and max(sizes.values()) <= _MOST_EXTENDED_ROWS):
        return False
    stored = StoredGroups(arrow, Encoder(arrow, arrow.schema))
    if not all(map(stored.can_copy, range(len(arrow.footers)))):
        return False
    whole, alone = Encoder(arrow, arrow.schema_of([*arrow.schema, added])), Encoder(arrow, pa.schema([added]))

    def parts(batches: pa.RecordBatchReader) -> Iterator[tuple[tuple[int, int], pa.Table]]:
        pending = pa.Table.from_batches([], batches.schema)
        for place, size in sizes.items():
            while len(pending) < size:
                pending = pa.concat_tables([pending, pa.Table.from_batches([batches.read_next_batch()])])
            yield place, pending.slice(0, size)
            pending = pending.slice(size)

    def extended(part: tuple[tuple[int, int], pa.Table]) -> list[RowGroup]:
        return [stored.read(*part[0]).beside(*alone.row_groups([part[1]]))]

    query = sql("SELECT $added FROM $rows AS r", added=rows.schema.refs[-1], rows=rows.relation)
    with rows.source.engine.batches(query) as batches, path.open("wb") as target:
        whole.write(target, in_order(extended, parts(batches), workers_within(files.session.memory_limit)))
    return True


class _Copy:
    def __init__(self, files: ParquetFiles, names: Sequence[str], in_place: bool) -> None:
        self._files, self._arrow, self._in_place = files, files.arrow, in_place
        self._schema = files.arrow.schema_of([*map(files.arrow.schema.field, names)])
        self._encoder = Encoder(files.arrow, self._schema)
        self._stored = StoredGroups(files.arrow, self._encoder)

    def write(self, flags: Array, target: IO[bytes]) -> None:
        tasks, session = list(self._tasks(flags)), self._files.session
        done = 0

        def counted() -> Iterator[list[RowGroup]]:
            nonlocal done
            for groups in in_order(self._row_groups, tasks, workers_within(session.memory_limit)):
                yield groups
                done += 1

        session.progress.step("Writing", lambda: done / max(len(tasks), 1))
        self._encoder.write(target, counted())

    def _tasks(self, flags: Array) -> Iterator[list[_Piece]]:
        task: list[_Piece] = []
        read = written = 0
        for piece in self._pieces(flags):
            is_full = written >= GROUP_ROWS * 0.75 or read >= _TASK_ROWS
            if task and (is_full or piece.stays_alone or task[0].stays_alone):
                yield task
                task, read, written = [], 0, 0
            task.append(piece)
            read, written = read + len(piece.kept), written + int(np.count_nonzero(piece.kept))
        if task:
            yield task

    def _pieces(self, flags: Array) -> Iterator[_Piece]:
        for file, footer in enumerate(self._arrow.footers):
            row, start, has_hints = 0, self._files.starts[file], self._has_hints(file)
            for group in range(footer.num_row_groups):
                kept = flags[start + row : start + row + footer.row_group(group).num_rows]
                if kept.any():
                    is_whole = (has_hints or len(kept) >= LEAST_COPIED_ROWS) and bool(kept.all())
                    yield _Piece(file, group, row, kept, is_whole and self._stored.can_copy(file), has_hints)
                row += len(kept)

    def _has_hints(self, file: int) -> bool:
        footer = self._arrow.footers[file]
        if not footer.num_row_groups:
            return False
        group = footer.row_group(0)
        # DuckDB adds Bloom filters unasked. In a new file, row groups of a good size are worth more than those.
        wants_filters = self._in_place or not footer.created_by.startswith("DuckDB")
        chunks = map(group.column, range(group.num_columns))  # older versions of Arrow do not show their filters
        has_filters = wants_filters and any(getattr(chunk, "bloom_filter_offset", None) for chunk in chunks)
        return bool(group.sorting_columns or has_filters) and self._stored.can_copy(file)

    def _row_groups(self, task: list[_Piece]) -> list[RowGroup]:
        first = task[0]
        if first.is_copied:
            return [self._stored.read(first.file, first.group)]
        decoded = (batch for piece in task for batch in self._decoded(piece))
        kept = np.concatenate([_up_to_the_last(piece.kept) for piece in task])
        groups = self._encoder.row_groups(_tables(_filtered(coalesced(decoded, _BATCH_ROWS), kept)))
        if not first.has_hints:
            return groups
        whole = self._stored.read(first.file, first.group, pages=False)
        return [group.with_hints_of(whole) for group in groups]

    def _decoded(self, piece: _Piece) -> Iterator[pa.RecordBatch]:
        wanted = set(map(folded, self._schema.names))
        stored = self._arrow.schemas[self._arrow.layouts[piece.file]].names
        columns = None if wanted >= set(map(folded, stored)) else [name for name in stored if folded(name) in wanted]
        row, end = piece.row, piece.row + len(_up_to_the_last(piece.kept))
        buffer = 0 if len(piece.kept) < LEAST_COPIED_ROWS else 1 << 18
        with self._arrow.opened(piece.file, pre_buffer=False, buffer_size=buffer) as file:
            for batch in file.iter_batches(min(end - row, _BATCH_ROWS), [piece.group], columns, use_threads=False):
                yield self._arrow.aligned(piece.file, row, batch.slice(0, end - row), self._schema)
                if (row := row + len(batch)) >= end:
                    return


def _up_to_the_last(kept: Array) -> Array:
    """Nothing after the last kept row needs decoding."""
    return kept[: len(kept) - int(kept[::-1].argmax())]


def _filtered(batches: Iterable[pa.RecordBatch], flags: Array) -> Iterator[pa.RecordBatch]:
    start = 0
    for batch in batches:
        if (kept := flags[start : (start := start + len(batch))]).any():
            yield batch if kept.all() else rows_where(batch, kept)


def _tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Each the size of a row group."""
    gathered: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if rows >= GROUP_ROWS * 1.5 or size >= _GROUP_BYTES:
            yield pa.Table.from_batches(gathered)
            gathered, rows, size = [], 0, 0
        gathered.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
    if rows:
        yield pa.Table.from_batches(gathered)
