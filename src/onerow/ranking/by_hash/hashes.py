"""The hashes that occur more than once."""

import numpy as np
import pyarrow as pa

from onerow.core.arrays import to_arrow, to_numpy
from onerow.core.parallel import CORES, in_order


def repeated_among(batches: pa.RecordBatchReader, count: int, name: str) -> tuple[pa.Table, bool]:
    """Each of about `count` rows has a hash and a flag. Gives the hashes that repeat, and whether any flag is set."""
    hashes, filled, flagged = np.empty(count, np.uint64), 0, False
    for batch in batches:
        if filled + len(batch) > len(hashes):  # a --where may pick other rows than it did for the count
            hashes = np.resize(hashes, 2 * (filled + len(batch)))
        hashes[filled : (filled := filled + len(batch))] = to_numpy(batch.column(0), np.uint64)
        flagged = flagged or bool(to_numpy(batch.column(1), bool).any())
    hashes = hashes[:filled]
    edges = [filled * part // CORES for part in range(1, CORES)]
    if edges and filled:
        hashes.partition(edges)
    list(in_order(np.ndarray.sort, np.split(hashes, edges), CORES))
    again = hashes[1:] == hashes[:-1]
    again[1:] &= ~again[:-1]
    return pa.Table.from_arrays([to_arrow(hashes[1:][again])], [name]), flagged
