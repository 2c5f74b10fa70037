"""Narrow rows sorted into buckets by hash, so that each bucket is small enough for the processor's cache."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from onerow.core.arrays import Array, to_arrow, to_numpy

_BUCKET_BITS = 7
COUNT = 1 << _BUCKET_BITS
PLACE_BITS = 17  # a batch has at most 2**17 rows
HASH_BITS = 64 - PLACE_BITS + _BUCKET_BITS  # the highest bits of a hash, which are all that is kept
_PLACES = np.uint64((1 << PLACE_BITS) - 1)


class Buckets:
    """Batches beyond the memory budget go to disk. Within a bucket, rows keep their order."""

    def __init__(self, budget: int, new_file: Callable[[], Path], cleanup: ExitStack) -> None:
        self._room, self._new_file, self._cleanup = budget, new_file, cleanup
        self._in_memory: list[pa.RecordBatch] = []
        self._bounds: list[Array] = []  # of each bucket within each batch
        self._starts: list[int] = []  # each batch's first position
        self._spill: tuple[Path, pa.ipc.RecordBatchFileWriter] | None = None

    def add(self, start: int, batch: pa.RecordBatch, bounds: Array) -> None:
        """Add what `bucketed` made of the rows from position `start`."""
        self._bounds.append(bounds)
        self._starts.append(start)
        self._room -= batch.get_total_buffer_size()
        if self._room >= 0:
            self._in_memory.append(batch)
            return
        if self._spill is None:
            path = self._new_file()
            self._spill = (
                path,
                pa.ipc.new_file(self._cleanup.enter_context(pa.OSFile(str(path), "wb")), batch.schema),
            )
        for index in range(COUNT):
            self._spill[1].write_batch(batch.slice(bounds[index], bounds[index + 1] - bounds[index]))

    def seal(self) -> None:
        """Call between the last `add` and the first `read`."""
        self._edges = np.array(self._bounds, np.int64).reshape(-1, COUNT + 1).T
        if self._spill:
            self._spill[1].close()

    def read(self, index: int) -> tuple[Array, Array, list[pa.Array]]:
        """One bucket's hashes (zero in their low bits), positions and values."""
        firsts, lengths = self._edges[index], self._edges[index + 1] - self._edges[index]
        if not lengths.any():
            return np.empty(0, np.uint64), np.empty(0, np.int64), []
        slices = [
            batch.slice(*span) for batch, *span in zip(self._in_memory, firsts.tolist(), lengths.tolist(), strict=False)
        ]
        if self._spill:
            with pa.OSFile(str(self._spill[0])) as file:
                reader = pa.ipc.open_file(file)
                slices += map(reader.get_batch, range(index, reader.num_record_batches, COUNT))
        rows = pa.concat_batches(slices)
        words = to_numpy(rows.column(0), np.uint64)
        positions = (words & _PLACES).view(np.int64) + np.repeat(self._starts, lengths)
        return words & ~_PLACES, positions, rows.columns[1:]


def bucketed(hashes: Array, values: list[pa.Array], wanted: Array | None) -> tuple[pa.RecordBatch, Array]:
    """The `wanted` rows of a batch, or all, in the order of their buckets; and where each bucket begins."""
    assert len(hashes) <= 1 << PLACE_BITS
    bucket = (hashes >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint8)
    if wanted is not None:
        bucket[~wanted] = COUNT
    bounds = np.concatenate([[0], np.cumsum(np.bincount(bucket, minlength=COUNT)[:COUNT])])
    order = np.argsort(bucket, kind="stable")[: bounds[-1]]
    # The bucket implies the hash's top bits, and its low bits make way for the row's place in its batch.
    words = _gathered(hashes, order)
    words <<= np.uint64(_BUCKET_BITS)
    words &= ~_PLACES
    words |= order.view(np.uint64)
    arrays = [to_arrow(words), *(_taken(array, order) for array in values)]
    return pa.RecordBatch.from_arrays(arrays, [str(index) for index in range(len(arrays))]), bounds


def _taken(values: pa.Array, order: Array) -> pa.Array:
    if values.type == pa.int64() and not values.null_count:  # spares loading Arrow's compute functions
        return to_arrow(_gathered(to_numpy(values, np.int64), order))
    return values.take(to_arrow(order))


def _gathered(values: Array, order: Array) -> Array:
    # In Arrow's memory, which the writing of rows can use again afterwards.
    room = np.frombuffer(pa.allocate_buffer(len(order) * values.itemsize), values.dtype)
    return values.take(order, out=room, mode="clip")
