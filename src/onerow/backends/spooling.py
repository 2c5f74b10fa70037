"""A driver's pages as Arrow rows, where only the last page tells which type holds all of a column's values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa


@contextmanager
def spooled(
    pages: Iterable[Sequence[pa.Array]],
    wire: pa.Schema,
    choices: Sequence[Sequence[pa.DataType]],
    convert: Callable[[pa.Array, pa.DataType], pa.Array],
    path: Path,
) -> Iterator[pa.RecordBatchReader]:
    """The pages wait at `path`. Each column takes the first of its `choices` that fits, or else its type in `wire`."""

    def fits(values: pa.Array, wanted: pa.DataType) -> bool:
        try:
            convert(values, wanted)
        except pa.ArrowInvalid:
            return False
        return True

    with pa.ipc.new_stream(str(path), wire) as spool:
        for page in pages:
            choices = [[t for t in types if fits(values, t)] for values, types in zip(page, choices, strict=True)]
            spool.write_batch(pa.record_batch(page, schema=wire))
    schema = pa.schema((old.name, [*types, old.type][0]) for old, types in zip(wire, choices, strict=True))
    with pa.OSFile(str(path)) as file:
        typed = ([*map(convert, batch.columns, schema.types)] for batch in pa.ipc.open_stream(file))
        yield pa.RecordBatchReader.from_batches(schema, (pa.record_batch(arrays, schema) for arrays in typed))
    path.unlink()
