"""One ordered scan of files that have several layouts, each of which needs a reader of its own."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby

from onerow.sqlgen.trees import FILE, Expr, column, sql, union_all

_FEW_READERS = 16
_BYTES_PER_READER = 2_000_000  # sorting this much costs about what one more reader does


def in_file_order(
    files: Iterable[int], layouts: Sequence[Hashable], size: int, scan: Callable[[list[int]], Expr]
) -> Expr:
    """`scan` reads some files of one layout. `size` is the bytes of all the files."""
    runs = [list(run) for _, run in groupby(files, layouts.__getitem__)]
    if len(runs) <= max(_FEW_READERS, size / _BYTES_PER_READER):
        return union_all([scan(run) for run in runs])
    by_layout: dict[Hashable, list[int]] = defaultdict(list)
    for run in runs:
        by_layout[layouts[run[0]]] += run
    numbered = "SELECT *, row_number() OVER () AS _onerow_row FROM $rows AS r"
    rows = union_all([sql(numbered, rows=scan(alike)) for alike in by_layout.values()])
    return sql(
        "SELECT * EXCLUDE (_onerow_row) FROM $rows AS r ORDER BY $file, _onerow_row", rows=rows, file=column(FILE)
    )
