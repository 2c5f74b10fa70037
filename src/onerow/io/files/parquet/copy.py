"""Parquet to Parquet through a mask. Row groups with no survivor are skipped, and those with no loser copied."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from onerow.core.arrays import Array, coalesced, rows_where
from onerow.core.parallel import in_order, workers_within
from onerow.io.files.parquet.encode import Encoder, StoredGroups
from onerow.io.files.parquet.scan import ParquetFiles
from onerow.io.files.parquet.splice import RowGroup
from onerow.io.mask import Mask
from onerow.sqlgen.schema import folded

GROUP_ROWS = 120_000  # of the row groups written
LEAST_COPIED_ROWS = 20_000  # smaller row groups are worth merging
_TASK_ROWS = 500_000  # read by one task, so that threads finish together
_BATCH_ROWS = 1 << 15
_GROUP_BYTES = 64 << 20


@dataclass(frozen=True)
class _Piece:
    """One stored row group."""

    file: int
    group: int
    kept: Array
    copied: bool


def copy_parquet(files: ParquetFiles, mask: Mask, names: Sequence[str], target: IO[bytes]) -> None:
    _Copy(files, names).write(mask.flags(), target)


class _Copy:
    def __init__(self, files: ParquetFiles, names: Sequence[str]) -> None:
        self._files, self._arrow = files, files.arrow
        united = files.arrow.schema
        self._schema = united if list(names) == united.names else pa.schema(map(united.field, names))
        self._encoder, self._stored = Encoder(self._schema, files.arrow.footers), StoredGroups(files.arrow)

    def write(self, flags: Array, target: IO[bytes]) -> None:
        splicer = self._encoder.splicer(target)
        tasks, done = list(self._tasks(flags)), 0
        session = self._files.session
        session.progress.step("Writing", lambda: done / max(len(tasks), 1))
        for groups in in_order(self._row_groups, tasks, workers_within(session.memory_limit)):
            for group in groups:
                splicer.append(group)
            done += 1
        splicer.finish()

    def _tasks(self, flags: Array) -> Iterator[list[_Piece]]:
        task: list[_Piece] = []
        read = written = 0
        for piece in self._pieces(flags):
            if task and (piece.copied or task[0].copied or written >= GROUP_ROWS * 0.75 or read >= _TASK_ROWS):
                yield task
                task, read, written = [], 0, 0
            task.append(piece)
            read, written = read + len(piece.kept), written + int(np.count_nonzero(piece.kept))
        if task:
            yield task

    def _pieces(self, flags: Array) -> Iterator[_Piece]:
        for file, footer in enumerate(self._arrow.footers):
            start, alike = self._files.starts[file], None
            for group in range(footer.num_row_groups):
                kept = flags[start : (start := start + footer.row_group(group).num_rows)]
                whole = len(kept) >= LEAST_COPIED_ROWS and bool(kept.all())
                if whole and alike is None:
                    alike = self._stored.are_like(file, self._schema, self._encoder.storage)
                if kept.any():
                    yield _Piece(file, group, kept, bool(whole and alike))

    def _row_groups(self, task: list[_Piece]) -> list[RowGroup]:
        if task[0].copied:
            return [self._stored.read(task[0].file, task[0].group)]
        decoded = (batch for piece in task for batch in self._decoded(piece))
        kept = np.concatenate([_up_to_the_last(piece.kept) for piece in task])
        return self._encoder.row_groups(_tables(_filtered(coalesced(decoded, _BATCH_ROWS), kept)))

    def _decoded(self, piece: _Piece) -> Iterator[pa.RecordBatch]:
        wanted = set(map(folded, self._schema.names))
        stored = self._arrow.schemas[self._arrow.layouts[piece.file]].names
        columns = None if wanted >= set(map(folded, stored)) else [name for name in stored if folded(name) in wanted]
        left = len(_up_to_the_last(piece.kept))
        buffer = 0 if len(piece.kept) < LEAST_COPIED_ROWS else 1 << 18
        with self._arrow.opened(piece.file, pre_buffer=False, buffer_size=buffer) as file:
            for batch in file.iter_batches(min(left, _BATCH_ROWS), [piece.group], columns, use_threads=False):
                yield self._arrow.aligned(piece.file, batch.slice(0, left), self._schema)
                if (left := left - len(batch)) <= 0:
                    return


def _up_to_the_last(kept: Array) -> Array:
    """Nothing after the last survivor needs decoding."""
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
